// Ways to make a product suit a GPU's main loop better, through the plan's scratch memory. None takes a dst with
// padding.
#pragma once

#include <functional>

#include "ops/families/gpu_feed.hpp"
#include "ops/matmul/problem.hpp"

namespace kiln::ops::matmul {

/// What one main loop is to do. Its space may have come a long way from the problem's description.
struct Product {
  Problem problem;
  GpuArithmetic arithmetic;

  const Space& space() const { return problem.space; }
  /// The problem's, after any zero points that were set apart. It refers to this.
  Finish finish() const;
};

/// How many elements an operand has, and whether that and its place are known.
double elements_of(const Space& space, int slot);
bool is_known(const Space& space, int slot);

// Where one of these takes a plan, it adds the kernels that fill the scratch memory. Given null, it only foretells.

/// Bytes less their zero points are not bytes. If tensor cores could take them otherwise, this sets the zero points
/// apart, to be applied to the sums, with the sums of the other operand's lines.
Product with_zero_points_apart(Plan::State* plan, const Product& product, const Target& target);

/// Whether the pipeline cannot take the operand as it is stored.
bool needs_copy(const Product& product, int slot);
/// Those that need it, whose dimensions must be known, are dequantised, converted and laid out afresh.
Product with_copies(Plan::State* plan, const Product& product, const Target& target);

/// What the length of a part of the depth must be a multiple of, so that no block, group or byte is cut.
int64_t part_unit(const Product& product);
/// A batch of products, each over `length` of the depth, from `first`. Their sums are stored as they are.
Product parts_of(const Product& product, int64_t first, int64_t parts, int64_t length);
/// Has `add_product` add the kernels for parts of that length, and for what they leave. Then adds one that sums them.
void add_in_parts(Plan::State& plan, const Product& product, int64_t length, const Target& target,
                  const std::function<void(const Product&)>& add_product);

}  // namespace kiln::ops::matmul
