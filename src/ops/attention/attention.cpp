#include "ops/attention/problem.hpp"

namespace kiln {

std::vector<Candidate> ranked(const Attention& attention, const Device& device, const PlanOptions& options) {
  using namespace ops::attention;
  const auto problem = std::make_shared<const Problem>(analyse(attention, device, options));
  const bool is_cpu = device.kind() == Device::Kind::cpu;
  return ops::rank(is_cpu ? cpu_kernels() : gpu_kernels(), device, [&](const Target& target) -> ops::Offers {
    return {problem->state, (is_cpu ? cpu_offers : gpu_offers)(problem, target)};
  });
}

}  // namespace kiln
