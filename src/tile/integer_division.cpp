#include "tile/integer_division.hpp"

namespace kiln::tile {

Tile integer_quotient(const Tile& a, const Tile& b) {
  // The magnitudes are unsigned, and at most 2^31. The reciprocal is too small by more than all the roundings can add,
  // so no estimate is too large: the first is short by less than 2^14, and the second by at most 1.
  const Tile divisor = abs(b);
  const Tile reciprocal = (1 - 0x1p-19) / abs(to_float(b));
  const auto estimate = [&](const Tile& dividend) { return to_int(floor(abs(to_float(dividend)) * reciprocal)); };
  Tile quotient = estimate(a);
  quotient = quotient + estimate(abs(a) - quotient * divisor);
  const Tile rest = abs(a) - quotient * divisor;
  quotient = select((rest ^ 0x80000000) >= (divisor ^ 0x80000000), quotient + 1, quotient);
  return select(b == 0, 0, select((a ^ b) < 0, -quotient, quotient));
}

}  // namespace kiln::tile
