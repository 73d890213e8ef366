// Conversions. A cast gives the value that the type would hold, in the kind of tile that a load of that type gives:
// f64, s64 and u64 for themselves, s64 for u32, and f32 or s32 for the rest. A mask counts as 1 or 0. Floats round to
// nearest even.
#pragma once

#include "kiln/data_type.hpp"
#include "kiln/tile/tile.hpp"

#pragma GCC visibility push(default)
namespace kiln::tile {

/// As C does it. A float goes to an integer towards zero, with the nearest value of the tile's type if it is too large
/// and 0 for NaN; an integer keeps its low bits; a float that is too large for a float type becomes infinite.
Tile cast(Operand value, DataType type);

/// Gives the nearest value that the type has, and a finite one. NaN stays NaN, or is 0 in an integer.
Tile saturating_cast(Operand value, DataType type);

}  // namespace kiln::tile
#pragma GCC visibility pop
