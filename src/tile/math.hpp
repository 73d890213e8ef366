// Maths functions on f32 tiles, written once in the language. Each propagates NaN and takes its limit at infinity.
#pragma once

#include "tile/tile.hpp"

namespace kiln::tile {

Tile exp(const Tile& x);
Tile log(const Tile& x);
/// As C's `pow`, for an exponent that is known when the kernel is built.
Tile pow(const Tile& x, double exponent);

}  // namespace kiln::tile
