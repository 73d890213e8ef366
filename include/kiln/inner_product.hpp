#pragma once

#include <optional>
#include <vector>

#include "kiln/plan.hpp"
#include "kiln/post_ops.hpp"
#include "kiln/quantization.hpp"

#pragma GCC visibility push(default)
namespace kiln {

/// A fully connected layer: dst[b, o] = post_ops(sum over c... of src[b, c...] * weights[o, c...] + bias[o])
///
/// `src` and `weights` have one rank, of 2 or more, and `bias` has one dimension. The batch may be `run_time`.
struct InnerProduct {
  Tensor src;
  Tensor weights;
  std::optional<Tensor> bias;
  Tensor dst;
  PostOps post_ops;
  Quantization quantization;
  Numerics numerics;
};

std::vector<Candidate> implementations(const InnerProduct& product, const Device& device,
                                       const PlanOptions& options = {});

}  // namespace kiln
#pragma GCC visibility pop
