#include "tile/convert.hpp"

#include <cstdint>
#include <limits>

#include "tile/trace.hpp"

namespace kiln::tile {
namespace {

using Limits = std::numeric_limits<int32_t>;

/// Where f32 would round, folds the low byte into one sticky bit. A later rounding to fewer bits is then the only one.
Tile round_to_odd(const Tile& integer) {
  return select(abs(integer) < 1 << 24, integer, (integer | ((integer & 0xff) + 0xff)) & ~0xff);
}

Tile to_float_for(DataType storage, const Tile& value) {
  return to_float(storage == bf16 && value.type() == Type::s32 ? round_to_odd(value) : value);
}

Tile to_integer(const Tile& value, DataType storage) {
  const Tile number = select(is_nan(value), 0, value);
  if (storage != s32) return to_int(min(number, storage == s8 ? 127 : 255));
  return select(number >= 0x1p31, Limits::max(), to_int(number));
}

/// How many times 2^32 must be added to the low bits. A NaN estimate is infinity times zero, so it needs none.
Tile wraps(const WideInteger& integer) {
  return select(is_nan(integer.estimate), 0, round((integer.estimate - to_float(integer.low)) * 0x1p-32));
}

}  // namespace

Type register_type(DataType storage) { return is_integer(storage) ? Type::s32 : Type::f32; }
Type load_type(DataType storage) { return storage == bf16 ? Type::s32 : register_type(storage); }

Tile decode(const Tile& loaded, DataType storage) { return storage == bf16 ? bitcast(loaded << 16) : loaded; }

Tile encode(const Tile& value, DataType storage) {
  if (is_integer(storage)) return value.type() == Type::s32 ? value : to_integer(value, storage);
  const bool by_hand = storage == bf16 && !target().stores_bf16 && !target().packs_bf16;
  return by_hand ? to_bf16_bits(value) : to_float_for(storage, value);
}

Tile to_bf16_bits(const Tile& value) {
  const Tile number = to_float_for(bf16, value);
  const Tile bits = bitcast(number);
  // Adding just under half a unit, or exactly half where the kept part is odd, sends ties to even.
  const Tile rounded = shift_right_unsigned(bits + 0x7fff + (shift_right_unsigned(bits, 16) & 1), 16);
  return select(is_nan(number), 0x7fc0, rounded);
}

WideInteger WideInteger::from_halves(const WideInteger& upper, const WideInteger& lower) {
  // The two may cancel, so they are added exactly, in units of 2^16, before anything is rounded.
  const WideInteger units{upper.low + (to_int(wraps(lower)) << 16) + (lower.low >> 16),
                          upper.estimate + lower.estimate * 0x1p-16};
  return {(upper.low << 16) + lower.low, units.to_float() * 0x1p16};
}

Tile WideInteger::to_float() const { return fma(wraps(*this), 0x1p32, tile::to_float(low)); }

Tile WideInteger::saturated() const {
  const Tile count = wraps(*this);
  return select(count > 0, Limits::max(), select(count < 0, Limits::min(), low));
}

}  // namespace kiln::tile
