#include "kiln/tile/cast.hpp"

#include <limits>

#include "tile/convert.hpp"
#include "tile/trace.hpp"
#include "tile/wide_numbers.hpp"

namespace kiln::tile {
namespace {

/// A C++ number is f32, unless the type that it is cast to holds more.
Tile number_of(const Operand& value, DataType wanted) {
  const Type literal = ir::is_wide(register_type(wanted)) ? Type::f64 : Type::f32;
  const Type type = value.tile != nullptr ? value.tile->type(value.where) : literal;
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
  if (type != f16) return convert_to(number, register_type(type));
  return rounded_to_f16(ir::is_wide(number.type()) ? to_odd_float(number) : to_float(number));
}

}  // namespace

Tile cast(Operand value, DataType type) {
  const Tile number = number_of(value, type);
  if (!is_integer(type)) return rounded_to(type, number);
  if (type == boolean) return saturate(number, type);
  const Type held = register_type(type);
  Tile integer = ir::is_float(number.type()) ? convert_to(trunc(number), held) : wrapped_to(held, number);
  if (size_in_bits(type) == 64) return integer;
  const int spare = 32 - size_in_bits(type);
  return is_signed(type) ? integer << spare >> spare : integer & largest_value(type);
}

Tile saturating_cast(Operand value, DataType type) {
  const Tile number = number_of(value, type);
  if (is_integer(type)) return saturate(number, type);
  return clamp(rounded_to(type, number), -largest_value(type), largest_value(type));
}

}  // namespace kiln::tile
