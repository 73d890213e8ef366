#include "run/tuner.hpp"

#include <set>

namespace kiln::bench {
namespace {

// Less than this is within the noise of a quiet machine.
constexpr double least_gain = 1.03;

using Change = std::function<void(Tuning&)>;

std::vector<Change> changes_to_try(const Tournament& tournament) {
  std::vector<Change> changes;
  for (const std::string& name : tournament.implementations)
    changes.emplace_back([name](Tuning& tuning) { tuning.implementation = name; });
  for (int threads = tournament.threads / 2; threads > 0; threads /= 2)
    changes.emplace_back([threads](Tuning& tuning) { tuning.threads = threads; });
  for (const auto size : {&Overrating::l2, &Overrating::l1, &Overrating::l3, &Overrating::processors}) {
    for (const int power : {-1, 1, -2, 2})
      changes.emplace_back([=](Tuning& tuning) { tuning.overrating.*size = power; });
  }
  return changes;
}

}  // namespace

Champion tune(const Tournament& tournament) {
  const Plan usual = tournament.make_plan({}).value();
  Champion champion{usual};
  // Most changes leave most problems' kernels as they were. A GPU's may differ in their grid alone.
  const auto identity = [&](const Plan& plan) {
    const Tuning& tuning = plan.tuning();
    return std::pair(tournament.threads > 0 ? tuning.threads : tuning.overrating.processors, plan.listing(Listing::ir));
  };
  std::set seen{identity(usual)};
  for (const Change& change : changes_to_try(tournament)) {
    Tuning tuning = champion.plan.tuning();
    change(tuning);
    const std::optional<Plan> challenger = tournament.make_plan(tuning);
    if (!challenger || !seen.insert(identity(*challenger)).second) continue;
    ++champion.schedules;
    const auto wins = [&] { return tournament.time_ratio(champion.plan, *challenger) > least_gain; };
    if (!wins()) continue;
    if (wins()) champion.plan = *challenger;
  }
  if (champion.plan.tuning() == Tuning()) return champion;
  // The contests that picked the winner flatter it.
  champion.speedup = tournament.time_ratio(usual, champion.plan);
  return champion.speedup > least_gain ? champion : Champion{usual, champion.schedules};
}

}  // namespace kiln::bench
