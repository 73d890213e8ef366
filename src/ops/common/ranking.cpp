#include "ops/common/ranking.hpp"

#include <algorithm>

#include "core/check.hpp"
#include "runtime/float_environment.hpp"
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

}  // namespace

std::vector<Candidate> rank(std::span<const std::string_view> kernels, const Device& device,
                            const std::function<std::vector<Offer>(const Target&)>& offers) {
  const DefaultFloatEnvironment environment;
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

Launch make_launch(std::string_view name, const Target& target, int threads, const std::function<void()>& body) {
  return {cached_kernel(tile::trace(std::string(name), target, body), target), threads};
}

}  // namespace kiln::ops
