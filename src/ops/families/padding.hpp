#pragma once

#include "ops/common/space.hpp"
#include "runtime/plan_state.hpp"

namespace kiln::ops {

/// For kernels that write only the elements of `dst`: adds those that zero the padding of its blocks, if it has any.
/// Its run-time dimensions are the source's.
void clear_padding(Plan::State& plan, const Tensor& dst, const Space::Homes& homes, const Target& target,
                   int thread_limit);

}  // namespace kiln::ops
