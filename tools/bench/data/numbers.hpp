#pragma once

// Number formats, worked out from their definitions so that nothing is shared with the library's conversions.

#include <cstddef>
#include <cstdint>

#include "kiln/data_type.hpp"

namespace kiln::bench {

struct Format {
  int bytes;
  int fraction_bits;  ///< Zero for an integer.
  double lowest;
  double highest;

  bool is_integer() const { return fraction_bits == 0; }
  bool is_signed() const { return lowest < 0; }
  /// Every integer from 0 to this is a value of the type.
  double whole_range() const { return is_integer() ? highest : static_cast<double>(2 << fraction_bits); }
};

const Format& format_of(DataType type);

/// The nearest value of `type`; ties go to even. Integers saturate, and take NaN as 0.
double round_to(DataType type, double value);
/// The bits of a `value` that the type can hold exactly.
uint32_t encode(DataType type, double value);
double decode(DataType type, uint32_t bits);

}  // namespace kiln::bench
