#include "runtime/verbose.hpp"

#include <array>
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
  if (value != "1" && value != "2")
    reject("KILN_VERBOSE is '{}'; it must be 0, 1 to log executions, or 2 to log creations too", value);
  return value == "1" ? Verbosity::executions : Verbosity::creations;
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
