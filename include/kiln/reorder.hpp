#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "kiln/plan.hpp"
#include "kiln/post_ops.hpp"

namespace kiln {

/// Scales or zero points: a dense row-major array over the axes whose bit is set in `mask`. Mask 0 is one value.
struct Scales {
  uint32_t mask = 0;
  DataType type = f32;
};
struct ZeroPoints {
  uint32_t mask = 0;
  DataType type = s32;
};

/// Copies a tensor into another layout and type:
/// dst = post_ops(src_scale * (src - src_zero_point)) / dst_scale + dst_zero_point.
/// Run-time dimensions are given by `Arguments::src_dims`.
struct Reorder {
  Tensor src;
  Tensor dst;
  std::optional<Scales> src_scales;
  std::optional<Scales> dst_scales;
  std::optional<ZeroPoints> src_zero_points;
  std::optional<ZeroPoints> dst_zero_points;
  PostOps post_ops;
};

std::vector<Candidate> implementations(const Reorder& reorder, const Device& device, const PlanOptions& options = {});

}  // namespace kiln
