// Number formats. In registers every number is f32 or s32, unless those cannot hold it; these functions stand between
// them and what the IR's loads and stores can do alone.
#pragma once

#include "ir/program.hpp"
#include "kiln/data_type.hpp"
#include "kiln/tile/tile.hpp"

namespace kiln::tile {

/// The type that elements of `storage` have in registers.
Type register_type(DataType storage);
using ir::storage_type;
/// The type of the IR load that reads `storage`.
Type load_type(DataType storage);

/// Whether a load of `storage` extends its sign. The others, s16 among them, give their bits with zeros above.
bool extends_sign(DataType storage);

/// Any number as any numeric type. It rounds once, to nearest even; integers saturate, and take NaN as 0.
Tile convert_to(const Tile& value, Type type);

/// Turns what a load of `storage` gave into the number that it stands for.
Tile decode(const Tile& loaded, DataType storage);
/// Turns a number into what a store of `storage` takes. Together they round to nearest even, saturate integers and
/// floats of 8 bits or fewer, and make NaN 0 in a type that has none. e8m0 drops the sign and the fraction.
Tile encode(const Tile& value, DataType storage);
/// The nearest value that an integer type has, as its `register_type`.
Tile saturate(const Tile& value, DataType type);
/// Moves a number to one of the two values of `storage` around it, with odds that keep its mean if the bits of `noise`
/// are random.
Tile round_stochastically(const Tile& value, DataType storage, const Tile& noise);

/// The bits of the nearest bf16, as s32, with no help from the target.
Tile to_bf16_bits(const Tile& value);
/// The same for two f32, as the halves of a word.
Tile to_bf16_pair(const Tile& low, const Tile& high);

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
