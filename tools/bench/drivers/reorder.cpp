#include <algorithm>
#include <array>
#include <cmath>

#include "data/numbers.hpp"
#include "drivers/driver.hpp"
#include "input/attributes.hpp"
#include "input/tensors.hpp"
#include "kiln/error.hpp"
#include "oracle/post_ops.hpp"
#include "text.hpp"

namespace kiln::bench {
namespace {

std::string parse_compensation(std::string_view text) {
  if (text.empty()) return "";
  for (const std::string& member : split(text, '+')) {
    const std::vector<std::string> fields = split(member, ':');
    if (fields.size() != 2) throw UsageError(fmt::format("'{}' is not of the form FLAG:MASK", member));
    parse_word(fields[0], "s8s8_comp zp_comp");
    parse_bit_mask(fields[1]);
  }
  return std::string(text);
}

std::string parse_definite_tag(std::string_view text) {
  if (text == "any") throw UsageError("a reorder needs definite layouts", UsageError::Kind::unusable);
  return parse_tag(text);
}

std::string parse_crossing(std::string_view text) { return parse_word(text, "none cpu2gpu gpu2cpu"); }
std::string parse_stride_pair(std::string_view text) { return parse_fields(text, 2, parse_strides); }

/// Halfway between two neighbouring values of a float type.
double tie_of(const Format& format, Random& random) {
  const double steps = format.whole_range();
  return (random.whole(steps / 2, steps - 1) + 0.5) / steps * std::exp2(random.whole(-3, 8));
}

/// Ties, values that saturate, and full mantissas over many binades; in checks, every edge of every conversion too.
Fill source_fill(DataType src_type, DataType dst_type, Purpose purpose) {
  if (purpose == Purpose::timing) return timing_fill(src_type);
  static constexpr auto edges = std::to_array<double>(
      {NAN,     HUGE_VAL, 0,         0.5,         127.5,         128.5,  255.5,  65504, 65519,      65520,
       0x1p-24, 0x1p-25,  0x1.8p-24, 0x1.FFCp-15, 0x1.FFFFFEp30, 0x1p31, 0x1p32, 3e9,   0x1.FEp127, 0x1.FFFFFEp127});
  return [src = format_of(src_type), dst = format_of(dst_type), extremes = purpose == Purpose::check](int64_t,
                                                                                                      Random& random) {
    if (src.bytes == 1) return random.whole(src.lowest, src.highest);
    const double sign = random.chance(dst.is_signed() ? 0.5 : 0.9) ? 1 : -1;
    if (extremes && random.chance(1.0 / 16)) return sign * edges[random.below(edges.size())];
    if (random.chance(0.5)) return sign * random.whole(1, 600) / 4;
    if (src.is_integer()) return sign * std::exp2(random.real(0, extremes ? 31 : 15));
    if (!dst.is_integer() && random.chance(0.5)) return sign * tie_of(dst, random);
    return sign * std::exp2(random.real(dst.is_integer() ? -2 : -16, 12));
  };
}

std::string_view why_invalid(const Case& bench_case, std::string_view engine) {
  if (!bench_case.is_default("cross-engine")) {
    if (engine == "cpu") throw UsageError("--cross-engine needs --engine=gpu");
    return "a copy between engines, which in Kiln is not a reorder";
  }
  const bool has_sum = std::ranges::any_of(parse_post_ops(bench_case["attr-post-ops"]), [](const PostOpEntry& entry) {
    return entry.op && std::holds_alternative<Accumulate>(*entry.op);
  });
  for (const QuantizationEntry& entry : parse_zero_points(bench_case["attr-zero-points"])) {
    if (entry.argument != "src" && entry.argument != "dst") continue;
    if (!is_integer_type_name(bench_case[entry.argument == "src" ? "sdt" : "ddt"])) return "a zero point on floats";
    if (entry.argument == "dst" && has_sum) return "a destination zero point with sum";
  }
  return "";
}

/// Adds the operand that holds the values of `entry`, and returns its description.
Coefficients add_quantization(Problem& problem, const QuantizationEntry& entry, uint32_t withheld, Slot slot,
                              const Fill& made_up) {
  if (entry.argument != "src" && entry.argument != "dst") {
    throw Error(Error::Kind::invalid_argument, fmt::format("a reorder has no argument {}", entry.argument));
  }
  if (!entry.groups.empty() || is_one_of(entry.policy, "mx dynamic_fp")) {
    throw Error(Error::Kind::unimplemented, "Kiln has no grouped or computed scales and zero points");
  }
  const Dims& dims = problem.dst().tensor.dims;
  const Tensor values{type_named(entry.type), masked_dims(dims, entry.mask)};
  problem.operands.push_back({slot, values, entry.value ? constant_fill(*entry.value) : made_up});
  return {withhold_dims(values, withheld & entry.mask)};
}

Problem describe(const Case& bench_case, Purpose purpose) {
  const Dims& dims = bench_case.descriptor().tensors[0];
  const Tensor src = make_tensor(bench_case["sdt"], dims, bench_case["stag"], bench_case.field("strides", 0));
  const Tensor dst = make_tensor(bench_case["ddt"], dims, bench_case["dtag"], bench_case.field("strides", 1));
  const auto withheld = static_cast<uint32_t>(parse_integer(bench_case["runtime-dim-mask"]));
  require_defaults(bench_case, "oflag");

  Problem problem;
  problem.operands.push_back({Slot::src, src, source_fill(src.type, dst.type, purpose)});
  Reorder reorder{.src = withhold_dims(src, withheld),
                  .dst = withhold_dims(dst, withheld),
                  .post_ops = add_outputs(problem, bench_case, purpose, dst, withheld)};
  for (const QuantizationEntry& entry : parse_scales(bench_case["attr-scales"])) {
    if (entry.policy == "per_oc") throw UsageError("a reorder's scales cannot be per_oc; say per_dim_0 or per_dim_1");
    const bool of_src = entry.argument == "src";
    (of_src ? reorder.src_scales : reorder.dst_scales) =
        add_quantization(problem, entry, withheld, of_src ? Slot::src_scales : Slot::dst_scales, scale_fill());
  }
  for (const QuantizationEntry& entry : parse_zero_points(bench_case["attr-zero-points"])) {
    const bool of_src = entry.argument == "src";
    (of_src ? reorder.src_zero_points : reorder.dst_zero_points) =
        add_quantization(problem, entry, withheld, of_src ? Slot::src_zero_points : Slot::dst_zero_points,
                         zero_point_fill(type_named(entry.type)));
  }
  problem.description = reorder;
  return problem;
}

std::vector<Bounds> oracle(const Inputs& inputs) {
  const auto& reorder = std::get<Reorder>(inputs.problem().description);
  const std::vector<double>& src = inputs[Slot::src].values;
  const bool has_arithmetic = inputs.arrays().size() > 2 || !reorder.post_ops.empty();
  const bool through_f32 = has_arithmetic || (!is_integer(reorder.dst.type) && reorder.dst.type != f32);
  std::vector<Bounds> results(src.size());
  std::ranges::transform(src, results.begin(),
                         [&](double x) { return through_f32 ? rounded(exactly(x)) : exactly(x); });

  const auto apply = [&](Slot slot, Bounds (*step)(const Bounds&, double)) {
    if (const Array* operand = inputs.find(slot)) combine(results, inputs, *operand, step);
  };
  apply(Slot::src_zero_points, [](const Bounds& x, double zero) { return x + rounded(exactly(-zero)); });
  apply(Slot::src_scales, [](const Bounds& x, double scale) { return x * exactly(scale); });
  apply_post_ops(reorder.post_ops, inputs, results);
  apply(Slot::dst_scales, [](const Bounds& x, double scale) { return x / scale; });
  apply(Slot::dst_zero_points, [](const Bounds& x, double zero) { return x + rounded(exactly(zero)); });
  return results;
}

}  // namespace

Driver reorder_driver() {
  return {.name = "reorder",
          .form = "DIMS",
          .options = with_common_options(
              {{"sdt", "f32", parse_type_name, true},
               {"ddt", "f32", parse_type_name, true},
               {"stag", "abx", parse_definite_tag, true},
               {"dtag", "abx", parse_definite_tag, true},
               {.name = "strides", .default_value = ":", .parse = parse_stride_pair, .replaces = "stag:dtag"},
               {"oflag", "", parse_compensation},
               {"cross-engine", "none", parse_crossing}},
              {{"runtime-dim-mask", "0", parse_bit_mask}}),
          .csv_columns = "%sdt%,%ddt%,%stag%,%dtag%,%flags%",
          .why_invalid = why_invalid,
          .describe = describe,
          .oracle = oracle};
}

}  // namespace kiln::bench
