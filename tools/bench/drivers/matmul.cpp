#include <algorithm>
#include <array>
#include <cmath>

#include "data/indexing.hpp"
#include "data/numbers.hpp"
#include "drivers/driver.hpp"
#include "input/tensors.hpp"
#include "kiln/error.hpp"
#include "oracle/post_ops.hpp"
#include "text.hpp"

namespace kiln::bench {
namespace {

std::string parse_types(std::string_view text) { return parse_fields(text, 3, parse_type_name, true); }
std::string parse_stride_triple(std::string_view text) { return parse_fields(text, 3, parse_strides); }
std::string parse_mask_pair(std::string_view text) { return parse_fields(text, 2, parse_bit_mask, true); }

std::string parse_encodings(std::string_view text) {
  return parse_fields(text.empty() ? "::" : text, 3, [](std::string_view part) {
    if (part.empty()) return std::string();
    const size_t plus = part.find('+');
    parse_word(part.substr(0, plus), "csr coo packed");
    if (plus != std::string_view::npos) parse_real(part.substr(plus + 1));
    return std::string(part);
  });
}

std::string parse_groups(std::string_view text) {
  if (text.empty()) return "";
  const std::vector<std::string> fields = split(text, ':');
  if (fields.size() < 3 || fields.size() > 4) throw UsageError("the form is DIM:GROUPS:SIZE+SIZE...[:MAX]");
  parse_integer(fields[0], 0, 1);
  parse_integer(fields[1], 1);
  for (const std::string& size : split(fields[2], '+')) parse_integer(size);
  return std::string(text);
}

/// The masks of the dimensions that are withheld until the plan runs.
struct Withheld {
  uint32_t src;
  uint32_t weights;
  uint32_t dst;
  bool agree;
};

Withheld withheld_by(const Case& bench_case) {
  const size_t rank = std::max<size_t>(bench_case.descriptor().tensors[0].size(), 2);
  const uint32_t column = 1U << (rank - 1);
  const uint32_t row = column / 2;
  const uint32_t batch = row - 1;
  const auto src = static_cast<uint32_t>(parse_integer(bench_case.field("runtime_dims_masks", 0))) % (2 * column);
  const auto weights = static_cast<uint32_t>(parse_integer(bench_case.field("runtime_dims_masks", 1))) % (2 * column);
  return {src, weights, (src & ~column) | (weights & ~row),
          (src & batch) == (weights & batch) && ((src & column) == 0) == ((weights & row) == 0)};
}

std::string_view why_invalid(const Case& bench_case, std::string_view /*engine*/) {
  const Withheld withheld = withheld_by(bench_case);
  if (!withheld.agree) return "run-time masks that disagree about K or a batch dimension";
  const std::array masks = {withheld.src, withheld.weights, withheld.dst};
  const std::array tags = {"stag", "wtag", "dtag"};
  for (size_t i = 0; i < masks.size(); ++i) {
    const bool is_any = bench_case[tags[i]] == "any" && bench_case.field("strides", i).empty();
    if (masks[i] != 0 && is_any) return "run-time dimensions in a tensor whose tag is any";
  }
  return "";
}

/// Non-zero multiples of a power of two, whose products add up exactly in any order. At even depths the source has as
/// many bits as that allows, and at odd depths the weights, so that a kernel that narrows either one is caught.
Fill factor_fill(const Matmul& matmul, Slot slot) {
  const Tensor& tensor = slot == Slot::src ? matmul.src : matmul.weights;
  const Format format = format_of(tensor.type);
  const int64_t depth = std::max<int64_t>(matmul.src.dims.back(), 1);
  const int64_t run = slot == Slot::src ? 1 : matmul.weights.dims.back();  // Of elements at one depth.

  constexpr double narrow = 3;
  const double room = f32_whole_range / 4 / narrow / static_cast<double>(depth);
  const double wide = std::clamp(std::floor(room), 1.0, std::min(format.whole_range(), 0x1p13));
  const double typical = wide * narrow * std::sqrt(depth) / 3;
  const double quantum =
      format.is_integer() ? 1 : power_of_two_below(std::sqrt(2 * telling_magnitude(matmul.dst.type) / typical));

  return [=](int64_t position, Random& random) {
    const bool is_wide = (position / run % depth % 2 == 0) == (slot == Slot::src);
    return random.whole(1, is_wide ? wide : narrow) * quantum * (format.is_signed() ? random.sign() : 1);
  };
}

Problem describe(const Case& bench_case, Purpose purpose) {
  const Dims& src_dims = bench_case.descriptor().tensors[0];
  const Dims& weights_dims = bench_case.descriptor().tensors[1];
  if (src_dims.size() < 2) throw Error(Error::Kind::invalid_argument, "a matrix needs two dimensions");
  Dims dst_dims = src_dims;
  dst_dims.back() = weights_dims.back();
  for (size_t axis = 0; axis + 2 < dst_dims.size(); ++axis) {
    if (dst_dims[axis] == 1) dst_dims[axis] = weights_dims[axis];
  }
  const auto tensor = [&](size_t index, const Dims& dims, const char* tag) {
    return make_tensor(bench_case.field("dt", index), dims, bench_case[tag], bench_case.field("strides", index));
  };
  const Matmul known{.src = tensor(0, src_dims, "stag"),
                     .weights = tensor(1, weights_dims, "wtag"),
                     .dst = tensor(2, dst_dims, "dtag")};
  require_defaults(bench_case, "encoding grouped attr-scales attr-zero-points");

  Problem problem;
  for (const auto& [slot, factor] : {std::pair{Slot::src, known.src}, {Slot::weights, known.weights}}) {
    problem.operands.push_back(
        {slot, factor, purpose == Purpose::timing ? timing_fill(factor.type) : factor_fill(known, slot)});
  }
  const Withheld withheld = withheld_by(bench_case);
  Matmul matmul{.src = withhold_dims(known.src, withheld.src),
                .weights = withhold_dims(known.weights, withheld.weights),
                .dst = withhold_dims(known.dst, withheld.dst),
                .post_ops = add_outputs(problem, bench_case, purpose, known.dst, withheld.dst)};
  if (!bench_case.is_default("bia-dt")) {
    const auto mask = static_cast<uint32_t>(parse_integer(bench_case["bia_mask"]));
    const Tensor bias = make_tensor(bench_case["bia-dt"], masked_dims(dst_dims, mask), "abx");
    problem.operands.push_back({Slot::bias, bias, operand_fill(bias.type)});
    matmul.bias = withhold_dims(bias, withheld.dst & mask);
  }
  problem.description = matmul;
  problem.operations = 2 * static_cast<double>(src_dims.back());
  for (int64_t size : dst_dims) problem.operations *= static_cast<double>(size);
  return problem;
}

struct Sizes {
  int64_t rows;
  int64_t depth;
  int64_t columns;
};

/// One product of row-major matrices, in blocks that stay in cache.
std::vector<double> multiply(const double* src, const double* weights, const Sizes& sizes) {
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
class Reach {
 public:
  Reach(const double* src, const double* weights, const Sizes& sizes) : rows_(sizes.rows), columns_(sizes.columns) {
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

Dims batch_of(const Dims& dims) { return {dims.begin(), dims.end() - 2}; }

std::vector<Bounds> oracle(const Inputs& inputs) {
  const Array& src = inputs[Slot::src];
  const Array& weights = inputs[Slot::weights];
  const Array* bias = inputs.find(Slot::bias);
  const Dims& dims = inputs.problem().dst().tensor.dims;
  const Sizes sizes{dims[dims.size() - 2], src.dims.back(), dims.back()};
  const IndexMap src_batches = IndexMap::broadcast(batch_of(dims), batch_of(src.dims));
  const IndexMap weights_batches = IndexMap::broadcast(batch_of(dims), batch_of(weights.dims));
  const IndexMap bias_map = IndexMap::broadcast(dims, bias != nullptr ? bias->dims : masked_dims(dims, 0));
  // The bias is one more term of the sum, since a kernel may start from it.
  const double quantum = std::min(quantum_of(src.values) * quantum_of(weights.values),
                                  bias != nullptr ? quantum_of(bias->values) : HUGE_VAL);

  std::vector<Bounds> results(count_of(dims));
  for (int64_t batch = 0; batch < src_batches.count(); ++batch) {
    const double* left = src.values.data() + src_batches.offset_of(batch) * sizes.rows * sizes.depth;
    const double* right = weights.values.data() + weights_batches.offset_of(batch) * sizes.depth * sizes.columns;
    const std::vector<double> products = multiply(left, right, sizes);
    const Reach reach(left, right, sizes);
    const int64_t first = batch * std::ssize(products);
    bias_map.walk(first, first + std::ssize(products), [&](int64_t position, int64_t offset) {
      const int64_t i = position - first;
      const double shift = bias != nullptr ? bias->values[offset] : 0;
      results[position] = f32_sum(products[i] + shift, sizes.depth + 1,
                                  reach.at(i / sizes.columns, i % sizes.columns) + std::abs(shift), quantum);
    });
  }
  apply_post_ops(std::get<Matmul>(inputs.problem().description).post_ops, inputs, results);
  return results;
}

}  // namespace

Driver matmul_driver() {
  return {.name = "matmul",
          .form = "[Bx]MxK:[Bx]KxN",
          .options = with_common_options(
              {{"dt", "f32:f32:f32", parse_types},
               {"stag", "any", parse_tag},
               {"wtag", "any", parse_tag},
               {"dtag", "any", parse_tag},
               {"encoding", "::", parse_encodings},
               {"grouped", "", parse_groups},
               {.name = "strides", .default_value = "::", .parse = parse_stride_triple, .replaces = "stag:wtag:dtag"},
               {"runtime_dims_masks", "0:0", parse_mask_pair}},
              {{.name = "bia-dt", .default_value = "undef", .parse = parse_type_name, .old_name = "bia_dt"},
               {.name = "bia_mask", .default_value = "2", .parse = parse_bit_mask, .needs = "bia-dt"}}),
          .csv_columns = "%sdt%,%stag%,%wtag%,%dtag%",
          .why_invalid = why_invalid,
          .describe = describe,
          .oracle = oracle};
}

}  // namespace kiln::bench
