// --concat and --shuffle.

#include <algorithm>

#include "data/indexing.hpp"
#include "data/numbers.hpp"
#include "drivers/backward.hpp"
#include "drivers/common.hpp"
#include "input/attributes.hpp"
#include "kiln/error.hpp"
#include "oracle/post_ops.hpp"
#include "text.hpp"

namespace kiln::bench {
namespace {

Descriptor parse_sources(std::string_view text, std::string_view /*form*/) {
  const size_t count = split(text.substr(0, text.find('n')), ':').size();
  return parse_dimension_lists(text, join(std::vector<std::string>(count, "SRC"), ":"));
}

/// An axis out of range is passed on for the library to reject.
Dims joined_dims(const std::vector<Dims>& sources, int axis) {
  Dims dims = sources[0];
  const std::optional<size_t> place = place_of_axis(axis, dims);
  for (size_t i = 1; place && i < sources.size(); ++i)
    dims[*place] += std::min(sources[i][*place], INT64_MAX - dims[*place]);
  return dims;
}

std::vector<float> scales_of(const Case& bench_case, size_t count) {
  std::vector<float> scales;
  for (const QuantizationEntry& entry : parse_scales(bench_case["attr-scales"])) {
    const size_t source = entry.argument.starts_with("msrc") ? parse_integer(entry.argument.substr(4)) : count;
    if (source >= count) {
      throw Error(
          Error::Kind::invalid_argument,
          fmt::format("this primitive has no scales for {}, but only for msrc0 to msrc{}", entry.argument, count - 1));
    }
    if (!entry.value) throw Error(Error::Kind::unimplemented, "Kiln's concat has one scale for each source");
    scales.resize(count, 1);
    scales[source] = static_cast<float>(round_to(type_named(entry.type), *entry.value));
  }
  return scales;
}

Problem describe_concat(const Case& bench_case, Purpose purpose) {
  const std::vector<Dims>& dims = bench_case.descriptor().tensors;
  const int axis = axis_of(bench_case);
  Problem problem;
  const ManyToOne tensors = add_sources(problem, bench_case, purpose, dims, joined_dims(dims, axis));
  problem.description =
      Concat{tensors.sources, tensors.dst, axis, scales_of(bench_case, dims.size()), tensors.post_ops};
  return problem;
}

std::vector<Bounds> concat_oracle(const Inputs& inputs) {
  const auto& concat = std::get<Concat>(inputs.problem().description);
  const Precision precision = precision_of(inputs.problem());
  const Lines joined(concat.dst.dims, concat.axis);
  std::vector<Bounds> results(count_of(concat.dst.dims));
  int64_t start = 0;
  for (size_t source = 0; source < concat.sources.size(); ++source) {
    const Array& array = *inputs.find(Slot::source, source);
    const Lines lines(array.dims, concat.axis);
    const bool is_copied = concat.scales.empty() && concat.sources[source].type == concat.dst.type;
    const Bounds scale = exactly(concat.scales.empty() ? 1 : concat.scales[source]);
    for (int64_t position = 0; position < std::ssize(array.values); ++position) {
      const double x = array.values[position];
      results[joined.position(lines.line_of(position), start + lines.index_of(position))] =
          is_copied ? exactly(x) : precision.product(precision.loaded(x), scale);
    }
    start += lines.length;
  }
  return finished(std::move(results), concat.post_ops, inputs);
}

Problem describe_shuffle(const Case& bench_case, Purpose purpose) {
  require_direction(bench_case, "BWD_D");
  require_defaults(bench_case, "attr-scales");
  const auto tensor = [&](size_t which) {
    return make_tensor(bench_case["dt"], source_dims(bench_case), bench_case["tag"],
                       bench_case.field("strides", which));
  };
  const Tensor src = tensor(0);
  Problem problem;
  const Ends ends =
      add_ends(problem, bench_case, purpose, {Slot::src, src, element_fill(src.type, INT64_MAX, purpose)}, tensor(1));
  problem.description =
      Shuffle{ends.src, ends.dst, axis_of(bench_case), parse_integer(bench_case["group"]), ends.post_ops};
  if (is_backward(bench_case)) turn_backward<Shuffle>(problem, purpose, {});
  return problem;
}

std::vector<Bounds> shuffle_oracle(const Inputs& inputs) {
  const auto& shuffle = std::get<Shuffle>(inputs.problem().description);
  const std::vector<double>& src = inputs[Slot::src].values;
  const Lines lines(shuffle.src.dims, shuffle.axis);
  std::vector<Bounds> results(src.size());
  for (int64_t position = 0; position < std::ssize(src); ++position) {
    const int64_t index = lines.index_of(position);
    const int64_t moved = index % shuffle.group_size * (lines.length / shuffle.group_size) + index / shuffle.group_size;
    results[lines.position(lines.line_of(position), moved)] = exactly(src[position]);
  }
  return finished(std::move(results), shuffle.post_ops, inputs);
}

}  // namespace

Driver concat_driver() {
  return {.name = "concat",
          .form = "SRC0[:SRC1...]",
          .options = with_common_options({{"sdt", "f32", parse_each<parse_type_name>},
                                          {"ddt", "f32", parse_type_name},
                                          {"stag", "abx", parse_each<parse_tag>},
                                          {"dtag", "undef", parse_tag},
                                          {"strides", "", parse_each<parse_strides>},
                                          axis_option()}),
          .csv_columns = "%sdt%,%ddt%,%stag%,%dtag%,%axis%",
          .why_invalid = never_invalid,
          .describe = describe_concat,
          .oracle = concat_oracle,
          .parse_descriptor = parse_sources};
}

Driver shuffle_driver() {
  return {.name = "shuffle",
          .form = "DIMS",
          .options = with_common_options({direction_option(),
                                          {"dt", "f32", parse_type_name},
                                          {"tag", "abx", parse_tag},
                                          strides_option("tag:tag"),
                                          {"group", "1", parse_count},
                                          axis_option()}),
          .csv_columns = "%dir%,%dt%,%tag%,%group%,%axis%",
          .why_invalid = never_invalid,
          .describe = describe_shuffle,
          .oracle = shuffle_oracle};
}

}  // namespace kiln::bench
