#pragma once

#include <vector>

#include "oracle/bounds.hpp"
#include "problem.hpp"

namespace kiln::bench {

/// The oracle of matmul, grouped matmul and inner product.
std::vector<Bounds> product_results(const Inputs& inputs);

/// Whether the problem is a product of integers that nothing scales, so that no step may go through f32.
bool is_exact_product(const Problem& problem);

}  // namespace kiln::bench
