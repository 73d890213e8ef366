// Measures the error of an f32 function against one computed in f64.
#pragma once

#include <cstdint>
#include <functional>
#include <ostream>
#include <span>
#include <vector>

#include "support/programs.hpp"

namespace kiln {

/// How far `got` is from `exact`. All the measures are infinite where only one of the two is NaN, and take a
/// magnitude that overflows f32 as 2^128.
using ErrorMeasure = double (*)(float got, double exact);

/// In units of the spacing of f32 numbers at `exact`.
double ulp_error(float got, double exact);
/// Absolute below 1, and relative above it.
double mixed_error(float got, double exact);
/// Relative, and 0 where `exact` is below 1e-30.
double relative_error(float got, double exact);

struct WorstError {
  double error = 0;
  float input = 0;
  float got = 0;
  double exact = 0;
};
std::ostream& operator<<(std::ostream& out, const WorstError& worst);

using Reference = std::function<double(double)>;

/// Zeros, infinities, NaN, and the ends of the normal and subnormal ranges.
std::vector<float> special_floats();
/// Those, each power of two with its neighbours, and seeded draws: from all bit patterns, from the ranges where
/// exponentials turn, and from ever closer to 1.
const std::vector<float>& sampled_floats();

WorstError worst_error(const ArrayFunction& function, const Reference& reference, ErrorMeasure measure,
                       const std::vector<float>& inputs);
/// Over every `stride`-th bit pattern.
WorstError worst_error(const ArrayFunction& function, const Reference& reference, ErrorMeasure measure, int stride);

}  // namespace kiln
