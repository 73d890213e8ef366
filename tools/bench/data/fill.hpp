#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "kiln/data_type.hpp"

namespace kiln::bench {

/// SplitMix64. It is cheap to seed, so each element has its own and data does not depend on the thread count.
class Random {
 public:
  explicit Random(uint64_t seed) : state_(seed) {}

  uint64_t next() {
    uint64_t bits = state_ += 0x9E3779B97F4A7C15;
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
    return bits ^ bits >> 31;
  }
  /// From `low` up to, but not including, `high`.
  double real(double low, double high) { return low + (high - low) * static_cast<double>(next() >> 11) * 0x1p-53; }
  /// A whole number from `least` to `most`.
  double whole(double least, double most) { return least + static_cast<double>(below(most - least + 1)); }
  size_t below(double limit) { return static_cast<size_t>(real(0, limit)); }
  bool chance(double probability) { return real(0, 1) < probability; }
  double sign() { return static_cast<double>(next() & 2) - 1; }

 private:
  uint64_t state_;
};

/// Makes up the element at a row-major position. The caller rounds it to the tensor's type.
using Fill = std::function<double(int64_t position, Random& random)>;

/// What the data is for.
enum class Purpose : uint8_t {
  check,    ///< Exposes wrong kernels, and includes NaN, infinities and extremes.
  compare,  ///< The same, less the values for which other libraries promise nothing.
  timing,   ///< Dense, with full mantissas, like the tensors of a network.
};

std::vector<double> generate(const Fill& fill, DataType type, int64_t count, uint64_t seed);

Fill constant_fill(double value);
Fill timing_fill(DataType type);
/// Small non-zero values of few bits, for biases and the operands of post-ops: arithmetic on them is mostly exact.
Fill operand_fill(DataType type);
/// For `count` elements that each give a result of their own: values that are often equal, full mantissas, and in
/// checks NaN, infinities and wide integers. A tensor of a few, which may be broadcast, has only the first kind.
Fill element_fill(DataType type, int64_t count, Purpose purpose);
/// Zero and non-zero, evenly.
Fill condition_fill(Purpose purpose);
/// Values of three bits near `magnitude`. Many are powers of two, which keep ties exact.
Fill scale_fill(DataType type, double magnitude = 1);
inline constexpr double largest_zero_point = 16;
Fill zero_point_fill(DataType type);

/// The largest power of two that is not above `value`.
double power_of_two_below(double value);
/// A magnitude at which results of `type` are telling: post-ops' curves bend there, and integers seldom saturate.
double telling_magnitude(DataType type);

}  // namespace kiln::bench
