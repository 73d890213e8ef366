#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "data/buffer.hpp"
#include "oracle/outputs.hpp"
#include "problem.hpp"
#include "run/engine.hpp"

namespace kiln::bench {

/// Sees each output after Kiln has written it and before it is judged. Tests plant faults through it.
using Tamper = std::function<void(const Tensor& output, std::byte* data)>;

struct GuardedResult {
  /// Those of each output.
  std::map<Slot, std::vector<double>> values;
  /// What was written that should not have been, or nothing.
  std::string damage;
};

/// Runs `plan` once, with read-only inputs and every buffer against a guard. Unless an output is read, it starts
/// with values outside `expected`, if that is given, so that an element left unwritten is wrong. On a GPU,
/// margins of poison stand in for the guards, and `Placement::at_end` gives CUDA pointers aligned only to an element.
GuardedResult run_guarded(const Engine& engine, const Plan& plan, const Inputs& inputs, const Expected& expected,
                          Placement placement, const Tamper& tamper);

/// The positions at which `values` are out of bounds.
std::vector<int64_t> find_errors(std::span<const double> values, std::span<const Bounds> expected);

/// A line that shows one element beside its bounds.
std::string describe_element(const Operand& output, int64_t position, double value, const Bounds& expected);

/// Whether the results are so nearly all zero that a kernel that does nothing useful would match them.
bool proves_little(const Inputs& inputs, std::span<const double> values);

}  // namespace kiln::bench
