#pragma once

#include "kiln/post_ops.hpp"
#include "ops/common/placed.hpp"
#include "runtime/plan_state.hpp"

namespace kiln::ops {

/// Whether even a kernel that could write the padding had better leave it to `clear_padding`: run time decides how much
/// there is; or it is most of `dst`, and nothing could read what that held, as a call in place on one of `sources`
/// would.
bool is_best_cleared_first(const Tensor& dst, const PostOps& post_ops, std::span<const Tensor> sources = {});

/// Comes before kernels that write only the elements of `dst`, and zeroes the padding of its blocks, if it has any. Its
/// run-time dimensions are those of `role`.
void clear_padding(Plan::State& plan, const Placed& dst, Role role, const Target& target, int thread_limit,
                   const PostOps& post_ops, std::span<const Tensor> sources = {});

}  // namespace kiln::ops
