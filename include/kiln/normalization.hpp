#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "kiln/plan.hpp"
#include "kiln/post_ops.hpp"
#include "kiln/quantization.hpp"

#pragma GCC visibility push(default)
namespace kiln {

/// dst = post_ops(src_scale * (weights * (src - mean) / sqrt(variance + epsilon) + bias)) / dst_scale
///
/// The variance divides by the count. It may run in place. A layer or RMS norm may have run-time dimensions, which are
/// given by `Arguments::src_dims`.
struct Normalization {
  /// For `group` and `batch`, `src` is samples x channels x any others.
  enum class Kind : uint8_t {
    layer,  ///< Over the last axis. The statistics have the other dimensions.
    rms,    ///< The same, with 0 for the mean. `Arguments::mean` is not used.
    group,  ///< Over each group of channels of each sample. The statistics are samples x groups.
    batch,  ///< Over all but the channels. The statistics have one dimension, the channels.
  };

  Kind kind = Kind::layer;
  Tensor src;
  Tensor dst;
  /// Each has one dimension: the last for `layer` and `rms`, and otherwise the channels.
  std::optional<Tensor> weights, bias;
  float epsilon = 1e-5F;
  int64_t groups = 1;
  /// Describes both `Arguments::mean` and `Arguments::variance`. They are written, unless they are given.
  std::optional<Tensor> statistics;
  bool statistics_are_given = false;
  std::optional<Coefficients> src_scales, dst_scales;
  PostOps post_ops;
};

std::vector<Candidate> implementations(const Normalization& normalization, const Device& device,
                                       const PlanOptions& options = {});

}  // namespace kiln
#pragma GCC visibility pop
