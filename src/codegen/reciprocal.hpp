#pragma once

#include <bit>
#include <cstdint>

namespace kiln::codegen {

/// A quotient is the high 64 bits of the dividend times `multiplier`, shifted right by `shift`.
struct Reciprocal {
  uint64_t multiplier;
  int shift;
};

/// The divisor must not be a power of two. A dividend below 2^63 leaves room for a reciprocal that is exact when
/// rounded up.
inline Reciprocal reciprocal_of(uint64_t divisor) {
  const int shift = static_cast<int>(std::bit_width(divisor)) - 1;
  return {.multiplier = static_cast<uint64_t>((__uint128_t{1} << (64 + shift)) / divisor + 1), .shift = shift};
}

}  // namespace kiln::codegen
