#include "tile/convert.hpp"

#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>

#include "tile/math_internal.hpp"
#include "tile/shuffles.hpp"
#include "tile/trace.hpp"
#include "tile/wide_numbers.hpp"

namespace kiln::tile {
namespace {

using Limits = std::numeric_limits<int32_t>;

constexpr int exponent_mask = 0x7f800000;
constexpr double upper_half = 0xffff0000;

int32_t float_bits(double value) { return std::bit_cast<int32_t>(static_cast<float>(value)); }

/// A float with a sign, subnormals, and a narrower range than f32's.
struct SmallFloat {
  int exponent, fraction;  // In bits.

  static SmallFloat of(DataType type) {
    const int fraction = type == f16 ? 10 : type == f8_e4m3 ? 3 : type == f8_e5m2 ? 2 : 1;
    return {size_in_bits(type) - 1 - fraction, fraction};
  }
  int sign() const { return exponent + fraction; }
  int bias() const { return (1 << (exponent - 1)) - 1; }
  double least_normal() const { return std::ldexp(1, 1 - bias()); }
  int dropped() const { return fraction_bits - fraction; }
  /// The bits of the power of two that starts a magnitude's run of evenly spaced values.
  Tile binade(const Tile& magnitude) const {
    return max(bitcast(magnitude) & exponent_mask, float_bits(least_normal()));
  }
};

bool is_small_float(DataType type) { return type == f8_e5m2 || type == f8_e4m3 || type == f4_e2m1; }

/// Ignores the sign bit. No step sees a subnormal f32, which some chips take a hundred times as long over.
Tile magnitude_of(const Tile& bits, DataType type) {
  const SmallFloat format = SmallFloat::of(type);
  // Ones above the exponent hide the sign. Those of e5m2 reach the top, which makes its infinity and NaN f32's.
  const int base = (type == f8_e5m2 ? 256 : 128) - (1 << format.exponent);
  const Tile moved = bitcast((bits << format.dropped()) | (base << fraction_bits));
  const double scale = std::ldexp(1, 127 - base - format.bias());
  // Read as a subnormal, a code is less than it is as a normal number just where it is one.
  const Tile as_subnormal = fma(moved, 2 * scale, -format.least_normal());
  const Tile magnitude = bitcast(min(bitcast(moved * scale), bitcast(as_subnormal)));
  return type == f8_e4m3 ? select(magnitude == 480, not_a_number, magnitude) : magnitude;
}

Tile from_small_float(const Tile& bits, DataType type) {
  const int sign = SmallFloat::of(type).sign();
  const auto with_sign = [&](const Tile& magnitude, const Tile& code) {
    return bitcast(bitcast(magnitude) | ((code << (31 - sign)) & sign_bit));
  };
  if (target().is_gpu() || target().lanes < 1 << sign) return with_sign(magnitude_of(bits, type), bits);
  // A vector holds every magnitude, or every value. It is worked out once, outside the loops.
  const Tile table = magnitude_of(lane_numbers(), type);
  return target().lanes > 1 << sign ? lookup(with_sign(table, lane_numbers()), bits)
                                    : with_sign(lookup(table, bits), bits);
}

Tile to_small_float(const Tile& value, DataType type) {
  const SmallFloat format = SmallFloat::of(type);
  const Tile number = type == f4_e2m1 ? select(is_nan(value), 0, value) : value;
  Tile magnitude = min(abs(number), largest_value(type));
  // NaN becomes the number that its code would otherwise stand for.
  if (type != f4_e2m1) magnitude = bitcast(min(bitcast(magnitude), float_bits(type == f8_e4m3 ? 480 : 0x1.8p16)));
  // In a sum with this, the magnitude is rounded into the lowest bits, where its exponent is waiting.
  const Tile binade = format.binade(magnitude);
  const int offset = (format.dropped() << fraction_bits) - (float_bits(format.least_normal()) >> format.dropped());
  const Tile shifter = bitcast(binade + (binade >> format.dropped()) + offset);
  const int sign = 1 << format.sign();
  return (bitcast(magnitude + shifter) & (sign - 1)) | ((bitcast(number) >> (31 - format.sign())) & sign);
}

/// One that has just been taken out of a word comes straight from the word.
Tile from_bf16(const Tile& bits, DataType /*type*/) {
  const ir::Node node = builder()[bits.values()[0]];
  const Tile word({}, {node.arguments[0]});
  if (node.op == ir::Op::shift_right && node.immediate == 16) return bitcast(word & upper_half);
  const bool is_lower_half = node.op == ir::Op::bit_and && builder().constant_value(node.arguments[1]) == 0xffff;
  return bitcast((is_lower_half ? word : bits) << 16);
}

/// Adding just under half a unit, or exactly half where the kept part is odd, sends ties to even.
Tile with_rounded_upper_half(const Tile& number) {
  const Tile bits = bitcast(number);
  return bits + 0x7fff + (shift_right_unsigned(bits, 16) & 1);
}

Tile from_e8m0(const Tile& bits) {
  return select(bits == 255, not_a_number, bitcast(max(bits << fraction_bits, float_bits(0x1p-127))));
}

Tile to_e8m0(const Tile& value) { return min(bitcast(min(abs(value), 0x1p127)) >> fraction_bits, 255); }

/// Finishes each register before it starts the next, so that the temporaries are few.
Tile by_register(const Tile& tile, Tile (*convert)(const Tile&, DataType), DataType type) {
  std::vector<ir::Id> values;
  for (const ir::Id value : tile.values()) values.push_back(convert({{}, {value}}, type).values()[0]);
  return {tile.layout(), std::move(values)};
}

/// Rounds up where the fraction is above a number that `noise` picks evenly from [0, 1).
Tile to_either_integer(const Tile& value, const Tile& noise) {
  const Tile below = floor(value);
  return select((value - below) * 0x1p24 > convert_to(shift_right_unsigned(noise, 8), value.type()), below + 1, below);
}

/// Where f32 would round, folds the low byte into one sticky bit. A later rounding to fewer bits is then the only one.
Tile round_to_odd(const Tile& integer) {
  return select(abs(integer) < 1 << 24, integer, (integer | ((integer & 0xff) + 0xff)) & ~0xff);
}

Tile to_float_for(DataType storage, const Tile& value) {
  if (ir::is_wide(value.type()) && storage != f32) return to_odd_float(value);
  return to_float((storage == bf16 || storage == e8m0) && value.type() == Type::s32 ? round_to_odd(value) : value);
}

Tile to_integer(const Tile& value, DataType storage) {
  // With no negative results, one maximum also makes NaN 0.
  const Tile number = is_signed(storage) ? select(is_nan(value), 0, value) : select(value > 0, value, 0);
  if (storage != s32) return to_int(min(number, largest_value(storage)));
  return select(number >= 0x1p31, Limits::max(), to_int(number));
}

/// How many times 2^32 must be added to the low bits. A NaN estimate is infinity times zero, so it needs none.
Tile wraps(const WideInteger& integer) {
  return select(is_nan(integer.estimate), 0, round((integer.estimate - to_float(integer.low)) * 0x1p-32));
}

}  // namespace

Type register_type(DataType storage) {
  switch (storage) {
    case f64: return Type::f64;
    case u32:
    case s64: return Type::s64;
    case u64: return Type::u64;
    default: return is_integer(storage) ? Type::s32 : Type::f32;
  }
}

Type load_type(DataType storage) {
  return storage == f32 || storage == f16 || size_in_bits(storage) == 64 ? register_type(storage) : Type::s32;
}

bool extends_sign(DataType storage) { return storage == s8 || storage == s4 || storage == s2; }

Tile convert_to(const Tile& value, Type type) {
  if (ir::is_wide(value.type()) || ir::is_wide(type)) return convert_wide(value, type);
  return type == Type::f32 ? to_float(value) : saturate(value, s32);
}

Tile decode(const Tile& loaded, DataType storage) {
  if (is_small_float(storage)) return by_register(loaded, from_small_float, storage);
  switch (storage) {
    case bf16: return target().is_gpu() ? bitcast(loaded << 16) : by_register(loaded, from_bf16, storage);
    case e8m0: return from_e8m0(loaded);
    case s16: return loaded << 16 >> 16;
    case u32: return pack_words(Type::s64, loaded, Tile::constant(Type::s32, 0));
    case boolean: return min(loaded, 1);
    default: return loaded;
  }
}

Tile encode(const Tile& value, DataType storage) {
  if (size_in_bits(storage) == 64) return convert_to(value, register_type(storage));
  if (storage == u32) return low_word(saturate(value, u32));
  if (is_small_float(storage)) return by_register(to_float_for(storage, value), to_small_float, storage);
  if (storage == e8m0) return to_e8m0(to_float_for(storage, value));
  // The store itself saturates these two.
  if ((storage == s8 || storage == u8) && !ir::is_wide(value.type()))
    return value.type() == Type::s32 ? value : to_integer(value, storage);
  if (is_integer(storage)) return storage == s16 ? saturate(value, s16) & 0xffff : saturate(value, storage);
  const bool by_hand = storage == bf16 && !target().stores_bf16 && !target().packs_bf16;
  return by_hand ? to_bf16_bits(value) : to_float_for(storage, value);
}

Tile saturate(const Tile& value, DataType type) {
  if (type == boolean)
    return select(ir::is_float(value.type()) ? abs(value) > 0 : value != 0, Tile::constant(Type::s32, 1), 0);
  if (type == u32) return clamp(convert_to(value, Type::s64), 0, largest_value(u32));
  if (size_in_bits(type) == 64) return convert_to(value, register_type(type));
  if (ir::is_wide(value.type())) return saturate(convert_to(value, Type::s32), type);
  if (type == s32) return value.type() == Type::s32 ? value : to_integer(value, s32);
  const double largest = largest_value(type);
  return max(value.type() == Type::s32 ? min(value, largest) : to_integer(value, type),
             is_signed(type) ? -largest - 1 : 0);
}

Tile round_stochastically(const Tile& value, DataType storage, const Tile& noise) {
  if (storage == f32 || storage == f64 || storage == boolean) return value;
  if (is_integer(storage)) return ir::is_float(value.type()) ? to_either_integer(value, noise) : value;
  const Tile number = to_float(value);
  if (storage == bf16 || storage == e8m0) {
    // These are the upper bits of an f32, but that e8m0 has 2^-127 in the place of 0.
    const int dropped = storage == bf16 ? 16 : fraction_bits;
    Tile bits = bitcast(storage == bf16 ? number : abs(number));
    if (storage == e8m0) bits = bits - clamp(float_bits(0x1p-126) - bits, 0, bits);
    const Tile carried = bits + shift_right_unsigned(noise, 32 - dropped);
    return select(is_nan(number), number, bitcast(carried & -(1 << dropped)));
  }
  const SmallFloat format = SmallFloat::of(storage);
  const Tile magnitude = min(abs(number), 2 * largest_value(storage));
  const Tile spacing = format.binade(magnitude) - (format.fraction << fraction_bits);
  const Tile steps = to_either_integer(magnitude * bitcast(2 * float_bits(1) - spacing), noise);
  return bitcast(bitcast(steps * bitcast(spacing)) | (bitcast(number) & sign_bit));
}

Tile to_bf16_bits(const Tile& value) {
  const Tile number = to_float_for(bf16, value);
  return select(is_nan(number), 0x7fc0, shift_right_unsigned(with_rounded_upper_half(number), 16));
}

Tile to_bf16_pair(const Tile& low, const Tile& high) {
  // Of the NaNs, all ones is the cheapest to select.
  const auto rounded = [](const Tile& number) { return select(is_nan(number), -1, with_rounded_upper_half(number)); };
  const Tile lower_half = shift_right_unsigned(rounded(low), 16);
  return lower_half | (rounded(high) & upper_half);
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
