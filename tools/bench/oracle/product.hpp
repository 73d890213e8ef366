#pragma once

#include <vector>

#include "oracle/bounds.hpp"
#include "oracle/factor.hpp"
#include "problem.hpp"

namespace kiln::bench {

/// A factor as a main loop sees it. A line is what one result sums over: a row of the source, or a column of the
/// weights.
struct Numbers {
  Numbers(const Factor& factor, const Inputs& inputs);

  /// Less their zero points, and times their inner scales.
  std::vector<double> values;
  /// For each line: what scales its sums, and how far its values may be out in all.
  std::vector<Bounds> scales;
  std::vector<double> doubts;
  /// How many quanta the largest element has, if it is of fp8.
  double steps = 0;
  /// What narrowing may cost a value, relative to its size.
  double error = 0;

 private:
  void quantize_rows(DataType type);
};

/// A sum of the two factors' products.
struct Total {
  double value;
  double reach;  ///< At least the sum of its terms' magnitudes.
  double doubt;  ///< What it may be out by before any rounding.
};

/// What a kernel may make of a product's sums, up to the post-ops.
class Summation {
 public:
  Summation(const Inputs& inputs, const Product& product);

  /// `row` and `column` are the lines that were multiplied.
  Bounds result(const Total& total, double bias, int64_t row, int64_t column) const;

  Numbers src, weights;

 private:
  Bounds sum(const Total& total) const;

  const Product& product_;
  bool has_bias_, is_exact_, has_outer_scales_;
  /// Where nothing comes between them, a kernel may take the bias as the first term of its sum.
  bool starts_from_bias_;
  double quantum_;
  /// What the sum may lose besides its own roundings, relative to the reach.
  double error_;
};

/// The oracle of matmul, grouped matmul and inner product.
std::vector<Bounds> product_results(const Inputs& inputs);

/// Whether the problem is a product of integers that nothing scales, so that no step may go through f32.
bool is_exact_product(const Problem& problem);

}  // namespace kiln::bench
