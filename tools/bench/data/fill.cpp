#include "data/fill.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "data/numbers.hpp"

namespace kiln::bench {

std::vector<double> generate(const Fill& fill, DataType type, int64_t count, uint64_t seed) {
  const uint64_t base = Random(seed).next();
  std::vector<double> values(count);
#pragma omp parallel for if (count > 1 << 14)
  for (int64_t position = 0; position < count; ++position) {
    Random random(base + position);
    values[position] = round_to(type, fill(position, random));
  }
  return values;
}

Fill constant_fill(double value) {
  return [value](int64_t, Random&) { return value; };
}

Fill timing_fill(DataType type) {
  return [format = format_of(type)](int64_t, Random& random) {
    const double magnitude =
        format.is_integer() ? random.whole(1, std::min(format.highest, 127.0)) : random.real(0x1p-10, 1);
    return format.is_signed() ? magnitude * random.sign() : magnitude;
  };
}

Fill operand_fill(DataType type) {
  return [format = format_of(type)](int64_t, Random& random) {
    const double magnitude = format.is_integer() ? random.whole(1, std::min(format.highest, 16.0))
                                                 : std::max(random.whole(1, 64) / 16, format.least());
    return format.is_signed() ? magnitude * random.sign() : magnitude;
  };
}

Fill element_fill(DataType type, int64_t count, Purpose purpose) {
  if (purpose == Purpose::timing) return timing_fill(type);
  return [format = format_of(type), is_large = count >= 32, extremes = purpose == Purpose::check](int64_t,
                                                                                                  Random& random) {
    const double sign = format.is_signed() ? random.sign() : 1;
    if (!is_large || random.chance(0.4)) return sign * random.whole(1, 4) * (format.is_integer() ? 1 : 0.5);
    if (extremes && random.chance(1.0 / 16)) {
      constexpr std::array edges = {0.0, double{NAN}, HUGE_VAL};
      return sign *
             (format.is_integer() ? random.whole(0, 1) * random.whole(0, 0x1p30) : edges[random.below(edges.size())]);
    }
    return sign * std::exp2(format.is_integer() ? random.real(0, std::min(format.bits, 8)) : random.real(-4, 4));
  };
}

Fill condition_fill(Purpose purpose) {
  if (purpose != Purpose::check) return [](int64_t, Random& random) { return random.whole(0, 1); };
  return [](int64_t, Random& random) { return random.chance(0.5) ? 0 : random.whole(1, 127) * random.sign(); };
}

Fill scale_fill(DataType type, double magnitude) {
  return [least = format_of(type).least(), magnitude](int64_t, Random& random) {
    const double fraction = random.chance(0.4) ? 1 : random.whole(5, 7) / 4;
    return std::max(fraction * std::exp2(random.whole(-2, 1)) * magnitude, least);
  };
}

Fill zero_point_fill(DataType type) {
  return [format = format_of(type)](int64_t, Random& random) {
    return random.whole(std::max(format.lowest, -largest_zero_point), std::min(format.highest, largest_zero_point));
  };
}

double power_of_two_below(double value) { return std::exp2(std::floor(std::log2(value))); }

double telling_magnitude(DataType type) {
  const Format& format = format_of(type);
  return std::fmin(format.highest / 2, format.is_integer() ? 4096 : 4);
}

}  // namespace kiln::bench
