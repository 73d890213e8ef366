#include "kiln/matmul.hpp"

#include "core/check.hpp"
#include "ops/common/threads.hpp"
#include "ops/matmul/checks.hpp"
#include "ops/matmul/problem.hpp"

namespace kiln {

std::vector<Candidate> implementations(const Matmul& matmul, const Device& device, const PlanOptions& options) {
  using namespace ops;
  using namespace ops::matmul;
  const bool is_cpu = device.kind() == Device::Kind::cpu;
  const std::span<const std::string_view> kernels =
      is_cpu ? std::span<const std::string_view>(cpu_kernels) : gpu_kernels;
  check(matmul);
  const int threads = thread_limit(operation, options);
  return rank(kernels, device, [&](const Target& target) -> Offers {
    if (tile::find_dot(target, matmul.src.type, matmul.weights.type) == nullptr) {
      std::string why_not = fmt::format("src is {} and weights is {}, but the products implemented are",
                                        name_of(matmul.src.type), name_of(matmul.weights.type));
      for (const DotInstruction& each : target.dots) why_not += fmt::format(" {}:{}", name_of(each.a), name_of(each.b));
      return {{}, {kernels.size(), Offer{why_not}}};
    }
    const auto problem = std::make_shared<const Problem>(analyse(matmul, device, target, threads));
    return {problem->state, is_cpu ? cpu_offers(problem, target) : gpu_offers(problem, target)};
  });
}

}  // namespace kiln
