// Numbers that carry a bound on how far a kernel's may be from them, for oracles of many steps.
#pragma once

#include <cmath>
#include <span>
#include <vector>

#include "oracle/bounds.hpp"

namespace kiln::bench {

/// Each operation adds two roundings to f32, which leaves a kernel free to regroup its factors.
struct Estimate {
  Estimate(double exact = 0, double doubt = 0) : value(exact), error(doubt) {}  // NOLINT(google-explicit-constructor)

  /// A result whose operands' errors move it by `moved`, and which is itself within that many roundings.
  static Estimate of(double result, double moved, double roundings = 2) {
    return {result, moved + roundings * unit_roundoff * (std::abs(result) + moved) + (result != 0 ? 0x1p-126 : 0)};
  }

  Estimate operator-() const { return {-value, error}; }
  friend Estimate operator+(const Estimate& a, const Estimate& b) { return of(a.value + b.value, a.error + b.error); }
  friend Estimate operator-(const Estimate& a, const Estimate& b) { return a + -b; }
  friend Estimate operator*(const Estimate& a, const Estimate& b) {
    return of(a.value * b.value, std::abs(a.value) * b.error + std::abs(b.value) * a.error + a.error * b.error);
  }

  /// Once it has been rounded to that type.
  Estimate narrowed(DataType type) const {
    if (type == bf16) return of(value, error, 0x1p16);
    return type == f16 ? of(value, error + 0x1p-25, 0x1p13) : *this;
  }

  double value, error;
};

/// x^exponent, for an x that is well above its error.
inline Estimate power_of(const Estimate& x, double exponent) {
  const double result = std::pow(x.value, exponent);
  return Estimate::of(result, std::abs(std::pow(x.value - x.error, exponent) - result), 8);
}

/// A sum in blocks, in any order.
class EstimatedSum {
 public:
  void operator+=(const Estimate& term) {
    total_ += term.value;
    error_ += term.error;
    reach_ += std::abs(term.value);
    ++terms_;
  }
  operator Estimate() const {  // NOLINT(google-explicit-constructor)
    return {total_, error_ + 2 * Precision().depth_of_sum(terms_) * unit_roundoff * (reach_ + error_)};
  }

 private:
  double total_ = 0, error_ = 0, reach_ = 0;
  int64_t terms_ = 0;
};

/// `numbers` are estimates, or their sums.
template <class Numbers>
std::vector<Bounds> bounds_of(const Numbers& numbers) {
  std::vector<Bounds> bounds;
  bounds.reserve(numbers.size());
  for (const Estimate x : numbers) bounds.push_back(around(x.value, x.error));
  return bounds;
}

}  // namespace kiln::bench
