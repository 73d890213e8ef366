// Backward passes: from the gradient of a loss at a primitive's result, those at its inputs.
#pragma once

#include <optional>
#include <vector>

#include "kiln/attention.hpp"
#include "kiln/convolution.hpp"
#include "kiln/elementwise.hpp"
#include "kiln/inner_product.hpp"
#include "kiln/normalization.hpp"
#include "kiln/pooling.hpp"
#include "kiln/rearrange.hpp"
#include "kiln/recurrent.hpp"
#include "kiln/softmax.hpp"

#pragma GCC visibility push(default)
namespace kiln {

/// Each has the dimensions of the tensor that it is named after, and its buffer is `Arguments::NAME_gradient`. Those of
/// results are read. The others are written, if they are described.
struct Gradients {
  Tensor dst;
  std::optional<Tensor> src, weights, bias;
  std::optional<Tensor> addend;  ///< Of the tensor that a norm's post-op adds.
  std::optional<Tensor> query, key, value;
  std::optional<Tensor> dst_state, dst_cell;  ///< 0 if they are not described.
  std::optional<Tensor> src_state, src_cell, state_weights, peephole_weights, projection_weights, attention;
};

/// Its tensors are f32, bf16 or f16, and their dimensions are known. `forward` has no scales and no post-ops, but a
/// norm's may be a ReLU, or an addition and a ReLU. docs/training.md lists the buffers that a call reads.
///
/// For a `UnaryOp`, a `PreluOp`, a `Softmax` and a `Normalization`, `src_gradient` may be `dst_gradient`'s buffer.
template <class Forward>
struct Backward {
  Forward forward;
  Gradients gradients;
  /// Adds to what the gradients of weights and biases hold.
  bool accumulates = false;
  /// For clip, elu, exp, logistic, relu, sqrt and tanh, which may then have run in place.
  bool from_dst = false;
};

std::vector<Candidate> implementations(const Backward<Convolution>&, const Device&, const PlanOptions& = {});
std::vector<Candidate> implementations(const Backward<InnerProduct>&, const Device&, const PlanOptions& = {});
std::vector<Candidate> implementations(const Backward<UnaryOp>&, const Device&, const PlanOptions& = {});
std::vector<Candidate> implementations(const Backward<PreluOp>&, const Device&, const PlanOptions& = {});
std::vector<Candidate> implementations(const Backward<Softmax>&, const Device&, const PlanOptions& = {});
std::vector<Candidate> implementations(const Backward<Normalization>&, const Device&, const PlanOptions& = {});
std::vector<Candidate> implementations(const Backward<Pooling>&, const Device&, const PlanOptions& = {});
std::vector<Candidate> implementations(const Backward<Resampling>&, const Device&, const PlanOptions& = {});
std::vector<Candidate> implementations(const Backward<LocalResponseNorm>&, const Device&, const PlanOptions& = {});
std::vector<Candidate> implementations(const Backward<Attention>&, const Device&, const PlanOptions& = {});
std::vector<Candidate> implementations(const Backward<Recurrent>&, const Device&, const PlanOptions& = {});
/// This one takes any type.
std::vector<Candidate> implementations(const Backward<Shuffle>&, const Device&, const PlanOptions& = {});

}  // namespace kiln
#pragma GCC visibility pop
