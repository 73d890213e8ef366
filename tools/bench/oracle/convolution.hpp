#pragma once

#include <vector>

#include "oracle/bounds.hpp"
#include "problem.hpp"

namespace kiln::bench {

/// The oracle of convolution and deconvolution, and of a depthwise convolution that follows one.
std::vector<Bounds> convolution_results(const Inputs& inputs);

}  // namespace kiln::bench
