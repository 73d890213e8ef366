#pragma once

#include "tile/view.hpp"

namespace kiln::tile {

/// The target's instruction for products of these types, or null.
const DotInstruction* find_dot(const Target& target, DataType a, DataType b);

/// `a` lacks the columns and `b` the rows; the depth is summed.
struct DotAxes {
  int rows, columns, depth;
};

/// The spread of the blocks whose `dot` runs on tensor cores, where the target has them for the types.
TileLayout tensor_core_spread(const DotAxes& axes);

/// `accumulator` plus the products of `a` and `b` over the block; lanes along the depth stay apart. The operand with
/// fewer registers is held, and each piece of the other is loaded just before its use.
Tile dot(const Tile& accumulator, const View& a, const View& b, const Block& block, const DotAxes& axes,
         Where where = Where::current());

}  // namespace kiln::tile
