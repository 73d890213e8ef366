// These functions run in the epilogues of matrix products, beside a register file full of accumulators. So they clamp
// their arguments and let overflow and underflow produce the limits, where a library would test and select.
#include "kiln/tile/math.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numbers>
#include <optional>

#include "tile/math_internal.hpp"
#include "tile/math_wide.hpp"
#include "tile/shuffles.hpp"
#include "tile/trace.hpp"

namespace kiln::tile {
namespace {

using std::numbers::ln2;
using std::numbers::log2e;

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr int exponent_bias = 127;

// exp(r) on |r| <= ln(2) / 2, with a relative error of 3.1e-9.
constexpr std::array exp_series{1.0, 1.0, 0.49999994, 0.166665211, 0.0416682735, 0.00836868305, 0.00138200517};
// (exp(r) - 1 - r) / r^2 on the same range. exp(r) - 1 has a relative error of 1.4e-8.
constexpr std::array expm1_series{0.49999997, 0.166665465, 0.0416674353, 0.00836627185, 0.00138706923};
// 2^f on |f| <= 0.505, with a relative error of 3.2e-9.
constexpr std::array exp2_series{1.0,           0.693147182,   0.240226477,  0.0555035807,
                                 0.00961850304, 0.00133918866, 0.00015329165};
// 2^f on |f| <= 0.5, with a relative error of 9.3e-8.
constexpr std::array short_exp2_series{1.0, 0.693147004, 0.240222469, 0.0555071086, 0.00967129134, 0.00132695213};
// (log(1 + f) - f) / f^2 for 1 + f from sqrt(1/2) to sqrt(2). log(1 + f) has a relative error of 3.0e-8.
constexpr std::array log_series{-0.499999911, 0.333339453, -0.250017762, 0.199622408,
                                -0.165703177, 0.14916341,  -0.143076673, 0.0873875543};
// log(1 + f) / f on [0, 1], with a relative error of 3.3e-8.
constexpr std::array log1p_series{1.0,         -0.499996483, 0.3332133,    -0.248572171, 0.191538483,
                                  -0.13754189, 0.0792088881, -0.030068377, 0.00536545413};
// (log2(Phi(t)) + 1) / t on [-6, 0], weighted so that Phi(t) and t * Phi(t) have an absolute error of 1.8e-7.
// The logarithm that it gives keeps falling below that range, and reaches -127 at `normal_tail_end`.
constexpr std::array normal_tail_series{1.15112185,    -0.459041446,  0.0530278049,
                                        0.00782360416, 0.00068936852, 2.38638568e-05};
constexpr double normal_tail_end = -12.9779;
// erf(x) / x - 1 in powers of x^2, on |x| <= 1. erf(x) has a relative error of 1.4e-9.
constexpr std::array erf_series{0.128379166,  -0.37612626,    0.112835787,   -0.0268533472,
                                0.0051871622, -0.00079978531, 7.80690389e-05};
// log2(1 - erf(x)) / x on [1, 4], weighted so that erf(x) has a relative error of 2.5e-9.
constexpr std::array erf_tail_series{-1.62805247,  -0.917311192,   -0.15165019,
                                     0.0328910239, -0.00459773419, 0.000303887733};

bool is_f64(const Tile& x) { return x.type() == Type::f64; }

Tile minus_abs(const Tile& x) { return bitcast(bitcast(x) | sign_bit); }

/// 2^n from rounder + exponent_bias + n. It is 0 for n = -127 and infinity for n = 128, and wrong beyond those.
Tile power_of_two(const Tile& rounded) { return bitcast(bitcast(rounded) << fraction_bits); }

/// x * 2^n from rounder + 2 * exponent_bias + n. Two factors reach every subnormal result, and only the second rounds.
Tile scale_widely(const Tile& x, const Tile& rounded) {
  const Tile half = bitcast(rounded) >> 1;
  const Tile partly = x * bitcast(half << fraction_bits);
  return partly * bitcast((bitcast(rounded) - half) << fraction_bits);
}

/// x = n * ln(2) + rest, for the nearest integer n.
struct Reduced {
  Tile rounded;  // rounder + bias + n
  Tile rest;
};

Reduced reduce_by_ln2(const Tile& x, int bias) {
  const Tile rounded = fma(x, log2e, rounder + bias);
  const Tile n = rounded - (rounder + bias);
  return {rounded, fma(n, -low_part(ln2), fma(n, -ln2, x))};
}

/// exp(x) - 1 for |x| <= 20.
Tile bounded_expm1(const Tile& x) {
  const Tile rounded = fma(x, log2e, rounder + exponent_bias);
  // ln(2) needs no low part: where n is large, the callers' results hardly depend on the rest.
  const Tile rest = fma(rounded - (rounder + exponent_bias), -ln2, x);
  const Tile series = polynomial(rest, expm1_series);
  const Tile excess = fma(rest * rest, series, rest);
  const Tile scale = power_of_two(rounded);
  return fma(scale, excess, scale - 1);
}

/// A product that is left for the caller to fuse.
struct Power {
  Tile fraction;  // Within a factor of sqrt(2) of 1.
  Tile scale;
};

/// 2^(a * b + offset), for an exponent from -127 to 128, where it is 0 and infinity.
Power bounded_exp2(const Tile& a, Operand b, int offset = 0) {
  const double shift = rounder + exponent_bias + offset;
  const Tile rounded = fma(a, b, shift);
  const Tile fraction = polynomial(fma(a, b, shift - rounded), short_exp2_series);
  return {fraction, power_of_two(rounded)};
}

Tile exp2_instruction(const Tile& x) { return for_each_register({.op = ir::Op::exp2, .type = Type::f32}, {x}); }

// The arguments of exp at which `bounded_exp2` gives 0 and infinity, and one past which 1 + exp(-x) rounds to 1.
constexpr double exp_vanishes = -127 * ln2;
constexpr double exp_overflows = 128 * ln2;
constexpr double exp_swamps_one = 20;

/// x = 2^exponent * (1 + excess), with 1 + excess from sqrt(1/2) to sqrt(2).
struct Binade {
  Tile exponent;
  Tile excess;
};

/// `x` must be positive and finite for the parts to mean anything, but they are always finite.
Binade split(const Tile& x) {
  constexpr int root_half = 0x3f3504f3;
  constexpr int smallest_normal = 1 << fraction_bits;
  const Tile bits = bitcast(x);
  // A subnormal's bits count units of 2^-149, so converting them normalises it without slow subnormal arithmetic.
  const Tile normalised = bitcast(to_float(bits)) - 149 * smallest_normal;
  const Tile shifted = select(bits < smallest_normal, normalised, bits) - root_half;
  return {to_float(shifted >> fraction_bits), bitcast((shifted & (smallest_normal - 1)) + root_half) - 1};
}

/// log(1 + f) for the excess of a `Split`.
Tile log_near_one(const Tile& f) {
  const Tile series = polynomial(f, log_series);
  return fma(f * f, series, f);
}

/// x^y for positive, finite x, as 2^(y * exponent + y * log2(1 + excess)).
Tile positive_pow(const Tile& x, double y) {
  const auto [exponent, excess] = split(x);
  // With 16 bits in y's leading part, its product with the exponent is exact.
  int y_exponent = 0;
  const double y_fraction = std::frexp(y, &y_exponent);
  const double y_leading = std::ldexp(std::round(std::ldexp(y_fraction, 16)), y_exponent - 16);
  const Tile whole = exponent * y_leading;
  Tile small = exponent * (y - y_leading);

  // y multiplies the logarithm's error, so only a small y can do with one float.
  const bool precise = std::fabs(y) > 2;
  const double factor = y * log2e * (precise ? 2 : 1);
  const Tile logarithm = [&, &excess = excess] {
    if (!precise) return log_near_one(excess);
    constexpr std::array later_terms{low_part(1.0 / 3), 1.0 / 5, 1.0 / 7, 1.0 / 9, 1.0 / 11};
    const TwoFloats half = precise_half_log(excess, later_terms);
    small = fma(half.low, factor, small);
    return half.high;
  }();
  small = fma(logarithm, low_part(factor), small);

  constexpr double shift = rounder + 2 * exponent_bias;
  const Tile rounded = clamp(fma(logarithm, factor, whole + small), -152, 130) + shift;
  const Tile rest = fma(logarithm, factor, whole - (rounded - shift)) + small;
  // The rest is large only where the clamp above has already decided on 0 or infinity.
  return scale_widely(polynomial(clamp(rest, -1, 1), exp2_series), rounded);
}

/// The powers that take at most three roundings.
std::optional<Tile> short_pow(const Tile& x, double y) {
  // Unlike sqrt, pow gives +0 for -0 and +infinity for -infinity.
  const auto root = [&] { return abs(sqrt(select(x == -infinity, infinity, x))); };
  const auto square = [](const Tile& value) { return value * value; };
  if (y == 0) return Tile::constant(x.type(), 1).broadcast(x.layout());
  if (y == 1) return x;
  if (y == 2) return square(x);
  if (y == 3) return square(x) * x;
  if (y == 4) return square(square(x));
  if (y == -1) return 1 / x;
  if (y == -2) return square(1 / x);
  if (y == 0.5) return root();
  if (y == -0.5) return 1 / root();
  if (y == 1.5) return abs(root() * x);
  return std::nullopt;
}

}  // namespace

Tile polynomial(const Tile& x, std::span<const double> coefficients) {
  Tile sum = Tile::constant(x.type(), coefficients.back());
  for (auto next = coefficients.rbegin() + 1; next != coefficients.rend(); ++next) sum = fma(sum, x, *next);
  return sum;
}

Tile with_sign_of(const Tile& x, const Tile& magnitude) {
  return bitcast(bitcast(magnitude) | (bitcast(x) & (is_f64(x) ? -0x1p63 : sign_bit)));
}

Tile with_log_limits(const Tile& x, const Tile& ordinary) {
  const Tile positive = select(x < infinity, ordinary, x);
  const Tile not_positive = select(x == 0, Tile::constant(x.type(), -infinity), not_a_number);
  return select(x <= 0, not_positive, positive);
}

TwoFloats precise_half_log(const Tile& f, std::span<const double> later_terms) {
  constexpr double third = 1.0 / 3;
  const Tile s = f / (f + 2);
  const Tile minus_s = -s;
  const Tile square = s * s;
  const Tile cube = square * s;
  const Tile high = fma(cube, third, s);
  // Each fused operation below recovers what one of those lost to rounding.
  const Tile square_excess = fma(minus_s, s, square);
  const Tile cube_excess = fma(square_excess, s, fma(minus_s, square, cube));
  Tile low = fma(cube_excess, -third, fma(cube, third, s - high));
  // The division's residual moves the result by itself over 2 * (1 + s).
  const Tile residual = fma(minus_s, f, fma(s, -2, f));
  low = fma(residual, is_f64(f) ? 0.5 / (s + 1) : fma(square - s, 0.5, 0.5), low);
  low = fma(cube, polynomial(square, later_terms), low);
  const Tile total = high + low;
  return {total, (high - total) + low};
}

Tile quick_exp(const Tile& x) {
  if (x.type() == Type::f64) return exp(x);
  if (target().has_exp2) return exp2_instruction(x * log2e);
  const auto [fraction, scale] = bounded_exp2(max(x, exp_vanishes), log2e);
  return fraction * scale;
}

Tile divide_by_invariant(const Tile& x, const Tile& divisor) {
  // Scaling both sides keeps the reciprocal normal and finite.
  const Tile scale = select(abs(divisor) < 0x1p-64, 0x1p64, select(abs(divisor) > 0x1p64, 0x1p-64, 1));
  const Tile below = divisor * scale;
  const Tile above = x * scale;
  const Tile reciprocal = 1 / below;
  const Tile guess = above * reciprocal;
  const Tile corrected = fma(fma(guess, -below, above), reciprocal, guess);
  // An infinity on either side spoils the correction, and needs none.
  return select(is_nan(corrected), guess, corrected);
}

Tile finite_where_falling(const Tile& x, float slope) {
  const double largest = is_f64(x) ? std::numeric_limits<double>::max() : std::numeric_limits<float>::max();
  const Tile bounded_below = slope < 0 ? x : max(x, -largest);
  return slope > 0 ? bounded_below : min(bounded_below, largest);
}

Tile exp(Operand x) {
  const Tile value = floats_of("exp", x);
  if (is_f64(value)) return wide::exp(value);
  // These bounds are just past where the result rounds to 0 and to infinity.
  const auto [rounded, rest] = reduce_by_ln2(clamp(value, -104.5, 89), 2 * exponent_bias);
  return scale_widely(polynomial(rest, exp_series), rounded);
}

Tile log(Operand x) {
  const Tile value = floats_of("log", x);
  if (is_f64(value)) return wide::log(value);
  const auto [exponent, excess] = split(value);
  return with_log_limits(value, fma(exponent, ln2, log_near_one(excess)));
}

Tile exp2(Operand x) {
  const Tile value = tile_of("exp2", Type::f32, x);
  constexpr double shift = rounder + 2 * exponent_bias;
  const Tile bounded = clamp(value, -151, 128);
  const Tile rounded = bounded + shift;
  return scale_widely(polynomial(bounded - (rounded - shift), exp2_series), rounded);
}

Tile log2(Operand x) {
  const Tile value = tile_of("log2", Type::f32, x);
  const auto [exponent, excess] = split(value);
  // The leading term is added last, so that it is rounded only once.
  const Tile later_terms = excess * fma(excess * polynomial(excess, log_series), log2e, low_part(log2e));
  return with_log_limits(value, fma(excess, log2e, later_terms) + exponent);
}

Tile rsqrt(Operand x) { return 1 / sqrt(floats_of("rsqrt", x)); }

Tile erf(Operand x) {
  const Tile value = tile_of("erf", Type::f32, x);
  const Tile t = min(abs(value), 4);  // From there on the result rounds to 1.
  const Tile near_zero = fma(t, polynomial(t * t, erf_series), t);
  const auto [fraction, scale] = bounded_exp2(t, polynomial(t, erf_tail_series));
  const Tile near_one = fma(-fraction, scale, 1);
  return with_sign_of(value, select(t < 1, near_zero, near_one));
}

Tile pow(Operand x, double exponent) {
  const Tile value = floats_of("pow", x);
  if (std::optional<Tile> power = short_pow(value, exponent)) return *std::move(power);
  if (std::isnan(exponent)) return select(value == 1, value, not_a_number);
  // From here on, every power of a float but 1 and -1 is 0 or infinity.
  const double largest = is_f64(value) ? 0x1p64 : 0x1p32;
  const double y = std::clamp(exponent, -largest, largest);
  const Tile magnitude = abs(value);
  Tile power = is_f64(value) ? wide::positive_pow(magnitude, y) : positive_pow(magnitude, y);
  const bool integer = exponent == std::floor(exponent);
  power = select((integer ? magnitude : value) > 0, power, not_a_number);
  power = select(magnitude == 0, y > 0 ? 0 : infinity, power);
  power = select(magnitude == infinity, y > 0 ? infinity : 0, power);
  return std::fabs(std::fmod(exponent, 2)) == 1 ? with_sign_of(value, power) : power;
}

Tile tanh(Operand x) {
  const Tile value = floats_of("tanh", x);
  if (is_f64(value)) return wide::tanh(value);
  const Tile magnitude = min(abs(value), exp_swamps_one / 2);
  const Tile grown = bounded_expm1(magnitude + magnitude);
  return with_sign_of(value, grown / (grown + 2));
}

Tile logistic(Operand x) {
  const Tile value = floats_of("logistic", x);
  if (is_f64(value)) return wide::logistic(value);
  // exp(x) / (exp(x) + 1), with both sides scaled up so that only the division can underflow.
  constexpr int headroom = 32;
  const auto [rounded, rest] = reduce_by_ln2(clamp(value, -104.5, exp_swamps_one), exponent_bias + headroom);
  const Tile grown = polynomial(rest, exp_series) * power_of_two(rounded);
  return grown / (grown + std::ldexp(1.0, headroom));
}

Tile elu(Operand x, float alpha) {
  const Tile value = floats_of("elu", x);
  if (is_f64(value)) return wide::elu(value, alpha);
  const Tile negative_side = bounded_expm1(clamp(value, -exp_swamps_one, 0));
  return fma(negative_side, alpha, max(value, 0));
}

Tile gelu_erf(Operand x) {
  const Tile value = floats_of("gelu_erf", x);
  if (is_f64(value)) return wide::gelu_erf(value);
  // By symmetry, x * Phi(x) = max(x, 0) + t * Phi(t) with t = -|x|; and log(Phi) is nearly a parabola there.
  const Tile t = max(minus_abs(value), normal_tail_end);
  const Tile slope = polynomial(t, normal_tail_series);
  if (target().has_exp2) return fma(t, exp2_instruction(fma(t, slope, -1)), max(value, 0));
  const auto [fraction, scale] = bounded_exp2(t, slope, -1);
  const Tile scaled = t * scale;
  return fma(scaled, fraction, max(value, 0));
}

Tile gelu_tanh(Operand x) {
  const Tile value = floats_of("gelu_tanh", x);
  if (is_f64(value)) return wide::gelu_tanh(value);
  // (1 + tanh(u)) / 2 = 1 / (1 + 2^(-2 * log2(e) * u)), whose exponent is 128 at x = -end.
  constexpr double slope = -2 * log2e * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  constexpr double end = 10.060966;
  const Tile numerator = max(value, -end);
  const Tile t = min(numerator, end / 2 + 1);
  const auto [fraction, scale] = bounded_exp2(t, fma(t * t, 0.044715 * slope, slope));
  return numerator / fma(fraction, scale, 1);
}

Tile mish(Operand x) {
  const Tile value = floats_of("mish", x);
  if (is_f64(value)) return wide::mish(value);
  // tanh(log(1 + e)) = w / (w + 2), with w = e * (e + 2).
  const Tile factor = max(value, exp_vanishes);
  const auto [fraction, scale] = bounded_exp2(min(factor, exp_swamps_one), log2e);
  const Tile e = fraction * scale;
  const Tile w = e * (e + 2);
  return factor * (w / (w + 2));
}

Tile swish(Operand x, float alpha) {
  const Tile value = floats_of("swish", x);
  if (alpha == 0) return value * 0.5;
  if (is_f64(value)) return wide::swish(value, alpha);
  const Tile argument = max(value * alpha, -exp_overflows);
  const auto [fraction, scale] = bounded_exp2(min(argument, exp_swamps_one), -log2e);
  const Tile denominator = fma(fraction, scale, 1);
  return (alpha == 1 ? argument : finite_where_falling(value, alpha)) / denominator;
}

Tile soft_relu(Operand x, float alpha) {
  const Tile value = floats_of("soft_relu", x);
  if (alpha == 0) return max(value, infinity) * std::copysign(1.0, alpha);
  if (is_f64(value)) return wide::soft_relu(value, alpha);
  // log(1 + exp(y)) = max(y, 0) + log(1 + exp(-|y|))
  const auto [fraction, scale] = bounded_exp2(max(minus_abs(value * alpha), exp_vanishes), log2e);
  const Tile e = fraction * scale;
  const Tile series = polynomial(e, log1p_series);
  const Tile ramp = alpha > 0 ? max(value, 0) : min(value, 0);
  return std::isnormal(1 / alpha) ? fma(e * (1.0 / alpha), series, ramp) : e * series / alpha + ramp;
}

}  // namespace kiln::tile
