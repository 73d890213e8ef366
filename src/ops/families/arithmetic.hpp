#pragma once

// Which of a CPU's instructions multiplies two operands, and what they must become for it.

#include <algorithm>

#include "ops/families/multiplicand.hpp"
#include "tile/convert.hpp"

namespace kiln::ops {

/// A main loop walks the depth in steps. A step is one word of each operand, which holds `depth()` numbers. It has
/// 32 bits, unless one number takes two such words.
struct Arithmetic {
  DotInstruction instruction{};  ///< Its `a` is for the source, and its `b` for the weights.
  bool on_matrices = false;
  tile::Type sums = tile::Type::f32;  ///< As `sum_type` says. The instruction's own may still be s32.
  int lanes = 0;

  DataType type(int slot) const;
  int depth() const { return std::max(1, 32 / size_in_bits(instruction.a)); }
  /// How many steps, and how many rows, one instruction takes.
  int side() const { return instruction.side; }
  int words() const { return std::max(1, size_in_bits(instruction.a) / 32); }
  DataType step_type() const { return depth() == 1 ? instruction.a : s32; }
  tile::Type accumulator() const { return tile::register_type(instruction.accumulator); }
  /// Narrow integers have no room for a zero point to be subtracted. They are multiplied as they are, and zero points
  /// and inner scales are applied to the sums of each group.
  bool corrects_sums() const { return instruction.accumulator == s32 && instruction.depth > 1; }
  /// Whether a step can be made of the fields of a stored word all at once, by masks or a table.
  bool widens_in_place(const Multiplicand& operand) const;
  /// What is added to each element so that the instruction can take it. It counts as part of the zero point.
  int offset(const Multiplicand& operand) const;
  /// Whether the sums must be corrected for the operand's zero point, which takes the sums of the other's lines.
  bool needs_correction(const Multiplicand& operand) const {
    return corrects_sums() && (operand.has_zero_points() || offset(operand) != 0);
  }
  /// For a core that never waits for memory.
  double products_per_cycle() const { return instruction.rate * instruction.depth * lanes; }
};

/// The target's ways to multiply the space's operands, fastest first. The last has one number to a word.
std::vector<Arithmetic> arithmetics(const Space& space, const Numerics& numerics, const Target& target);

/// The same, by another estimate of their cycles.
std::vector<Arithmetic> arithmetics(const Space& space, const Numerics& numerics, const Target& target,
                                    const std::function<double(const Arithmetic&)>& cycles);

/// How much of the depth shares both operands' zero points and scales; 0 if all of it does.
int64_t common_group(const Space& space);

}  // namespace kiln::ops
