#include "oracle/attention.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "data/indexing.hpp"
#include "data/numbers.hpp"
#include "oracle/estimate.hpp"
#include "oracle/exponential.hpp"
#include "oracle/gradients.hpp"
#include "oracle/post_ops.hpp"

namespace kiln::bench {
namespace {

/// A key that a query sees.
struct Term {
  double score;
  double score_error;
  const double* values;
  int64_t token;
};

/// What a weight may lose by being rounded to a source's type, before it multiplies the values.
struct Narrowing {
  double relative = 0;
  double absolute = 0;
};

Narrowing narrowing_of(const Attention& attention) {
  Narrowing narrowing;
  for (const Tensor* source : {&attention.query, &attention.key, &attention.value}) {
    const bool is_smaller = format_of(source->type).bits < 16;
    if (source->type == f16 || is_smaller) narrowing = {std::max(narrowing.relative, 0x1p-11), 0x1p-25};
    if (source->type == bf16 || is_smaller) narrowing.relative = 0x1p-8;
  }
  return narrowing;
}

class AttentionOracle {
 public:
  AttentionOracle(const Attention& attention, const Inputs& inputs)
      : attention_(attention),
        query_(inputs[Slot::query]),
        key_(inputs[Slot::key]),
        value_(inputs[Slot::value]),
        mask_(inputs.find(Slot::mask)),
        lengths_(inputs.find(Slot::key_lengths)),
        table_(inputs.find(Slot::block_table)),
        precision_(precision_of(inputs.problem())),
        narrowing_(narrowing_of(attention_)),
        // Tensor cores truncate their sums.
        sum_unit_(precision_.unit() * (inputs.problem().is_on_gpu && narrowing_.relative > 0 ? 2 : 1)),
        scale_(attention_.scale ? *attention_.scale : 1 / std::sqrt(static_cast<double>(query_.dims[3]))) {}

  /// The results of one query, given by its place among all batches and heads.
  void attend(int64_t row, std::span<Bounds> results) const {
    const std::vector<Term> terms = terms_of(row);
    if (terms.empty()) {
      std::ranges::fill(results, exactly(0));
    } else {
      blend(terms, results);
    }
  }

  /// Adds what one query passes back to the gradients of the queries, the keys and the values.
  void pass_back(int64_t row, const Array& given, DataType given_type,
                 std::array<std::vector<EstimatedSum>, 3>& totals) const {
    const int64_t size = query_.dims[3];
    const int64_t width = value_.dims[3];
    const std::vector<Term> terms = terms_of(row);
    const double top = terms.empty() ? 0 : std::ranges::max(terms, {}, &Term::score).score;
    std::vector<Estimate> weights;
    EstimatedSum total;
    for (const Term& term : terms) {
      const double weight = std::exp(term.score - top);
      total += weights.emplace_back(
          weight, weight * std::expm1(term.score_error + exponential_error(precision_, term.score - top, 2)) +
                      precision_.least_normal());
    }
    std::vector<EstimatedSum> of_weights(terms.size());
    EstimatedSum mean;
    for (size_t key = 0; key < terms.size(); ++key) {
      weights[key] = weights[key] * power_of(total, -1);
      for (int64_t i = 0; i < width; ++i) {
        const Estimate gradient = given.values[row * width + i];
        of_weights[key] += gradient * terms[key].values[i];
        totals[2][terms[key].token * width + i] += gradient * weights[key].narrowed(given_type);
      }
      mean += weights[key] * of_weights[key];
    }
    for (size_t key = 0; key < terms.size(); ++key) {
      const Estimate of_score =
          (weights[key] * (Estimate(of_weights[key]) - mean) * scale_).narrowed(attention_.query.type);
      for (int64_t i = 0; i < size; ++i) {
        totals[0][row * size + i] += of_score * key_.values[terms[key].token * size + i];
        totals[1][terms[key].token * size + i] += of_score * query_.values[row * size + i];
      }
    }
  }

 private:
  int64_t length_of(int64_t batch) const {
    const int64_t most = key_.dims[2] * (table_ != nullptr ? table_->dims[1] : 1);
    return lengths_ == nullptr ? most : std::clamp<int64_t>(std::llround(lengths_->values[batch]), 0, most);
  }

  /// The place of a key among all the cache's tokens.
  int64_t token_of(int64_t batch, int64_t head, int64_t key) const {
    const Dims& dims = key_.dims;
    int64_t page = dims[0] == 1 ? 0 : batch;
    if (table_ != nullptr)
      page = std::clamp<int64_t>(std::llround(table_->values[batch * table_->dims[1] + key / dims[2]]), 0, dims[0] - 1);
    return (page * dims[1] + head / (query_.dims[1] / dims[1])) * dims[2] + key % dims[2];
  }

  /// What is added to the score at those four coordinates.
  double bias_at(const std::array<int64_t, 4>& at) const {
    if (mask_ == nullptr) return 0;
    int64_t offset = 0;
    for (size_t axis = 0; axis < at.size(); ++axis) offset = offset * mask_->dims[axis] + at[axis] % mask_->dims[axis];
    return attention_.mask && attention_.mask->type == boolean ? std::log(mask_->values[offset])
                                                               : mask_->values[offset];
  }

  std::vector<Term> terms_of(int64_t row) const {
    const Dims at = coordinates_of({query_.dims[0], query_.dims[1], query_.dims[2]}, row);
    const int64_t size = query_.dims[3];
    const double* query = &query_.values[row * size];
    // The scale is rounded, and so is its product with the query or with the sum.
    const double dot_error = precision_.depth_of_sum(size) * sum_unit_ + 3 * precision_.unit();
    const KeyRange seen = keys_seen(attention_, at[2], length_of(at[0]));
    std::vector<Term> terms;
    for (int64_t key = seen.begin; key < seen.end; ++key) {
      const double bias = bias_at({at[0], at[1], at[2], key});
      if (bias == -HUGE_VAL) continue;
      const int64_t token = token_of(at[0], at[1], key);
      const double* elements = &key_.values[token * size];
      double dot = 0;
      double reach = 0;
#pragma omp simd reduction(+ : dot, reach)
      for (int64_t i = 0; i < size; ++i) {
        dot += query[i] * elements[i];
        reach += std::abs(query[i] * elements[i]);
      }
      const double score = scale_ * dot + bias;
      if (score == -HUGE_VAL) continue;
      const double error =
          dot_error * std::abs(scale_) * reach + 2 * precision_.unit() * (std::abs(bias) + std::abs(score));
      terms.push_back({score, error, value_.values.data() + token * value_.dims[3], token});
    }
    return terms;
  }

  void blend(std::span<const Term> terms, std::span<Bounds> results) const {
    // A kernel rescales each time that its maximum rises, and again where it merges parts of the keys.
    double top = -HUGE_VAL;
    double factors = 2;
    for (const Term& term : terms) {
      factors += term.score > top ? 1 : 0;
      top = std::max(top, term.score);
    }

    // An error in a weight moves both the weighted sum and the total.
    const double summing_error = precision_.depth_of_sum(std::ssize(terms)) * sum_unit_ + 2 * precision_.unit();
    std::vector<double> sums(results.size());
    std::vector<double> sum_errors(results.size());
    double total = 0;
    double total_error = 0;
    for (const Term& term : terms) {
      const double weight = std::exp(term.score - top);
      const double relative =
          std::expm1(std::min(term.score_error + exponential_error(precision_, term.score - top, factors), 1.0));
      const double error = weight * (relative + summing_error + narrowing_.relative) +
                           std::min(weight, narrowing_.absolute + precision_.least_normal());
      total += weight;
      total_error += error;
#pragma omp simd
      for (size_t i = 0; i < sums.size(); ++i) {
        sums[i] += weight * term.values[i];
        sum_errors[i] += error * std::abs(term.values[i]);
      }
    }
    for (size_t i = 0; i < sums.size(); ++i) {
      const double result = sums[i] / total;
      results[i] = precision_.rounded(around(result, (sum_errors[i] + total_error * std::abs(result)) / total));
    }
  }

  const Attention& attention_;
  const Array &query_, &key_, &value_;
  const Array *mask_, *lengths_, *table_;
  Precision precision_;
  Narrowing narrowing_;
  double sum_unit_;
  double scale_;
};

}  // namespace

KeyRange keys_seen(const Attention& attention, int64_t query, int64_t length) {
  if (attention.causal == Attention::Causal::none) return {0, length};
  const int64_t after =
      query + 1 + (attention.causal == Attention::Causal::bottom_right ? length - attention.query.dims[2] : 0);
  const int64_t end = std::clamp<int64_t>(after, 0, length);
  return {attention.window == 0 || attention.window >= after ? 0 : std::min(after - attention.window, end), end};
}

std::vector<Bounds> attention_results(const Inputs& inputs) {
  const auto& attention = std::get<Attention>(inputs.problem().description);
  const AttentionOracle oracle(attention, inputs);
  const int64_t width = attention.dst.dims[3];
  std::vector<Bounds> results(count_of(attention.dst.dims));
  const int64_t rows = results.empty() ? 0 : std::ssize(results) / width;
#pragma omp parallel for schedule(dynamic) if (inputs[Slot::key].values.size() > 1 << 10)
  for (int64_t row = 0; row < rows; ++row) oracle.attend(row, std::span(results).subspan(row * width, width));
  return finished(std::move(results), attention.post_ops, inputs);
}

Expected gradients_of(const Backward<Attention>& backward, const Inputs& inputs) {
  const AttentionOracle oracle(backward.forward, inputs);
  const auto zeros = [&](Slot slot) { return std::vector<EstimatedSum>(inputs[slot].values.size()); };
  std::array totals{zeros(Slot::query), zeros(Slot::key), zeros(Slot::value)};
  const Dims& dims = backward.forward.query.dims;
  for (int64_t row = 0; row < dims[0] * dims[1] * dims[2]; ++row)
    oracle.pass_back(row, inputs[Slot::dst_gradient], backward.gradients.dst.type, totals);
  return {{Slot::query_gradient, bounds_of(totals[0])},
          {Slot::key_gradient, bounds_of(totals[1])},
          {Slot::value_gradient, bounds_of(totals[2])}};
}

}  // namespace kiln::bench
