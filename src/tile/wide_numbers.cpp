#include "tile/wide_numbers.hpp"

#include <limits>

#include "tile/trace.hpp"

namespace kiln::tile {
namespace {

using ir::Id;
using Limits = std::numeric_limits<int32_t>;

template <class Make>
Tile for_each_value(const Tile& tile, const Make& make) {
  std::vector<Id> values;
  values.reserve(tile.values().size());
  for (const Id value : tile.values()) values.push_back(make(value));
  return {tile.layout(), std::move(values)};
}

Tile word(double value) { return Tile::constant(Type::s32, value); }

Tile to_other_float(const Tile& value) {
  return for_each_value(value, [](Id id) { return builder().apply(ir::Op::convert, id); });
}

/// Under the exponent of 2^52, a word counts ones.
Tile word_to_f64(const Tile& bits, bool is_signed) {
  return pack_words(Type::f64, is_signed ? bits ^ 0x1p31 : bits, word(0x43300000)) -
         (is_signed ? 0x1p52 + 0x1p31 : 0x1p52);
}

/// The low word of the nearest integer, for a magnitude below 2^51.
Tile f64_to_word(const Tile& value) { return low_word(value + 0x1.8p52); }

Tile to_f64(const Tile& value) {
  switch (value.type()) {
    case Type::f64: return value;
    case Type::f32: return to_other_float(value);
    case Type::s32: return word_to_f64(value, true);
    default:
      return fma(word_to_f64(high_word(value), value.type() == Type::s64), 0x1p32, word_to_f64(low_word(value), false));
  }
}

/// Where f64 would round an integer, its low 11 bits are folded into one sticky bit.
Tile to_odd_f64(const Tile& number) {
  if (number.type() == Type::f64) return number;
  const Tile folded = (number | ((number & 0x7ff) + 0x7ff)) & ~0x7ff;
  return to_f64(select(reinterpret(abs(number), Type::u64) < 0x1p53, number, folded));
}

Tile f64_to_integer(const Tile& value, Type type) {
  const Tile number = select(is_nan(value), 0, value);
  if (type == Type::s32) return f64_to_word(clamp(number, Limits::min(), Limits::max()));
  const bool is_signed = type == Type::s64;
  const Tile whole = round(max(number, is_signed ? -0x1p63 : 0));
  const Tile high = floor(whole * 0x1p-32);
  const Tile exact = pack_words(type, f64_to_word(fma(high, -0x1p32, whole)), f64_to_word(high));
  const Tile largest = constant_bits(type, is_signed ? std::numeric_limits<int64_t>::max() : -1);
  return select(whole >= (is_signed ? 0x1p63 : 0x1p64), largest, exact);
}

Tile to_other_integer(const Tile& value, Type type) {
  if (value.type() == Type::s32) {
    return wrapped_to(type, type == Type::u64 ? max(value, 0) : value);
  }
  if (type == Type::u64) return reinterpret(max(value, 0), type);
  if (type == Type::s64)
    return reinterpret(min(value, constant_bits(Type::u64, std::numeric_limits<int64_t>::max())), type);
  return low_word(min(value.type() == Type::s64 ? max(value, Limits::min()) : value, Limits::max()));
}

}  // namespace

Tile constant_bits(Type type, int64_t bits) { return {{}, {builder().constant(type, bits)}}; }

Tile reinterpret(const Tile& value, Type type) {
  return for_each_value(value, [&](Id id) {
    return builder().add({.op = ir::Op::bitcast, .type = type, .arguments = {id, ir::none, ir::none}});
  });
}

Tile wrapped_to(Type type, const Tile& integer) {
  if (integer.type() == Type::s32) return type == Type::s32 ? integer : pack_words(type, integer, integer >> 31);
  return type == Type::s32 ? low_word(integer) : reinterpret(integer, type);
}

Tile pack_words(Type type, const Tile& low, const Tile& high) {
  const Tile highs = high.broadcast(low.layout());
  size_t next = 0;
  return for_each_value(low, [&](Id id) { return builder().pack(type, id, highs.values()[next++]); });
}

Tile low_word(const Tile& number) {
  return for_each_value(number, [](Id id) { return builder().unpack(id, 0); });
}

Tile high_word(const Tile& number) {
  return for_each_value(number, [](Id id) { return builder().unpack(id, 1); });
}

Tile convert_wide(const Tile& value, Type type) {
  if (value.type() == type) return value;
  if (type == Type::f64) return to_f64(value);
  if (type == Type::f32) return to_other_float(to_odd_f64(value));
  return ir::is_float(value.type()) ? f64_to_integer(to_f64(value), type) : to_other_integer(value, type);
}

Tile to_odd_float(const Tile& number) {
  const Tile exact = to_odd_f64(number);
  const Tile nearest = to_other_float(exact);
  const Tile magnitude = abs(to_other_float(nearest));
  const Tile bits = bitcast(nearest);
  return bitcast(select(magnitude > abs(exact), (bits - 1) | 1, select(magnitude < abs(exact), bits | 1, bits)));
}

Tile LongInteger::as(Type type) const {
  const Tile own = type == Type::f64 ? low : reinterpret(low, type);
  // A NaN estimate is infinity times zero, which has not wrapped.
  const Tile lost = estimate - to_f64(own);
  const Tile has_wrapped = abs(lost) > 0x1p63;
  return type == Type::f64 ? select(has_wrapped, estimate, to_f64(own))
                           : select(has_wrapped, f64_to_integer(lost * 2, type), own);
}

}  // namespace kiln::tile
