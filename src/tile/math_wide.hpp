// The maths functions on f64 tiles, to which those of kiln/tile/math.hpp hand them.
#pragma once

#include "kiln/tile/tile.hpp"

namespace kiln::tile::wide {

Tile exp(const Tile& x);
Tile log(const Tile& x);
/// x^y for positive, finite x, and |y| up to 2^64.
Tile positive_pow(const Tile& x, double y);
Tile tanh(const Tile& x);
Tile logistic(const Tile& x);
Tile elu(const Tile& x, float alpha);
Tile gelu_erf(const Tile& x);
Tile gelu_tanh(const Tile& x);
Tile mish(const Tile& x);
Tile swish(const Tile& x, float alpha);
Tile soft_relu(const Tile& x, float alpha);

}  // namespace kiln::tile::wide
