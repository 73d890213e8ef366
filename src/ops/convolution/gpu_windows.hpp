// A convolution's operands as the copy engine fetches them: one tap of a tile's windows at a time, with zeros for the
// padding.
#pragma once

#include <optional>
#include <string>

#include "ops/convolution/gpu_product.hpp"
#include "ops/families/contract_pipeline.hpp"

namespace kiln::ops::convolution {

/// For a product of one tap, whatever the weights' layout.
std::string why_not_windows(const GpuProduct& product);
/// For a problem that passes that: whether its rows could be patches. Taps that lie above each other then share one
/// box, which has a few more rows of pixels.
bool suits_patches(const Problem& problem);
/// For a product of one tap, or of patches. Nothing if the copy engine cannot address the weights. It refers to the
/// product.
std::optional<PipelineFeed> feed_of_windows(const GpuProduct& product);

}  // namespace kiln::ops::convolution
