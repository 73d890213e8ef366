// Maths functions on f32 tiles, written once in the language. Each propagates NaN and takes its limit at infinity.
// They use only operations that round exactly, so every target gives the same bits; but on CUDA `gelu_erf` uses the
// hardware's exponential, within the same bounds.
//
// All but `exp2`, `log2`, `sin`, `cos` and `erf` take f64 tiles too. The bounds in ULP are then in those of f64, and
// composites are within 1e-15 * max(1, |result|).
#pragma once

#include "kiln/tile/tile.hpp"

#pragma GCC visibility push(default)
namespace kiln::tile {

// Elementary functions. The bounds hold for every input, subnormal arguments and results included.

/// Within 2 ULP.
Tile exp(Operand x);
/// Within 2 ULP.
Tile log(Operand x);
/// Within 2 ULP, and exact for an integer.
Tile exp2(Operand x);
/// Within 2 ULP, and exact for a power of two.
Tile log2(Operand x);
/// 1 / sqrt(x), within 2 ULP.
Tile rsqrt(Operand x);
/// Within 2 ULP below 2^20, and 4 ULP for every finite angle. Exactly odd, never beyond 1, and NaN at infinity.
Tile sin(Operand x);
/// The same, but exactly even. Beside the sine of the same tile it costs little.
Tile cos(Operand x);
/// Within 2 ULP, exactly odd, and never beyond 1.
Tile erf(Operand x);
/// As C's `pow`, for an exponent that is known when the kernel is built. Within 4 ULP.
Tile pow(Operand x, double exponent);
/// Within 4 ULP, exactly odd, and never beyond 1.
Tile tanh(Operand x);
/// 1 / (1 + exp(-x)), within 4 ULP.
Tile logistic(Operand x);
/// x > 0 ? x : alpha * (exp(x) - 1), within 4 ULP.
Tile elu(Operand x, float alpha);

// Composites. Each is within 4e-7 * max(1, |result|), and so spends nothing on the last digits of a vanishing tail,
// which becomes 0 near the smallest normal number.

/// x * Phi(x), where Phi is the normal distribution function. The relative error is below 1.1e-6 from -1 up, and
/// below 2e-3 from -4 up.
Tile gelu_erf(Operand x);

// The relative error of these four is below 2e-5 wherever the result is above 1e-30. An alpha smaller than 1
// stretches the graph, and both bounds then hold for alpha times the result.

/// x / 2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3)))
Tile gelu_tanh(Operand x);
/// x * tanh(log(1 + exp(x)))
Tile mish(Operand x);
/// x * logistic(alpha * x)
Tile swish(Operand x, float alpha);
/// log(1 + exp(alpha * x)) / alpha
Tile soft_relu(Operand x, float alpha);

}  // namespace kiln::tile
#pragma GCC visibility pop
