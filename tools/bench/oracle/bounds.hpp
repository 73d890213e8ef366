#pragma once

// Oracles compute in f64 with intervals. Each step that a kernel takes in f32 widens the interval only if its result
// is not an f32, so exact data is checked exactly, ties included, while a doubtful comparison admits both answers.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <span>

#include "kiln/quantization.hpp"

namespace kiln::bench {

/// The most that rounding to f32 changes a number, relative to its size.
inline constexpr double unit_roundoff = 0x1p-24;
/// f32 holds every integer up to this.
inline constexpr double f32_whole_range = 0x1p24;

/// The values that a right kernel may give: those from `low` to `high`, and perhaps NaN.
struct Bounds {
  double low = HUGE_VAL;
  double high = -HUGE_VAL;
  bool nan = false;

  bool has_numbers() const { return low <= high; }
  bool contains(double value) const { return std::isnan(value) ? nan : low <= value && value <= high; }

  void include(double value) {
    if (std::isnan(value)) {
      nan = true;
    } else {
      low = std::min(low, value);
      high = std::max(high, value);
    }
  }
  void include(const Bounds& other) {
    low = std::min(low, other.low);
    high = std::max(high, other.high);
    nan |= other.nan;
  }
};

inline Bounds exactly(double value) {
  Bounds bounds;
  bounds.include(value);
  return bounds;
}

/// `value`, give or take `error`.
Bounds around(double value, double error);

/// The bounds of `function` over `x`. It must be monotonic on each side of `pivot`, or as good as, over so short a
/// range.
template <class Function>
Bounds image(const Bounds& x, Function&& function, double pivot = 0) {
  Bounds result;
  if (x.nan) result.include(function(NAN));
  if (x.has_numbers()) result.include(function(x.low));
  if (x.low < x.high) result.include(function(x.high));
  if (x.low < pivot && pivot < x.high) result.include(function(pivot));
  return result;
}

/// Admits the error of holding `x` in f32.
Bounds rounded(Bounds x);

// One f32 operation each.
Bounds operator+(const Bounds& x, const Bounds& y);
Bounds operator*(const Bounds& x, const Bounds& y);
/// A division, or a multiplication by the rounded reciprocal.
Bounds operator/(const Bounds& x, double y);

/// The same operations in the type that a primitive computes in, which is f32 or f64.
struct Precision {
  DataType type = f32;

  double unit() const { return type == f64 ? 0x1p-53 : unit_roundoff; }
  /// A result below this may be flushed.
  double least_normal() const { return type == f64 ? 0x1p-1022 : 0x1p-126; }
  /// A tensor's element, once it is loaded.
  Bounds loaded(double x) const { return type == f64 ? exactly(x) : rounded(exactly(x)); }
  Bounds rounded(Bounds x) const;
  Bounds sum(const Bounds& x, const Bounds& y) const;
  Bounds product(const Bounds& x, const Bounds& y) const;
  Bounds quotient(const Bounds& x, double y) const;
  /// The most roundings that a term of a sum passes through. A sum in f32 is added in blocks; one in f64 need not be.
  double depth_of_sum(int64_t terms) const;
};

/// The largest magnitude.
double peak_of(std::span<const double> values);
/// The largest power of two that divides every finite one of `values`.
double quantum_of(std::span<const double> values);

/// A sum of `terms` multiples of `quantum`, added in `type` and in blocks. No partial sum exceeds `reach` in magnitude.
Bounds float_sum(DataType type, double total, int64_t terms, double reach, double quantum);
inline Bounds f32_sum(double total, int64_t terms, double reach, double quantum) {
  return float_sum(f32, total, terms, reach, quantum);
}

/// An integer `x` as an s32 accumulator holds it.
Bounds wrapped(const Bounds& x);

/// What `x` may become when it is stored as `type`.
Bounds stored_as(DataType type, Bounds x, Rounding rounding = Rounding::nearest_even);

}  // namespace kiln::bench
