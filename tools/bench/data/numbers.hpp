#pragma once

// Number formats, worked out from their definitions so that nothing is shared with the library's conversions.

#include <cmath>
#include <cstddef>
#include <cstdint>

#include "kiln/data_type.hpp"

namespace kiln::bench {

struct Format {
  /// What the codes with the highest exponent stand for.
  enum class Specials : uint8_t { none, one_nan, infinities_and_nans };

  int bits;
  double lowest;
  double highest;  ///< To the nearest double.
  // The rest is for floats.
  int exponent_bits = 0;
  int fraction_bits = 0;
  Specials specials = Specials::none;

  bool is_integer() const { return exponent_bits == 0; }
  bool is_signed() const { return lowest < 0; }
  bool has_nan() const { return specials != Specials::none; }
  /// That of the least normal number.
  int least_exponent() const { return (fraction_bits == 0 ? 1 : 2) - (1 << (exponent_bits - 1)); }
  /// The least value above 0.
  double least() const { return is_integer() ? 1 : std::ldexp(1.0, least_exponent() - fraction_bits); }
  /// Every integer from 0 to this is a value of the type.
  double whole_range() const { return is_integer() ? highest : std::ldexp(2.0, fraction_bits); }
};

const Format& format_of(DataType type);

enum class Direction : uint8_t { nearest, down, up };

/// A neighbouring value of `type`; ties go to even. Integers and floats of up to 8 bits saturate, and NaN becomes 0 in
/// a type that has none. e8m0 takes the exponent of a value's magnitude as its nearest.
double round_to(DataType type, double value, Direction direction = Direction::nearest);
/// The bits of a `value` that the type can hold exactly.
uint64_t encode(DataType type, double value);
/// To the nearest double.
double decode(DataType type, uint64_t bits);

}  // namespace kiln::bench
