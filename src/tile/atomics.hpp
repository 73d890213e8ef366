#pragma once

#include "tile/view.hpp"

namespace kiln::tile {

/// Combines each element of a one-row block of 32-bit elements with `value`, atomically, and returns what they were.
/// The view must have a mask; outside it the result is 0.
Tile update_atomically(ir::Atomic operation, const View& view, const Block& row, const Tile& value);

}  // namespace kiln::tile
