#include "kiln/matmul.hpp"

#include "ops/common/candidates.hpp"
#include "ops/common/threads.hpp"
#include "ops/matmul/checks.hpp"
#include "ops/matmul/composition.hpp"

namespace kiln {

std::vector<Candidate> ranked(const Matmul& matmul, const Device& device, const PlanOptions& options) {
  using namespace ops;
  using namespace ops::matmul;
  check(matmul);
  const int threads = thread_limit(operation, options);
  return rank(kernels_of(device), device,
              [&](const Target& target) { return Composition(device, target, threads).offers(matmul); });
}

}  // namespace kiln
