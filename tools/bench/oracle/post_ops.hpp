#pragma once

#include <vector>

#include "kiln/post_ops.hpp"
#include "oracle/bounds.hpp"
#include "problem.hpp"

namespace kiln::bench {

/// An element-wise function of `x`, with the error that a kernel may make in it.
Bounds evaluate(const Eltwise& eltwise, const Bounds& x, const Precision& precision = {});
Bounds evaluate(Binary::Operation operation, const Bounds& x, const Bounds& y, const Precision& precision = {});
Bounds prelu(const Bounds& x, double slope, const Precision& precision = {});

/// For each element of the destination.
std::vector<bool> kept_by_dropout(const Inputs& inputs);

/// f64 if a source or the destination is. Products have rules of their own.
Precision precision_of(const Problem& problem);

/// Multiplies the destination's `results` by the operand `scales`, if there is one.
void scale_by(Slot scales, const Inputs& inputs, std::vector<Bounds>& results);

/// `results` after the post-ops. One in f64 may go through f32 on its way to a narrower type.
std::vector<Bounds> finished(std::vector<Bounds> results, const PostOps& post_ops, const Inputs& inputs);

/// Applies `post_ops` to the row-major `results` of a problem.
void apply_post_ops(const PostOps& post_ops, const Inputs& inputs, std::vector<Bounds>& results);

/// Replaces each of the destination's `results` by `function(result, value)`, with `operand` broadcast over them.
void combine(std::vector<Bounds>& results, const Inputs& inputs, const Array& operand,
             const std::function<Bounds(const Bounds&, double)>& function, const Dims& groups = {});

}  // namespace kiln::bench
