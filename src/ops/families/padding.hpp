#pragma once

#include "kiln/post_ops.hpp"
#include "ops/common/placed.hpp"
#include "runtime/plan_state.hpp"

namespace kiln::ops {

/// Whether most of `dst` is padding, or may turn out to be. A kernel that could write it had better not.
bool has_much_padding(const Tensor& dst);

/// Comes before kernels that write only the elements of `dst`, and zeroes the padding of its blocks, if it has any. The
/// post-ops, or a call in place on one of `sources`, still find the elements that it held. Its run-time dimensions are
/// those of `role`.
void clear_padding(Plan::State& plan, const Placed& dst, Role role, const Target& target, int thread_limit,
                   const PostOps& post_ops, std::span<const Tensor> sources = {});

}  // namespace kiln::ops
