#pragma once

#include "kiln/tile/tile.hpp"

namespace kiln::tile {

/// a / b on s32 tiles, rounded towards zero; 0 where b is. No vector unit has it, so it is made of f32 estimates.
Tile integer_quotient(const Tile& a, const Tile& b);

}  // namespace kiln::tile
