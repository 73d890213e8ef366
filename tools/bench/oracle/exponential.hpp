#pragma once

#include <cmath>

#include "oracle/bounds.hpp"

namespace kiln::bench {

/// The relative error allowed to exp(x - max) in a softmax, where `difference` is x - max. It may be the product of
/// `factors` exponentials, as it is where a kernel learns of a higher maximum and rescales.
inline double exponential_error(const Precision& precision, double difference, double factors) {
  // In units of the roundoff: the exponential's own 3e-7 + 8e-8 * |x|, and one each for a product and the difference.
  return (6.1 * factors + 2.4 * std::abs(difference)) * precision.unit();
}

}  // namespace kiln::bench
