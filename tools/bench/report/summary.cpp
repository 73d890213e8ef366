#include "report/summary.hpp"

#include <algorithm>

#include "text.hpp"

namespace kiln::bench {
namespace {

constexpr size_t most_failures_repeated = 10;

/// A title between rules, in a box `width` wide.
std::string heading(std::string_view title, size_t width) {
  return fmt::format("{0}\n= {1:<{2}} =\n{0}\n", std::string(width, '='), title, width - 4);
}

}  // namespace

std::string_view name_of(Status status) {
  constexpr std::array names = {"PASSED",     "EXECUTED",      "INITIALIZED",       "LISTED", "SKIPPED",
                                "MISTRUSTED", "UNIMPLEMENTED", "INVALID_ARGUMENTS", "FAILED"};
  return names.at(static_cast<size_t>(status));
}

std::string result_line(const Outcome& outcome) {
  std::string line = fmt::format("{}:{}", outcome.number, name_of(outcome.status));
  if (!outcome.reason.empty()) {
    // Scripts find the end of the reason by its bracket.
    std::string reason = outcome.reason;
    std::ranges::replace(reason, '(', '[');
    std::ranges::replace(reason, ')', ']');
    std::ranges::replace(reason, '\n', ' ');
    line += fmt::format(" ({})", reason);
  }
  if (outcome.errors > 0) line += fmt::format(" (errors:{} total:{})", outcome.errors, outcome.compared);
  return fmt::format("{} ({:.0f} ms) __REPRO: {}", line, outcome.elapsed_ms, outcome.pinned_repro);
}

void Summary::add(const Outcome& outcome) {
  ++cases_;
  ++counts_[static_cast<size_t>(outcome.status)];
  if (!outcome.impl.empty()) ++implementations_[outcome.impl];
  if (is_failure(outcome.status)) {
    ++failures_;
    if (first_failures_.size() < most_failures_repeated) first_failures_.push_back(result_line(outcome));
  }
  for (auto phase :
       {&Phases::list, &Phases::compile, &Phases::fill, &Phases::execute, &Phases::oracle, &Phases::compare}) {
    phases_.*phase += outcome.phases.*phase;
  }
  if (outcome.timing) {
    fastest_ms_ += outcome.timing->fastest;
    mean_ms_ += outcome.timing->mean;
  }
}

std::string Summary::implementation_text(const Settings& settings) const {
  if (implementations_.empty()) return "";
  std::vector<std::pair<std::string, int64_t>> rows(implementations_.begin(), implementations_.end());
  std::ranges::sort(rows, {}, [](const auto& row) { return std::pair(-row.second, row.first); });
  size_t name_width = 0;
  double total = 0;
  for (const auto& [name, uses] : rows) {
    name_width = std::max(name_width, name.size());
    total += static_cast<double>(uses);
  }

  constexpr std::string_view title = "Implementation statistics (--summary=no-impl to disable)";
  size_t width = title.size();
  std::vector<std::string> lines;
  std::string csv = "benchdnn_summary,impl_names";
  for (const auto& [name, uses] : rows) {
    lines.push_back(
        fmt::format("{:>{}} : {} ({:.0f}%)", name, name_width, uses, 100 * static_cast<double>(uses) / total));
    width = std::max(width, lines.back().size());
    csv += fmt::format(",{}:{}", name, uses);
  }
  std::string text;
  if (settings.summarise_impls) {
    text = heading(title, width + 4);
    for (const std::string& line : lines) text += fmt::format("| {:<{}} |\n", line, width);
    text += std::string(width + 4, '=') + "\n";
  }
  return settings.summarise_impls_as_csv ? text + csv + "\n" : text;
}

std::string Summary::text(const Settings& settings, double elapsed_ms) const {
  std::string text = implementation_text(settings);
  if (settings.summarise_failures && !settings.is_timed() && has_failures()) {
    constexpr std::string_view title = "Failed cases summary (--summary=no-failures to disable)";
    text += fmt::format("{}{}\n{}\n", heading(title, title.size() + 4), join(first_failures_, "\n"),
                        std::string(title.size() + 4, '='));
  }
  text += fmt::format(
      "tests:{} passed:{} skipped:{} mistrusted:{} unimplemented:{} invalid_arguments:{} failed:{} listed:{}\n", cases_,
      count(Status::passed) + count(Status::executed) + count(Status::initialized), count(Status::skipped),
      count(Status::mistrusted), count(Status::unimplemented), count(Status::invalid_arguments), failures_,
      count(Status::listed));
  if (settings.is_timed()) text += fmt::format("total perf: min(ms):{:g} avg(ms):{:g}\n", fastest_ms_, mean_ms_);

  text += fmt::format("total: {:.2f}s;", elapsed_ms / 1e3);
  const auto add_phase = [&](std::string_view name, double ms) {
    text += fmt::format(" {}: {:.2f}s ({:.0f}%);", name, ms / 1e3, 100 * ms / elapsed_ms);
  };
  add_phase("create_pd", phases_.list);
  add_phase("create_prim", phases_.compile);
  add_phase("fill", phases_.fill);
  add_phase("execute", phases_.execute);
  if (settings.mode == Mode::check) {
    add_phase("compute_ref", phases_.oracle);
    add_phase("compare", phases_.compare);
  }
  return text + "\n";
}

}  // namespace kiln::bench
