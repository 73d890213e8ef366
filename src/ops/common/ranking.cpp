#include "ops/common/ranking.hpp"

#include <algorithm>

#include "core/check.hpp"
#include "runtime/float_environment.hpp"
#include "runtime/gpu.hpp"
#include "runtime/host.hpp"
#include "tile/trace.hpp"

namespace kiln::ops {
namespace {

Candidate candidate(const std::string& name, Offer offer, const std::shared_ptr<const Plan::State>& blank) {
  return {name, std::move(offer.why_not), [name, blank, add_kernels = std::move(offer.add_kernels)] {
            auto state = std::make_shared<Plan::State>(*blank);
            state->name = name;
            if (state->bind_dims || state->workload.threads > 0) add_kernels(*state);
            return Plan(std::move(state));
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
                       ? offers(*target)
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
  const auto compile = [&](const Target& chip, const Program& chosen) {
    ir::Program traced = tile::trace(std::string(chosen.name), chip, chosen.body);
    return cached_kernel(plan.enclose ? plan.enclose(traced, chip) : std::move(traced), chip, plan.device);
  };
  if (!target.is_gpu() || target.buffer_alignment >= wide_alignment) return {compile(target, program), program.threads};
  Target aligned = target;
  aligned.buffer_alignment = wide_alignment;
  const Program& other = unaligned.body ? unaligned : program;
  return {.kernel = compile(aligned, program),
          .threads = program.threads,
          .unaligned = compile(target, other),
          .unaligned_threads = other.threads};
}

}  // namespace kiln::ops
