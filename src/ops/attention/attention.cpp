#include "ops/attention/problem.hpp"
#include "ops/families/padding.hpp"

namespace kiln {

std::vector<ops::Offer> ops::attention::offers_for(const std::shared_ptr<const Problem>& problem,
                                                   const Target& target) {
  std::vector<Offer> offers = (target.is_gpu() ? gpu_offers : cpu_offers)(problem, target);
  const Attention& own = problem->attention;
  if (!is_best_cleared_first(own.dst, own.post_ops)) return offers;
  for (Offer& offer : offers) {
    offer.add_kernels = [problem, &own, &target, add = std::move(offer.add_kernels)](Plan::State& plan) {
      clear_padding(plan, {own.dst, {slot::dst}}, Role::src, target, problem->thread_limit, own.post_ops);
      add(plan);
    };
  }
  return offers;
}

std::vector<Candidate> ranked(const Attention& attention, const Device& device, const PlanOptions& options) {
  using namespace ops::attention;
  const auto problem = std::make_shared<const Problem>(analyse(attention, device, options));
  const bool is_cpu = device.kind() == Device::Kind::cpu;
  return ops::rank(is_cpu ? cpu_kernels() : gpu_kernels(), device,
                   [&](const Target& target) -> ops::Offers { return {problem->state, offers_for(problem, target)}; });
}

}  // namespace kiln
