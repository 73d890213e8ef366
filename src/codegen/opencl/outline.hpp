// Finds in a program the structure that a person would write: nested expressions, `while` and `else if`.
#pragma once

#include <map>
#include <vector>

#include "ir/program.hpp"

namespace kiln::codegen::opencl {

/// How a node appears in the source.
enum class Form : uint8_t {
  statement,
  inlined,  ///< In its one user, unless that would make the line too long.
  spelled,  ///< Wherever it is used, and never on a line of its own.
  unused,
};

struct Outline {
  /// The same nodes under the same numbers, but not valid IR. Flags and masks are both bool, so one may stand for the
  /// other. A loop in `tests` has a condition at neither end.
  ir::Program program;
  std::vector<Form> forms;
  std::vector<int> uses;
  std::vector<ir::Id> closers;     ///< For each node that opens a region, the one that closes it.
  std::map<ir::Id, ir::Id> tests;  ///< For a loop, a condition on its carries that is tested before every turn.
  /// The `else_` regions that hold only a branch, and that branch's `if_`.
  std::map<ir::Id, ir::Id> else_ifs;
  std::map<ir::Id, ir::Id> owners;  ///< Results and merges that live in the variable of a carry or another merge.
};

/// `waits` says which nodes come after a barrier.
Outline outline_of(ir::Program program, const std::vector<bool>& waits);

}  // namespace kiln::codegen::opencl
