#include "ops/common/ranking.hpp"

#include <algorithm>

#include "core/check.hpp"
#include "runtime/float_environment.hpp"
#include "runtime/gpu.hpp"
#include "runtime/host.hpp"
#include "tile/trace.hpp"

namespace kiln::ops {
namespace {

Candidate candidate(const std::string& name, Offer offer) {
  return {name, std::move(offer.why_not), [name, build = std::move(offer.build)] {
            auto state = std::make_shared<Plan::State>(build());
            state->name = name;
            return Plan(std::move(state));
          }};
}

std::string why_unavailable(const Target& target, const Device& device) {
  const std::span<const Target> present = host_targets();
  if (std::ranges::find(present, target.name, &Target::name) != present.end()) {
    return fmt::format("the instruction set is capped at {}", device.isa());
  }
  return can_map_executable_memory() ? fmt::format("this processor has no {}", target.name)
                                     : "this process may not map executable memory";
}

std::vector<Candidate> rank_on_gpu(std::span<const std::string_view> kernels, const Target& target,
                                   const std::function<std::vector<Offer>(const Target&)>& offers) {
  std::vector<Candidate> candidates;
  candidates.reserve(kernels.size() + 1);
  for (Offer& offer : offers(target)) {
    candidates.push_back(
        candidate(fmt::format("jit:{}:{}", kernels[candidates.size()], target.name), std::move(offer)));
  }
  const std::string& why_not = candidates.back().why_not();
  candidates.push_back(candidate("simple:any", {why_not.empty() ? "the interpreter runs only on the CPU" : why_not}));
  return candidates;
}

}  // namespace

std::vector<Candidate> rank(std::span<const std::string_view> kernels, const Device& device,
                            const std::function<std::vector<Offer>(const Target&)>& offers) {
  const DefaultFloatEnvironment environment;
  if (device.kind() != Device::Kind::cpu) return rank_on_gpu(kernels, target_of_gpu(device), offers);
  const std::span<const Target> usable = host_targets_from(device.isa());
  std::vector<Candidate> candidates;
  for (const Target& known : known_targets()) {
    const auto target = std::ranges::find(usable, known.name, &Target::name);
    std::vector<Offer> found =
        target != usable.end() ? offers(*target) : std::vector(kernels.size(), Offer{why_unavailable(known, device)});
    if (known.back_end == BackEnd::interpreter) {
      const auto best =
          std::find_if(found.begin(), found.end() - 1, [](const Offer& offer) { return offer.why_not.empty(); });
      candidates.push_back(candidate("simple:any", std::move(*best)));
      continue;
    }
    for (size_t kernel = 0; kernel < kernels.size(); ++kernel) {
      candidates.push_back(candidate(fmt::format("jit:{}:{}", kernels[kernel], known.name), std::move(found[kernel])));
    }
  }
  return candidates;
}

Launch make_launch(const Plan::State& plan, std::string_view name, const Target& target, int threads,
                   const std::function<void()>& body, const std::function<void()>& unaligned_body) {
  const auto compile = [&](const Target& chip, const std::function<void()>& program) {
    return cached_kernel(tile::trace(std::string(name), chip, program), chip, plan.device);
  };
  if (!target.is_gpu() || target.buffer_alignment >= wide_alignment) return {compile(target, body), threads};
  Target aligned = target;
  aligned.buffer_alignment = wide_alignment;
  return {.kernel = compile(aligned, body),
          .threads = threads,
          .unaligned = compile(target, unaligned_body ? unaligned_body : body)};
}

}  // namespace kiln::ops
