// Conversions to, from and among 64-bit numbers. Few CPUs have instructions for those of integers, so they are made of
// words and exact f64 arithmetic.
#pragma once

#include "kiln/tile/tile.hpp"

namespace kiln::tile {

/// A 1x1 tile with exactly these bits, which a double may not hold.
Tile constant_bits(Type type, int64_t bits);
/// The same bits as another type of the same width.
Tile reinterpret(const Tile& value, Type type);
/// An integer modulo 2 to the width of another integer type.
Tile wrapped_to(Type type, const Tile& integer);
/// The 64-bit numbers whose words are these s32 tiles.
Tile pack_words(Type type, const Tile& low, const Tile& high);
Tile low_word(const Tile& number);
Tile high_word(const Tile& number);

/// `convert_to`, where either type has 64 bits.
Tile convert_wide(const Tile& value, Type type);
/// A 64-bit number as f32, with the last bit set if any was lost. A later rounding to fewer bits is then in effect the
/// only one.
Tile to_odd_float(const Tile& number);

/// An integer that may not fit in 64 bits: its low ones, and an f64 estimate that is off by less than 2^62.
struct LongInteger {
  Tile low;
  Tile estimate;

  /// For s64 and u64, exact or the nearest. For f64, the estimate unless the type of `low` holds it.
  Tile as(Type type) const;
};

}  // namespace kiln::tile
