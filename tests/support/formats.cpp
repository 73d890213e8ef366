#include "support/formats.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

namespace kiln {
namespace {

constexpr long double infinite = std::numeric_limits<long double>::infinity();
constexpr long double undefined = std::numeric_limits<long double>::quiet_NaN();

struct Float {
  explicit Float(DataType type)
      : fraction(type == f64       ? 52
                 : type == f32     ? 23
                 : type == f16     ? 10
                 : type == bf16    ? 7
                 : type == f8_e4m3 ? 3
                 : type == f8_e5m2 ? 2
                                   : 1),
        sign(size_in_bits(type) - 1),
        least_exponent(2 - (1 << (sign - fraction - 1))) {}

  int exponent_of(long double value) const { return std::max(std::ilogb(value), least_exponent); }

  int fraction, sign, least_exponent;
};

uint64_t ones(int count) { return ~uint64_t{0} >> (64 - count); }

}  // namespace

long double value_of(DataType type, uint64_t code) {
  if (type == boolean) return code != 0 ? 1 : 0;
  if (type == e8m0) return code == 255 ? undefined : std::ldexp(1.0L, static_cast<int>(code) - 127);
  const int bits = size_in_bits(type);
  const bool is_negative = is_signed(type) && (code >> (bits - 1)) != 0;
  if (is_integer(type)) return static_cast<long double>(code) - (is_negative ? std::ldexp(1.0L, bits) : 0);

  const Float format(type);
  const uint64_t fraction = code & ones(format.fraction);
  const auto exponent = static_cast<int>((code & ones(format.sign)) >> format.fraction);
  long double magnitude =
      std::ldexp(static_cast<long double>(fraction + (exponent > 0 ? ones(format.fraction) + 1 : 0)),
                 std::max(exponent - 1, 0) + format.least_exponent - format.fraction);
  if (magnitude > largest_value(type)) magnitude = fraction == 0 ? infinite : undefined;
  return is_negative ? -magnitude : magnitude;
}

long double converted(DataType type, long double value) {
  if (std::isnan(value)) return is_integer(type) || type == f4_e2m1 ? 0 : value;
  if (type == boolean) return value != 0 ? 1 : 0;
  if (type == e8m0) return std::ldexp(1.0L, std::clamp(std::ilogb(value), -127, 127));
  if (is_integer(type)) {
    const long double end = std::ldexp(1.0L, size_in_bits(type) - (is_signed(type) ? 1 : 0));
    return std::clamp(std::rint(value), is_signed(type) ? -end : 0, end - 1) + 0.0L;
  }
  const Float format(type);
  const int unit = std::isinf(value) ? 0 : format.exponent_of(value) - format.fraction;
  const long double nearest = std::ldexp(std::rint(std::ldexp(value, -unit)), unit);
  if (std::fabs(nearest) <= largest_value(type)) return nearest;
  return std::copysign(size_in_bits(type) <= 8 ? largest_value(type) : infinite, value);
}

uint64_t code_of(DataType type, long double value) {
  const int bits = size_in_bits(type);
  if (is_integer(type)) return static_cast<uint64_t>(value < 0 ? value + std::ldexp(1.0L, bits) : value);
  if (std::isnan(value)) return ones(bits);
  if (type == e8m0) return std::ilogb(value) + 127;
  const Float format(type);
  const uint64_t sign = std::signbit(value) ? uint64_t{1} << format.sign : 0;
  if (std::isinf(value)) return sign | (ones(format.sign) - ones(format.fraction));
  const int exponent = format.exponent_of(value);
  const auto steps = static_cast<uint64_t>(std::ldexp(std::fabs(value), format.fraction - exponent));
  return sign | ((static_cast<uint64_t>(exponent - format.least_exponent) << format.fraction) + steps);
}

uint64_t code_at(DataType type, std::span<const std::byte> bytes, int64_t element) {
  const int bits = size_in_bits(type);
  uint64_t code = 0;
  for (int bit = 0; bit < bits; bit += 8) code |= std::to_integer<uint64_t>(bytes[(element * bits + bit) / 8]) << bit;
  return (code >> (element * bits % 8)) & ones(bits);
}

void set_code(DataType type, std::span<std::byte> bytes, int64_t element, uint64_t code) {
  const int bits = size_in_bits(type);
  const uint64_t change = (code_at(type, bytes, element) ^ code) << (element * bits % 8);
  for (int bit = 0; bit < bits; bit += 8) bytes[(element * bits + bit) / 8] ^= static_cast<std::byte>(change >> bit);
}

bool is_same_number(long double a, long double b) {
  return std::isnan(a) ? std::isnan(b) : a == b && std::signbit(a) == std::signbit(b);
}

}  // namespace kiln
