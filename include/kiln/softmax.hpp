#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "kiln/plan.hpp"
#include "kiln/post_ops.hpp"
#include "kiln/quantization.hpp"

#pragma GCC visibility push(default)
namespace kiln {

/// dst = post_ops(src_scale * softmax(src)) / dst_scale
///
/// It may run in place. Run-time dimensions are given by `Arguments::src_dims`.
struct Softmax {
  enum class Algorithm : uint8_t {
    softmax,
    log_softmax,
    softmax_or_zero,  ///< Where every element along the axis is -infinity, it gives zeros rather than NaN.
  };

  Tensor src;
  Tensor dst;
  /// A negative one counts from the last.
  int axis = -1;
  Algorithm algorithm = Algorithm::softmax;
  std::optional<Coefficients> src_scales, dst_scales;
  PostOps post_ops;
};

std::vector<Candidate> implementations(const Softmax& softmax, const Device& device, const PlanOptions& options = {});

}  // namespace kiln
#pragma GCC visibility pop
