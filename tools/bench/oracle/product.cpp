#include "oracle/product.hpp"

#include <array>
#include <cfloat>
#include <numeric>

#include "data/indexing.hpp"
#include "data/numbers.hpp"
#include "input/tensors.hpp"
#include "oracle/post_ops.hpp"

namespace kiln::bench {
namespace {

// A GPU's fp8 tensor cores add up to this many terms, and cut each to a multiple of this share of the largest sum.
constexpr int64_t fp8_terms = 128;
constexpr double fp8_resolution = 0x1p-13;

struct ProductSizes {
  int64_t rows;
  int64_t depth;
  int64_t columns;
};

/// One product of row-major matrices, in blocks that stay in cache.
std::vector<double> multiply(const double* src, const double* weights, const ProductSizes& sizes) {
  constexpr int64_t row_block = 16;
  constexpr int64_t column_block = 128;
  std::vector<double> dst(sizes.rows * sizes.columns);
#pragma omp parallel for collapse(2) if (sizes.rows * sizes.depth * sizes.columns > 1 << 16)
  for (int64_t left = 0; left < sizes.columns; left += column_block) {
    for (int64_t top = 0; top < sizes.rows; top += row_block) {
      const int64_t width = std::min(column_block, sizes.columns - left);
      const int64_t height = std::min(row_block, sizes.rows - top);
      std::array<std::array<double, column_block>, row_block> sums{};
      for (int64_t k = 0; k < sizes.depth; ++k) {
        const double* row = weights + k * sizes.columns + left;
        for (int64_t m = 0; m < height; ++m) {
          const double factor = src[(top + m) * sizes.depth + k];
#pragma omp simd
          for (int64_t n = 0; n < width; ++n) sums[m][n] += factor * row[n];
        }
      }
      for (int64_t m = 0; m < height; ++m) std::copy_n(sums[m].begin(), width, &dst[(top + m) * sizes.columns + left]);
    }
  }
  return dst;
}

/// Two bounds on the sum over k of |src * weights|, neither of which costs a second product.
class ProductReach {
 public:
  ProductReach(const double* src, const double* weights, const ProductSizes& sizes)
      : rows_(sizes.rows), columns_(sizes.columns) {
    std::vector<double> src_peaks(sizes.depth);
    for (int64_t m = 0; m < sizes.rows; ++m) {
      for (int64_t k = 0; k < sizes.depth; ++k) take(src[m * sizes.depth + k], rows_[m], src_peaks[k]);
    }
    for (int64_t k = 0; k < sizes.depth; ++k) {
      double peak = 0;
      for (int64_t n = 0; n < sizes.columns; ++n) take(weights[k * sizes.columns + n], columns_[n], peak);
      peaks_ += peak * src_peaks[k];
    }
  }

  /// The lesser of the sum of the peaks' products and the Cauchy-Schwarz bound.
  double at(int64_t row, int64_t column) const { return std::min(peaks_, std::sqrt(rows_[row] * columns_[column])); }

 private:
  static void take(double value, double& squares, double& peak) {
    if (!std::isfinite(value)) return;
    squares += value * value;
    peak = std::max(peak, std::abs(value));
  }

  std::vector<double> rows_;
  std::vector<double> columns_;
  double peaks_ = 0;
};

bool is_fp8(const Factor& factor) { return factor.type == f8_e5m2 || factor.type == f8_e4m3; }

/// The most that a narrowing may change any of `values`, relative to its size: nothing if it holds them all.
double narrowing_error(std::span<const double> values, DataType narrowing) {
  // tf32 may truncate.
  const double unit = (narrowing == f32 ? 2 : 1) / whole_range_of_narrowing(narrowing);
  double error = 0;
#pragma omp parallel for reduction(max : error) if (values.size() > 1 << 14)
  for (const double value : values) {
    if (value == 0 || !std::isfinite(value)) continue;
    // tf32 has f16's fractions, at any exponent.
    const double wide = narrowing == f32 ? std::scalbn(value, -std::ilogb(value)) : value;
    const double narrow = round_to(narrowing == f32 ? f16 : narrowing, wide);
    if (narrow != wide) error = std::max({error, unit, std::abs(narrow / wide - 1)});
  }
  return error;
}

/// One product of matrices: `rows` rows of the source, by one matrix of the weights.
struct Piece {
  int64_t src_row;
  int64_t matrix;
  int64_t dst_row;
  int64_t rows;
};

Dims batch_of(const Dims& dims) { return {dims.begin(), dims.end() - 2}; }

std::vector<Piece> pieces_of(const Inputs& inputs) {
  const Problem& problem = inputs.problem();
  const Dims& dims = problem.dst().tensor.dims;
  const int64_t rows = dims[dims.size() - 2];
  if (std::holds_alternative<InnerProduct>(problem.description)) return {{0, 0, 0, rows}};
  std::vector<Piece> pieces;
  if (const Array* ends = inputs.find(Slot::group_ends)) {
    int64_t first = 0;
    for (const double value : ends->values) {
      const int64_t end = std::clamp(static_cast<int64_t>(value), first, rows);
      pieces.push_back({first, std::ssize(pieces), first, end - first});
      first = end;
    }
    return pieces;
  }
  const IndexMap src = IndexMap::broadcast(batch_of(dims), batch_of(inputs[Slot::src].dims));
  const IndexMap weights = IndexMap::broadcast(batch_of(dims), batch_of(inputs[Slot::weights].dims));
  for (int64_t batch = 0; batch < src.count(); ++batch) {
    pieces.push_back({src.offset_of(batch) * rows, weights.offset_of(batch), batch * rows, rows});
  }
  return pieces;
}

std::vector<double> transposed(const std::vector<double>& values, int64_t rows, int64_t columns) {
  std::vector<double> result(values.size());
  IndexMap({f32, {columns, rows}, Layout::strided({1, columns})}).for_each([&](int64_t position, int64_t offset) {
    result[position] = values[offset];
  });
  return result;
}

bool has_outer_scales(const Product& product) {
  const auto has_own = [](const Factor& factor) { return factor.scales != nullptr && !factor.has_inner_scales; };
  return has_own(product.src) || has_own(product.weights) || product.described.quantization.quantize_src;
}

class Oracle {
 public:
  Oracle(const Inputs& inputs, const Product& product)
      : inputs_(inputs), product_(product), summation_(inputs, product) {
    std::vector<double>& weights = summation_.weights.values;
    if (std::holds_alternative<InnerProduct>(problem_.description))
      weights = transposed(weights, dims_.back(), product.depth);
    if (product.described.quantization.quantize_src) weights_peak_ = peak_of(weights);
  }

  void add(const Piece& piece, std::vector<Bounds>& results) const {
    const ProductSizes sizes{piece.rows, product_.depth, dims_.back()};
    const double* left = summation_.src.values.data() + piece.src_row * sizes.depth;
    const double* right = summation_.weights.values.data() + piece.matrix * sizes.depth * sizes.columns;
    const std::vector<double> totals = multiply(left, right, sizes);
    const ProductReach reach(left, right, sizes);
#pragma omp parallel for if (totals.size() > 1 << 14)
    for (int64_t m = 0; m < sizes.rows; ++m) {
      const int64_t row = piece.src_row + m;
      const int64_t first = (piece.dst_row + m) * sizes.columns;
      const double* bias = bias_ != nullptr ? &bias_->values[bias_offset(piece, first)] : nullptr;
      for (int64_t n = 0; n < sizes.columns; ++n) {
        const double shift = bias == nullptr ? 0 : bias[bias_->dims.back() == 1 ? 0 : n];
        const Total total{totals[m * sizes.columns + n], reach.at(m, n), summation_.src.doubts[row] * weights_peak_};
        results[first + n] = summation_.result(total, shift, row, piece.matrix * sizes.columns + n);
      }
    }
  }

 private:
  int64_t bias_offset(const Piece& piece, int64_t position) const {
    return std::holds_alternative<Matmul>(problem_.description) ? bias_map_.offset_of(position)
                                                                : piece.matrix * dims_.back();
  }

  const Inputs& inputs_;
  const Product& product_;
  Summation summation_;
  const Problem& problem_ = inputs_.problem();
  const Dims& dims_ = problem_.dst().tensor.dims;
  const Array* bias_ = inputs_.find(Slot::bias);
  IndexMap bias_map_ = IndexMap::broadcast(
      dims_, bias_ != nullptr && bias_->dims.size() == dims_.size() ? bias_->dims : masked_dims(dims_, 0));
  double weights_peak_ = 0;
};

}  // namespace

Numbers::Numbers(const Factor& factor, const Inputs& inputs) : values(inputs[factor.elements->slot].values) {
  const Dims& dims = factor.elements->tensor.dims;
  const auto spread = [&](const Operand& operand, const Dims& over, auto visit) {
    const std::vector<double>& given = inputs[operand.slot].values;
    IndexMap::broadcast(over, operand.tensor.dims, operand.groups).for_each([&](int64_t position, int64_t offset) {
      visit(position, given[offset]);
    });
  };
  const Dims lines = masked_dims(dims, ~factor.depth_axes);
  scales.assign(count_of(lines), exactly(1));
  doubts.assign(scales.size(), 0);
  if (factor.type != factor.elements->tensor.type) quantize_rows(factor.type);
  if (is_fp8(factor)) steps = peak_of(values) / quantum_of(values);

  if (factor.zero_points != nullptr) spread(*factor.zero_points, dims, [&](int64_t i, double x) { values[i] -= x; });
  if (factor.has_inner_scales) {
    spread(*factor.scales, dims, [&](int64_t i, double x) { values[i] *= x; });
  } else if (factor.scales != nullptr) {
    spread(*factor.scales, lines, [&](int64_t i, double x) { scales[i] = scales[i] * exactly(x); });
  }
  for (const DataType narrowing : factor.narrowings) error = std::max(error, narrowing_error(values, narrowing));
}

// An element that f32 could tip to either side of a tie is left between them, and adds to its row's doubt.
void Numbers::quantize_rows(DataType type) {
  for (size_t row = 0; row < scales.size(); ++row) {
    const size_t depth = values.size() / scales.size();
    const std::span<double> elements = std::span(values).subspan(row * depth, depth);
    const double peak = peak_of(elements);
    scales[row] = exactly(peak) / format_of(type).highest;
    if (peak == 0) continue;
    for (double& x : elements) {
      const Bounds stored = stored_as(type, image(scales[row], [&](double scale) { return exactly(x) / scale; }));
      x = (stored.low + stored.high) / 2;
      doubts[row] += (stored.high - stored.low) / 2;
    }
  }
}

Summation::Summation(const Inputs& inputs, const Product& product)
    : src(product.src, inputs),
      weights(product.weights, inputs),
      product_(product),
      has_bias_(inputs.find(Slot::bias) != nullptr),
      is_exact_(is_exact_product(inputs.problem())),
      has_outer_scales_(has_outer_scales(product)),
      starts_from_bias_(product.sums != s32 && !has_outer_scales_),
      quantum_(quantum_of(src.values) * quantum_of(weights.values)),
      error_((1 + src.error) * (1 + weights.error) - 1) {
  if (has_bias_ && starts_from_bias_) quantum_ = std::min(quantum_, quantum_of(inputs[Slot::bias].values));
  const auto terms = static_cast<double>(std::min(product.depth, fp8_terms));
  if (inputs.problem().is_on_gpu && terms * src.steps * weights.steps * fp8_resolution > 2) {
    error_ += terms * fp8_resolution;
  }
}

Bounds Summation::sum(const Total& total) const {
  if (product_.sums == s32) return wrapped(around(total.value, std::ceil(total.doubt)));
  // The bias is one more term, and each factor may be rounded when it is centred and when it is scaled.
  const auto roundings = [](const Factor& factor) {
    return (factor.zero_points != nullptr ? 1 : 0) + (factor.has_inner_scales ? 1 : 0);
  };
  const int64_t terms = product_.depth + 1 + roundings(product_.src) + roundings(product_.weights);
  const double error = total.doubt + (total.reach > 0 ? error_ * total.reach : 0);
  return image(around(total.value, error),
               [&](double x) { return float_sum(product_.sums, x, terms, total.reach, quantum_); });
}

Bounds Summation::result(const Total& total, double bias, int64_t row, int64_t column) const {
  if (starts_from_bias_) return sum({total.value + bias, total.reach + std::abs(bias), total.doubt});
  const Bounds sums = sum(total);
  if (is_exact_) return {sums.low + bias, sums.high + bias};
  const Bounds scaled = has_outer_scales_ ? rounded(sums) * src.scales[row] * weights.scales[column] : rounded(sums);
  return has_bias_ ? scaled + rounded(exactly(bias)) : scaled;
}

std::vector<Bounds> product_results(const Inputs& inputs) {
  const Product product = *product_of(inputs.problem());
  std::vector<Bounds> results(count_of(inputs.problem().dst().tensor.dims));
  if (results.empty()) return results;
  const Oracle oracle(inputs, product);
  for (const Piece& piece : pieces_of(inputs)) oracle.add(piece, results);
  apply_post_ops(product.described.post_ops, inputs, results);
  return results;
}

bool is_exact_product(const Problem& problem) {
  const std::optional<Product> product = product_of(problem);
  if (!product || product->sums != s32) return false;
  const auto& [src, weights, bias, dst, post_ops, quantization, numerics] = product->described;
  return post_ops.empty() && !quantization.src_scales && !quantization.weights_scales && !quantization.dst_scales &&
         !quantization.quantize_src && is_integer(dst.type) && (!bias || is_integer(bias->type));
}

}  // namespace kiln::bench
