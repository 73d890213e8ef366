#include "run/workspace.hpp"

#include <algorithm>

namespace kiln::bench {
namespace {

std::optional<Plan> forward_plan(const Device& device, const Plan& backward, const Description& description) {
  if (const auto* pooling = std::get_if<Backward<Pooling>>(&description);
      pooling != nullptr && pooling->forward.keeps_workspace)
    return make_plan(pooling->forward, device);
  const auto* recurrent = std::get_if<Backward<Recurrent>>(&description);
  if (recurrent == nullptr) return std::nullopt;
  Recurrent layers = recurrent->forward;
  layers.src = backward.tensor(Role::src);
  layers.weights = backward.tensor(Role::weights);
  layers.state_weights = backward.tensor(Role::state_weights);
  if (layers.projection_weights) layers.projection_weights = backward.tensor(Role::projection_weights);
  layers.dst_state = layers.dst_cell = std::nullopt;
  return make_plan(layers, device);
}

}  // namespace

WorkspaceMemory::WorkspaceMemory(const Device& device, const Plan& plan, const Problem& problem,
                                 const Arguments& arguments)
    : workspace_{.bytes = plan.workspace_bytes()} {
  if (workspace_.bytes > 0 && device.kind() == Device::Kind::cpu) {
    on_host_ = HostBuffer(workspace_.bytes, Placement::at_end);
    std::ranges::fill(on_host_.pages(), std::byte{0xFF});
    workspace_.data = on_host_.data();
  } else if (workspace_.bytes > 0) {
    workspace_.data = on_gpu_.emplace(device, workspace_.bytes).handle();
  }
  const std::optional<Plan> forward = forward_plan(device, plan, problem.description);
  if (!forward) return;
  const Buffer dst(device, forward->tensor(Role::dst).bytes());
  Arguments call = arguments;
  call.dst = dst.handle();
  call.scratch = nullptr;
  call.workspace = &workspace_;
  forward->run(call);
  Stream(device, call.stream).wait();
}

}  // namespace kiln::bench
