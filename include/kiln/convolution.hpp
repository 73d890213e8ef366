#pragma once

#include <optional>
#include <vector>

#include "kiln/geometry.hpp"
#include "kiln/plan.hpp"
#include "kiln/post_ops.hpp"
#include "kiln/quantization.hpp"

#pragma GCC visibility push(default)
namespace kiln {

/// A depthwise convolution of another's result. Its buffers are `Arguments::depthwise_weights` and those after it, and
/// its post-ops' tensors follow the other's.
struct Depthwise {
  Tensor weights;  ///< Channels x 1 x 1 x kernel.
  std::optional<Tensor> bias;
  Tensor dst;
  Geometry geometry;
  PostOps post_ops;
  std::optional<Coefficients> weights_scales, dst_scales;
};

/// dst[b, o, y...] = post_ops(sum over c and taps t... of src[b, c, where y's tap t reads] * weights[o, c, t...] +
/// bias[o])
///
/// `weights` is outputs x inputs x kernel; or with groups, groups x outputs x inputs x kernel, where the outputs and
/// the inputs are one group's. Taps in the padding add nothing. The batch may be `run_time`.
struct Convolution {
  enum class Algorithm : uint8_t {
    direct,
    winograd,   ///< Fewer multiplications, and a larger error. Only for f32 3x3 on the CPU.
    automatic,  ///< Whichever is faster.
  };

  Tensor src;
  Tensor weights;
  std::optional<Tensor> bias;
  Tensor dst;
  Geometry geometry;
  /// A deconvolution: the geometry leads from `src` to `dst`, so that tap t of input i adds to position
  /// i * stride + t * dilation - padding. The weights' dimensions keep their order.
  bool transposed = false;
  Algorithm algorithm = Algorithm::direct;
  PostOps post_ops;
  Quantization quantization;
  Numerics numerics;
  /// With this, `dst` describes what passes to it, through scratch memory, and `Arguments::dst` gets its own.
  std::optional<Depthwise> depthwise;
};

/// What the dimensions of `dst` must be.
Dims dst_dims(const Convolution& convolution);

std::vector<Candidate> implementations(const Convolution& convolution, const Device& device,
                                       const PlanOptions& options = {});

}  // namespace kiln
#pragma GCC visibility pop
