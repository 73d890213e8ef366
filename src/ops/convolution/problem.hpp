#pragma once

#include <string>
#include <vector>

#include "kiln/convolution.hpp"
#include "ops/common/images.hpp"
#include "ops/common/ranking.hpp"
#include "ops/families/finish.hpp"

namespace kiln::ops::convolution {

/// Of `Problem::space`. The output's spatial axes follow, and then the kernel's.
namespace axis {
inline constexpr int batch = 0, group = 1, output_channel = 2, input_channel = 3;
}

/// One convolution, with no depthwise one after it.
struct Problem {
  Convolution convolution;  ///< Its weights may still leave their layout to the kernel.
  std::vector<Slide> slides;
  int64_t groups, inputs, outputs;  ///< The channels are one group's.
  int thread_limit;
  bool deterministic = false;  ///< Nothing that changes the order of a sum may depend on `thread_limit`.
  Space::Homes homes;

  int spatial_axes() const { return static_cast<int>(slides.size()); }
  static int output_axis(int which) { return axis::input_channel + 1 + which; }
  int tap_axis(int which) const { return output_axis(spatial_axes() + which); }
  int64_t taps() const;
  /// Of one channel of one image of the destination.
  int64_t pixels() const;
  /// Whether the weights have a first dimension for the groups.
  bool names_groups() const { return convolution.weights.rank() > convolution.src.rank(); }

  /// For weights: group, output channel, taps, input channel, and then blocks. Their axes are 0 for the output channel
  /// and 1 for the input channel.
  Layout weights_layout(std::vector<Layout::Block> blocks = {}) const;

  /// Every tensor, once the weights have a layout. The channels are named 'n' and 'k', and the last spatial axis 'm'.
  /// It is not simplified, and has no padding.
  ///
  /// The source lies along the output's spatial axes too, but a position there is one of its own.
  Space space() const { return space(output_axis(spatial_axes() - 1)); }
  /// The same, with another axis as 'm'.
  Space space(int rows) const;
  /// The slots of the tensors that lie where the destination's elements do.
  static std::vector<int> result_slots(const Space& space);
};

/// The one with the least stride, of a tensor that has a layout and no blocks.
int fastest_dimension(const Tensor& tensor);

/// One entry of the ranked list. It takes any layouts.
struct Kernel {
  std::string_view name;
  /// Empty if it applies. It does not depend on the weights' layout.
  std::string (*why_not)(const Problem&, const Target&);
  /// For weights that leave it to Kiln. It does not depend on the batch.
  Layout (*weights_layout)(const Problem&, const Target&);
  void (*add)(Plan::State&, const Problem&, const Target&);
};

// Each has a file of its own.
extern const Kernel depthwise, winograd, pointwise, banded, pipeline, staged;

}  // namespace kiln::ops::convolution
