#pragma once

#include <cstdint>
#include <vector>

#include "kiln/plan.hpp"
#include "kiln/post_ops.hpp"

#pragma GCC visibility push(default)
namespace kiln {

/// Reduces each axis that is 1 in `dst` and not in `src`. Over an empty axis the result is the algorithm's identity
/// (NaN for a mean).
struct Reduction {
  /// For the norms, S is the sum of |x|^p.
  enum class Algorithm : uint8_t {
    sum,
    mean,
    mul,
    max,
    min,
    norm_lp_max,          ///< max(S, eps)^(1/p)
    norm_lp_sum,          ///< (S + eps)^(1/p)
    norm_lp_power_p_max,  ///< max(S, eps)
    norm_lp_power_p_sum,  ///< S + eps
  };

  Tensor src;
  Tensor dst;
  Algorithm algorithm = Algorithm::sum;
  float p = 2;
  float eps = 0;
  PostOps post_ops;
};

std::vector<Candidate> implementations(const Reduction& reduction, const Device& device,
                                       const PlanOptions& options = {});

}  // namespace kiln
#pragma GCC visibility pop
