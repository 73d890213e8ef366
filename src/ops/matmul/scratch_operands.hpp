// Ways to make a product suit a GPU's main loop better, through the plan's scratch memory.
#pragma once

#include <functional>

#include "ops/matmul/problem.hpp"

namespace kiln::ops::matmul {

/// The product of the operands as the copy engine needs them: those that do not suit it, whose dimensions must be
/// known, are laid out afresh.
Problem with_aligned_operands(const Problem& problem, const Target& target);
/// The same, and adds the kernels that make those copies.
Problem add_aligned_copies(Plan::State& plan, const Problem& problem, const Target& target);

/// Whether the depth can be cut: the operands have known, plain strides.
bool has_plain_operands(const Problem& problem);

/// A batch of products, each over `length` of the depth, from `first`. They go to f32 matrices with no post-ops.
Problem parts_of(const Problem& problem, int64_t first, int64_t parts, int64_t length, const Target& target);

/// Has `add_product` add the kernels for parts of that length, and for what they leave. Then adds one that sums them.
void add_in_parts(Plan::State& plan, const Problem& problem, int64_t length, const Target& target,
                  const std::function<void(const Problem&)>& add_product);

}  // namespace kiln::ops::matmul
