// Elements as the fields of bytes and words, the earlier in the lower bits.
#pragma once

#include <span>

#include "kiln/data_type.hpp"
#include "kiln/tile/tile.hpp"

namespace kiln::tile {

/// Whether its elements share bytes.
inline bool is_packed(DataType type) { return size_in_bits(type) < 8; }

/// A number as whole * count + rest, for a count that is a power of two. Any of it may be negative.
struct Split {
  Index whole, rest;
};
/// Records nothing: the rest is whatever cannot be seen to be a multiple of the count.
Split split_visibly(const Index& number, int count);
/// The rest is from 0 to count - 1.
Split split_fully(const Index& number, int count);

/// Field `which` of each word, as a load of `type` would give it.
Tile field_of(const Tile& word, const Index& which, DataType type);
/// The same, where the lanes want different fields.
Tile field_of(const Tile& word, const Tile& which, DataType type);
/// The word that starts with the low `bits` of each of these. The last keeps all its bits.
Tile join_fields(std::span<const Tile> fields, int bits);
/// The same for elements of `type`, in one layout. It takes no instruction to put back together what `field_of` split.
Tile word_of_fields(std::span<const Tile> fields, DataType type);
/// `value` << `count`, for counts up to 30.
Tile shifted_left(const Tile& value, const Tile& count);

}  // namespace kiln::tile
