#pragma once

#include <cstdint>

namespace kiln {

inline constexpr int64_t kib = 1024;

// For non-negative `a` and positive `b`.
constexpr int64_t ceil_div(int64_t a, int64_t b) { return a / b + (a % b != 0 ? 1 : 0); }
constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }
constexpr int64_t round_down(int64_t a, int64_t b) { return a / b * b; }

// For any `a` and positive `b`.
constexpr int64_t floor_div(int64_t a, int64_t b) { return a / b - (a % b < 0 ? 1 : 0); }
constexpr int64_t modulo(int64_t a, int64_t b) { return a - floor_div(a, b) * b; }

/// The smallest multiple of `unit` that cuts `total` into as few pieces as `limit` does: even pieces, no runt.
constexpr int64_t even_piece(int64_t total, int64_t limit, int64_t unit = 1) {
  const int64_t units = total > 0 ? ceil_div(total, unit) : 1;
  const int64_t most = limit > unit ? limit / unit : 1;
  return ceil_div(units, ceil_div(units, most)) * unit;
}

/// The largest that is at most `limit`, or else 1, of a positive number.
constexpr int64_t largest_divisor(int64_t number, int64_t limit) {
  int64_t divisor = limit < 1 ? 1 : limit < number ? limit : number;
  while (number % divisor != 0) --divisor;
  return divisor;
}

}  // namespace kiln
