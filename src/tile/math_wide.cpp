// Whoever asks for f64 wants digits before speed, so these are the plain formulas, over Taylor series.
#include "tile/math_wide.hpp"

#include <array>
#include <cmath>
#include <limits>
#include <numbers>

#include "tile/convert.hpp"
#include "tile/math_internal.hpp"
#include "tile/wide_numbers.hpp"

namespace kiln::tile::wide {
namespace {

constexpr int wide_fraction_bits = 52;
constexpr int exponent_bias = 1023;
constexpr double wide_rounder = 0x1.8p52;
// The first part is short enough for its product with any exponent to be exact.
constexpr double ln2_high = 0x1.62e42fefa2p-1;
constexpr double ln2_low = 0x1.9ef35793c7673p-41;

/// (exp(r) - 1 - r) / r^2, for |r| <= ln(2) / 2.
constexpr auto expm1_series = [] {
  std::array<double, 12> series{0.5};
  for (size_t power = 1; power < series.size(); ++power) series[power] = series[power - 1] / (power + 2.0);
  return series;
}();

/// (atanh(s) - s) / s^3 in powers of s^2, for |s| <= 0.172, but with only what rounding 1 / 3 loses as its first term.
constexpr auto later_atanh_series = [] {
  std::array<double, 12> series{0x1.5555555555555p-56};
  for (size_t power = 1; power < series.size(); ++power) series[power] = 1 / (2.0 * power + 3);
  return series;
}();

// (1 + t) * exp(t^2 / 2) * Phi(-t) in powers of (t - 5) / (t + 5): a Chebyshev fit on [0, 39], with an error of 6e-18.
constexpr std::array normal_tail_series{
    0.46151582985003775,    -0.0915522818340088,    0.03103036842596323,    0.01000235238520508,
    -0.026401042966294957,  0.024536963244459763,   -0.015170415402485999,  0.006522000656244846,
    -0.0016760723488506491, 7.791691200143757e-06,  0.00018233420251531396, -5.360803814501582e-05,
    -9.89646889628134e-06,  9.061205795397122e-06,  -6.89568345120625e-08,  -1.3100089700228854e-06,
    1.2471420099248941e-07, 1.9896232929933335e-07, -2.195811538892318e-08, -3.208575497095596e-08,
    3.528157289739585e-10,  4.037645813495844e-09,  7.719462671584014e-10};
constexpr double normal_tail_end = 39;

Tile number(double value) { return Tile::constant(Type::f64, value); }

/// Exact, if `large` is 0 or has the greater exponent.
TwoFloats add_exactly(const Tile& large, const Tile& small) {
  const Tile total = large + small;
  return {total, (large - total) + small};
}

/// exp(x) = 2^n * (1 + excess)
struct Exponential {
  Tile rounded;  // wide_rounder + bias + n
  Tile excess;
};

Exponential reduce(const TwoFloats& x, int bias) {
  const Tile rounded = fma(x.high, std::numbers::log2e, wide_rounder + bias);
  const Tile n = rounded - (wide_rounder + bias);
  const Tile rest = fma(n, -ln2_high, x.high) + fma(n, -ln2_low, x.low);
  return {rounded, fma(rest * rest, polynomial(rest, expm1_series), rest)};
}

Tile power_of_two(const Tile& biased_exponent) { return bitcast(biased_exponent << wide_fraction_bits); }

/// factor * exp(x). The power of two comes in two parts, which reach every subnormal result.
Tile scaled_exp(const Tile& factor, const TwoFloats& x) {
  const auto [rounded, excess] = reduce({clamp(x.high, -760, 710), x.low}, 2 * exponent_bias);
  const Tile half = shift_right_unsigned(bitcast(rounded), 1);
  return fma(factor, excess, factor) * power_of_two(half) * power_of_two(bitcast(rounded) - half);
}

/// exp(x) - 1, as long as x is below 40.
Tile expm1(const Tile& x) {
  const auto [rounded, excess] = reduce({clamp(x, -40, 40), number(0)}, exponent_bias);
  const Tile scale = power_of_two(bitcast(rounded));
  return fma(scale, excess, scale - 1);
}

/// The logarithm of a positive, finite number, to about 64 bits.
TwoFloats precise_log(const Tile& x) {
  constexpr int64_t root_half = 0x3fe6a09e667f3bcd;
  const Tile is_subnormal = x < std::numeric_limits<double>::min();
  const Tile shifted = bitcast(select(is_subnormal, x * 0x1p54, x)) - constant_bits(Type::s64, root_half);
  const Tile exponent = convert_to(high_word(shifted) >> 20, Type::f64) - select(is_subnormal, number(54), 0);
  const Tile f = bitcast((shifted & (0x1p52 - 1)) + constant_bits(Type::s64, root_half)) - 1;

  const auto [half, half_low] = precise_half_log(f, later_atanh_series);
  const TwoFloats leading = add_exactly(exponent * ln2_high, half + half);
  return add_exactly(leading.high, fma(exponent, ln2_low, fma(half_low, 2, leading.low)));
}

/// log(1 + x) for x from 0 to 1.
Tile log1p(const Tile& x) {
  const auto [high, low] = add_exactly(number(1), x);
  return precise_log(high).high + low / high;
}

}  // namespace

Tile exp(const Tile& x) { return scaled_exp(number(1), {x, number(0)}); }

Tile log(const Tile& x) { return with_log_limits(x, precise_log(x).high); }

Tile positive_pow(const Tile& x, double y) {
  const auto [high, low] = precise_log(x);
  const Tile product = high * y;
  // The low part is large only where the high one has already decided on 0 or infinity.
  return scaled_exp(number(1), {product, clamp(fma(low, y, fma(high, y, -product)), -0.125, 0.125)});
}

Tile tanh(const Tile& x) {
  const Tile grown = expm1(abs(x) * 2);
  return with_sign_of(x, grown / (grown + 2));
}

Tile logistic(const Tile& x) {
  const Tile e = exp(-abs(x));
  return select(x > 0, 1, e) / (e + 1);
}

Tile elu(const Tile& x, float alpha) { return fma(expm1(min(x, 0)), alpha, max(x, 0)); }

Tile gelu_erf(const Tile& x) {
  // By symmetry, x * Phi(x) = max(x, 0) - t * Phi(-t) with t = |x|.
  const Tile t = min(abs(x), normal_tail_end);
  const Tile factor = polynomial((t - 5) / (t + 5), normal_tail_series) * (t / (t + 1));
  const Tile minus_half = t * -0.5;
  const Tile exponent = t * minus_half;
  return max(x, 0) - scaled_exp(factor, {exponent, fma(t, minus_half, -exponent)});
}

Tile gelu_tanh(const Tile& x) {
  constexpr double slope = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return finite_where_falling(x, 1) * logistic(x * fma(x * x, 0.044715 * slope, slope));
}

Tile mish(const Tile& x) {
  // tanh(log(1 + e)) = w / (w + 2), with w = e * (e + 2).
  const Tile e = exp(min(x, 40));
  const Tile w = e * (e + 2);
  return finite_where_falling(x, 1) * (w / (w + 2));
}

Tile swish(const Tile& x, float alpha) { return finite_where_falling(x, alpha) * logistic(x * alpha); }

Tile soft_relu(const Tile& x, float alpha) {
  return log1p(exp(-abs(x * alpha))) / alpha + (alpha > 0 ? max(x, 0) : min(x, 0));
}

}  // namespace kiln::tile::wide
