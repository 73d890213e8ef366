// What can be done with a plan once it is made.
#include "capi/handle.hpp"

#include <algorithm>
#include <cstddef>

#include "capi/parts.hpp"

namespace kiln::capi {
namespace {

static_assert(offsetof(kiln_arguments, workspace) == offsetof(Arguments, workspace),
              "each has all the other's buffers");

/// Runs `use` on the same arguments as Kiln's own.
template <class Use>
void with_arguments(const kiln_plan& handle, const kiln_arguments& given, const Use& use) {
  const kiln_arguments& a = given;
  Workspace workspace;
  if (a.workspace != nullptr) workspace = {a.workspace->data, a.workspace->bytes, a.workspace->filled_for};
  use(Arguments{.src = a.src,
                .weights = a.weights,
                .bias = a.bias,
                .dst = a.dst,
                .src_scales = a.src_scales,
                .weights_scales = a.weights_scales,
                .dst_scales = a.dst_scales,
                .src_zero_points = a.src_zero_points,
                .weights_zero_points = a.weights_zero_points,
                .dst_zero_points = a.dst_zero_points,
                .computed_scales = a.computed_scales,
                .rounding_seed = a.rounding_seed,
                .group_ends = a.group_ends,
                .s8s8_compensation = a.s8s8_compensation,
                .zero_point_compensation = a.zero_point_compensation,
                .src1 = a.src1,
                .src1_scales = a.src1_scales,
                .condition = a.condition,
                .mean = a.mean,
                .variance = a.variance,
                .query = a.query,
                .key = a.key,
                .value = a.value,
                .mask = a.mask,
                .key_lengths = a.key_lengths,
                .block_table = a.block_table,
                .depthwise_weights = a.depthwise_weights,
                .depthwise_bias = a.depthwise_bias,
                .depthwise_weights_scales = a.depthwise_weights_scales,
                .depthwise_dst_scales = a.depthwise_dst_scales,
                .src_state = a.src_state,
                .src_cell = a.src_cell,
                .dst_state = a.dst_state,
                .dst_cell = a.dst_cell,
                .state_weights = a.state_weights,
                .peephole_weights = a.peephole_weights,
                .projection_weights = a.projection_weights,
                .attention = a.attention,
                .dst_gradient = a.dst_gradient,
                .src_gradient = a.src_gradient,
                .weights_gradient = a.weights_gradient,
                .bias_gradient = a.bias_gradient,
                .addend_gradient = a.addend_gradient,
                .query_gradient = a.query_gradient,
                .key_gradient = a.key_gradient,
                .value_gradient = a.value_gradient,
                .src_state_gradient = a.src_state_gradient,
                .src_cell_gradient = a.src_cell_gradient,
                .dst_state_gradient = a.dst_state_gradient,
                .dst_cell_gradient = a.dst_cell_gradient,
                .state_weights_gradient = a.state_weights_gradient,
                .peephole_weights_gradient = a.peephole_weights_gradient,
                .projection_weights_gradient = a.projection_weights_gradient,
                .attention_gradient = a.attention_gradient,
                .workspace = a.workspace != nullptr ? &workspace : nullptr,
                .sources = list_of(a.sources, a.source_count, "sources"),
                .post_op_inputs = list_of(a.post_op_inputs, a.post_op_input_count, "post_op_inputs"),
                .src_dims = {a.src_dims, a.src_dims != nullptr ? handle.src_rank : 0},
                .weights_dims = {a.weights_dims, a.weights_dims != nullptr ? handle.weights_rank : 0},
                .scratch = a.scratch,
                .stream = a.stream});
  // Backward calls may share one, so it is written only if it has changed.
  if (a.workspace != nullptr && a.workspace->filled_for != workspace.filled_for)
    a.workspace->filled_for = workspace.filled_for;
}

}  // namespace
}  // namespace kiln::capi

using namespace kiln;
using namespace kiln::capi;

kiln_plan::kiln_plan(Plan made) : plan(std::move(made)) {
  const Plan::State& state = plan.state();
  const auto add = [&](std::string_view name, const Tensor& tensor) {
    tensors.emplace(name, std::pair(&tensor, tensor.layout.order().empty() ? "" : to_string(tensor.layout)));
  };
  for (int role = 0; role < slot::roles; ++role) {
    if (const std::optional<Tensor>& tensor = state.tensors[role]) add(name_of(static_cast<Role>(role)), *tensor);
  }
  for (size_t which = 0; which < state.sources.size(); ++which)
    add(fmt::format("sources[{}]", which), state.sources[which]);
  for (size_t which = 0; which < state.post_op_inputs.size(); ++which)
    add(fmt::format("post_op_inputs[{}]", which), state.post_op_inputs[which]);
  if (state.tensor(Role::src)) src_rank = state.tensor(Role::src)->dims.size();
  if (state.tensor(Role::weights)) weights_rank = state.tensor(Role::weights)->dims.size();
}

void kiln_destroy(kiln_plan* plan) { delete plan; }

kiln_status kiln_run(const kiln_plan* plan, const kiln_arguments* arguments) {
  return guarded([&] {
    with_arguments(required(plan, "plan"), required(arguments, "arguments"),
                   [&](const Arguments& own) { plan->plan.run(own); });
  });
}

kiln_status kiln_get_name(const kiln_plan* plan, const char** name) {
  return guarded([&] { required(name, "name") = required(plan, "plan").plan.name().c_str(); });
}

kiln_status kiln_get_tensor(const kiln_plan* plan, const char* role, kiln_tensor* tensor) {
  return guarded([&] {
    const std::string_view name = &required(role, "role");
    const auto found = required(plan, "plan").tensors.find(name);
    if (found == plan->tensors.end()) reject("the plan has no tensor called '{}'", name);
    const Tensor& own = *found->second.first;
    const std::string& tag = found->second.second;
    required(tensor, "tensor") = {.type = static_cast<kiln_type>(own.type),
                                  .rank = own.rank(),
                                  .tag = tag.empty() ? nullptr : tag.c_str(),
                                  .strides = own.layout.strides().empty() ? nullptr : own.layout.strides().data()};
    std::ranges::copy(own.dims, tensor->dims);
  });
}

kiln_status kiln_get_scratch_bytes(const kiln_plan* plan, const kiln_arguments* call, int64_t* bytes) {
  return guarded([&] {
    const Plan& own = required(plan, "plan").plan;
    int64_t& result = required(bytes, "bytes");
    if (call == nullptr)
      result = own.scratch_bytes();
    else
      with_arguments(*plan, *call, [&](const Arguments& arguments) { result = own.scratch_bytes(arguments); });
  });
}

kiln_status kiln_get_workspace_bytes(const kiln_plan* plan, int64_t* bytes) {
  return guarded([&] { required(bytes, "bytes") = required(plan, "plan").plan.workspace_bytes(); });
}
