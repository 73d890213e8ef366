#include "report/comparison.hpp"

#include <algorithm>
#include <cmath>

#include "text.hpp"

namespace kiln::bench {
namespace {

// So that a few huge wins cannot carry a mean.
constexpr double capped_speedup = 3;
// Beyond this, the cost of making a call no longer decides a case.
constexpr double long_call_ms = 0.1;

/// When another process takes a core, threads wait out whole time slices, and a median says nothing about the code.
bool is_unsteady(const Outcome& outcome) {
  const auto strays = [](const Timing& timing) { return timing.median > 2 * timing.fastest; };
  return outcome.speedup() && (strays(*outcome.timing) || strays(*outcome.peer->timing));
}

/// The quartiles of the speed-ups of single rounds.
std::string spread_of(const Timing& ours, const Timing& theirs) {
  std::vector<double> ratios(ours.rounds.size());
  for (size_t i = 0; i < ratios.size(); ++i) {
    ratios[i] = (i < theirs.rounds.size() ? theirs.rounds[i] : theirs.median) / ours.rounds[i];
  }
  return fmt::format("{:.2f}-{:.2f}", quantile(ratios, 0.25), quantile(ratios, 0.75));
}

std::string mean_line(std::string_view label, const std::vector<double>& speedups) {
  if (speedups.empty()) return fmt::format("geometric mean, {} (0): none\n", label);
  double logs = 0;
  double capped_logs = 0;
  for (double speedup : speedups) {
    logs += std::log(speedup);
    capped_logs += std::log(std::min(speedup, capped_speedup));
  }
  const auto count = static_cast<double>(speedups.size());
  return fmt::format("geometric mean, {} ({}): {:.3f}; each capped at {:g}: {:.3f}\n", label, speedups.size(),
                     std::exp(logs / count), capped_speedup, std::exp(capped_logs / count));
}

std::string timing_summary(std::span<const Outcome> outcomes) {
  std::vector<double> all, optimised, long_optimised, our_creations, their_creations;
  std::vector<std::pair<double, const Outcome*>> losses;
  for (const Outcome& outcome : outcomes) {
    const std::optional<double> speedup = outcome.speedup();
    if (!speedup) continue;
    all.push_back(*speedup);
    if (outcome.peer->is_optimised) optimised.push_back(*speedup);
    if (outcome.peer->is_optimised && outcome.peer->timing->median > long_call_ms) long_optimised.push_back(*speedup);
    if (*speedup < 1) losses.emplace_back(*speedup, &outcome);
    our_creations.push_back(outcome.phases.create());
    their_creations.push_back(outcome.peer->create_ms);
  }
  if (all.empty()) return "";

  std::ranges::sort(losses);
  std::string text = fmt::format("losses: {}\n", losses.size());
  for (const auto& [speedup, outcome] : losses) {
    text +=
        fmt::format("  {:.3f} ({}) {}\n", speedup, spread_of(*outcome->timing, *outcome->peer->timing), outcome->repro);
  }
  if (const auto unsteady = std::ranges::count_if(outcomes, is_unsteady); unsteady > 0) {
    text += fmt::format("unsteady: {}, with a median over twice the fastest time; is the machine busy?\n", unsteady);
  }
  return text + mean_line("all cases", all) + mean_line("optimised cases", optimised) +
         mean_line(fmt::format("optimised cases longer than {:g} ms", long_call_ms), long_optimised) +
         fmt::format("median creation time, cache cold: {:.3f} ms; the peer's: {:.3f} ms\n",
                     quantile(our_creations, 0.5), quantile(their_creations, 0.5));
}

}  // namespace

std::string comparison_line(const Outcome& outcome, std::string_view peer) {
  const PeerOutcome& theirs = *outcome.peer;
  if (theirs.impl.empty()) return fmt::format("vs {}: not compared, as it declines the case: {}", peer, theirs.reason);
  if (!outcome.speedup()) {
    return fmt::format("vs {}: {}{}", peer, theirs.impl, is_failure(outcome.status) ? " differs" : " agrees");
  }
  return fmt::format("vs {}: speed-up {:.3f} ({}); {} {:.4g} ms; {} {:.4g} ms{}", peer, *outcome.speedup(),
                     spread_of(*outcome.timing, *theirs.timing), outcome.impl, outcome.timing->median, theirs.impl,
                     theirs.timing->median, is_unsteady(outcome) ? "; unsteady" : "");
}

std::string comparison_summary(std::span<const Outcome> outcomes, std::string_view peer_version) {
  int64_t compared = 0;
  int64_t declined = 0;
  for (const Outcome& outcome : outcomes) {
    if (outcome.peer) ++(outcome.peer->impl.empty() ? declined : compared);
  }
  return fmt::format("Kiln against {}: compared:{} declined:{}\n{}", peer_version, compared, declined,
                     timing_summary(outcomes));
}

}  // namespace kiln::bench
