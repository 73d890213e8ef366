#include "tile/long_number.hpp"

#include <array>

#include "tile/convert.hpp"

namespace kiln::tile {
namespace {

constexpr double top_bit = 0x80000000;
constexpr int all_but_top = 0x7fffffff;
constexpr int f64_bias = 1023;
constexpr int f32_bias = 127;
constexpr int f64_infinity = 0x7ff00000;  // Its high half.
constexpr int f32_infinity = 0x7f800000;

/// Rounding to odd keeps a trace of what it drops, so that a later rounding to fewer bits is in effect the only one.
enum class Round : uint8_t { to_nearest, to_odd };

Tile integer(double value) { return Tile::constant(Type::s32, value); }
Tile one_if(const Tile& mask) { return select(mask, integer(1), 0); }

/// An unsigned number with 32 bits below its point, of which only the first and whether any other is set count.
struct Fixed {
  Tile low, high;
  Tile fraction = integer(0);

  Fixed replaced_where(const Tile& mask, const Fixed& other) const {
    return {select(mask, other.low, low), select(mask, other.high, high), select(mask, other.fraction, fraction)};
  }
  /// These two move by 1 to 32 bits.
  Fixed left(int bits) const {
    if (bits == 32) return {integer(0), low};
    return {low << bits, (high << bits) | shift_right_unsigned(low, 32 - bits)};
  }
  Fixed right(int bits) const {
    const Tile dropped = (low << (32 - bits)) | one_if(fraction != 0);
    if (bits == 32) return {high, integer(0), dropped};
    return {shift_right_unsigned(low, bits) | (high << (32 - bits)), shift_right_unsigned(high, bits), dropped};
  }
  /// The counts are below `limit`, a power of two.
  Fixed right(const Tile& counts, int limit) const {
    Fixed result = *this;
    for (int bits = 1; bits < limit; bits *= 2) {
      result =
          result.replaced_where((counts & bits) != 0, bits == 64 ? result.right(32).right(32) : result.right(bits));
    }
    return result;
  }
  Fixed rounded(Round rule) const {
    if (rule == Round::to_odd) return {low | one_if(fraction != 0), high};
    const Tile rises = fraction < 0 && ((fraction << 1) | (low & 1)) != 0;
    return {low + one_if(rises), high + one_if(rises && low == -1)};
  }
  Fixed negated_where(const Tile& mask) const { return replaced_where(mask, {-low, ~high + one_if(low == 0)}); }
};

struct SignedMagnitude {
  Tile is_negative;
  Fixed magnitude;
};

Tile exponent_of(const LongNumber& number) { return (number.high & all_but_top) >> 20; }
Tile is_nan(const LongNumber& number) { return ((number.high & all_but_top) | one_if(number.low != 0)) > f64_infinity; }

/// With its leading bit at the top.
Fixed significand_of(const LongNumber& number) {
  const Fixed fraction = Fixed{number.low, number.high & 0xfffff}.left(11);
  return {fraction.low, fraction.high | (min(exponent_of(number), 1) << 31)};
}

/// A magnitude of 2^64 or more becomes the largest.
SignedMagnitude integer_in(const LongNumber& number) {
  const Tile is_negative = number.type == u64 ? Tile::constant(Type::mask, 0) : number.high < 0;
  if (number.type != f64) return {is_negative, Fixed{number.low, number.high}.negated_where(is_negative)};
  const Tile count = (f64_bias + 63) - exponent_of(number);
  const Fixed nearest = significand_of(number).right(min(count, 127), 128).rounded(Round::to_nearest);
  const Tile limit = select(is_nan(number), integer(0), -1);
  return {is_negative, nearest.replaced_where(count < 0, {limit, limit})};
}

LongNumber to_integer(const SignedMagnitude& number, DataType type) {
  const auto& [is_negative, magnitude] = number;
  if (type == u64) return {u64, select(is_negative, 0, magnitude.low), select(is_negative, 0, magnitude.high)};
  const Fixed limit{select(is_negative, integer(0), -1), select(is_negative, integer(top_bit), all_but_top)};
  const Fixed result = magnitude.negated_where(is_negative).replaced_where(magnitude.high < 0, limit);
  return {s64, result.low, result.high};
}

LongNumber to_f64(const SignedMagnitude& number, Round rule) {
  Fixed significand = number.magnitude;
  Tile exponent = integer(f64_bias + 63);
  for (int bits = 32; bits > 0; bits /= 2) {
    const Tile has_room = shift_right_unsigned(significand.high, 32 - bits) == 0;
    significand = significand.replaced_where(has_room, significand.left(bits));
    exponent = select(has_room, exponent - bits, exponent);
  }
  // The leading bit, and any carry out of it, add to the exponent.
  const Fixed kept = significand.right(11).rounded(rule);
  const Tile high = select(significand.high == 0, 0, kept.high + ((exponent - 1) << 20));
  return {f64, kept.low, high | (one_if(number.is_negative) << 31)};
}

Tile to_f32(const LongNumber& number, Round rule) {
  const Tile exponent = exponent_of(number) - (f64_bias - f32_bias);
  const Fixed kept = significand_of(number).right(32).right(8).right(clamp(1 - exponent, 0, 31), 32).rounded(rule);
  const Tile overflowed = select(is_nan(number), integer(0x7fc00000), f32_infinity);
  const Tile magnitude = select(exponent > 2 * f32_bias, overflowed, (max(exponent - 1, 0) << 23) + kept.low);
  return bitcast(magnitude | (number.high & top_bit));
}

std::vector<Digit> in_words(std::vector<Digit> digits, DataType type, int halves) {
  if (size_in_bits(type) < 64) return digits;
  for (Digit& digit : digits) digit.stride = digit.stride * 2;
  digits.push_back({halves, 0, 1});
  return digits;
}

}  // namespace

LongNumber LongNumber::of(const Tile& value) {
  if (value.type() == Type::s32) return {s64, value, value >> 31};
  const Tile magnitude = bitcast(abs(value));
  // A subnormal's bits are a whole number of 2^-149.
  const Tile is_subnormal = magnitude < 1 << 23;
  const Tile normal = select(is_subnormal, bitcast(to_float(magnitude)), magnitude);
  const Tile high = (normal >> 3) + ((select(is_subnormal, integer(-149), 0) + (f64_bias - f32_bias)) << 20);
  const Tile special = select(magnitude == 0, 0, select(magnitude >= f32_infinity, high | f64_infinity, high));
  return {f64, normal << 29, special | (bitcast(value) & top_bit)};
}

LongNumber LongNumber::as(DataType wanted) const {
  if (wanted == type) return *this;
  return wanted == f64 ? to_f64(integer_in(*this), Round::to_nearest) : to_integer(integer_in(*this), wanted);
}

Tile LongNumber::narrowed_for(DataType storage) const {
  if (is_integer(storage) && (storage != boolean || type != f64)) {
    const LongNumber whole = as(s64);
    return select(whole.high == whole.low >> 31, whole.low, (whole.high >> 31) ^ all_but_top);
  }
  return to_f32(type == f64 ? *this : to_f64(integer_in(*this), Round::to_odd),
                storage == f32 ? Round::to_nearest : Round::to_odd);
}

LongView::LongView(const Index& address, DataType type, std::vector<Digit> digits, int axes)
    : type_(type),
      halves_(axes),
      view_(address, is_tile_type(type) ? type : s32, in_words(std::move(digits), type, axes)) {}

Block LongView::with_halves(const Block& block) const {
  Block wider(halves_ + 1, block.spread());
  for (int axis = 0; axis < halves_; ++axis) wider = wider.with(axis, block[axis]);
  return wider.with(halves_, Range::whole(0, 2));
}

LongNumber LongView::load(const Block& block) const {
  if (type_ == u32) return {u64, view_.load(block), integer(0)};
  if (size_in_bits(type_) < 64) return LongNumber::of(view_.load(block));
  const Tile halves = view_.load(with_halves(block));
  return {type_, halves.slice(halves_, 0), halves.slice(halves_, 1)};
}

void LongView::store(const Block& block, const LongNumber& number) const {
  if (is_tile_type(type_)) return view_.store(block, number.narrowed_for(type_));
  const LongNumber own = number.as(type_ == u32 ? u64 : type_);
  if (type_ == u32) return view_.store(block, select(own.high == 0, own.low, -1));
  const std::array halves{own.low.broadcast(block.layout()), own.high.broadcast(block.layout())};
  view_.store(with_halves(block), concat(halves_, halves));
}

}  // namespace kiln::tile
