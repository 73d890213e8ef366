// What each buffer of a caller's plan holds, and which of them may be one.
#pragma once

#include <type_traits>
#include <utility>
#include <vector>

#include "kiln/kiln.hpp"
#include "runtime/plan_state.hpp"

namespace kiln::ops {

/// What a description says of its buffers, beyond what a plan's tensors do.
struct Usage {
  std::vector<std::pair<int, Coefficients>> tensors;  ///< By slot. Only scales and zero points have groups.
  std::vector<size_t> masks;                          ///< The post-op inputs that are written.
  size_t post_op_inputs = 0;
  /// Each result comes from the elements at its own position, or from a line that is read whole before that.
  bool runs_in_place = false;
  bool has_one_stage = true;  ///< Post-ops read their tensors just before the destination is written.
  bool writes_statistics = true;
  bool is_matmul = false;   ///< Its weights have run-time dimensions of their own.
  int parameters_axis = 0;  ///< The axis of src along which the first of weights and bias lies.

  void add(int slot, const std::optional<Tensor>& tensor);
  void add(int slot, const std::optional<Coefficients>& coefficients);
  void add(const PostOps& post_ops);
  void add(const Quantization& quantization);
  void add(const Reorder& reorder);
  void add(const Attention& attention);
  void add(const Depthwise& depthwise);
};

template <class Description, class... Kinds>
inline constexpr bool is_any_of = (std::is_same_v<Description, Kinds> || ...);

template <class Description>
Usage usage_of(const Description& d) {
  Usage usage{.runs_in_place = is_any_of<Description, Reorder, UnaryOp, BinaryOp, PreluOp, Sum, Softmax, Normalization>,
              .is_matmul = is_any_of<Description, Matmul>};
  if constexpr (requires { d.post_ops; }) usage.add(d.post_ops);
  if constexpr (requires { d.quantization; }) usage.add(d.quantization);
  if constexpr (requires { d.src_scales; }) usage.add(slot::src_scales, d.src_scales);
  if constexpr (requires { d.src1_scales; }) usage.add(slot::src1_scales, d.src1_scales);
  if constexpr (requires { d.dst_scales; }) usage.add(slot::dst_scales, d.dst_scales);
  if constexpr (is_any_of<Description, Reorder, Attention>) usage.add(d);
  if constexpr (is_any_of<Description, Normalization>) {
    usage.writes_statistics = !d.statistics_are_given;
    usage.parameters_axis = d.kind <= Normalization::Kind::rms ? d.src.rank() - 1 : 1;
  }
  if constexpr (is_any_of<Description, GroupedMatmul>) usage.add(slot::group_ends, Tensor{s32, {d.weights.dims[0]}});
  if constexpr (is_any_of<Description, Convolution>) {
    if (d.depthwise) usage.add(*d.depthwise);
  }
  return usage;
}

template <class Forward>
Usage usage_of(const Backward<Forward>& /*backward*/) {
  return {.runs_in_place = is_any_of<Forward, UnaryOp, PreluOp, Softmax, Normalization>, .writes_statistics = false};
}

BufferRegions regions_of(const Plan::State& plan, const Usage& usage);

}  // namespace kiln::ops
