#pragma once

#include <vector>

#include "ops/matmul/composition.hpp"

namespace kiln::ops::matmul {

/// The product of all the rows with the weights of the expert in `slot::expert`. Each of its tensors can start at any
/// row. The few that could not, or that cannot start at any expert, are copied first.
///
/// It chooses the layouts that `grouped` leaves open, and appends the post-ops' tensors to `post_op_inputs`.
Matmul one_expert(GroupedMatmul& grouped, std::vector<Tensor>& post_op_inputs, Composition& composition,
                  const Target& target);

}  // namespace kiln::ops::matmul
