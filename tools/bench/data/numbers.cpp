#include "data/numbers.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cfloat>
#include <cmath>

namespace kiln::bench {
namespace {

constexpr uint32_t f16_sign = 0x8000;
constexpr uint32_t f16_infinity = 0x7C00;
constexpr uint32_t f16_nan = 0x7E00;
constexpr int f16_least_exponent = -14;
constexpr int bf16_least_exponent = -126;

/// The exponent of a normal number, or the least there is for a subnormal one.
int exponent_of(double value, int least) { return value == 0 ? least : std::max(std::ilogb(value), least); }

double round_float(double value, const Format& format, int least_exponent) {
  if (!std::isfinite(value)) return value;
  const double step = std::ldexp(1.0, exponent_of(value, least_exponent) - format.fraction_bits);
  const double rounded = std::rint(value / step) * step;
  return std::abs(rounded) > format.highest ? std::copysign(HUGE_VAL, value) : rounded;
}

uint32_t encode_f16(double value) {
  if (std::isnan(value)) return f16_nan;
  const uint32_t sign = std::signbit(value) ? f16_sign : 0;
  if (std::isinf(value)) return sign | f16_infinity;
  const int exponent = exponent_of(value, f16_least_exponent);
  // A normal number's leading one carries into the exponent field, which makes it right.
  return sign |
         (((exponent - f16_least_exponent) << 10) + static_cast<int>(std::ldexp(std::abs(value), 10 - exponent)));
}

double decode_f16(uint32_t bits) {
  const int exponent = static_cast<int>(bits >> 10 & 31);
  const int fraction = static_cast<int>(bits & 1023);
  double magnitude = exponent == 0 ? std::ldexp(fraction, -24) : std::ldexp(1024 + fraction, exponent - 25);
  if (exponent == 31) magnitude = fraction == 0 ? HUGE_VAL : NAN;
  return (bits & f16_sign) != 0 ? -magnitude : magnitude;
}

}  // namespace

const Format& format_of(DataType type) {
  static constexpr auto formats = std::to_array<Format>({
      {4, 23, -FLT_MAX, FLT_MAX},       // f32
      {2, 7, -0x1.FEp127, 0x1.FEp127},  // bf16
      {2, 10, -65504, 65504},           // f16
      {4, 0, INT32_MIN, INT32_MAX},     // s32
      {1, 0, INT8_MIN, INT8_MAX},       // s8
      {1, 0, 0, UINT8_MAX},             // u8
  });
  return formats.at(static_cast<size_t>(type));
}

double round_to(DataType type, double value) {
  const Format& format = format_of(type);
  if (format.is_integer()) return std::isnan(value) ? 0 : std::clamp(std::rint(value), format.lowest, format.highest);
  if (type == f32) return static_cast<float>(value);
  return round_float(value, format, type == f16 ? f16_least_exponent : bf16_least_exponent);
}

uint32_t encode(DataType type, double value) {
  switch (type) {
    case f32: return std::bit_cast<uint32_t>(static_cast<float>(value));
    case bf16: return encode(f32, value) >> 16;
    case f16: return encode_f16(value);
    case s32: return static_cast<uint32_t>(static_cast<int32_t>(value));
    case s8:
    case u8: return encode(s32, value) & 0xFF;
  }
  return 0;
}

double decode(DataType type, uint32_t bits) {
  switch (type) {
    case f32: return std::bit_cast<float>(bits);
    case bf16: return std::bit_cast<float>(bits << 16);
    case f16: return decode_f16(bits);
    case s32: return static_cast<int32_t>(bits);
    case s8: return static_cast<int8_t>(bits);
    case u8: return bits;
  }
  return 0;
}

}  // namespace kiln::bench
