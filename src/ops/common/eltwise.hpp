#pragma once

#include "kiln/post_ops.hpp"
#include "kiln/tile/tile.hpp"

namespace kiln::ops {

/// The function's value at each element of an f32 or f64 tile.
tile::Tile evaluate(const Eltwise& eltwise, const tile::Tile& x);

}  // namespace kiln::ops
