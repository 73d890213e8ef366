// Primitives in which each element of the destination comes from the elements at the same position. `dst` may be the
// buffer of a source that has its dimensions and layout, and a type of the same size.
#pragma once

#include <optional>
#include <vector>

#include "kiln/plan.hpp"
#include "kiln/post_ops.hpp"
#include "kiln/quantization.hpp"

#pragma GCC visibility push(default)
namespace kiln {

/// dst = post_ops(function(src))
///
/// Run-time dimensions are given by `Arguments::src_dims`, here and below. Another tensor may have them only where
/// `src` does.
struct UnaryOp {
  Tensor src;
  Tensor dst;
  Eltwise function;
  PostOps post_ops;
};

/// dst = post_ops(operation(src_scale * src, src1_scale * src1))
///
/// All tensors have one rank. A dimension of 1 in either source is broadcast.
struct BinaryOp {
  Tensor src;
  Tensor src1;
  Tensor dst;
  Binary::Operation operation = Binary::Operation::add;
  /// If there is one, it takes the place of `operation`: the result is `src` where it is not 0, and elsewhere `src1`.
  std::optional<Tensor> condition;
  std::optional<Coefficients> src_scales, src1_scales;
  PostOps post_ops;
};

/// dst = post_ops(src > 0 ? src : weights * src). A dimension of 1 in `weights` is broadcast.
struct PreluOp {
  Tensor src;
  Tensor weights;
  Tensor dst;
  PostOps post_ops;
};

/// dst = post_ops(the sum of scales[i] * sources[i]). The buffers go in `Arguments::sources`.
struct Sum {
  std::vector<Tensor> sources;
  Tensor dst;
  /// One for each source, or none.
  std::vector<float> scales;
  PostOps post_ops;
};

std::vector<Candidate> implementations(const UnaryOp& unary, const Device& device, const PlanOptions& options = {});
std::vector<Candidate> implementations(const BinaryOp& binary, const Device& device, const PlanOptions& options = {});
std::vector<Candidate> implementations(const PreluOp& prelu, const Device& device, const PlanOptions& options = {});
std::vector<Candidate> implementations(const Sum& sum, const Device& device, const PlanOptions& options = {});

}  // namespace kiln
#pragma GCC visibility pop
