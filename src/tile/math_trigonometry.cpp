// Sine and cosine. Taking whole turns out of a huge angle is most of their cost, and every angle pays it: a post-op's
// tile cannot decide a branch. The sine and the cosine of one angle share all but their last steps.
#include <array>
#include <cmath>
#include <numbers>

#include "kiln/tile/math.hpp"
#include "tile/math_internal.hpp"
#include "tile/trace.hpp"

namespace kiln::tile {
namespace {

using std::numbers::pi;

// (sin(r) - r) / r^3 in powers of r^2, on |r| <= 0.84. sin(r) has a relative error of 6.8e-9.
constexpr std::array sin_series{-0.166666493, 0.00833182596, -0.000194710607};
// cos(r) in the same way, with a relative error of 2.4e-10.
constexpr std::array cos_series{1.0, -0.5, 0.0416666344, -0.00138867961, 2.43769318e-05};

/// An angle as n * pi / 2 + rest. The choice of n may be a little off, so |rest| reaches 0.84.
struct ReducedAngle {
  Tile rounded;  // The low bits of n are its low bits.
  Tile rest;
};

constexpr int first_huge_exponent = 20;

/// For angles from 0 to 2^20. A step that cancels is exact, so the rest keeps its digits even next to a zero.
ReducedAngle reduce_ordinary(const Tile& angle) {
  constexpr std::array half_pi{0x1.921fb6p0, -0x1.777a5cp-25, -0x1.ee59dap-50};
  const Tile rounded = fma(angle, 2 / pi, rounder);
  const Tile n = rounded - rounder;
  Tile rest = angle;
  for (const double part : half_pi) rest = fma(n, -part, rest);
  return {rounded, rest};
}

// A huge angle is a whole number of units, so whole turns can be taken out of the unit instead. Row i serves the 18
// binades from 2^(20 + 18 * i), whose unit is 2^(18 * i - 3). It holds what is left of that unit: three parts in turns,
// rounded to multiples of 2^-24, 2^-48 and 2^-72, and the remainder in radians.
constexpr int binades_per_row = 18;
constexpr std::array<std::array<double, 4>, 6> unit_angles{{
    {0x1.45f300p-6, 0x1.b72720p-28, 0x1.054a80p-51, -0x1.82ac84p-73},
    {0x1.836e50p-3, -0x1.bbead8p-27, 0x1.fc2758p-51, -0x1.214a9cp-75},
    {0x1.391058p-3, -0x1.ac07b0p-26, -0x1.505c14p-50, -0x1.3f14f0p-71},
    {0x1.529fc0p-3, 0x1.3abe90p-26, -0x1.596440p-52, -0x1.8cbd46p-71},
    {-0x1.ec5410p-4, -0x1.c15964p-26, -0x1.1f9250p-52, 0x1.03cf24p-73},
    {-0x1.705640p-6, -0x1.911f94p-26, 0x1.b14accp-50, 0x1.f0c944p-73},
}};

/// For angles from 2^20 up. Infinity gives NaN.
ReducedAngle reduce_huge(const Tile& angle) {
  // The parts are divided by their unit here, which would underflow if the angle did not lend them a factor.
  constexpr int lent_exponent = 64;
  const auto part = [&](int which) {
    const auto first_exponent = [](int row) { return first_huge_exponent + binades_per_row * row; };
    const auto entry = [&](int row) {
      return std::ldexp(unit_angles[row][which], lent_exponent - (first_exponent(row) - fraction_bits));
    };
    Tile chosen = Tile::constant(Type::f32, entry(0));
    for (int row = 1; row < std::ssize(unit_angles); ++row) {
      chosen = select(angle < std::ldexp(1.0, first_exponent(row)), chosen, entry(row));
    }
    return chosen;
  };
  const Tile x = angle * std::ldexp(1.0, -lent_exponent);
  const Tile first = part(0);
  const Tile leading = fma(x, first, -round(x * first));  // Exact, and below 2^16.
  const Tile second = part(1);
  constexpr double quarter_rounder = rounder / 4;
  const Tile rounded = fma(x, second, leading) + quarter_rounder;
  const Tile nearly = fma(x, second, leading - (rounded - quarter_rounder));
  const Tile turns = fma(x, part(2), nearly);
  return {rounded, fma(turns, 2 * pi, fma(turns, low_part(2 * pi), x * part(3)))};
}

/// sin(angle + quarter_turns * pi / 2), for an angle that is not negative.
Tile shifted_sine(const Tile& angle, int quarter_turns) {
  const ReducedAngle ordinary = reduce_ordinary(angle);
  const ReducedAngle huge = reduce_huge(angle);
  const Tile is_ordinary = angle < std::ldexp(1.0, first_huge_exponent);
  const Tile rest = select(is_ordinary, ordinary.rest, huge.rest);
  const Tile quadrant = bitcast(select(is_ordinary, ordinary.rounded, huge.rounded)) + quarter_turns;

  const Tile square = rest * rest;
  const Tile series = polynomial(square, sin_series);
  const Tile sine = fma(rest * square, series, rest);
  const Tile cosine = polynomial(square, cos_series);
  const Tile in_half_turn = select((quadrant & 1) == 0, sine, cosine);
  return bitcast(bitcast(in_half_turn) ^ ((quadrant & 2) << 30));
}

}  // namespace

Tile sin(Operand x) {
  const Tile value = tile_of("sin", Type::f32, x);
  const Tile for_magnitude = shifted_sine(abs(value), 0);
  return bitcast(bitcast(for_magnitude) ^ (bitcast(value) & sign_bit));
}

Tile cos(Operand x) { return shifted_sine(abs(tile_of("cos", Type::f32, x)), 1); }

}  // namespace kiln::tile
