#include "oracle/bounds.hpp"

#include <bit>
#include <cfloat>

#include "data/numbers.hpp"

namespace kiln::bench {
namespace {

/// An upper bound on `value` once it has been through f32.
double raised(double value) {
  if (value == static_cast<float>(value)) return value;
  // Twice the rounding error, which leaves a kernel free to fold constants together first.
  const double high = value + std::max(2 * unit_roundoff * std::abs(value), double{FLT_MIN});
  return high > FLT_MAX ? HUGE_VAL : high;
}

}  // namespace

Bounds around(double value, double error) {
  return std::isfinite(value) ? Bounds{value - error, value + error} : exactly(value);
}

Bounds rounded(Bounds x) { return x.has_numbers() ? Bounds{-raised(-x.low), raised(x.high), x.nan} : x; }

Bounds operator+(const Bounds& x, const Bounds& y) {
  return rounded(image(x, [&](double a) { return image(y, [&](double b) { return a + b; }); }));
}

Bounds operator*(const Bounds& x, const Bounds& y) {
  return rounded(image(x, [&](double a) { return image(y, [&](double b) { return a * b; }); }));
}

Bounds operator/(const Bounds& x, double y) { return x * rounded(exactly(1 / y)); }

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

Bounds f32_sum(double total, int64_t terms, double reach, double quantum) {
  // Every partial sum is then an f32, in whatever order the terms are added.
  if (reach <= f32_whole_range * quantum) return rounded(exactly(total));
  // A term passes through at most `depth` roundings, and the terms' magnitudes add up to at most twice the reach.
  const auto count = static_cast<double>(terms);
  const double depth = std::min(count, 32 + 2 * std::sqrt(count));
  return rounded(around(total, depth * unit_roundoff * 2 * reach));
}

Bounds stored_as(DataType type, Bounds x) {
  Bounds result = image(x, [type](double value) { return round_to(type, value); });
  const bool may_flush = type == bf16 && x.low < FLT_MIN && x.high > -FLT_MIN;
  if (may_flush) result.include(0);
  return result;
}

}  // namespace kiln::bench
