#include "runtime/verbose.hpp"

#include <array>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <iterator>

#include "core/check.hpp"
#include "runtime/plan_state.hpp"

namespace kiln {

Verbosity verbosity() {
  const char* const variable = std::getenv("KILN_VERBOSE");  // NOLINT(concurrency-mt-unsafe)
  const std::string_view value = variable != nullptr ? variable : "";
  if (value.empty() || value == "0") return Verbosity::none;
  if (value == "1" || value == "2") return value == "1" ? Verbosity::executions : Verbosity::creations;
  static constinit std::atomic<bool> has_warned = false;
  if (!has_warned.exchange(true))
    warn(
        fmt::format("KILN_VERBOSE is '{}', so nothing is logged; say 1 for executions, or 2 for creations too", value));
  return Verbosity::none;
}

double milliseconds_now() {
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

LogLine::LogLine(std::string_view event, const Plan::State& plan, const int64_t* parameters) {
  constexpr std::array engines{"cpu", "cuda", "opencl"};
  const auto& [kind, columns, slots] = *plan.log_entry;
  text_ = fmt::format("kiln_verbose,v1,primitive,{},{},{},{},", event, engines[static_cast<size_t>(plan.device.kind())],
                      kind, plan.name);
  auto slot = slots.begin();
  for (const char letter : columns) {
    if (letter == '*' && parameters != nullptr) {
      text_ += std::to_string(parameters[*slot++]);
    } else {
      text_ += letter;
    }
  }
  constexpr size_t room_for_time = 32;
  text_.reserve(text_.size() + room_for_time);
}

void LogLine::write(double milliseconds) {
  fmt::format_to(std::back_inserter(text_), ",{:.6f}\n", milliseconds);
  std::fputs(text_.c_str(), stderr);  // In one piece, so that threads do not mix their lines.
}

}  // namespace kiln
