#include <algorithm>
#include <cmath>

#include "data/indexing.hpp"
#include "data/numbers.hpp"
#include "drivers/backward.hpp"
#include "drivers/common.hpp"
#include "oracle/exponential.hpp"
#include "oracle/post_ops.hpp"
#include "text.hpp"

namespace kiln::bench {
namespace {

// In the order of the enumeration.
constexpr std::string_view softmax_algorithms = "softmax logsoftmax softmax_inf_as_zero";

std::string parse_softmax_algorithm(std::string_view text) {
  const std::string name = lower_case(text);
  if (name == "softmax_accurate") return "softmax";
  if (name == "softmax_log") return "logsoftmax";
  return name == "softmax_accurate_inf_as_zero" ? "softmax_inf_as_zero" : parse_word(text, softmax_algorithms);
}

/// Lines take these shapes in turn.
enum class LineShape : uint8_t {
  ends,    ///< Flat, but for the first and last elements, which weigh as much as the rest: dropping either shows.
  peak,    ///< One element has most of the weight, so an integer result is not 0.
  wide,    ///< Spans the exponential's range.
  masked,  ///< Begins with -infinity, as a running maximum does.
  rising,  ///< The maximum rises all the way.
  count
};

double height_in(LineShape shape, const Lines& lines, int64_t index, Random line, Random& random) {
  const auto length = static_cast<double>(lines.length);
  const double heavy = std::log(length);
  switch (shape) {
    case LineShape::ends: return random.real(-2, 0) + (index == 0 || index == lines.length - 1 ? heavy : 0);
    case LineShape::peak:
      return random.real(-4, 0) + (index == static_cast<int64_t>(line.below(length)) ? heavy + 3 : 0);
    case LineShape::wide: return random.chance(0.1) ? random.real(-110, 0) : random.real(-12, 0);
    case LineShape::masked: return index < static_cast<int64_t>(line.below(length)) ? -HUGE_VAL : random.real(-3, 0);
    default: return random.real(-1, 0) + 12 * static_cast<double>(index) / length;
  }
}

/// Each line has a level of its own. At some exp(x) overflows, and at others a zero from beyond the line would win.
Fill softmax_source_fill(const Tensor& src, int axis, Purpose purpose) {
  if (purpose == Purpose::timing) {
    return is_integer(src.type) ? timing_fill(src.type) : [](int64_t, Random& random) { return random.real(-4, 4); };
  }
  const Format& format = format_of(src.type);
  const double far = std::min({100.0, format.whole_range() / 2, format.highest / 2});
  return [=, lines = Lines(src.dims, axis), is_check = purpose == Purpose::check](int64_t position, Random& random) {
    const int64_t number = lines.line_of(position);
    const int64_t index = lines.index_of(position);
    Random line(number);
    // Past the first few lines, some can be spent on values that hide other faults.
    if (is_check && !format.is_integer() && number % 16 == 11) {
      const int64_t kind = number / 16 % 4;
      if (kind < 2) return kind == 0 ? -HUGE_VAL : -1e30;
      if (index == static_cast<int64_t>(line.below(static_cast<double>(lines.length))))
        return kind == 2 ? double{NAN} : HUGE_VAL;
    }
    const double level = format.is_signed() ? far * line.whole(-1, 1) : far;
    const auto shape = static_cast<LineShape>(number % static_cast<int>(LineShape::count));
    return level +
           std::max(height_in(shape, lines, index, line, random), is_check && !format.is_integer() ? -HUGE_VAL : -30);
  };
}

std::string_view why_invalid_softmax(const Case& bench_case, std::string_view /*engine*/) {
  return why_not_in_place(bench_case, bench_case["sdt"], bench_case["ddt"], bench_case["stag"], bench_case["dtag"]);
}

Problem describe_softmax(const Case& bench_case, Purpose purpose) {
  require_direction(bench_case, "BWD_D");
  const Dims dims = source_dims(bench_case);
  const Tensor src = make_tensor(bench_case["sdt"], dims, bench_case["stag"], bench_case.field("strides", 0));
  const Tensor dst = make_tensor(bench_case["ddt"], dims, bench_case["dtag"], bench_case.field("strides", 1));
  const int axis = axis_of(bench_case);
  Problem problem;
  const Ends ends =
      add_ends(problem, bench_case, purpose, {Slot::src, src, softmax_source_fill(src, axis, purpose)}, dst);
  const Quantization scales = add_scales(problem, bench_case, "src dst", ends);
  problem.description = Softmax{ends.src,
                                ends.dst,
                                axis,
                                enumerator<Softmax::Algorithm>(bench_case["alg"], softmax_algorithms),
                                scales.src_scales,
                                scales.dst_scales,
                                ends.post_ops};
  if (!is_backward(bench_case)) return problem;
  const bool is_log =
      turn_backward<Softmax>(problem, purpose, {Slot::dst}).forward.algorithm == Softmax::Algorithm::log_softmax;
  // The ends of a line weigh as much as the rest, so that dropping either shows.
  problem.operands[1].fill = [is_log, lines = Lines(dims, axis)](int64_t position, Random& random) {
    const bool is_end = (lines.index_of(position) + 1) % lines.length < 2;
    const double share = random.real(0.1, 0.5) / (is_end ? 1 : static_cast<double>(lines.length));
    return is_log ? std::log(share) : share;
  };
  return problem;
}

std::vector<Bounds> softmax_of(std::span<const double> line, Softmax::Algorithm algorithm, const Precision& precision) {
  // The parts of a line may each have their own maximum at first.
  constexpr double factors = 2;
  const double top = *std::ranges::max_element(line);
  const bool has_nan = std::ranges::any_of(line, [](double x) { return std::isnan(x); });
  if (has_nan || std::isinf(top)) {
    const bool gives_zeros = !has_nan && top < 0 && algorithm == Softmax::Algorithm::softmax_or_zero;
    return {line.size(), exactly(gives_zeros ? 0 : NAN)};
  }

  long double total = 0;
  double slack = 0;
  for (const double x : line) {
    const double weight = std::exp(x - top);
    total += weight;
    if (weight > 0) slack += weight * exponential_error(precision, x - top, factors);
  }
  const auto sum = static_cast<double>(total);
  const double unit = precision.unit();
  const double sum_error = slack / sum + precision.depth_of_sum(std::ssize(line)) * unit;

  std::vector<Bounds> results;
  for (const double x : line) {
    const double difference = x - top;
    if (algorithm == Softmax::Algorithm::log_softmax) {
      // The logarithm is within 2 ULP, and there are two subtractions.
      const double log_sum = std::log(sum);
      results.push_back(around(difference - log_sum, sum_error + (5 * log_sum - 2 * difference) * unit));
    } else if (std::isinf(difference)) {
      results.push_back(exactly(0));
    } else {
      // A reciprocal within an ULP, and a product.
      const double share = std::exp(difference) / sum;
      const double error = share * (exponential_error(precision, difference, factors) + sum_error + 3 * unit) +
                           2 * precision.least_normal();
      results.push_back({std::max(share - error, 0.0), share + error});
    }
    results.back() = precision.rounded(results.back());
  }
  return results;
}

std::vector<Bounds> softmax_oracle(const Inputs& inputs) {
  const auto& softmax = std::get<Softmax>(inputs.problem().description);
  const Precision precision = precision_of(inputs.problem());
  const Array& src = inputs[Slot::src];
  const Lines lines(src.dims, softmax.axis);
  const int64_t count = src.values.empty() ? 0 : std::ssize(src.values) / lines.length;
  std::vector<Bounds> results(src.values.size());
#pragma omp parallel for if (results.size() > 1 << 12)
  for (int64_t number = 0; number < count; ++number) {
    std::vector<double> line(lines.length);
    for (int64_t i = 0; i < lines.length; ++i)
      line[i] = round_to(precision.type, src.values[lines.position(number, i)]);
    const std::vector<Bounds> shares = softmax_of(line, softmax.algorithm, precision);
    for (int64_t i = 0; i < lines.length; ++i) results[lines.position(number, i)] = shares[i];
  }
  scale_by(Slot::src_scales, inputs, results);
  return finished(std::move(results), softmax.post_ops, inputs);
}

}  // namespace

Driver softmax_driver() {
  return {.name = "softmax",
          .form = "DIMS",
          .options = with_common_options({direction_option(),
                                          {"sdt", "f32", parse_type_name},
                                          {"ddt", "f32", parse_type_name},
                                          {"stag", "abx", parse_tag},
                                          {"dtag", "any", parse_tag},
                                          strides_option("stag:dtag"),
                                          {"alg", "softmax", parse_softmax_algorithm},
                                          axis_option(),
                                          batch_option()},
                                         {in_place_option(), run_time_option()}),
          .csv_columns = "%dir%,%sdt%,%ddt%,%stag%,%dtag%,%alg%,%axis%",
          .why_invalid = why_invalid_softmax,
          .describe = describe_softmax,
          .oracle = softmax_oracle};
}

}  // namespace kiln::bench
