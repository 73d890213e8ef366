#include "oracle/bounds.hpp"

#include <bit>
#include <cfloat>

#include "data/numbers.hpp"

namespace kiln::bench {
namespace {

/// An upper bound on `value` once it has been through the type.
double raised(double value, const Precision& precision) {
  if (value == static_cast<float>(value)) return value;
  // Twice the rounding error, which leaves a kernel free to fold constants together first. In f64, the oracle's own
  // errors are as large again.
  const bool is_double = precision.type == f64;
  const double high =
      value + std::max((is_double ? 4 : 2) * precision.unit() * std::abs(value), precision.least_normal());
  return high > FLT_MAX && !is_double ? HUGE_VAL : high;
}

double depth_in_blocks(int64_t terms) {
  const auto count = static_cast<double>(terms);
  return std::min(count, 32 + 2 * std::sqrt(count));
}

}  // namespace

Bounds around(double value, double error) {
  return std::isfinite(value) ? Bounds{value - error, value + error} : exactly(value);
}

Bounds Precision::rounded(Bounds x) const {
  return x.has_numbers() ? Bounds{-raised(-x.low, *this), raised(x.high, *this), x.nan} : x;
}

Bounds Precision::sum(const Bounds& x, const Bounds& y) const {
  return rounded(image(x, [&](double a) { return image(y, [&](double b) { return a + b; }); }));
}

Bounds Precision::product(const Bounds& x, const Bounds& y) const {
  return rounded(image(x, [&](double a) { return image(y, [&](double b) { return a * b; }); }));
}

Bounds Precision::quotient(const Bounds& x, double y) const { return product(x, rounded(exactly(1 / y))); }

double Precision::depth_of_sum(int64_t terms) const {
  return type == f64 ? static_cast<double>(terms) : depth_in_blocks(terms);
}

Bounds rounded(Bounds x) { return Precision().rounded(x); }
Bounds operator+(const Bounds& x, const Bounds& y) { return Precision().sum(x, y); }
Bounds operator*(const Bounds& x, const Bounds& y) { return Precision().product(x, y); }
Bounds operator/(const Bounds& x, double y) { return Precision().quotient(x, y); }

double peak_of(std::span<const double> values) {
  double peak = 0;
  for (const double value : values) peak = std::isfinite(value) ? std::max(peak, std::abs(value)) : peak;
  return peak;
}

double quantum_of(std::span<const double> values) {
  constexpr uint64_t leading_one = uint64_t{1} << 52;
  int exponent = 128;
#pragma omp parallel for reduction(min : exponent) if (values.size() > 1 << 14)
  for (const double value : values) {
    if (value == 0 || !std::isfinite(value)) continue;
    const auto bits = std::bit_cast<uint64_t>(value);
    exponent = std::min(exponent, static_cast<int>(bits >> 52 & 0x7FF) - 1075 + std::countr_zero(bits | leading_one));
  }
  return std::ldexp(1.0, exponent);
}

Bounds float_sum(DataType type, double total, int64_t terms, double reach, double quantum) {
  const double whole_range = format_of(type).whole_range();
  // The terms' magnitudes add up to at most twice the reach.
  const double depth = depth_in_blocks(terms);
  // Where it is exact, every partial sum is of the type, in whatever order the terms are added.
  const Bounds sum = reach <= whole_range * quantum ? exactly(total) : around(total, depth / whole_range * 2 * reach);
  return type == f64 ? sum : rounded(sum);
}

Bounds wrapped(const Bounds& x) {
  const double excess = std::floor(x.low / 0x1p32 + 0.5) * 0x1p32;
  return x.high - excess <= INT32_MAX ? Bounds{x.low - excess, x.high - excess} : Bounds{INT32_MIN, INT32_MAX};
}

Bounds stored_as(DataType type, Bounds x, Rounding rounding) {
  const auto towards = [&](Direction direction) {
    return image(x, [&](double value) { return round_to(type, value, direction); });
  };
  Bounds result = towards(rounding == Rounding::stochastic ? Direction::down : Direction::nearest);
  if (rounding == Rounding::stochastic) result.include(towards(Direction::up));
  const bool may_flush = type == bf16 && x.low < FLT_MIN && x.high > -FLT_MIN;
  if (may_flush) result.include(0);
  return result;
}

}  // namespace kiln::bench
