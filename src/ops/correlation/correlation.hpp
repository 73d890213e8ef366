// The gradient of a convolution's weights: for each tap, the products of the image that it reads with the outputs'
// gradient, summed over every pixel of the batch.
#pragma once

#include <array>
#include <optional>

#include "kiln/quantization.hpp"
#include "ops/common/images.hpp"
#include "ops/sequence/sequence.hpp"

namespace kiln::ops {

/// Its tensors have no blocks and three spatial axes, and none is empty.
struct Correlation {
  Placed image;    ///< Batch x groups x inputs x spatial axes.
  Placed outputs;  ///< Batch x groups x outputs x spatial axes.
  Placed result;   ///< Groups x outputs x inputs x taps.
  /// Groups x outputs. It gets the sums of `outputs` alone.
  std::optional<Placed> bias;
  std::array<Slide, 3> slides;
  MathMode math = MathMode::strict;

  int64_t batch() const { return image.dims()[0]; }
  int64_t groups() const { return image.dims()[1]; }
  int64_t input_channels() const { return image.dims()[2]; }
  int64_t output_channels() const { return outputs.dims()[2]; }
};

/// Whether its groups are so small that lanes are best laid across them.
bool is_depthwise(const Correlation& correlation);
/// Whether its channels are so few that lanes are best laid along its pixels.
bool suits_planes(const Correlation& correlation, const Target& target);

void add_correlation(Sequence sequence, const Correlation& given);

// Its kernels, each with a file of its own. Only the last writes `bias`.
void correlate_depthwise(Sequence& sequence, const Correlation& correlation);
void correlate_by_planes(Sequence& sequence, const Correlation& correlation);
void correlate_as_matmul(Sequence& sequence, const Correlation& correlation);
void correlate_in_stages(Sequence& sequence, const Correlation& given);

/// An image, or a copy of it, in which neighbours along one of its axes of channels are neighbours.
Placed with_contiguous(Sequence& sequence, const Placed& image, int axis);
/// Room for just what the taps read of an image, with the channels last. Its padding is 0.
Placed reserve_padded(Sequence& sequence, const Placed& image, const std::array<Slide, 3>& slides);
void copy_inside(Sequence& sequence, Placed image, const std::array<Slide, 3>& slides, Placed padded);
/// Sums over the first axis of `parts`.
void add_up_parts(Sequence sequence, const Placed& parts, const Placed& to);

}  // namespace kiln::ops
