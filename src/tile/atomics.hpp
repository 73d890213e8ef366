#pragma once

#include "tile/view.hpp"

namespace kiln::tile {

/// Combines each element of a one-row block of 32-bit elements with `value`, atomically, and returns what they were.
/// The view must have a mask; outside it the result is 0.
Tile update_atomically(ir::Atomic operation, const View& view, const Block& row, const Tile& value);

/// On a CPU, gives the byte at that address the bits of `value` that `mask` names. Both are 1x1 tiles.
void replace_bits_atomically(const Index& address, const Tile& mask, const Tile& value);

}  // namespace kiln::tile
