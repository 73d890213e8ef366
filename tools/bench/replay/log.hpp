#pragma once

// Finds the executions in an ONEDNN_VERBOSE log. It holds one line at a time, and one entry for each distinct call.

#include <cstdint>
#include <iosfwd>
#include <string>
#include <vector>

namespace kiln::bench {

/// Executions that the log describes alike.
struct LoggedCall {
  /// KIND,IMPL,PROP,TENSORS,ATTRS,AUX,PROBLEM, with single spaces between the words of each.
  std::string columns;
  int64_t first_line = 0;
  int64_t count = 0;
  double total_ms = 0;
  bool is_from_kiln = false;
};

struct Log {
  /// In the order of their first appearance.
  std::vector<LoggedCall> calls;
  int64_t lines = 0;
  /// Executions that lack some columns or their time.
  int64_t incomplete = 0;
  int64_t first_incomplete_line = 0;
  int64_t graph_executions = 0;
};

/// Throws UsageError if a line is too long.
Log read_log(std::istream& stream);

}  // namespace kiln::bench
