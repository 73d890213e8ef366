#pragma once

#include <functional>

#include "tile/fold.hpp"
#include "tile/view.hpp"

namespace kiln::tile {

/// The target's instruction for products of these types, lane by lane; or null.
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
/// instead, and each register along the depth is one. If it makes squares, or sums in f16, the accumulator has its own
/// form, and comes from `accumulate_products`.
Tile dot(const Tile& accumulator, const DotOperand& a, const DotOperand& b, const Block& block, const DotAxes& axes,
         const DotInstruction* instruction = nullptr);

/// As `accumulate`, for an `update` that calls `dot` with the instruction. The grain is a multiple of its side.
Tile accumulate_products(Folding folding, const Block& block, std::span<const Sweep> sweeps, const DotAxes& axes,
                         const DotInstruction& instruction,
                         const std::function<Tile(const Tile&, const Block&)>& update);

}  // namespace kiln::tile
