#pragma once

#include "ops/convolution/problem.hpp"

namespace kiln::ops::convolution {

std::string_view operation_of(const Convolution& convolution);

/// Rejects a description that is no convolution's, and chooses the layouts of all but the weights. It does not look at
/// a depthwise convolution that follows.
Problem analyse(std::string_view operation, Convolution convolution, int thread_limit);

}  // namespace kiln::ops::convolution
