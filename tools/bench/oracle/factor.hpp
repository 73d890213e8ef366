#pragma once

// What a matmul, an inner product or a convolution multiplies, and what precision it is allowed to lose.

#include <optional>
#include <vector>

#include "problem.hpp"

namespace kiln::bench {

/// The source or the weights. It points into the problem.
struct Factor {
  const Operand* elements;
  // Null where there are none.
  const Operand* scales;
  const Operand* zero_points;
  /// A bit for each axis that is summed over.
  uint32_t depth_axes;
  /// Inner scales vary along the sum, so they scale the elements. Others scale the sums.
  bool has_inner_scales = false;
  /// The type of the numbers that are multiplied: the elements', unless Kiln quantises those first.
  DataType type = f32;
  /// What the dequantised numbers may be rounded to. f32 stands for tf32.
  std::vector<DataType> narrowings;
};

struct Product {
  Matmul described;
  Factor src, weights;
  int64_t depth = 1;
  /// The narrowest type that partial sums may be kept in.
  DataType sums = f32;
};

/// Nothing if the problem is not a product.
std::optional<Product> product_of(const Problem& problem);

/// Every integer up to this survives a narrowing.
double whole_range_of_narrowing(DataType narrowing);

}  // namespace kiln::bench
