// What Kiln's own maths is built from, and users do not see. Tiles are f32 or f64, and constants are for f32.
#pragma once

#include <limits>
#include <span>

#include "kiln/tile/tile.hpp"

namespace kiln::tile {

inline constexpr int fraction_bits = 23;
inline constexpr double sign_bit = 0x80000000;
inline constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();
/// Adding this rounds a small number to an integer, and leaves that integer in the low bits of the sum.
inline constexpr double rounder = 0x1.8p23;

/// What rounding `value` to f32 loses.
constexpr double low_part(double value) { return value - static_cast<float>(value); }

/// Lowest power first. Kiln's are minimax fits in which each coefficient was rounded to f32 before the later ones were
/// fitted again, and their stated errors are those of the rounded coefficients in exact arithmetic.
Tile polynomial(const Tile& x, std::span<const double> coefficients);

/// `magnitude` must not be negative.
Tile with_sign_of(const Tile& x, const Tile& magnitude);
/// `ordinary` where x is positive and finite, and what every logarithm is elsewhere.
Tile with_log_limits(const Tile& x, const Tile& ordinary);

/// A number as the sum of two floats.
struct TwoFloats {
  Tile high;
  Tile low;
};

/// log(1 + f) / 2 for 1 + f from sqrt(1/2) to sqrt(2), to about ten bits more than the type has. It is atanh(s) with
/// s = f / (2 + f), and `later_terms` is the series in s^2 of what s + s^3 / 3 lacks of that, over s^3.
TwoFloats precise_half_log(const Tile& f, std::span<const double> later_terms);

/// exp(x) for x up to about 80, as softmax needs it: where the result would be subnormal it is that or 0, and elsewhere
/// it has a relative error below 3e-7 + 8e-8 * |x|. On f64 it is `exp`.
Tile quick_exp(const Tile& x);

/// x / divisor on f32, from a reciprocal and one correction. It is exact wherever the quotient is, and otherwise within
/// an ULP. It beats a division only if the divisor does not change in the loop.
Tile divide_by_invariant(const Tile& x, const Tile& divisor);

/// x, but finite at the end where slope * x goes to -infinity, and at both ends if the slope is 0. Its product with a
/// factor that vanishes there is 0, not NaN.
Tile finite_where_falling(const Tile& x, float slope);

}  // namespace kiln::tile
