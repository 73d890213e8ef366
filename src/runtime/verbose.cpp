#include "runtime/verbose.hpp"

#include <array>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>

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

void write_log(std::string_view event, const Plan::State& plan, const int64_t* parameters, double milliseconds) {
  constexpr std::array engines{"cpu", "cuda", "opencl"};
  const auto& [kind, columns, slots] = *plan.log_entry;
  std::string line = fmt::format("kiln_verbose,v1,primitive,{},{},{},{},", event,
                                 engines[static_cast<size_t>(plan.device.kind())], kind, plan.name);
  auto slot = slots.begin();
  for (const char letter : columns) {
    if (letter == '*' && parameters != nullptr) {
      line += std::to_string(parameters[*slot++]);
    } else {
      line += letter;
    }
  }
  // In one piece, so that threads do not mix their lines.
  std::fputs(fmt::format("{},{:.6f}\n", line, milliseconds).c_str(), stderr);
}

}  // namespace kiln
