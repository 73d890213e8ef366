// A convolution's operands as the copy engine fetches them: one tap of a tile's windows at a time, with zeros for the
// padding.
#pragma once

#include <optional>
#include <string>

#include "ops/convolution/gpu_product.hpp"
#include "ops/families/contract_pipeline.hpp"

namespace kiln::ops::convolution {

// Each takes a product whose depth is one tap's.

/// Whatever the weights' layout.
std::string why_not_windows(const GpuProduct& product);
/// Nothing if the copy engine cannot address the weights. It refers to the product.
std::optional<PipelineFeed> feed_of_windows(const GpuProduct& product);

}  // namespace kiln::ops::convolution
