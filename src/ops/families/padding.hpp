#pragma once

#include "kiln/post_ops.hpp"
#include "ops/common/placed.hpp"
#include "runtime/plan_state.hpp"

namespace kiln::ops {

/// For kernels that write only the elements of `dst`: adds those that zero the padding of its blocks, if it has any.
/// Its run-time dimensions are those of `role`.
void clear_padding(Plan::State& plan, const Placed& dst, Role role, const Target& target, int thread_limit);

/// Whether most of `dst` is padding, and nothing could read what it held, as a call in place on one of `sources` would.
/// Then `clear_whole`, before kernels that write only its elements, is the fastest.
bool is_best_cleared_first(const Tensor& dst, const PostOps& post_ops, std::span<const Tensor> sources = {});
void clear_whole(Plan::State& plan, const Placed& dst, Role role, const Target& target, int thread_limit);

}  // namespace kiln::ops
