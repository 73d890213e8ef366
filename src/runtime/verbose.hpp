// The log that KILN_VERBOSE asks for, on stderr, in the columns of oneDNN's.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "kiln/plan.hpp"

namespace kiln {

enum class Verbosity : uint8_t { none, executions, creations };
/// An unknown value of the variable is a warning, once.
Verbosity verbosity();

/// How the log describes a problem.
struct LogEntry {
  std::string_view kind;
  /// PROP,TENSORS,ATTRS,AUX,PROBLEM. Each `*` stands for the run-time dimension in the next of `slots`.
  std::string columns;
  std::vector<int> slots;
};

double milliseconds_now();

/// A line about a plan that has an entry. It is made before the call, so that one that has run cannot then fail.
class LogLine {
 public:
  /// Without a call's `parameters`, run-time dimensions stay as `*`.
  LogLine(std::string_view event, const Plan::State& plan, const int64_t* parameters);
  /// Allocates nothing.
  void write(double milliseconds);

 private:
  std::string text_;
};

}  // namespace kiln
