#include "ops/common/ranking.hpp"

#include <algorithm>

#include "core/check.hpp"
#include "runtime/float_environment.hpp"
#include "runtime/gpu.hpp"
#include "runtime/host.hpp"
#include "runtime/overrated_target.hpp"
#include "tile/trace.hpp"

namespace kiln::ops {
namespace {

Candidate candidate(const std::string& name, Offer offer, const std::shared_ptr<const Plan::State>& blank) {
  return {name, std::move(offer.why_not), [name, blank, add_kernels = std::move(offer.add_kernels)](Plan::State& plan) {
            plan.placement = std::exchange(plan, *blank).placement;
            plan.name = name;
            if (plan.bind_dims || plan.workload.threads > 0) add_kernels(plan);
          }};
}

}  // namespace

std::vector<Candidate> rank(std::span<const std::string_view> kernels, const Device& device,
                            const std::function<Offers(const Target&)>& offers) {
  const DefaultFloatEnvironment environment;
  const bool is_cpu = device.kind() == Device::Kind::cpu;
  const std::span<const Target> usable =
      is_cpu ? host_targets_from(device.isa()) : std::span(&target_of_gpu(device), 1);
  const std::array gpu_ladder{usable.front(), known_targets().back()};
  std::vector<Candidate> candidates;
  for (const Target& known : is_cpu ? ladder_of(device.isa()) : gpu_ladder) {
    const auto target = std::ranges::find(usable, known.name, &Target::name);
    Offers found = target != usable.end()
                       ? offers(overrated(*target, device.overrating()))
                       : Offers{{},
                                {kernels.size(), Offer{is_cpu ? why_unavailable(known, device.isa())
                                                              : "the interpreter runs only on the CPU"}}};
    const auto blank = std::make_shared<const Plan::State>(std::move(found.plan));
    if (known.back_end == BackEnd::interpreter) {
      const auto best = std::find_if(found.kernels.begin(), found.kernels.end() - 1,
                                     [](const Offer& offer) { return offer.why_not.empty(); });
      // Where no kernel applies, the last candidate's reason is the one that the user sees.
      if (!is_cpu && !candidates.back().applies()) best->why_not = candidates.back().why_not();
      candidates.push_back(candidate("simple:any", std::move(*best), blank));
      continue;
    }
    for (size_t kernel = 0; kernel < kernels.size(); ++kernel) {
      candidates.push_back(
          candidate(fmt::format("jit:{}:{}", kernels[kernel], known.name), std::move(found.kernels[kernel]), blank));
    }
  }
  return candidates;
}

Launch make_launch(const Plan::State& plan, const Target& target, const Program& program, const Program& unaligned) {
  const Placement& placement = plan.placement;
  const auto traced = [&](const Target& chip, const Program& chosen) {
    ir::Program own = tile::trace(std::string(chosen.name), chip, chosen.body);
    return plan.enclose ? plan.enclose(own, chip) : own;
  };
  const auto compile = [&](const Target& chip, ir::Program own) {
    return cached_kernel(placement.move ? placement.move(own, chip) : std::move(own), chip, plan.device);
  };
  if (!target.is_gpu()) return {compile(target, traced(target, program)), program.threads};

  Target aligned = target;
  Target loose = target;
  aligned.buffer_alignment = std::max(wide_alignment, target.buffer_alignment);
  loose.buffer_alignment = 1;
  const Program& other = unaligned.body ? unaligned : program;
  ir::Program best = placement.is_aligned ? traced(aligned, program) : ir::Program();
  // The host tells a copy engine where its tensors are, and knows nothing of shifts.
  if (!placement.is_aligned || (!placement.is_fixed && !best.thread_block.maps.empty()))
    return {compile(loose, traced(loose, other)), other.threads};
  if (target.buffer_alignment >= wide_alignment) return {compile(target, std::move(best)), program.threads};
  return {.kernel = compile(aligned, std::move(best)),
          .threads = program.threads,
          .unaligned = compile(loose, traced(loose, other)),
          .unaligned_threads = other.threads};
}

}  // namespace kiln::ops
