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
    const auto problem = std::make_shared<const Problem>(analyse(matmul, device, target, threads));
    return {problem->state, is_cpu ? cpu_offers(problem, target) : gpu_offers(problem, target)};
  });
}

}  // namespace kiln
