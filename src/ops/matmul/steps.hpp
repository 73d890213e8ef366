// The kernels that run before and after a product.
#pragma once

#include <functional>

#include "ops/common/placed.hpp"
#include "ops/matmul/problem.hpp"

namespace kiln::ops::matmul {

/// Appends launches to a plan.
using Step = std::function<void(Plan::State&)>;

/// Makes steps for one target.
struct Steps {
  const Target* target;
  int thread_limit;
  /// If there is one, steps that write results stop at this position along the first axis.
  std::optional<Size> rows;

  /// Converts a tensor whose run-time dimensions are those of `role`. `groups` are as for `Space::add_tensor`.
  Step copy(const Placed& from, const Placed& to, Role role, const Dims& groups = {}) const;
  /// As `Quantization::quantize_src` says.
  Step quantize_rows(const Placed& src, const Placed& quantized, const Placed& scales) const;

  // For these three, `results` are the dense f32 values of a product after its post-ops.
  Step clear(const Placed& results) const;
  /// Writes `Arguments::computed_scales`.
  Step compute_scales(const Placed& results, const Matmul& matmul) const;
  /// Applies the destination's scales, zero points and rounding.
  Step store_results(const Placed& results, const Matmul& matmul, const Space::Homes& homes) const;

  /// One launch that does what the product would with K = 0, and reads nothing of its operands.
  Step store_empty_sums(const Problem& problem) const;
};

}  // namespace kiln::ops::matmul
