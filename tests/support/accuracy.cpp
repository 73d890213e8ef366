#include "support/accuracy.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "support/random.hpp"

namespace kiln {
namespace {

using Limits = std::numeric_limits<float>;

/// `unit` gives the size of an error of 1 from the magnitude of the exact result.
template <class Unit>
double error_in(float got, double exact, const Unit& unit) {
  if (std::isnan(got) || std::isnan(exact)) return std::isnan(got) == std::isnan(exact) ? 0 : INFINITY;
  const auto bounded = [](double value) { return std::clamp(value, -0x1p128, 0x1p128); };
  return std::fabs(bounded(got) - bounded(exact)) / unit(std::min<double>(std::fabs(exact), Limits::max()));
}

std::vector<float> draw_floats() {
  std::vector<float> floats = special_floats();
  for (int exponent = -149; exponent <= 127; ++exponent) {
    const float power = std::ldexp(1.0F, exponent);
    for (const float value : {std::nextafter(power, 0.0F), power, std::nextafter(power, INFINITY)}) {
      floats.insert(floats.end(), {value, -value});
    }
  }
  Random random(1);
  for (int draw = 0; draw < 20'000; ++draw) {
    floats.push_back(std::bit_cast<float>(static_cast<uint32_t>(random.bits())));
    for (const double range : {2, 14, 110}) floats.push_back(random.uniform(-range, range));
    floats.push_back(1 + std::ldexp(random.uniform(-0.5, 0.5), -(draw % 20)));
  }
  return floats;
}

}  // namespace

double ulp_error(float got, double exact) {
  return error_in(got, exact, [](double magnitude) {
    constexpr uint64_t exponent_field = uint64_t{0x7ff} << 52;
    return std::max(std::bit_cast<double>(std::bit_cast<uint64_t>(magnitude) & exponent_field) * 0x1p-23, 0x1p-149);
  });
}

double mixed_error(float got, double exact) {
  return error_in(got, exact, [](double magnitude) { return std::max(magnitude, 1.0); });
}

double relative_error(float got, double exact) {
  return error_in(got, exact, [](double magnitude) { return magnitude < 1e-30 ? INFINITY : magnitude; });
}

std::ostream& operator<<(std::ostream& out, const WorstError& worst) {
  return out << fmt::format("{:.3g} at {}, which gives {} for {}", worst.error, worst.input, worst.got, worst.exact);
}

std::vector<float> special_floats() {
  std::vector<float> floats;
  for (const float value :
       {0.0F, Limits::denorm_min(), Limits::min(), 1.0F, Limits::max(), Limits::infinity(), Limits::quiet_NaN()}) {
    floats.insert(floats.end(), {value, -value});
  }
  return floats;
}

const std::vector<float>& sampled_floats() {
  static const std::vector<float> floats = draw_floats();
  return floats;
}

WorstError worst_error(const ArrayFunction& function, const Reference& reference, ErrorMeasure measure,
                       const std::vector<float>& inputs) {
  const std::vector<float> outputs = function(inputs);
  WorstError worst;
  for (size_t which = 0; which < inputs.size(); ++which) {
    const double exact = reference(inputs[which]);
    const double error = measure(outputs[which], exact);
    if (error > worst.error) worst = {error, inputs[which], outputs[which], exact};
  }
  return worst;
}

WorstError worst_error(const ArrayFunction& function, const Reference& reference, ErrorMeasure measure, int stride) {
  constexpr int64_t patterns = int64_t{1} << 32;
  constexpr size_t batch = 4096;
  WorstError worst;
  std::vector<float> inputs;
  for (int64_t bits = 0; bits < patterns; inputs.clear()) {
    for (; bits < patterns && inputs.size() < batch; bits += stride) {
      inputs.push_back(std::bit_cast<float>(static_cast<uint32_t>(bits)));
    }
    const WorstError found = worst_error(function, reference, measure, inputs);
    if (found.error > worst.error) worst = found;
  }
  return worst;
}

}  // namespace kiln
