#include "codegen/awkward.hpp"

#include <algorithm>
#include <cmath>

namespace kiln {

int64_t awkward_integer(Random& random) {
  const int kind = random.between(0, 5);
  if (kind < 2) return random.between(-3, 17);
  if (kind == 2) return random.between(-300, 300);
  if (kind == 3) return static_cast<int64_t>(random.bits());
  const uint64_t power = uint64_t{1} << (kind == 4 ? random.between(0, 63) : random.pick({7, 8, 15, 16, 31, 32, 63}));
  const uint64_t near = power + random.between(-1, 1);
  return static_cast<int64_t>(random.one_in(3) ? -near : near);
}

float awkward_float(Random& random) {
  const float sign = random.one_in(2) ? 1 : -1;
  switch (random.between(0, 15)) {
    case 0: return sign * random.pick({0.0F, 0.0F, 1.0F, INFINITY, NAN, 1e-40F, 3e38F, 65504.0F, 65520.0F, 0x1p-25F});
    case 1:
    case 2: return sign * 0.5F * static_cast<float>(random.between(0, 8));
    case 3: return sign * (1 + 0x1p-11F * static_cast<float>(random.between(0, 64)));
    case 4: {
      const int exponent = random.between(-30, 33);
      return std::ldexp(random.uniform(-1, 1), exponent);
    }
    default: return random.uniform(-4, 4);
  }
}

ir::Pattern awkward_pattern(Random& random, const Target& target) {
  const int lanes = target.lanes;
  const int group = target.lane_group;
  const int sources = random.between(1, 2);
  const int amount = random.between(0, lanes - 1);
  const int kind = random.between(0, 12);
  std::array<int, ir::max_lanes> draws{};
  for (int& draw : draws) draw = random.between(0, sources * lanes - 1);
  const auto source = [&](int lane) {
    const int start = lane / group * group;
    const int within = lane % group;
    const int run = 1 + amount % 2;
    const int odd = amount / 2 % 2;
    const auto in_own_group = [&](int draw) { return draw / lanes * lanes + start + draw % group; };
    switch (kind) {
      case 0: return lane + draws[lane] % 2 * lanes;                                  // A blend.
      case 1: return in_own_group(draws[lane]);                                       // Each group its own way.
      case 2: return in_own_group(draws[within]);                                     // All groups alike.
      case 3: return start + draws[within] % group + within * 2 / group * lanes;      // Half from each source.
      case 4: return start + within / 2 + amount % 2 * group / 2 + lane % 2 * lanes;  // Interleaved lanes.
      case 5: return draws[start] / group * group + within;                           // Whole groups.
      case 6: return draws[start] % lanes / group * group + within + lane * 2 / lanes * lanes;  // Half from each.
      case 7: return amount % 2 == 0 ? lane ^ (amount / 2 + 1) % lanes : (lane + amount) % (sources * lanes);
      case 8: return amount % 2 == 0 ? draws[0] : draws[lane / 2] / 2 * 2 + lane % 2;  // One lane, or pairs.
      case 9: return (2 * (lane / run) + odd) * run + lane % run;                      // The even or the odd runs.
      case 10: return lane / run % 2 * lanes + (lane / run / 2 * 2 + odd) * run + lane % run;  // Each in its place.
      case 11: return lane == amount ? draws[0] : lane;                                        // One lane replaced.
      default: return draws[lane];
    }
  };
  const int swapped = random.one_in(4) ? lanes : 0;
  ir::Pattern result{};
  for (int lane = 0; lane < lanes; ++lane) result[lane] = static_cast<int8_t>((source(lane) + swapped) % (2 * lanes));
  return result;
}

}  // namespace kiln
