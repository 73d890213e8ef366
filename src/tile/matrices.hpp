#pragma once

// Products on a CPU's matrix registers. Their operands and their sums are in memory, as squares of words.

#include <functional>

#include "tile/trace.hpp"

namespace kiln::tile {

/// The most squares that a product has down and across. With their operands, they fill the registers.
inline constexpr int most_squares = 2;

/// Holds the matrix registers while `body` runs. Its squares may have fewer rows of the result, and words of the depth.
void with_matrices(const std::function<void()>& body, int rows = ir::matrix_side, int depth = ir::matrix_side);

/// An operand: rows of `a`, whose words lie along the depth, or rows of `b`, one for each word of the depth.
struct Squares {
  std::array<Index, most_squares> first;  ///< The address of each square that starts the depth.
  Condition has_second;
  Index row_stride, depth_stride;  ///< In bytes: between a square's rows, and to the next square in depth.
  DataType type;
  bool is_reused;  ///< The next product reads it too, so it is worth a place in L1.
};

/// The sums are in the matrix registers, from `zero` or `load` until `store`. In memory they are rows of
/// `most_squares` squares' width.
struct MatrixProduct {
  Squares a, b;

  void zero() const;
  void load(const Index& sums) const;
  /// Adds the products of the squares at that place in the depth.
  void add(const Index& turn) const { add(turn * a.depth_stride, turn * b.depth_stride); }
  /// Or of those that lie so many bytes after the first.
  void add(const Index& a_offset, const Index& b_offset) const;
  void store(const Index& sums) const;
};

}  // namespace kiln::tile
