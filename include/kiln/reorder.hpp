#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "kiln/plan.hpp"
#include "kiln/post_ops.hpp"
#include "kiln/quantization.hpp"

#pragma GCC visibility push(default)
namespace kiln {

/// Copies a tensor into another layout and type:
/// dst = post_ops(src_scale * (src - src_zero_point)) / dst_scale + dst_zero_point.
/// Run-time dimensions are given by `Arguments::src_dims`.
struct Reorder {
  Tensor src;
  Tensor dst;
  std::optional<Coefficients> src_scales, dst_scales;
  std::optional<Coefficients> src_zero_points, dst_zero_points;
  PostOps post_ops;
  Rounding rounding = Rounding::nearest_even;
  /// More results, for int8 kernels outside Kiln: sums of dst's values times -128, and times -1. They are s32, with
  /// dst's rank, and summed over the axes where their dimension is 1.
  std::optional<Tensor> s8s8_compensation, zero_point_compensation;
};

std::vector<Candidate> implementations(const Reorder& reorder, const Device& device, const PlanOptions& options = {});

}  // namespace kiln
#pragma GCC visibility pop
