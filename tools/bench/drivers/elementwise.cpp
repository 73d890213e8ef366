// --eltwise, --binary, --prelu and --sum.

#include <algorithm>
#include <array>
#include <cmath>

#include "data/indexing.hpp"
#include "data/numbers.hpp"
#include "drivers/backward.hpp"
#include "drivers/common.hpp"
#include "input/attributes.hpp"
#include "oracle/post_ops.hpp"
#include "text.hpp"

namespace kiln::bench {
namespace {

/// An operand's elements, broadcast over the destination.
std::vector<Bounds> spread(const Inputs& inputs, Slot slot) {
  const Precision precision = precision_of(inputs.problem());
  std::vector<Bounds> results(count_of(inputs.problem().dst().tensor.dims));
  combine(results, inputs, inputs[slot], [&](const Bounds&, double x) { return precision.loaded(x); });
  return results;
}

Operand element_operand(Slot slot, const Tensor& tensor, Purpose purpose) {
  return {slot, tensor, element_fill(tensor.type, count_of(tensor.dims), purpose)};
}

namespace unary {

std::string parse_function(std::string_view text) {
  const std::string name = lower_case(text);
  const std::string_view bare = without_prefix(name, "eltwise_");
  return function_named(name) ? std::string(bare) : parse_word(bare, function_names());
}

Eltwise function_of(const Case& bench_case) {
  return {function_named(bench_case["alg"]).value_or(Eltwise::Function::relu), parse_real(bench_case["alpha"]),
          parse_real(bench_case["beta"])};
}

std::string_view why_invalid(const Case& bench_case, std::string_view /*engine*/) {
  using enum Eltwise::Function;
  const auto [function, alpha, beta] = function_of(bench_case);
  const bool is_twin = bench_case["alg"].find("_dst") != std::string::npos;
  const bool is_backward = bench_case["dir"].starts_with("BWD");
  if (function == clip && beta < alpha) return "a clip whose lower bound is above its upper";
  if (is_twin && (function == relu || function == elu) && alpha < 0) return "a negative alpha that dst cannot undo";
  if (function == round && (is_backward || bench_case["dt"] != "f32")) return "round, other than forward in f32";
  return is_backward && is_in_place(bench_case) && !is_twin ? "a gradient in place that needs the source" : "";
}

/// Dense where functions bend. Checks add the places where they overflow, vanish, saturate or have ties.
Fill source_fill(DataType type, const Eltwise& eltwise, Purpose purpose) {
  using enum Eltwise::Function;
  static constexpr auto edges =
      std::to_array<double>({NAN,  HUGE_VAL, 0,    1,  0.5, 1.5, 2.5,    5,    9,    12,   17,    20,
                             44.5, 87,       88.5, 89, 104, 1e4, 0x1p23, 1e10, 1e30, 1e-4, 1e-10, 1e-30});
  const bool is_for_positives = eltwise.function == log || eltwise.function == sqrt || eltwise.function == pow;
  const bool is_check = purpose == Purpose::check;
  const double negatives = !is_for_positives ? 0.5 : is_check ? 0.1 : 0;
  if (is_integer(type) && !is_for_positives) return element_fill(type, INT64_MAX, purpose);
  return [=, is_signed = format_of(type).is_signed(), least = is_integer(type) ? 1 : 0x1p-6](int64_t, Random& random) {
    const double sign = is_signed && random.chance(negatives) ? -1 : 1;
    if (is_check && random.chance(1.0 / 8)) return sign * edges[random.below(edges.size())];
    if (is_check && random.chance(1.0 / 4)) return sign * std::exp2(random.real(-12, 7));
    return sign * random.real(least, 5);
  };
}

/// A check's data has the corners of the functions that are made of lines.
void describe_backward(Problem& problem, const Case& bench_case, Purpose purpose) {
  const bool from_dst = bench_case["alg"].find("_dst") != std::string::npos;
  Backward<UnaryOp>& backward = turn_backward<UnaryOp>(problem, purpose, {from_dst ? Slot::dst : Slot::src});
  backward.from_dst = from_dst;
  Eltwise& function = backward.forward.function;
  const Fill usual = source_fill(f32, function, finite_if_backward(bench_case, purpose));
  problem.operands[1].fill = [=](int64_t position, Random& random) {
    const std::array<double, 3> corners{0, function.alpha, function.beta};
    const double x = purpose == Purpose::check && random.chance(1.0 / 16) ? corners.at(random.below(corners.size()))
                                                                          : usual(position, random);
    const Bounds y = from_dst ? evaluate(function, exactly(x)) : exactly(x);
    return y.has_numbers() ? y.low / 2 + y.high / 2 : 1;
  };
  // Its slope is 0 at the upper bound too.
  if (bench_case["alg"] == "clip_v2") function.beta = std::nextafter(function.beta, function.alpha);
}

Problem describe(const Case& bench_case, Purpose purpose) {
  require_direction(bench_case, "BWD_D");
  require_defaults(bench_case, "attr-scales");
  const auto tensor = [&](size_t which) {
    return make_tensor(bench_case[which == 0 || bench_case.is_default("ddt") ? "dt" : "ddt"], source_dims(bench_case),
                       bench_case["tag"], bench_case.field("strides", which));
  };
  const Eltwise function = function_of(bench_case);
  const Tensor src = tensor(0);
  Problem problem;
  const Ends ends =
      add_ends(problem, bench_case, purpose, {Slot::src, src, source_fill(src.type, function, purpose)}, tensor(1));
  problem.description = UnaryOp{ends.src, ends.dst, function, ends.post_ops};
  if (is_backward(bench_case)) describe_backward(problem, bench_case, purpose);
  return problem;
}

std::vector<Bounds> oracle(const Inputs& inputs) {
  const auto& description = std::get<UnaryOp>(inputs.problem().description);
  const Precision precision = precision_of(inputs.problem());
  std::vector<Bounds> results = spread(inputs, Slot::src);
#pragma omp parallel for if (results.size() > 1 << 12)
  for (Bounds& x : results) x = evaluate(description.function, x, precision);
  return finished(std::move(results), description.post_ops, inputs);
}

}  // namespace unary

namespace binary {

std::string parse_operation(std::string_view text) {
  return parse_word(without_prefix(lower_case(text), "binary_"), operation_names() + " select");
}

std::string parse_type_pair(std::string_view text) { return parse_fields(text, 2, parse_type_name); }

/// Dimensions that do not broadcast are passed on for the library to reject.
Dims result_dims(const Descriptor& descriptor) {
  Dims dims = descriptor.tensors[0];
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    if (dims[axis] == 1) dims[axis] = descriptor.tensors[1][axis];
  }
  return dims;
}

std::string_view why_invalid(const Case& bench_case, std::string_view /*engine*/) {
  const bool is_broadcast = result_dims(bench_case.descriptor()) != bench_case.descriptor().tensors[0];
  const bool has_sum = has_sum_post_op(bench_case);
  if (is_broadcast && (has_sum || is_in_place(bench_case))) return "a broadcast src0, in place or with sum";
  if (has_sum && is_in_place(bench_case)) return "in place with sum";
  return why_not_in_place(bench_case, bench_case.field("sdt", 0), bench_case["ddt"], bench_case.field("stag", 0),
                          bench_case["dtag"]);
}

Problem describe(const Case& bench_case, Purpose purpose) {
  const auto source = [&](size_t which) {
    return make_tensor(bench_case.field("sdt", which), bench_case.descriptor().tensors[which],
                       bench_case.field("stag", which), bench_case.field("strides", which));
  };
  const Tensor src = source(0);
  const Tensor src1 = source(1);
  const Tensor dst = make_tensor(bench_case["ddt"], result_dims(bench_case.descriptor()), bench_case["dtag"],
                                 bench_case.field("strides", 2));
  Problem problem;
  const Ends ends = add_ends(problem, bench_case, purpose, element_operand(Slot::src, src, purpose), dst);
  problem.operands.push_back(element_operand(Slot::src1, src1, purpose));
  const Quantization scales = add_scales(problem, bench_case, "src src1", ends);
  BinaryOp description{.src = ends.src,
                       .src1 = ends.alongside(src1),
                       .dst = ends.dst,
                       .src_scales = scales.src_scales,
                       .src1_scales = scales.weights_scales,
                       .post_ops = ends.post_ops};
  if (const std::optional<Binary::Operation> operation = operation_named(bench_case["alg"])) {
    description.operation = *operation;
  } else {
    const Tensor condition{s8, src.dims, src.layout};
    problem.operands.push_back({Slot::condition, condition, condition_fill(purpose)});
    description.condition = ends.alongside(condition);
  }
  problem.description = description;
  return problem;
}

std::vector<Bounds> oracle(const Inputs& inputs) {
  const auto& description = std::get<BinaryOp>(inputs.problem().description);
  const Precision precision = precision_of(inputs.problem());
  std::vector<Bounds> results = spread(inputs, Slot::src);
  std::vector<Bounds> others = spread(inputs, Slot::src1);
  scale_by(Slot::src_scales, inputs, results);
  scale_by(Slot::src1_scales, inputs, others);
  const std::vector<Bounds> conditions =
      description.condition ? spread(inputs, Slot::condition) : std::vector<Bounds>();
#pragma omp parallel for if (results.size() > 1 << 12)
  for (size_t i = 0; i < results.size(); ++i) {
    if (conditions.empty()) {
      results[i] = evaluate(description.operation, results[i], others[i], precision);
    } else if (conditions[i].contains(0)) {
      results[i] = others[i];
    }
  }
  return finished(std::move(results), description.post_ops, inputs);
}

}  // namespace binary

namespace rectifier {

Problem describe(const Case& bench_case, Purpose purpose) {
  require_direction(bench_case, "BWD_D BWD_DW");
  purpose = finite_if_backward(bench_case, purpose);
  require_defaults(bench_case, "attr-scales");
  const std::vector<Dims>& dims = bench_case.descriptor().tensors;
  const auto tensor = [&](size_t which) {
    return make_tensor(bench_case.field("sdt", 0), dims[0], bench_case.field("stag", 0),
                       bench_case.field("strides", which));
  };
  const Tensor weights = make_tensor(bench_case.field("sdt", 1), dims[1], bench_case.field("stag", 1));
  Problem problem;
  const Ends ends = add_ends(problem, bench_case, purpose, element_operand(Slot::src, tensor(0), purpose), tensor(1));
  problem.operands.push_back({Slot::weights, weights, operand_fill(weights.type)});
  problem.description = PreluOp{ends.src, ends.alongside(weights), ends.dst, ends.post_ops};
  if (is_backward(bench_case)) {
    turn_backward<PreluOp>(
        problem, purpose, {Slot::src, Slot::weights},
        bench_case["dir"] == "BWD_D" ? std::vector{Slot::src} : std::vector{Slot::src, Slot::weights});
  }
  return problem;
}

std::vector<Bounds> oracle(const Inputs& inputs) {
  const Precision precision = precision_of(inputs.problem());
  std::vector<Bounds> results = spread(inputs, Slot::src);
  combine(results, inputs, inputs[Slot::weights], [&](const Bounds& x, double weight) {
    return image(precision.loaded(weight), [&](double slope) { return prelu(x, slope, precision); });
  });
  return finished(std::move(results), std::get<PreluOp>(inputs.problem().description).post_ops, inputs);
}

}  // namespace rectifier

namespace sum {

std::string_view why_invalid(const Case& bench_case, std::string_view /*engine*/) {
  return why_not_in_place(bench_case, bench_case.field("sdt", 0), bench_case["ddt"], bench_case.field("stag", 0),
                          bench_case["dtag"]);
}

Problem describe(const Case& bench_case, Purpose purpose) {
  require_defaults(bench_case, "attr-scales");
  const size_t count = split(bench_case["sdt"], ':').size();
  const Dims& dims = bench_case.descriptor().tensors[0];
  Problem problem;
  const ManyToOne tensors = add_sources(problem, bench_case, purpose, std::vector(count, dims), dims);
  Sum description{.sources = tensors.sources, .dst = tensors.dst, .post_ops = tensors.post_ops};
  for (size_t i = 0; i < count && !bench_case.is_default("scales"); ++i)
    description.scales.push_back(parse_real(field_for_source(bench_case, "scales", i, count)));
  problem.description = description;
  return problem;
}

std::vector<Bounds> oracle(const Inputs& inputs) {
  const auto& description = std::get<Sum>(inputs.problem().description);
  const DataType type = precision_of(inputs.problem()).type;
  const auto count = static_cast<size_t>(count_of(description.dst.dims));
  std::vector<double> totals(count);
  std::vector<double> reaches(count);
  double quantum = HUGE_VAL;
  for (size_t source = 0; source < description.sources.size(); ++source) {
    const std::vector<double>& values = inputs.find(Slot::source, source)->values;
    const double scale = description.scales.empty() ? 1 : description.scales[source];
    quantum = std::min(quantum, quantum_of(values) * quantum_of({&scale, 1}));
    for (size_t i = 0; i < count; ++i) {
      totals[i] += scale * values[i];
      reaches[i] += std::abs(scale * values[i]);
    }
  }
  std::vector<Bounds> results(count);
  for (size_t i = 0; i < count; ++i)
    results[i] = float_sum(type, totals[i], std::ssize(description.sources), reaches[i], quantum);
  return finished(std::move(results), description.post_ops, inputs);
}

}  // namespace sum
}  // namespace

Driver eltwise_driver() {
  return {.name = "eltwise",
          .form = "DIMS",
          .options = with_common_options({direction_option(),
                                          {"dt", "f32", parse_type_name},
                                          {"tag", "abx", parse_tag},
                                          strides_option("tag:tag"),
                                          {"alg", "relu", unary::parse_function, true},
                                          {"alpha", "0", parse_number, true},
                                          {"beta", "0", parse_number, true},
                                          batch_option()},
                                         {in_place_option(), run_time_option(), {"ddt", "undef", parse_type_name}}),
          .csv_columns = "%dir%,%dt%,%tag%,%alg%",
          .why_invalid = unary::why_invalid,
          .describe = unary::describe,
          .oracle = unary::oracle};
}

Driver binary_driver() {
  return {.name = "binary",
          .form = "SRC0:SRC1",
          .options = with_common_options(
              {{"sdt", "f32:f32", binary::parse_type_pair},
               {"ddt", "f32", parse_type_name},
               {"stag", "abx:any", parse_tags<2>},
               {"dtag", "any", parse_tag},
               {.name = "strides", .default_value = "::", .parse = parse_stride_lists<3>, .replaces = "stag:stag:dtag"},
               {"alg", "add", binary::parse_operation}},
              {in_place_option(), run_time_option()}),
          .csv_columns = "%sdt%,%ddt%,%stag%,%dtag%,%alg%",
          .why_invalid = binary::why_invalid,
          .describe = binary::describe,
          .oracle = binary::oracle};
}

Driver prelu_driver() {
  return {.name = "prelu",
          .form = "SRC:WEI",
          .options = with_common_options({direction_option(),
                                          {"sdt", "f32:f32", parse_types<2>},
                                          {"stag", "abx:any", parse_tags<2>},
                                          strides_option("stag:stag")},
                                         {in_place_option(), run_time_option()}),
          .csv_columns = "%dir%,%sdt%,%stag%",
          .why_invalid = never_invalid,
          .describe = rectifier::describe,
          .oracle = rectifier::oracle};
}

Driver sum_driver() {
  return {.name = "sum",
          .form = "DIMS",
          .options = with_common_options({{"sdt", "f32:f32", parse_each<parse_type_name>},
                                          {"ddt", "f32", parse_type_name},
                                          {"stag", "abx", parse_each<parse_tag>},
                                          {"dtag", "undef", parse_tag},
                                          {"strides", "", parse_each<parse_strides>},
                                          {"scales", "1", parse_each<parse_number>, true}},
                                         {in_place_option()}),
          .csv_columns = "%sdt%,%ddt%,%stag%,%dtag%",
          .why_invalid = sum::why_invalid,
          .describe = sum::describe,
          .oracle = sum::oracle};
}

}  // namespace kiln::bench
