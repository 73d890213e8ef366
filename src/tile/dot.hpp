#pragma once

#include <functional>

#include "tile/view.hpp"

namespace kiln::tile {

/// The target's instruction for products of these types, or null.
const DotInstruction* find_dot(const Target& target, DataType a, DataType b);

/// `a` lacks the columns and `b` the rows; the depth is summed.
struct DotAxes {
  int rows, columns, depth;
};

/// Gives an operand's part of a block. Where lanes lie along the depth, those beyond its end must be zero.
using DotOperand = std::function<Tile(const Block&)>;

/// `accumulator` plus the products of `a` and `b` over the block; lanes along the depth stay apart. The operand with
/// fewer registers is held, and each piece of the other is loaded just before its use.
///
/// The operands have the accumulator's type. With a CPU's `instruction` that is deeper than 1 they are its words
/// instead, and each register along the depth is one.
Tile dot(const Tile& accumulator, const DotOperand& a, const DotOperand& b, const Block& block, const DotAxes& axes,
         const DotInstruction* instruction = nullptr);

}  // namespace kiln::tile
