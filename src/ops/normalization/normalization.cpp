#include "kiln/normalization.hpp"

#include <algorithm>
#include <cmath>

#include "core/check.hpp"
#include "core/tensor_checks.hpp"
#include "ops/common/candidates.hpp"
#include "ops/families/normalize.hpp"
#include "tile/convert.hpp"

namespace kiln {
namespace {

using namespace ops;
using namespace tile;
using Kind = Normalization::Kind;

constexpr std::array<std::string_view, 4> operations{"layer norm", "rms norm", "group norm", "batch norm"};

Field average(Lines& lines, const Field& x) {
  return [sum = lines.fold(Reducer::sum, x), length = lines.length()](const Block& at) { return sum(at) / length; };
}

/// What is summed is the distance from one element. So rounding errors follow the line's spread rather than its
/// level, and the mean of equal elements is exact.
Field mean_by(const std::function<Field(const Field&)>& average, const Field& x, const Field& sample) {
  const Field rest = average([&](const Block& at) { return x(at) - sample(at); });
  return [=](const Block& at) { return sample(at) + rest(at); };
}

Field mean_of(Lines& lines, const Field& x) {
  return mean_by([&](const Field& field) { return average(lines, field); }, x, lines.sample());
}

/// From the deviations, since the mean square less the squared mean would cancel.
Field variance_of(Lines& lines, const Field& deviations) {
  return average(lines,
                 map_field(deviations, [](const Tile& deviation, const Block&) { return deviation * deviation; }));
}

/// The variance within the parts, plus that between them.
Statistics merge(Lines& lines, const Statistics& parts, const Field& lengths, double whole_length) {
  const auto weighted = [&](const Field& field) -> Field {
    const Field sum = lines.fold(Reducer::sum, [&](const Block& at) { return field(at) * lengths(at); });
    return [=](const Block& at) { return sum(at) / whole_length; };
  };
  const Field mean = mean_by(weighted, parts.center, lines.sample());
  return {mean, weighted([&](const Block& at) {
            const Tile gap = parts.center(at) - mean(at);
            return fma(gap, gap, parts.spread(at));
          })};
}

Recipe recipe_for(const Normalization& normalization, double line_length) {
  const bool has_mean = normalization.kind != Kind::rms;
  const auto result = [epsilon = normalization.epsilon](const Tile& deviation, const Tile& variance, const Space& space,
                                                        const Block& at) {
    const auto load = [&](int slot) { return convert_to(space.view(slot).unchanging().load(at), deviation.type()); };
    const Tile factor = 1 / sqrt(variance + epsilon);
    if (!space.has(slot::weights))
      return space.has(slot::bias) ? fma(deviation, factor, load(slot::bias)) : deviation * factor;
    const Tile weight = factor * load(slot::weights);
    return space.has(slot::bias) ? fma(deviation, weight, load(slot::bias)) : deviation * weight;
  };
  return {.center = has_mean ? mean_of : nullptr,
          .deviation = [=](const Tile& x, const Tile& mean) { return has_mean ? x - mean : x; },
          .spread = variance_of,
          .merge = [=](Lines& lines, const Statistics& parts,
                       const Field& lengths) { return merge(lines, parts, lengths, line_length); },
          .result = result,
          .cycles = 0.4};
}

void check_dims(std::string_view operation, std::string_view name, const Tensor& tensor, const Dims& wanted,
                const Tensor& src) {
  check_tensor(operation, name, tensor);
  if (tensor.dims == wanted) return;
  reject("{}: {} is {}, but src is {}; it must be {}", operation, name,
         tensor.rank() == 0 ? "a scalar" : to_string(tensor.dims), to_string(src.dims),
         wanted.empty() ? "a scalar" : to_string(wanted));
}

/// Says which elements share their statistics.
void find_lines(Normalize& normalize, const Normalization& normalization) {
  const std::string_view operation = normalize.operation;
  const Tensor& src = normalize.src;
  if (normalization.kind != Kind::group && normalization.groups != 1)
    reject("{}: groups is {}; only a group norm has other than 1", operation, normalization.groups);
  if (normalization.kind <= Kind::rms) {
    if (src.rank() == 0) reject("{}: src is a scalar; it needs an axis to normalise along", operation);
    normalize.kept = first_axes(src.rank() - 1);
    return;
  }
  if (src.rank() < 2) reject("{}: src has rank {}; it must be samples x channels x any others", operation, src.rank());
  if (src.has_run_time_dims())
    fail(Error::Kind::unimplemented, "{}: src is {}; run-time dimensions are not supported", operation,
         to_string(src.dims));
  normalize.kept = normalization.kind == Kind::batch ? std::vector{1} : std::vector{0, 1};
  if (normalization.kind == Kind::batch) return;
  if (normalization.groups < 1 || src.dims[1] % normalization.groups != 0)
    reject("{}: groups is {}, but src has {} channels; it must be positive and divide them", operation,
           normalization.groups, src.dims[1]);
  normalize.group = std::max<int64_t>(1, src.dims[1] / normalization.groups);
}

void check_statistics(const Normalize& normalize, const Normalization& normalization) {
  const std::string_view operation = normalize.operation;
  if (!normalization.statistics) {
    if (normalization.statistics_are_given)
      reject("{}: statistics_are_given is set, but statistics describes none", operation);
    return;
  }
  const Tensor& statistics = *normalization.statistics;
  Dims wanted;
  for (const int dim : normalize.kept) wanted.push_back(normalize.src.dims[dim]);
  if (normalization.kind == Kind::group) wanted.back() = normalization.groups;
  check_dims(operation, "statistics", statistics, wanted, normalize.src);
  if (normalization.statistics_are_given) return;
  check_no_self_overlap(operation, "statistics", statistics);
  if (!statistics.layout.blocks().empty()) {
    fail(Error::Kind::unimplemented, "{}: the layout of statistics is {}; to be written, it must have no blocks",
         operation, to_string(statistics.layout));
  }
}

}  // namespace

std::vector<Candidate> ranked(const Normalization& normalization, const Device& device, const PlanOptions& options) {
  if (normalization.kind > Kind::batch)
    reject("normalization: kind is {}; it must be one of Normalization::Kind", static_cast<int>(normalization.kind));
  const std::string_view operation = operations[static_cast<size_t>(normalization.kind)];
  const Tensor& src = normalization.src;
  Normalize normalize{.operation = operation,
                      .src = src,
                      .dst = normalization.dst,
                      .statistics = normalization.statistics,
                      .statistics_are_given = normalization.statistics_are_given,
                      .src_scales = normalization.src_scales,
                      .dst_scales = normalization.dst_scales,
                      .post_ops = normalization.post_ops};
  check_normalize(normalize);
  if (!(normalization.epsilon >= 0) || std::isinf(normalization.epsilon))
    reject("{}: epsilon is {}; it must be finite, and 0 or more", operation, normalization.epsilon);
  find_lines(normalize, normalization);
  check_statistics(normalize, normalization);

  const int channels = normalization.kind <= Kind::rms ? src.rank() - 1 : 1;
  const auto add = [&](int slot, std::string_view name, const std::optional<Tensor>& tensor) {
    if (!tensor) return;
    check_dims(operation, name, *tensor, {src.dims[channels]}, src);
    normalize.inputs.push_back({slot, *tensor, {channels}});
  };
  add(slot::weights, "weights", normalization.weights);
  add(slot::bias, "bias", normalization.bias);
  auto length = static_cast<double>(normalize.group);
  for (int dim = 0; dim < src.rank(); ++dim)
    length *= std::ranges::count(normalize.kept, dim) > 0 ? 1 : static_cast<double>(src.dims[dim]);
  normalize.recipe = recipe_for(normalization, length);
  return rank_normalize(std::move(normalize), device, options);
}

}  // namespace kiln
