#include "data/numbers.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cfloat>

namespace kiln::bench {
namespace {

using enum Format::Specials;

constexpr uint64_t ones(int bits) { return bits == 0 ? 0 : ~uint64_t{0} >> (64 - bits); }

constexpr Format unsigned_integer(int bits) { return {bits, 0, static_cast<double>(ones(bits))}; }
constexpr Format signed_integer(int bits) {
  const auto highest = static_cast<double>(ones(bits - 1));
  return {bits, -highest - 1, highest};
}
constexpr Format signed_float(int exponent_bits, int fraction_bits, double highest, Format::Specials specials) {
  return {1 + exponent_bits + fraction_bits, -highest, highest, exponent_bits, fraction_bits, specials};
}

/// The exponent of a normal number, or the least there is for a subnormal one.
int exponent_of(double value, const Format& format) {
  return value == 0 ? format.least_exponent() : std::max(std::ilogb(value), format.least_exponent());
}

double round_whole(double value, Direction direction) {
  if (direction == Direction::nearest) return std::rint(value);
  return direction == Direction::down ? std::floor(value) : std::ceil(value);
}

double round_float(double value, const Format& format, Direction direction) {
  if (format.bits <= 8) value = std::clamp(value, format.lowest, format.highest);
  if (std::isinf(value)) return value;
  const double step = std::ldexp(1.0, exponent_of(value, format) - format.fraction_bits);
  const double rounded = round_whole(value / step, direction) * step;
  if (std::abs(rounded) <= format.highest) return rounded;
  const bool towards_zero = direction == (value > 0 ? Direction::down : Direction::up);
  return std::copysign(towards_zero ? format.highest : HUGE_VAL, value);
}

uint64_t encode_integer(double value, const Format& format) {
  // The highest 64-bit values are not doubles, and the nearest double is out of range.
  if (value >= format.highest) return format.bits == 64 ? ones(format.is_signed() ? 63 : 64) : std::llrint(value);
  return value < 0 ? static_cast<int64_t>(value) & ones(format.bits) : static_cast<uint64_t>(value);
}

uint64_t encode_float(double value, const Format& format) {
  if (std::isnan(value)) return ones(format.bits - 1);
  const uint64_t sign = std::signbit(value) ? uint64_t{1} << (format.bits - 1) : 0;
  if (std::isinf(value)) return sign | ones(format.exponent_bits) << format.fraction_bits;
  const int exponent = exponent_of(value, format);
  // A normal number's leading one carries into the exponent field, which makes it right.
  return sign | (((exponent - format.least_exponent()) << format.fraction_bits) +
                 static_cast<int>(std::ldexp(std::abs(value), format.fraction_bits - exponent)));
}

double decode_float(uint64_t bits, const Format& format) {
  const uint64_t exponent = bits >> format.fraction_bits & ones(format.exponent_bits);
  const uint64_t fraction = bits & ones(format.fraction_bits);
  const uint64_t whole = exponent == 0 ? fraction : (fraction + ones(format.fraction_bits) + 1) << (exponent - 1);
  double magnitude = static_cast<double>(whole) * format.least();
  if (magnitude > format.highest) magnitude = format.specials == infinities_and_nans && fraction == 0 ? HUGE_VAL : NAN;
  return bits >> (format.bits - 1) != 0 ? -magnitude : magnitude;
}

}  // namespace

const Format& format_of(DataType type) {
  static constexpr auto formats = std::to_array<Format>({
      signed_float(8, 23, FLT_MAX, infinities_and_nans),    // f32
      signed_float(8, 7, 0x1.FEp127, infinities_and_nans),  // bf16
      signed_float(5, 10, 65504, infinities_and_nans),      // f16
      signed_integer(32),
      signed_integer(8),
      unsigned_integer(8),
      signed_float(11, 52, DBL_MAX, infinities_and_nans),  // f64
      signed_float(5, 2, 57344, infinities_and_nans),      // f8_e5m2
      signed_float(4, 3, 448, one_nan),                    // f8_e4m3
      signed_float(2, 1, 6, none),                         // f4_e2m1
      {8, 0x1p-127, 0x1p127, 8, 0, one_nan},               // e8m0
      signed_integer(64),
      unsigned_integer(64),
      unsigned_integer(32),
      signed_integer(16),
      unsigned_integer(16),
      signed_integer(4),
      unsigned_integer(4),
      signed_integer(2),
      unsigned_integer(2),
      {8, 0, 1},  // boolean
  });
  return formats.at(static_cast<size_t>(type));
}

double round_to(DataType type, double value, Direction direction) {
  const Format& format = format_of(type);
  if (std::isnan(value)) return format.has_nan() ? value : 0;
  if (type == boolean) return value != 0 ? 1 : 0;
  // Adding 0 removes the sign of a zero, which would show in a quotient.
  if (format.is_integer()) return std::clamp(round_whole(value, direction), format.lowest, format.highest) + 0.0;
  if (type == f64) return value;
  if (type == f32 && direction == Direction::nearest) return static_cast<float>(value);
  if (type == e8m0)
    return round_float(std::abs(value), format, direction == Direction::up ? direction : Direction::down);
  return round_float(value, format, direction);
}

uint64_t encode(DataType type, double value) {
  switch (type) {
    case f64: return std::bit_cast<uint64_t>(value);
    case f32: return std::bit_cast<uint32_t>(static_cast<float>(value));
    case bf16: return encode(f32, value) >> 16;
    case e8m0: return std::isnan(value) ? 255 : std::ilogb(value) + 127;
    default: break;
  }
  const Format& format = format_of(type);
  return format.is_integer() ? encode_integer(value, format) : encode_float(value, format);
}

double decode(DataType type, uint64_t bits) {
  switch (type) {
    case f64: return std::bit_cast<double>(bits);
    case f32: return std::bit_cast<float>(static_cast<uint32_t>(bits));
    case bf16: return decode(f32, bits << 16);
    case e8m0: return bits == 255 ? NAN : std::ldexp(1.0, static_cast<int>(bits) - 127);
    case boolean: return bits != 0 ? 1 : 0;
    default: break;
  }
  const Format& format = format_of(type);
  if (!format.is_integer()) return decode_float(bits, format);
  if (!format.is_signed()) return static_cast<double>(bits);
  const int unused = 64 - format.bits;
  return static_cast<double>(static_cast<int64_t>(bits << unused) >> unused);
}

}  // namespace kiln::bench
