#pragma once

#include <optional>
#include <vector>

#include "kiln/plan.hpp"
#include "kiln/post_ops.hpp"
#include "kiln/quantization.hpp"

#pragma GCC visibility push(default)
namespace kiln {

/// dst[.., m, n] = post_ops(sum over k of src[.., m, k] * weights[.., k, n] + bias[.., m, n])
///
/// All tensors have one rank. A batch dimension of 1 in `src` or `weights` is broadcast, as is any dimension of 1
/// in `bias`. Weights with `Layout::any()` get a packed layout that does not depend on M. A dimension of `dst` is
/// `run_time` exactly where an input's dimension that decides it is.
struct Matmul {
  Tensor src;
  Tensor weights;
  std::optional<Tensor> bias;
  Tensor dst;
  PostOps post_ops;
  Quantization quantization;
  Numerics numerics;
};

/// A product for each expert of a mixture. The rows of `src` and `dst` are sorted by expert, and
/// `Arguments::group_ends` tells where each expert's rows end. Rows after the last expert's are left alone.
///
/// `src` is M x K, `weights` G x K x N, `bias` G x N and `dst` M x N. M may be `run_time`.
struct GroupedMatmul {
  Tensor src;
  Tensor weights;
  std::optional<Tensor> bias;
  Tensor dst;
  PostOps post_ops;
  Quantization quantization;
  Numerics numerics;
};

std::vector<Candidate> implementations(const Matmul& matmul, const Device& device, const PlanOptions& options = {});
std::vector<Candidate> implementations(const GroupedMatmul& matmul, const Device& device,
                                       const PlanOptions& options = {});

}  // namespace kiln
#pragma GCC visibility pop
