#include "ops/attention/problem.hpp"
#include "ops/families/padding.hpp"

namespace kiln {

std::vector<Candidate> ranked(const Attention& attention, const Device& device, const PlanOptions& options) {
  using namespace ops::attention;
  const auto problem = std::make_shared<const Problem>(analyse(attention, device, options));
  const bool is_cpu = device.kind() == Device::Kind::cpu;
  return ops::rank(is_cpu ? cpu_kernels() : gpu_kernels(), device, [&](const Target& target) {
    ops::Offers offers{problem->state, (is_cpu ? cpu_offers : gpu_offers)(problem, target)};
    if (!ops::is_best_cleared_first(problem->attention.dst, problem->attention.post_ops)) return offers;
    for (ops::Offer& offer : offers.kernels) {
      offer.add_kernels = [problem, &target, add = std::move(offer.add_kernels)](Plan::State& plan) {
        const Attention& own = problem->attention;
        ops::clear_padding(plan, {own.dst, {slot::dst}}, Role::src, target, problem->thread_limit, own.post_ops);
        add(plan);
      };
    }
    return offers;
  });
}

}  // namespace kiln
