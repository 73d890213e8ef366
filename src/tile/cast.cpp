#include "kiln/tile/cast.hpp"

#include <limits>

#include "tile/convert.hpp"
#include "tile/trace.hpp"

namespace kiln::tile {
namespace {

Tile number_of(const Operand& value) {
  const Type type = value.tile != nullptr ? value.tile->type(value.where) : Type::f32;
  const Tile tile = tile_of("cast", type, value);
  return type == Type::mask ? select(tile, Tile::constant(Type::s32, 1), 0) : tile;
}

Tile rounded_to_f16(const Tile& x) {
  // In a sum with 2^13 times its own power of two, or that of the smallest normal f16, x keeps the bits of an f16.
  const Tile magnitude = min(abs(x), 0x1p16);
  const Tile shifter = max(bitcast(bitcast(magnitude) & 0x7f800000), 0x1p-14) * 0x1p13;
  const Tile rounded = (magnitude + shifter) - shifter;
  const Tile overflowed = select(rounded == 0x1p16, std::numeric_limits<double>::infinity(), rounded);
  return bitcast(bitcast(overflowed) | (bitcast(x) & 0x80000000));
}

Tile rounded_to(DataType type, const Tile& number) {
  if (type == bf16) return decode(to_bf16_bits(number), bf16);
  if (size_in_bits(type) <= 8) return decode(encode(number, type), type);
  return type == f16 ? rounded_to_f16(to_float(number)) : to_float(number);
}

}  // namespace

Tile cast(Operand value, DataType type) {
  require_tile_type(type);
  const Tile number = number_of(value);
  if (!is_integer(type)) return rounded_to(type, number);
  if (type == boolean) return saturate(number, type);
  const Tile integer = number.type() == Type::s32 ? number : saturate(trunc(number), s32);
  const int spare = 32 - size_in_bits(type);
  return is_signed(type) ? integer << spare >> spare : integer & largest_value(type);
}

Tile saturating_cast(Operand value, DataType type) {
  require_tile_type(type);
  const Tile number = number_of(value);
  if (is_integer(type)) return saturate(number, type);
  return clamp(rounded_to(type, number), -largest_value(type), largest_value(type));
}

}  // namespace kiln::tile
