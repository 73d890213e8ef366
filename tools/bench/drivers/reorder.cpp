#include <algorithm>
#include <array>
#include <cmath>

#include "data/numbers.hpp"
#include "drivers/common.hpp"
#include "drivers/quantization.hpp"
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

/// Halfway between two neighbouring values of a float type.
double tie_of(const Format& format, Random& random) {
  const double steps = format.whole_range();
  return (random.whole(steps / 2, steps - 1) + 0.5) / steps * std::exp2(random.whole(-3, 8));
}

/// Ties, values that saturate, and full mantissas over many binades; in checks, every edge of every conversion too.
Fill reorder_source_fill(DataType src_type, DataType dst_type, Purpose purpose) {
  if (purpose == Purpose::timing) return timing_fill(src_type);
  static constexpr auto edges = std::to_array<double>(
      {NAN,        HUGE_VAL,       0,       0.5,       127.5,       128.5,         255.5,  65504,   65519,
       65520,      0x1p-24,        0x1p-25, 0x1.8p-24, 0x1.FFCp-15, 0x1.FFFFFEp30, 0x1p31, 0x1p32,  3e9,
       0x1.FEp127, 0x1.FFFFFEp127, 448,     464,       480,         57344,         61440,  0x1p-10, 0x1.8p-9,
       0x1p-17,    0.25,           7.5,     32767.5,   65535.5});
  return [src_type, src = format_of(src_type), dst = format_of(dst_type), extremes = purpose == Purpose::check](
             int64_t, Random& random) {
    if (src.bits <= 8 && src.is_integer()) return random.whole(src.lowest, src.highest);
    if (src.bits <= 8 && extremes) return decode(src_type, random.below(1 << src.bits));
    const double sign = random.chance(dst.is_signed() ? 0.5 : 0.9) ? 1 : -1;
    if (extremes && random.chance(1.0 / 16)) return sign * edges[random.below(edges.size())];
    if (random.chance(0.5)) return sign * random.whole(1, std::min(5 * dst.highest, 600.0)) / 4;
    if (src.is_integer())
      return sign * std::exp2(random.real(0, std::min(extremes ? src.bits : 16, 53) - (src.is_signed() ? 1 : 0)));
    if (!dst.is_integer() && random.chance(0.5)) return sign * tie_of(dst, random);
    // Other libraries' floats need not saturate.
    const double top = extremes || dst.is_integer() ? 12 : std::min(std::log2(dst.highest), 12.0);
    return sign * std::exp2(random.real(dst.is_integer() ? -2 : -16, top));
  };
}

std::string_view why_invalid_reorder(const Case& bench_case, std::string_view engine) {
  if (!bench_case.is_default("cross-engine")) {
    if (engine == "cpu") throw UsageError("--cross-engine needs --engine=gpu");
    return "a copy between engines, which in Kiln is not a reorder";
  }
  const bool has_sum = has_sum_post_op(bench_case);
  for (const QuantizationEntry& entry : parse_zero_points(bench_case["attr-zero-points"])) {
    if (entry.argument != "src" && entry.argument != "dst") continue;
    if (!is_integer_type_name(bench_case[entry.argument == "src" ? "sdt" : "ddt"])) return "a zero point on floats";
    if (entry.argument == "dst" && has_sum) return "a destination zero point with sum";
  }
  return "";
}

uint32_t reorder_mask(const QuantizationEntry& entry, int /*rank*/) { return entry.mask; }

void add_compensation(Problem& problem, Reorder& reorder, const std::string& flags, uint32_t withheld) {
  if (flags.empty()) return;
  for (const std::string& member : split(flags, '+')) {
    const std::vector<std::string> fields = split(member, ':');
    const bool is_s8s8 = lower_case(fields[0]) == "s8s8_comp";
    const Slot slot = is_s8s8 ? Slot::s8s8_compensation : Slot::zero_point_compensation;
    const auto mask = static_cast<uint32_t>(parse_integer(fields[1]));
    const Tensor sums{s32, masked_dims(problem.dst().tensor.dims, mask)};
    std::erase_if(problem.operands, [&](const Operand& earlier) { return earlier.slot == slot; });
    problem.operands.push_back({slot, sums});
    (is_s8s8 ? reorder.s8s8_compensation : reorder.zero_point_compensation) = withhold_dims(sums, withheld & mask);
  }
}

Problem describe_reorder(const Case& bench_case, Purpose purpose) {
  const Dims& dims = bench_case.descriptor().tensors[0];
  const Tensor src = make_tensor(bench_case["sdt"], dims, bench_case["stag"], bench_case.field("strides", 0));
  const Tensor dst = make_tensor(bench_case["ddt"], dims, bench_case["dtag"], bench_case.field("strides", 1));
  const auto withheld = static_cast<uint32_t>(parse_integer(bench_case["runtime-dim-mask"]));
  require_full_precision(bench_case);
  for (const QuantizationEntry& entry : parse_scales(bench_case["attr-scales"])) {
    if (entry.policy == "per_oc") throw UsageError("a reorder's scales cannot be per_oc; say per_dim_0 or per_dim_1");
    if (is_one_of(entry.policy, "mx dynamic_fp"))
      throw Error(Error::Kind::unimplemented, "Kiln's reorder computes no scales");
  }

  Problem problem{.operands = {{Slot::src, src, reorder_source_fill(src.type, dst.type, purpose)}}};
  const PostOps post_ops = add_outputs(problem, bench_case, purpose, dst, withheld);
  const Quantization quantization =
      add_quantization(problem, bench_case, reorder_mask, {.src = withheld, .dst = withheld});
  Reorder reorder{.src = withhold_dims(src, withheld),
                  .dst = withhold_dims(dst, withheld),
                  .src_scales = quantization.src_scales,
                  .dst_scales = quantization.dst_scales,
                  .src_zero_points = quantization.src_zero_points,
                  .dst_zero_points = quantization.dst_zero_points,
                  .post_ops = post_ops,
                  .rounding = add_numerics(problem, bench_case).rounding};
  add_compensation(problem, reorder, bench_case["oflag"], withheld);
  problem.description = reorder;
  return problem;
}

std::vector<Bounds> reorder_oracle(const Inputs& inputs) {
  const Problem& problem = inputs.problem();
  const auto& reorder = std::get<Reorder>(problem.description);
  const std::vector<double>& src = inputs[Slot::src].values;
  const Format& dst = format_of(reorder.dst.type);
  const bool through_f32 = reorder.src_scales || reorder.src_zero_points || reorder.rounding == Rounding::stochastic ||
                           (!dst.is_integer() && dst.bits < 32);
  std::vector<Bounds> results(src.size());
  std::ranges::transform(src, results.begin(),
                         [&](double x) { return through_f32 ? rounded(exactly(x)) : exactly(x); });

  const auto apply = [&](Slot slot, Bounds (*step)(const Bounds&, double)) {
    if (const Operand* operand = problem.find(slot)) combine(results, inputs, inputs[slot], step, operand->groups);
  };
  apply(Slot::src_zero_points, [](const Bounds& x, double zero) { return x + rounded(exactly(-zero)); });
  apply(Slot::src_scales, [](const Bounds& x, double scale) { return x * exactly(scale); });
  apply_post_ops(reorder.post_ops, inputs, results);
  return results;
}

}  // namespace

Driver reorder_driver() {
  return {.name = "reorder",
          .form = "DIMS",
          .options = with_common_options({{"sdt", "f32", parse_type_name, true},
                                          {"ddt", "f32", parse_type_name, true},
                                          {"stag", "abx", parse_definite_tag, true},
                                          {"dtag", "abx", parse_definite_tag, true},
                                          strides_option("stag:dtag"),
                                          {"oflag", "", parse_compensation},
                                          {"cross-engine", "none", parse_crossing}},
                                         {run_time_option()}),
          .csv_columns = "%sdt%,%ddt%,%stag%,%dtag%,%flags%",
          .why_invalid = why_invalid_reorder,
          .describe = describe_reorder,
          .oracle = reorder_oracle};
}

}  // namespace kiln::bench
