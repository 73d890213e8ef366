#include <algorithm>
#include <array>
#include <cmath>

#include "data/indexing.hpp"
#include "data/numbers.hpp"
#include "drivers/driver.hpp"
#include "input/tensors.hpp"
#include "oracle/post_ops.hpp"
#include "text.hpp"

namespace kiln::bench {
namespace {

using Algorithm = Reduction::Algorithm;

// With this many results, a few can be spent on saturation, NaN and infinity, which hide other faults.
constexpr int64_t many_results = 16;

// In the order of the enumeration.
constexpr std::string_view reduction_algorithms =
    "sum mean mul max min norm_lp_max norm_lp_sum norm_lp_power_p_max norm_lp_power_p_sum";

std::string parse_reduction_algorithm(std::string_view text) {
  return parse_word(without_prefix(lower_case(text), "reduction_"), reduction_algorithms);
}

Algorithm algorithm_of(const Case& bench_case) {
  return enumerator<Algorithm>(bench_case["alg"], reduction_algorithms);
}

bool is_norm(Algorithm algorithm) { return algorithm >= Algorithm::norm_lp_max; }
bool is_extreme(Algorithm algorithm) { return algorithm == Algorithm::max || algorithm == Algorithm::min; }

/// The source's dimensions, with 1 for those that are kept.
Dims reduced_dims(const Reduction& reduction) {
  Dims dims = reduction.src.dims;
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    if (reduction.dst.dims[axis] != 1) dims[axis] = 1;
  }
  return dims;
}

/// Whether nothing calls for f32, so that the result must be exact.
bool stays_integer(const Reduction& reduction) {
  return is_integer(reduction.src.type) && is_integer(reduction.dst.type) && reduction.post_ops.empty() &&
         (reduction.algorithm == Algorithm::sum || is_extreme(reduction.algorithm));
}

/// What the fills need to know.
struct FillFacts {
  const Reduction& reduction;
  Format src = format_of(reduction.src.type);
  Format dst = format_of(reduction.dst.type);
  bool is_signed = src.is_signed() && dst.is_signed();
  /// Whether to use s32 values that f32 cannot hold.
  bool wide = false;
  double terms = 1;
  double last_position = 0;
};

/// Multiples of a power of two, whose sums are exact in any order. They are as large and as dense as they can be while
/// the destination still resolves a single one, so that a dropped or repeated element shows.
Fill sum_fill(const FillFacts& facts) {
  const Reduction& reduction = facts.reduction;
  const double power = is_norm(reduction.algorithm) ? std::min(reduction.p, 2.0F) : 1;
  const bool cancels = facts.is_signed && !is_norm(reduction.algorithm);
  const double exact_limit = facts.wide ? 0x1p30 : f32_whole_range;
  const double resolved = std::min(exact_limit, facts.dst.whole_range());

  const double dense_terms = std::min({facts.terms, exact_limit, cancels ? resolved * resolved / 4 : resolved / 4});
  const double growth = cancels ? std::sqrt(dense_terms) : dense_terms;
  const double boldness = count_of(reduction.dst.dims) < many_results ? 0.6 : 1.25;
  const double largest_term = std::min(exact_limit / dense_terms, boldness * resolved / growth);
  const double amplitude = std::clamp(std::floor(std::pow(largest_term, 1 / power)), 1.0, facts.src.whole_range());

  const double typical = amplitude * std::pow(growth, 1 / power) / 2;
  const double divisor = reduction.algorithm == Algorithm::mean ? facts.terms : 1;
  const double wanted = power_of_two_below(telling_magnitude(reduction.dst.type) * divisor / typical);
  const double quantum = facts.src.is_integer() ? 1 : std::clamp(wanted, 0x1p-14, 1.0);

  return [=, density = dense_terms / facts.terms, is_signed = facts.is_signed, last = facts.last_position](
             int64_t position, Random& random) {
    const bool at_an_end = position == 0 || static_cast<double>(position) == last;
    if (!random.chance(density) && !at_an_end) return 0.0;
    return random.whole(1, amplitude) * quantum * (is_signed ? random.sign() : 1);
  };
}

/// An integer mean of noise is always the same number, so each result gets a level of its own.
Fill integer_mean_fill(const FillFacts& facts) {
  return [outputs = IndexMap::broadcast(facts.reduction.src.dims, facts.reduction.dst.dims),
          least = facts.is_signed ? -60 : 0](int64_t position, Random& random) {
    return Random(outputs.offset_of(position)).whole(least, least + 60) + random.whole(0, 60);
  };
}

/// Mostly ones, whose signs all count, and a few other factors in each product.
Fill product_fill(const FillFacts& facts) {
  return
      [chance = 3 / facts.terms, whole = facts.src.is_integer(), is_signed = facts.is_signed](int64_t, Random& random) {
        constexpr std::array factors = {2.0, 3.0, 0.5, 1.25, 0.75};
        return (random.chance(chance) ? factors[random.below(whole ? 2 : 5)] : 1) * (is_signed ? random.sign() : 1);
      };
}

/// A floor on the losing side of zero, so that padding would win, with a few peaks. The last element is the highest.
Fill extreme_fill(const FillFacts& facts) {
  const bool is_max = facts.reduction.algorithm == Algorithm::max;
  const double step = facts.wide ? 0x1p23 : facts.dst.is_integer() || facts.src.is_integer() ? 0.75 : 0x1p-4;
  const double offset = facts.is_signed ? 0 : is_max ? 122 : 45;
  return [=, chance = 3 / facts.terms, last = facts.last_position](int64_t position, Random& random) {
    double height = random.chance(chance) ? random.real(-64, 20) : random.real(-120, -64);
    if (static_cast<double>(position) == last) height = random.real(22, 40);
    return ((is_max ? height : -height) + offset) * step;
  };
}

Fill reduction_source_fill(const Reduction& reduction, Purpose purpose) {
  const Algorithm algorithm = reduction.algorithm;
  if (purpose == Purpose::timing) {
    if (algorithm != Algorithm::mul) return timing_fill(reduction.src.type);
    // Other factors would send a long product through the subnormal numbers, which are slow.
    return [](int64_t, Random& random) { return std::exp(random.real(-0x1p-10, 0x1p-10)); };
  }
  FillFacts facts{reduction};
  facts.wide =
      purpose == Purpose::check && stays_integer(reduction) && reduction.src.type == s32 && reduction.dst.type == s32;
  facts.terms = std::max(static_cast<double>(count_of(reduced_dims(reduction))), 1.0);
  facts.last_position = static_cast<double>(count_of(reduction.src.dims) - 1);

  Fill fill = sum_fill(facts);
  if (algorithm == Algorithm::mean && facts.dst.is_integer()) fill = integer_mean_fill(facts);
  if (algorithm == Algorithm::mul) fill = product_fill(facts);
  if (is_extreme(algorithm)) fill = extreme_fill(facts);
  if (purpose != Purpose::check || facts.src.is_integer() || count_of(reduction.dst.dims) < many_results) return fill;
  // About one result in 32 meets a NaN or an infinity.
  return [fill, chance = 1 / (32 * facts.terms)](int64_t position, Random& random) {
    if (!random.chance(chance)) return fill(position, random);
    return random.chance(0.5) ? NAN : HUGE_VAL * random.sign();
  };
}

std::string_view why_invalid_reduction(const Case& bench_case, std::string_view /*engine*/) {
  if (!is_norm(algorithm_of(bench_case))) return "";
  if (is_integer_type_name(bench_case["sdt"])) return "a norm of integers";
  return parse_real(bench_case["p"]) < 1 ? "a norm with p below 1" : "";
}

Problem describe_reduction(const Case& bench_case, Purpose purpose) {
  const std::vector<Dims>& dims = bench_case.descriptor().tensors;
  Reduction reduction{.src = make_tensor(bench_case["sdt"], dims[0], bench_case["stag"]),
                      .dst = make_tensor(bench_case["ddt"], dims[1], bench_case["dtag"]),
                      .algorithm = algorithm_of(bench_case),
                      .p = parse_real(bench_case["p"]),
                      .eps = parse_real(bench_case["eps"])};
  require_defaults(bench_case, "attr-scales attr-zero-points attr-rounding-mode");
  require_full_precision(bench_case);
  Problem problem;
  reduction.post_ops = add_outputs(problem, bench_case, purpose, reduction.dst);
  problem.operands.push_back({Slot::src, reduction.src, reduction_source_fill(reduction, purpose)});
  problem.description = reduction;
  return problem;
}

/// The elements that go into one result.
struct Terms {
  const IndexMap& map;
  const double* first;

  template <class Visit>
  void for_each(Visit visit) const {
    map.walk(0, map.count(), [&](int64_t /*position*/, int64_t offset) { visit(first[offset]); });
  }
};

Bounds extreme_of(const Terms& terms, double direction) {
  double best = -HUGE_VAL;
  terms.for_each([&](double x) { best = std::isnan(best) || best > x * direction ? best : x * direction; });
  return exactly(best * direction);
}

Bounds product_of(const Terms& terms) {
  double product = 1;
  terms.for_each([&](double x) { product *= x; });
  // A partial product has no more significant bits than the whole.
  if (product == static_cast<float>(product)) return exactly(product);
  double roundings = 0;
  terms.for_each([&](double x) { roundings += std::abs(x) == 1 ? 0 : 1; });
  return rounded(around(product, std::abs(product) * std::expm1(roundings * unit_roundoff)));
}

Bounds sum_of(const Terms& terms, double quantum, bool in_s32) {
  double positive = 0;
  double negative = 0;
  terms.for_each([&](double x) {
    positive += std::max(x, 0.0);
    negative -= std::min(x, 0.0);
  });
  const double total = positive - negative;
  if (!in_s32) return f32_sum(total, terms.map.count(), std::max(positive, negative), quantum);
  // Beyond its range an s32 accumulator may wrap.
  return total >= INT32_MIN && total <= INT32_MAX ? exactly(total) : Bounds{-HUGE_VAL, HUGE_VAL};
}

Bounds norm_of(const Terms& terms, const Reduction& reduction, double quantum) {
  const double p = reduction.p;
  const auto raise = [p](double x) { return p == 1 ? x : p == 2 ? x * x : std::pow(x, p); };
  const auto approximate_power = [](const Bounds& x, double exponent) {
    return evaluate(Eltwise{Eltwise::Function::pow, 1, static_cast<float>(exponent)}, x);
  };

  Bounds sum;
  if (p == 1 || p == 2) {
    double total = 0;
    terms.for_each([&](double x) { total += raise(std::abs(x)); });
    sum = f32_sum(total, terms.map.count(), total, raise(quantum));
  } else {
    Bounds total = exactly(0);
    terms.for_each([&](double x) {
      const Bounds term = approximate_power(exactly(std::abs(x)), p);
      total = {total.low + term.low, total.high + term.high, total.nan || term.nan};
    });
    sum = total.nan ? exactly(NAN) : image(total, [&](double s) { return f32_sum(s, terms.map.count(), s, 0); });
  }
  sum.low = std::max(sum.low, 0.0);

  const Algorithm algorithm = reduction.algorithm;
  const bool adds_eps = algorithm == Algorithm::norm_lp_sum || algorithm == Algorithm::norm_lp_power_p_sum;
  const double eps = reduction.eps;
  sum = adds_eps ? sum + exactly(eps) : image(sum, [&](double s) { return s < eps ? eps : s; });
  if (algorithm >= Algorithm::norm_lp_power_p_max || p == 1) return sum;
  return p == 2 ? evaluate(Eltwise{Eltwise::Function::sqrt}, sum) : approximate_power(sum, 1 / p);
}

Bounds reduce(const Terms& terms, const Reduction& reduction, double quantum) {
  switch (reduction.algorithm) {
    case Algorithm::sum: return sum_of(terms, quantum, stays_integer(reduction));
    case Algorithm::mean: return sum_of(terms, quantum, false) / static_cast<double>(terms.map.count());
    case Algorithm::mul: return product_of(terms);
    case Algorithm::max: return extreme_of(terms, 1);
    case Algorithm::min: return extreme_of(terms, -1);
    default: return norm_of(terms, reduction, quantum);
  }
}

std::vector<Bounds> reduction_oracle(const Inputs& inputs) {
  const auto& reduction = std::get<Reduction>(inputs.problem().description);
  const Array& src = inputs[Slot::src];
  const double quantum = quantum_of(src.values);
  const IndexMap firsts = IndexMap::corner(reduction.dst.dims, src.dims);
  const IndexMap terms = IndexMap::corner(reduced_dims(reduction), src.dims);

  std::vector<Bounds> results(firsts.count());
#pragma omp parallel for if (src.values.size() > 1 << 14)
  for (int64_t i = 0; i < firsts.count(); ++i) {
    results[i] = reduce({terms, src.values.empty() ? nullptr : &src.values[firsts.offset_of(i)]}, reduction, quantum);
  }
  apply_post_ops(reduction.post_ops, inputs, results);
  return results;
}

}  // namespace

Driver reduction_driver() {
  return {.name = "reduction",
          .form = "SRC:DST",
          .options = with_common_options({{"sdt", "f32", parse_type_name},
                                          {"ddt", "f32", parse_type_name},
                                          {"stag", "abx", parse_tag},
                                          {"dtag", "any", parse_tag},
                                          {"alg", "sum", parse_reduction_algorithm},
                                          {"p", "1", parse_number},
                                          {"eps", "0", parse_number}}),
          .csv_columns = "%sdt%,%ddt%,%stag%,%dtag%,%alg%",
          .why_invalid = why_invalid_reduction,
          .describe = describe_reduction,
          .oracle = reduction_oracle};
}

}  // namespace kiln::bench
