#pragma once

#include "kiln/post_ops.hpp"
#include "kiln/tile/tile.hpp"

namespace kiln::ops {

/// The function's value at each element of an f32 or f64 tile.
tile::Tile evaluate(const Eltwise& eltwise, const tile::Tile& x);

/// `given` times the function's slope at x, on f32.
tile::Tile gradient(const Eltwise& eltwise, const tile::Tile& x, const tile::Tile& given);
/// The same from its value there, if that tells the slope.
bool has_slope_in_result(const Eltwise& eltwise);
tile::Tile gradient_from_result(const Eltwise& eltwise, const tile::Tile& y, const tile::Tile& given);

}  // namespace kiln::ops
