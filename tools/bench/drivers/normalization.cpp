// --lnorm, --gnorm and --bnorm.

#include <algorithm>
#include <cmath>

#include "data/indexing.hpp"
#include "data/numbers.hpp"
#include "drivers/backward.hpp"
#include "drivers/common.hpp"
#include "oracle/post_ops.hpp"
#include "oracle/sets.hpp"
#include "text.hpp"

namespace kiln::bench {
namespace {

using Kind = Normalization::Kind;

constexpr float default_epsilon = 1.0F / 16;

/// Where a set's elements lie.
struct Cloud {
  double centre, radius;
};

/// In a check, every fourth set is so far from 0 that a mean of squares loses its variance.
Cloud cloud_of(int64_t set, const Format& format, Purpose purpose) {
  Random random(set);
  if (format.is_integer()) {
    const double radius = std::max(std::min(format.highest, 128.0) / std::exp2(random.whole(2, 4)), 1.0);
    return {std::round(radius * (format.is_signed() ? random.real(-2, 2) : random.real(1, 3))), radius};
  }
  const double radius = std::exp2(random.whole(-2, 2));
  const bool is_far = purpose == Purpose::check && set % 4 == 3;
  return {radius * (is_far ? std::sqrt(format.whole_range()) * random.sign() : random.real(-2, 2)), radius};
}

/// The first and last elements of a set stand out, so that dropping either shows.
Fill normalization_source_fill(DataType type, const Sets& sets, Purpose purpose) {
  if (purpose == Purpose::timing) return timing_fill(type);
  return [=, format = format_of(type)](int64_t position, Random& random) {
    const int64_t set = sets.set_of(position);
    const auto [centre, radius] = cloud_of(set, format, purpose);
    const bool is_last = position == sets.position(set, sets.size() - 1);
    if (is_last && purpose == Purpose::check && !format.is_integer() && set % 32 == 21)
      return set % 64 == 21 || format.bits <= 8 ? double{NAN} : HUGE_VAL;
    const bool stands_out = is_last || position == sets.position(set, 0);
    return centre + radius * (stands_out ? std::pow(sets.size(), 0.25) * random.real(0.5, 1) : random.real(-1, 1));
  };
}

/// Given statistics are near the source's own, but not so near that computing them would pass.
Fill statistic_fill(Slot slot, DataType src_type, Purpose purpose) {
  return [=, format = format_of(src_type)](int64_t set, Random& random) {
    const auto [centre, radius] = cloud_of(set, format, purpose);
    return slot == Slot::mean ? centre + radius * random.real(-0.5, 0.5) : radius * radius * random.real(0.1, 1);
  };
}

bool has_flag(const Case& bench_case, char flag) { return bench_case["flags"].find(flag) != std::string::npos; }

std::string parse_flags(std::string_view text, std::string_view letters) {
  if (text.find_first_not_of(letters) != std::string_view::npos)
    throw UsageError(fmt::format("'{}' has flags other than {}", text, letters));
  std::string flags(letters);
  std::erase_if(flags, [&](char letter) { return text.find(letter) == std::string_view::npos; });
  return flags;
}

/// A source's type or tag, or with `which` 1 the destination's.
std::string parse_one_or_two_types(std::string_view text) {
  const std::vector<std::string> types = split(parse_types<2>(text), ':');
  return types[0] == types[1] ? types[0] : join(types, ":");
}

std::string part_of(const Case& bench_case, std::string_view option, size_t which) {
  const std::vector<std::string> parts = split(bench_case[option], ':');
  return parts[std::min(which, parts.size() - 1)];
}

std::string_view why_invalid_normalization(const Case& bench_case, std::string_view /*engine*/) {
  return why_not_in_place(bench_case, part_of(bench_case, "dt", 0), part_of(bench_case, "dt", 1),
                          part_of(bench_case, "tag", 0), part_of(bench_case, "tag", 1));
}

/// The case with the post-ops that it stands for. The flags R and A are post-ops, and a layer norm's `per_oc` is its
/// last axis.
Case with_plain_post_ops(Case bench_case, Kind kind) {
  std::vector<std::string> chain;
  if (has_flag(bench_case, 'A'))
    chain.push_back(fmt::format("add:{}:per_tensor:{}", bench_case["dt"], bench_case["tag"]));
  if (has_flag(bench_case, 'A') || has_flag(bench_case, 'R')) chain.emplace_back("relu");
  for (const std::string& member : split_chain(bench_case["attr-post-ops"])) {
    std::vector<std::string> fields = split(member, ':');
    if (is_over_last_axis(kind) && fields.size() > 2 && lower_case(fields[2]) == "per_oc")
      fields[2] = std::to_string(1 << (bench_case.descriptor().tensors[0].size() - 1));
    if (!member.empty()) chain.push_back(join(fields, ":"));
  }
  bench_case.set("attr-post-ops", join(chain, "+"));
  return bench_case;
}

void add_parameters(Problem& problem, Normalization& norm, const Case& bench_case, const Sets& sets) {
  const Tensor tensor = make_tensor(bench_case["ss_dt"], {sets.channels.length}, "a");
  const auto add = [&](Slot slot) {
    problem.operands.push_back({slot, tensor, operand_fill(tensor.type)});
    return withhold_dims(tensor, norm.src.dims.back() == run_time ? 1 : 0);
  };
  if (has_flag(bench_case, 'C')) norm.weights = add(Slot::weights);
  if (has_flag(bench_case, 'H')) norm.bias = add(Slot::bias);
}

void add_statistics(Problem& problem, Normalization& norm, const Case& bench_case, Purpose purpose, const Sets& sets,
                    uint32_t withheld) {
  norm.statistics_are_given = has_flag(bench_case, 'G');
  if (!norm.statistics_are_given && bench_case["dir"] == "FWD_I") return;
  const Tensor tensor = make_tensor(norm.src.type == f64 ? "f64" : "f32", sets.dims,
                                    bench_case.has("stat_tag") ? bench_case["stat_tag"] : "abx");
  norm.statistics = withhold_dims(tensor, withheld);
  for (const Slot slot : {Slot::mean, Slot::variance}) {
    if (slot == Slot::mean && norm.kind == Kind::rms) continue;
    problem.operands.push_back(
        {slot, tensor,
         norm.statistics_are_given || is_backward(bench_case) ? statistic_fill(slot, norm.src.type, purpose) : Fill()});
  }
}

Problem describe_as(Kind kind, const Case& bench_case, Purpose purpose) {
  require_direction(bench_case, "BWD_D BWD_DW");
  purpose = finite_if_backward(bench_case, purpose);
  const auto tensor = [&](size_t which) {
    return make_tensor(part_of(bench_case, "dt", which), source_dims(bench_case), part_of(bench_case, "tag", which),
                       bench_case.field("strides", which));
  };
  const auto& keys = bench_case.descriptor().keys;
  const int64_t groups = keys.contains("g") ? parse_integer(keys.at("g")) : 1;
  const Tensor src = tensor(0);
  const Sets sets(kind, src.dims, groups);

  Problem problem;
  const Ends ends = add_ends(problem, with_plain_post_ops(bench_case, kind), purpose,
                             {Slot::src, src, normalization_source_fill(src.type, sets, purpose)}, tensor(1));
  const Quantization scales = add_scales(problem, bench_case, "src dst", ends);
  Normalization norm{.kind = kind,
                     .src = ends.src,
                     .dst = ends.dst,
                     .epsilon = keys.contains("eps") ? parse_real(keys.at("eps")) : default_epsilon,
                     .groups = groups,
                     .src_scales = scales.src_scales,
                     .dst_scales = scales.dst_scales,
                     .post_ops = ends.post_ops};
  add_parameters(problem, norm, bench_case, sets);
  add_statistics(problem, norm, bench_case, purpose, sets, ends.withheld);
  problem.description = norm;
  if (!is_backward(bench_case)) return problem;
  std::vector<Slot> kept{Slot::src, Slot::weights, Slot::mean, Slot::variance};
  std::vector<Slot> differentiated{Slot::src, Slot::post_op};
  if (!norm.post_ops.empty()) kept.push_back(Slot::dst);
  if (bench_case["dir"] == "BWD_DW") differentiated.insert(differentiated.end(), {Slot::weights, Slot::bias});
  turn_backward<Normalization>(problem, purpose, kept, differentiated);
  for (Operand& operand : problem.operands) {
    if (operand.slot == Slot::dst)
      operand.fill = [](int64_t, Random& random) { return std::max(random.real(-1, 1), 0.0); };
  }
  return problem;
}

/// A set's statistics, and how far a kernel's may be from them.
struct Moments {
  double mean = 0, variance = 0;
  double mean_error = 0, variance_error = 0;
};

Moments measure(std::span<const double> values, bool is_centred, const Precision& precision) {
  const double unit = precision.unit();
  const auto average = [&](auto term) {
    long double total = 0;
    for (const double x : values) total += term(x);
    return static_cast<double>(total / values.size());
  };
  // Besides the sum's roundings, there are two for the division by the count.
  const double roundings = precision.depth_of_sum(std::ssize(values)) + 2;
  Moments moments;
  if (is_centred) {
    moments.mean = average([](double x) { return x; });
    moments.mean_error = roundings * unit * average([](double x) { return std::abs(x); });
  }
  moments.variance = average([&](double x) { return (x - moments.mean) * (x - moments.mean); });
  // An error in the mean adds only its square. But the means of parts, when they are merged, each bring their error
  // into a product with a deviation.
  const double shift = moments.mean_error;
  moments.variance_error =
      (roundings + 3) * unit * moments.variance + shift * (2 * std::sqrt(moments.variance) + 2 * shift);
  return moments;
}

std::vector<Moments> moments_of(const Inputs& inputs, const Normalization& norm, const Sets& sets) {
  const Precision precision = precision_of(inputs.problem());
  const std::vector<double>& src = inputs[Slot::src].values;
  const bool is_centred = norm.kind != Kind::rms;
  std::vector<Moments> moments(sets.count);
#pragma omp parallel for if (src.size() > 1 << 14)
  for (int64_t set = 0; set < sets.count; ++set) {
    if (norm.statistics_are_given) {
      moments[set] = {is_centred ? inputs[Slot::mean].values[set] : 0, inputs[Slot::variance].values[set]};
      continue;
    }
    std::vector<double> values(sets.size());
    for (int64_t i = 0; i < sets.size(); ++i) values[i] = round_to(precision.type, src[sets.position(set, i)]);
    moments[set] = measure(values, is_centred, precision);
  }
  return moments;
}

Bounds variance_of(const Moments& moments) {
  Bounds variance = around(moments.variance, moments.variance_error);
  if (moments.variance >= 0) variance.low = std::max(variance.low, 0.0);
  return variance;
}

Bounds normalised(double x, const Moments& moments, double epsilon, double weight, double bias,
                  const Precision& precision) {
  const Bounds deviation = around(x - moments.mean, moments.mean_error);
  const Bounds factor =
      image(variance_of(moments), [&](double variance) { return weight / std::sqrt(variance + epsilon); });
  const Bounds scaled = image(deviation, [&](double a) { return image(factor, [&](double b) { return a * b; }); });
  // The reciprocal root is within 2 ULP. The deviation, the sum under the root, and the weight and its two products are
  // each rounded. A scale may be folded into the weight and the bias.
  return precision.rounded(image(
      scaled, [&](double y) { return around(y + bias, (10 * std::abs(y) + 2 * std::abs(bias)) * precision.unit()); }));
}

std::vector<Bounds> normalization_oracle(const Inputs& inputs) {
  const auto& norm = std::get<Normalization>(inputs.problem().description);
  const Precision precision = precision_of(inputs.problem());
  const Array& src = inputs[Slot::src];
  const Sets sets(norm.kind, src.dims, norm.groups);
  const std::vector<Moments> moments = moments_of(inputs, norm, sets);
  const Array* weights = inputs.find(Slot::weights);
  const Array* bias = inputs.find(Slot::bias);
  std::vector<Bounds> results(src.values.size());
#pragma omp parallel for if (results.size() > 1 << 12)
  for (int64_t position = 0; position < std::ssize(results); ++position) {
    const int64_t channel = sets.channels.index_of(position);
    results[position] = normalised(round_to(precision.type, src.values[position]), moments[sets.set_of(position)],
                                   norm.epsilon, weights != nullptr ? weights->values[channel] : 1,
                                   bias != nullptr ? bias->values[channel] : 0, precision);
  }
  scale_by(Slot::src_scales, inputs, results);
  return finished(std::move(results), norm.post_ops, inputs);
}

Expected statistics_oracle(const Inputs& inputs) {
  const auto& norm = std::get<Normalization>(inputs.problem().description);
  Expected expected;
  if (!norm.statistics || norm.statistics_are_given) return expected;
  const Sets sets(norm.kind, inputs[Slot::src].dims, norm.groups);
  for (const Moments& moments : moments_of(inputs, norm, sets)) {
    Bounds mean = around(moments.mean, moments.mean_error);
    // Merging the means of parts subtracts them.
    mean.nan |= std::isinf(moments.mean);
    if (norm.kind != Kind::rms) expected[Slot::mean].push_back(stored_as(norm.statistics->type, mean));
    expected[Slot::variance].push_back(stored_as(norm.statistics->type, variance_of(moments)));
  }
  return expected;
}

/// One tag leaves a layer norm's destination open.
std::string parse_layer_tags(std::string_view text) {
  return text.find(':') == std::string_view::npos ? parse_tag(text) + ":any" : parse_tags<2>(text);
}

}  // namespace

Driver layer_norm_driver() {
  return {
      .name = "lnorm",
      .form = "DIMS",
      .options = with_common_options({direction_option(),
                                      {"dt", "f32:f32", parse_types<2>},
                                      {"tag", "abx:any", parse_layer_tags},
                                      strides_option("tag:tag"),
                                      {"stat_tag", "any", parse_tag},
                                      {"ss_dt", "f32", parse_type_name},
                                      {"flags", "", [](std::string_view text) { return parse_flags(text, "GCHM"); }}},
                                     {in_place_option(), run_time_option()}),
      .csv_columns = "%dir%,%dt%,%tag%,%stat_tag%,%flags%",
      .why_invalid = why_invalid_normalization,
      .describe =
          [](const Case& bench_case, Purpose purpose) {
            return describe_as(has_flag(bench_case, 'M') ? Kind::rms : Kind::layer, bench_case, purpose);
          },
      .oracle = normalization_oracle,
      .side_oracle = statistics_oracle};
}

Driver group_norm_driver() {
  return {
      .name = "gnorm",
      .form = "gN[mbN]icN[idN][ihN][iwN][epsN]",
      .options = with_common_options(
          {direction_option(),
           {"dt", "f32:f32", parse_types<2>},
           {"tag", "abx:any", [](std::string_view text) { return parse_fields(text, 2, parse_tag, true); }},
           strides_option("tag:tag"),
           {"flags", "", [](std::string_view text) { return parse_flags(text, "GCH"); }},
           batch_option()},
          {in_place_option(), {"ss_dt", "f32", parse_type_name}}),
      .csv_columns = "%dir%,%dt%,%tag%,%flags%",
      .why_invalid = why_invalid_normalization,
      .describe = [](const Case& bench_case, Purpose purpose) { return describe_as(Kind::group, bench_case, purpose); },
      .oracle = normalization_oracle,
      .parse_descriptor = parse_keyed,
      .side_oracle = statistics_oracle};
}

Driver batch_norm_driver() {
  return {
      .name = "bnorm",
      .form = "[mbN]icN[idN][ihN][iwN][epsN]",
      .options = with_common_options({direction_option(),
                                      {"dt", "f32", parse_one_or_two_types},
                                      {"tag", "abx", parse_tag},
                                      strides_option("tag:tag"),
                                      {"flags", "", [](std::string_view text) { return parse_flags(text, "GCHRA"); }},
                                      batch_option()},
                                     {in_place_option(), {"ss_dt", "f32", parse_type_name}}),
      .csv_columns = "%dir%,%dt%,%tag%,%flags%",
      .why_invalid = why_invalid_normalization,
      .describe = [](const Case& bench_case, Purpose purpose) { return describe_as(Kind::batch, bench_case, purpose); },
      .oracle = normalization_oracle,
      .parse_descriptor = parse_keyed,
      .side_oracle = statistics_oracle};
}

}  // namespace kiln::bench
