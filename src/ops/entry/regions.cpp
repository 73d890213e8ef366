#include "ops/entry/regions.hpp"

#include <algorithm>

#include "core/check.hpp"
#include "ops/common/post_ops.hpp"

namespace kiln::ops {
namespace {

constexpr slot::Set bits_of(std::initializer_list<Role> roles) {
  slot::Set set = 0;
  for (const Role role : roles) set |= slot::bit(slot::of(role));
  return set;
}

constexpr slot::Set forward_results = bits_of({Role::dst, Role::dst_state, Role::dst_cell}) |
                                      slot::bit(slot::computed_scales) | slot::bit(slot::s8s8_compensation) |
                                      slot::bit(slot::zero_point_compensation);
constexpr slot::Set backward_results = (slot::bit(slot::saved) - slot::bit(slot::of(Role::src_gradient))) &
                                       ~bits_of({Role::dst_state_gradient, Role::dst_cell_gradient});

/// The slot of the result that may take a buffer's place, or -1.
int replacement_of(int buffer, const Usage& usage, bool is_backward) {
  if (is_backward) return usage.runs_in_place && buffer == slot::of(Role::dst_gradient) ? buffer + 1 : -1;
  if (buffer == slot::of(Role::src_state)) return slot::of(Role::dst_state);
  if (buffer == slot::of(Role::src_cell)) return slot::of(Role::dst_cell);
  if (buffer >= slot::first_post_op_input && buffer < slot::first_source) return usage.has_one_stage ? slot::dst : -1;
  const bool is_source = buffer == slot::src || buffer == slot::src1 || buffer == slot::condition ||
                         buffer == slot::weights || buffer >= slot::first_source;
  return usage.runs_in_place && is_source ? slot::dst : -1;
}
static_assert(slot::of(Role::src_gradient) == slot::of(Role::dst_gradient) + 1);

/// The slot of the call's dimension that a buffer's first axis follows. Its others follow the next.
int dims_slot_of(int buffer, const Usage& usage) {
  if (!usage.is_matmul)
    return slot::dim(Role::src, buffer == slot::weights || buffer == slot::bias ? usage.parameters_axis : 0);
  switch (buffer) {
    case slot::src:
    case slot::src_scales:
    case slot::src_zero_points: return slot::dim(Role::src, 0);
    case slot::weights:
    case slot::weights_scales:
    case slot::weights_zero_points: return slot::dim(Role::weights, 0);
    default: return slot::dim(Role::dst, 0);
  }
}

}  // namespace

void Usage::add(int slot, const std::optional<Tensor>& tensor) {
  if (tensor) tensors.emplace_back(slot, Coefficients{*tensor});
}

void Usage::add(int slot, const std::optional<Coefficients>& coefficients) {
  if (coefficients) tensors.emplace_back(slot, *coefficients);
}

void Usage::add(const PostOps& post_ops) {
  const std::vector<const Tensor*> inputs = ops::post_op_inputs(post_ops);
  for (const PostOp& post_op : post_ops) {
    const auto* dropout = std::get_if<Dropout>(&post_op);
    if (dropout != nullptr && dropout->mask)
      masks.push_back(post_op_inputs + (std::ranges::find(inputs, &*dropout->mask) - inputs.begin()));
  }
  post_op_inputs += inputs.size();
}

void Usage::add(const Quantization& quantization) {
  add(slot::src_scales, quantization.src_scales);
  add(slot::weights_scales, quantization.weights_scales);
  add(quantization.dst_scale_rule == ScaleRule::given ? slot::dst_scales : slot::computed_scales,
      quantization.dst_scales);
  add(slot::src_zero_points, quantization.src_zero_points);
  add(slot::weights_zero_points, quantization.weights_zero_points);
  add(slot::dst_zero_points, quantization.dst_zero_points);
}

void Usage::add(const Reorder& reorder) {
  add(slot::src_zero_points, reorder.src_zero_points);
  add(slot::dst_zero_points, reorder.dst_zero_points);
  add(slot::s8s8_compensation, reorder.s8s8_compensation);
  add(slot::zero_point_compensation, reorder.zero_point_compensation);
}

void Usage::add(const Attention& attention) {
  add(slot::key_lengths, Tensor{s32, {attention.query.dims[0]}});
  add(slot::block_table, attention.block_table);
}

void Usage::add(const Depthwise& depthwise) {
  add(depthwise.post_ops);
  add(slot::depthwise_weights_scales, depthwise.weights_scales);
  add(slot::depthwise_dst_scales, depthwise.dst_scales);
  has_one_stage = false;
}

BufferRegions regions_of(const Plan::State& plan, const Usage& usage) {
  BufferRegions regions;
  const bool is_backward = plan.tensor(Role::dst_gradient).has_value();
  const auto add = [&](std::string name, int buffer, Tensor tensor, bool is_written, const Dims& groups = {}) {
    if (tensor.layout.is_any()) tensor.layout = {};
    regions.add({std::move(name), buffer, std::move(tensor), dims_slot_of(buffer, usage), groups, is_written,
                 is_written ? -1 : replacement_of(buffer, usage, is_backward)});
  };
  const slot::Set written = (is_backward ? backward_results : forward_results) |
                            (usage.writes_statistics ? slot::bit(slot::mean) | slot::bit(slot::variance) : 0);
  const auto add_if_used = [&](int buffer, const std::optional<Tensor>& tensor, const Dims& groups = {}) {
    if (tensor && (plan.buffers & slot::bit(buffer)) != 0)
      add(std::string(name_of_buffer(buffer)), buffer, *tensor, (written & slot::bit(buffer)) != 0, groups);
  };
  for (int role = 0; role < slot::roles; ++role) add_if_used(slot::of(static_cast<Role>(role)), plan.tensors[role]);
  add_if_used(slot::mean, plan.tensor(Role::statistics));
  add_if_used(slot::rounding_seed, Tensor{s32});
  for (const auto& [buffer, own] : usage.tensors) add_if_used(buffer, own.tensor, own.groups);
  for (int which = 0; which < std::ssize(plan.sources); ++which)
    add(fmt::format("sources[{}]", which), slot::first_source + which, plan.sources[which], false);
  for (int which = 0; which < std::ssize(plan.post_op_inputs); ++which) {
    add(fmt::format("post_op_inputs[{}]", which), slot::first_post_op_input + which, plan.post_op_inputs[which],
        std::ranges::count(usage.masks, which) > 0);
  }
  if (plan.saved.mark != 0) add("the workspace", slot::saved, {u8, {plan.saved.bytes}}, !plan.saved.is_read);
  return regions;
}

}  // namespace kiln::ops
