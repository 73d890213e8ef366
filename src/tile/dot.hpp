#pragma once

#include "tile/view.hpp"

namespace kiln::tile {

/// The target's instruction for products of these types, or null.
const DotInstruction* find_dot(const Target& target, DataType a, DataType b);

/// `accumulator` plus the products of `a` and `b` over the block, which is one register long on the axis that is being
/// summed. `a` is read a register at a time along `rows`, and `b` along `columns`. The shorter of the two is held in
/// registers, and each piece of the other is loaded just before its use.
Tile dot(const Tile& accumulator, const View& a, const View& b, const Block& block, int rows, int columns,
         Where where = Where::current());

}  // namespace kiln::tile
