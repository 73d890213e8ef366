// The three transforms of Winograd's F(4, 3), along one axis.
#pragma once

#include <utility>
#include <vector>

#include "kiln/tile/tile.hpp"

namespace kiln::ops::convolution::interpolation {

/// The polynomials are evaluated at 0, p, -p, q, -q and infinity. Near-reciprocal p and q keep the error low, and with
/// these their powers are exact.
inline constexpr double p = 0.625, q = 1.5;
using Line = std::vector<tile::Tile>;

/// Each point weighs the inputs by the coefficients of the polynomial whose roots are the other points.
inline Line points_of_inputs(const Line& d) {
  Line points{fma(fma(d[0], -q * q, d[2]), -p * p, fma(d[2], -q * q, d[4]))};
  for (const auto& [own, other] : {std::pair(p, q), std::pair(q, p)}) {
    const tile::Tile even = fma(d[2], -other * other, d[4]);
    const tile::Tile odd = fma(d[1], -other * other, d[3]);
    for (const double point : {own, -own}) points.push_back(fma(odd, point, even));
  }
  points.push_back(fma(fma(d[1], -q * q, d[3]), -p * p, fma(d[3], -q * q, d[5])));
  return points;
}

inline Line points_of_taps(const Line& g) {
  Line points{g[0]};
  for (const double own : {p, q}) {
    const tile::Tile even = fma(g[2], own * own, g[0]);
    for (const double point : {own, -own}) points.push_back(fma(g[1], point, even));
  }
  points.push_back(g[2]);
  return points;
}

/// Lagrange's denominators are applied here, where they cost one multiplication.
inline Line outputs_of_points(const Line& m) {
  constexpr double at_0 = 1 / (p * p * q * q);
  constexpr double at_p = 1 / (2 * p * p * (p * p - q * q));
  constexpr double at_q = 1 / (2 * q * q * (q * q - p * p));
  const tile::Tile even_p = m[1] + m[2];
  const tile::Tile odd_p = m[1] - m[2];
  const tile::Tile even_q = m[3] + m[4];
  const tile::Tile odd_q = m[3] - m[4];
  return {fma(even_p, at_p, fma(even_q, at_q, m[0] * at_0)), fma(odd_p, at_p * p, odd_q * (at_q * q)),
          fma(even_p, at_p * p * p, even_q * (at_q * q * q)),
          fma(odd_p, at_p * p * p * p, fma(odd_q, at_q * q * q * q, m[5]))};
}

}  // namespace kiln::ops::convolution::interpolation
