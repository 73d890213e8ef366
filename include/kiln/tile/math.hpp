// Maths functions on f32 tiles, written once in the language. Each propagates NaN and takes its limit at infinity.
// They use only operations that round exactly, so every target gives the same bits.
#pragma once

#include "kiln/tile/tile.hpp"

namespace kiln::tile {

// Elementary functions. The bounds hold for every input, subnormal arguments and results included.

/// Within 2 ULP.
Tile exp(const Tile& x);
/// Within 2 ULP.
Tile log(const Tile& x);
/// x / divisor, from a reciprocal and one correction. It is exact wherever the quotient is, and otherwise within
/// an ULP. It beats a division only if the divisor does not change in the loop.
Tile divide_by_invariant(const Tile& x, const Tile& divisor);
/// As C's `pow`, for an exponent that is known when the kernel is built. Within 4 ULP.
Tile pow(const Tile& x, double exponent);
/// Within 4 ULP, exactly odd, and never beyond 1.
Tile tanh(const Tile& x);
/// 1 / (1 + exp(-x)), within 4 ULP.
Tile logistic(const Tile& x);
/// x > 0 ? x : alpha * (exp(x) - 1), within 4 ULP.
Tile elu(const Tile& x, float alpha);

// Composites. Each is within 4e-7 * max(1, |result|), and so spends nothing on the last digits of a vanishing tail,
// which becomes 0 near the smallest normal number.

/// x * Phi(x), where Phi is the normal distribution function. The relative error is below 1.1e-6 from -1 up, and
/// below 2e-3 from -4 up.
Tile gelu_erf(const Tile& x);

// The relative error of these four is below 2e-5 wherever the result is above 1e-30. An alpha smaller than 1
// stretches the graph, and both bounds then hold for alpha times the result.

/// x / 2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3)))
Tile gelu_tanh(const Tile& x);
/// x * tanh(log(1 + exp(x)))
Tile mish(const Tile& x);
/// x * logistic(alpha * x)
Tile swish(const Tile& x, float alpha);
/// log(1 + exp(alpha * x)) / alpha
Tile soft_relu(const Tile& x, float alpha);

/// x, but finite at the end where slope * x goes to -infinity, and at both ends if the slope is 0. Its product with a
/// factor that vanishes there is 0, not NaN.
Tile finite_where_falling(const Tile& x, float slope);

}  // namespace kiln::tile
