#include <algorithm>

#include "core/check.hpp"
#include "ops/attention/gpu_pipeline.hpp"
#include "ops/attention/gpu_warps.hpp"

namespace kiln::ops::attention {
namespace {

constexpr std::array<std::string_view, 3> kernels{"pipeline", "tensor", "direct"};
/// In the same order.
enum class GpuForm : uint8_t { pipeline, tensor, direct };

std::string why_not_tensor_cores(const Problem& problem, const Target& target) {
  if (target.dots.empty()) return fmt::format("{} has no tensor cores", target.name);
  return factor_type(problem) ? "" : "neither f16 nor bf16 holds all of query, key and value, or dst is f64";
}

void add_gpu_kernels(Plan::State& plan, GpuForm form, const Problem& problem, const Target& target) {
  // Warps also stand in for the pipeline, when a call's buffers are not aligned.
  WarpSchedule warps = schedule_warps(problem, form == GpuForm::direct ? std::nullopt : factor_type(problem), target);
  PipelineSchedule pipeline;
  if (form == GpuForm::pipeline) {
    pipeline = schedule_pipeline(problem, target);
    warps.parts = pipeline.parts;
  }
  // The kernel that combines parts also writes any padding.
  std::optional<Parts> parts;
  if (warps.parts > 1 || problem.space.has_padding()) parts.emplace(plan, problem, warps.parts);
  const Parts* const to = parts ? &*parts : nullptr;

  constexpr int64_t most_blocks = 1 << 22;
  const Program by_warps{warps.factors ? "tensor" : "direct",
                         static_cast<int>(std::min(warps.blocks * warps.parts, most_blocks)) * warps.sharers,
                         [&] { warp_program(problem, warps, to); }};
  const Program by_pipeline{"pipeline", pipeline.blocks * pipeline.groups(),
                            [&] { pipeline_program(problem, pipeline, to); }};
  plan.launches.push_back(make_launch(plan, target, form == GpuForm::pipeline ? by_pipeline : by_warps, by_warps));
  if (parts) parts->add_combining(plan, target);
}

}  // namespace

std::span<const std::string_view> gpu_kernels() { return kernels; }

std::vector<Offer> gpu_offers(const std::shared_ptr<const Problem>& problem, const Target& target) {
  const auto offer = [&](GpuForm form, std::string why_not) {
    return Offer{std::move(why_not),
                 [=, &target](Plan::State& plan) { add_gpu_kernels(plan, form, *problem, target); }};
  };
  return {offer(GpuForm::pipeline, why_not_pipeline(*problem, target)),
          offer(GpuForm::tensor, why_not_tensor_cores(*problem, target)), offer(GpuForm::direct, "")};
}

}  // namespace kiln::ops::attention
