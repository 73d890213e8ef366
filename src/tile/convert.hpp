// Number formats. In registers every float is f32 and every integer s32; these functions stand between them and
// what the IR's loads and stores can do alone.
#pragma once

#include "kiln/data_type.hpp"
#include "kiln/tile/tile.hpp"

namespace kiln::tile {

/// The type that elements of `storage` have in registers.
Type register_type(DataType storage);
/// The type of the IR load that reads `storage`.
Type load_type(DataType storage);

/// Turns what a load of `storage` gave into the number that it stands for.
Tile decode(const Tile& loaded, DataType storage);
/// Turns a number into what a store of `storage` takes. Together they round to nearest even, saturate integers, and
/// make NaN 0 in a type that has none.
Tile encode(const Tile& value, DataType storage);

/// The bits of the nearest bf16, as s32, with no help from the target.
Tile to_bf16_bits(const Tile& value);

/// An integer that may not fit in s32: its low 32 bits, and an f32 estimate that is off by less than 2^31.
struct WideInteger {
  Tile low;
  Tile estimate;

  /// upper * 2^16 + lower
  static WideInteger from_halves(const WideInteger& upper, const WideInteger& lower);

  Tile to_float() const;
  /// Exact, or the nearest s32.
  Tile saturated() const;
};

}  // namespace kiln::tile
