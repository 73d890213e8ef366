#pragma once

#include <vector>

#include "kiln/post_ops.hpp"
#include "oracle/bounds.hpp"
#include "problem.hpp"

namespace kiln::bench {

/// An element-wise function of `x`, with the error that an f32 kernel may make in it.
Bounds evaluate(const Eltwise& eltwise, const Bounds& x);

/// Applies `post_ops` to the row-major `results` of a problem.
void apply_post_ops(const PostOps& post_ops, const Inputs& inputs, std::vector<Bounds>& results);

/// Replaces each of the destination's `results` by `function(result, value)`, with `operand` broadcast over them.
void combine(std::vector<Bounds>& results, const Inputs& inputs, const Array& operand,
             const std::function<Bounds(const Bounds&, double)>& function, const Dims& groups = {});

}  // namespace kiln::bench
