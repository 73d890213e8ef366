// What can be done with a plan once it is made.
#include "capi/handle.hpp"

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <type_traits>

#include "capi/parts.hpp"

namespace kiln::capi {

// The buffers come first, in the same order in both. A test holds that, name by name.
constexpr size_t bytes_of_buffers = offsetof(Arguments, workspace);
static_assert(offsetof(kiln_arguments, workspace) == bytes_of_buffers && std::is_trivially_copyable_v<Arguments>);

Call::Call(const kiln_plan& handle, const kiln_arguments& given)
    : given_workspace_(given.workspace),
      arguments_{.workspace = given.workspace != nullptr ? &workspace_ : nullptr,
                 .sources = list_of(given.sources, given.source_count, "sources"),
                 .post_op_inputs = list_of(given.post_op_inputs, given.post_op_input_count, "post_op_inputs"),
                 .src_dims = {given.src_dims, given.src_dims != nullptr ? handle.src_rank : 0},
                 .weights_dims = {given.weights_dims, given.weights_dims != nullptr ? handle.weights_rank : 0},
                 .scratch = given.scratch,
                 .stream = given.stream} {
  std::memcpy(static_cast<void*>(&arguments_), &given, bytes_of_buffers);
  if (given.workspace != nullptr)
    workspace_ = {given.workspace->data, given.workspace->bytes, given.workspace->filled_for};
}

// Backward calls may share a workspace, so it is written only if it has changed.
Call::~Call() {
  if (given_workspace_ != nullptr && given_workspace_->filled_for != workspace_.filled_for)
    given_workspace_->filled_for = workspace_.filled_for;
}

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
    const kiln_plan& handle = required(plan, "plan");
    handle.plan.run(Call(handle, required(arguments, "arguments")).arguments());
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
    result = call == nullptr ? own.scratch_bytes() : own.scratch_bytes(Call(*plan, *call).arguments());
  });
}

kiln_status kiln_get_workspace_bytes(const kiln_plan* plan, int64_t* bytes) {
  return guarded([&] { required(bytes, "bytes") = required(plan, "plan").plan.workspace_bytes(); });
}
