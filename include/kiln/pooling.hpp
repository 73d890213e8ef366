// Primitives that make each result from a few neighbours in an image, which is batch x channels x spatial axes. The
// batch may be `run_time`.
#pragma once

#include <vector>

#include "kiln/geometry.hpp"
#include "kiln/plan.hpp"
#include "kiln/post_ops.hpp"

#pragma GCC visibility push(default)
namespace kiln {

struct Pooling {
  enum class Algorithm : uint8_t {
    max,                   ///< Of no taps, it is -infinity, or an integer type's lowest.
    average,               ///< Of the taps that are inside `src`; 0 if none is.
    average_with_padding,  ///< Taps in the padding count as 0.
  };

  Tensor src;
  Tensor dst;
  Algorithm algorithm = Algorithm::max;
  Dims kernel;  ///< The taps along each spatial axis.
  Geometry geometry;
  /// Adds a last window that sticks out past the padding, if that leaves no position unread and it starts before the
  /// end of `src`. What sticks out is not counted in any average.
  bool ceil_mode = false;
  PostOps post_ops;
  /// For a maximum of floats: notes in `Arguments::workspace` where each came from, for the backward pass.
  bool keeps_workspace = false;
};

/// What the dimensions of `dst` must be.
Dims dst_dims(const Pooling& pooling);

/// Along each of 1 to 3 spatial axes, output y reads position (y + 0.5) * src's length / dst's - 0.5.
struct Resampling {
  enum class Algorithm : uint8_t {
    nearest,  ///< Halves go up.
    linear,   ///< Beyond an edge, its element repeats.
  };

  Tensor src;
  Tensor dst;
  Algorithm algorithm = Algorithm::nearest;
  PostOps post_ops;
};

/// dst = src * (k + alpha * the sum of the squares within (size - 1) / 2 places / n)^-beta. There may be no spatial
/// axis.
struct LocalResponseNorm {
  enum class Region : uint8_t {
    across_channels,  ///< n is `size`.
    within_channel,   ///< Along every spatial axis; n is `size` to the power of their count.
  };

  Tensor src;
  Tensor dst;
  Region region = Region::across_channels;
  int64_t size = 5;
  float alpha = 1e-4F, beta = 0.75F, k = 1;
  PostOps post_ops;
};

std::vector<Candidate> implementations(const Pooling& pooling, const Device& device, const PlanOptions& options = {});
std::vector<Candidate> implementations(const Resampling& resampling, const Device& device,
                                       const PlanOptions& options = {});
std::vector<Candidate> implementations(const LocalResponseNorm& norm, const Device& device,
                                       const PlanOptions& options = {});

}  // namespace kiln
#pragma GCC visibility pop
