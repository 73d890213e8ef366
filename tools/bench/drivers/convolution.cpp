// --conv and --deconv.

#include "oracle/convolution.hpp"

#include <algorithm>

#include "data/numbers.hpp"
#include "drivers/backward.hpp"
#include "drivers/common.hpp"
#include "drivers/product_data.hpp"
#include "drivers/quantization.hpp"
#include "kiln/error.hpp"
#include "text.hpp"

namespace kiln::bench {
namespace {

constexpr std::string_view depthwise_prefix = "attr_post_op_dw_";

template <Mapping mapping>
std::string parse_convolution_algorithm(std::string_view text) {
  const std::string word = lower_case(text);
  if (mapping == Mapping::deconvolution) return parse_word(without_prefix(word, "deconvolution_"), "direct wino");
  return parse_word(without_prefix(word, "convolution_"), "direct wino auto");
}

template <bool has_groups>
uint32_t convolution_mask(const QuantizationEntry& entry, int /*rank*/) {
  if (entry.argument != "wei" || entry.policy.empty() || entry.mask == 0) return entry.mask;
  if (entry.policy == "per_oc") return has_groups ? 3 : 1;
  throw UsageError(fmt::format("a convolution's weights have no policy {}; say per_oc or a mask", entry.policy));
}

/// A case's attributes, shared out between its convolution and the one that a dw post-op adds.
struct Stages {
  explicit Stages(const Case& whole) : first(whole), second(whole) {
    const std::vector<PostOpEntry> entries = parse_post_ops(whole["attr-post-ops"]);
    const auto fused = std::ranges::find_if(entries, [](const PostOpEntry& entry) { return !entry.op; });
    if (fused == entries.end()) return;
    depthwise = fused->depthwise;
    const std::vector<std::string> post_ops = split_chain(whole["attr-post-ops"]);
    const auto place = post_ops.begin() + (fused - entries.begin());
    first.set("attr-post-ops", join({post_ops.begin(), place}, "+"));
    second.set("attr-post-ops", join({place + 1, post_ops.end()}, "+"));

    std::vector<std::string> earlier;
    std::vector<std::string> later;
    for (const std::string& entry : split_chain(whole["attr-scales"]))
      (entry.starts_with(depthwise_prefix) ? later : earlier).emplace_back(without_prefix(entry, depthwise_prefix));
    first.set("attr-scales", join(earlier, "+"));
    second.set("attr-scales", join(later, "+"));
    second.set("attr-zero-points", "");
    require_defaults(whole, "attr-dropout");
  }

  Case first, second;
  std::optional<DepthwiseEntry> depthwise;
};

/// Twice the multiply-adds, leaving out the taps in the padding.
double operations_of(const Dims& src, const Dims& dst, const Dims& weights, const Geometry& geometry, bool transposed) {
  const auto kernel = weights.end() - (std::ssize(src) - 2);
  double count = 2 * static_cast<double>(dst[0]) * static_cast<double>(dst[1]) * static_cast<double>(kernel[-1]);
  for (int axis = 0; axis + 2 < std::ssize(src); ++axis) {
    const int64_t windows = (transposed ? src : dst)[axis + 2];
    const int64_t length = (transposed ? dst : src)[axis + 2];
    const int64_t stride = geometry.strides[axis];
    int64_t inside = 0;
    for (int64_t tap = 0; tap < kernel[axis]; ++tap) {
      const int64_t start = tap * geometry.dilations[axis] - geometry.padding[axis];
      const auto windows_before = [&](int64_t position) {
        return std::clamp<int64_t>((position - start + stride - 1) / stride, 0, windows);
      };
      inside += windows_before(length) - windows_before(0);
    }
    count *= static_cast<double>(inside);
  }
  return count;
}

/// The depthwise convolution's source is at its type's telling magnitude already, so its weights are near 1.
Fill depthwise_fill(DataType type, Purpose purpose) {
  if (purpose == Purpose::timing) return timing_fill(type);
  return [format = format_of(type)](int64_t, Random& random) {
    const double magnitude = format.is_integer() ? random.whole(1, 3) : random.whole(1, 8) / 8;
    return format.is_signed() ? magnitude * random.sign() : magnitude;
  };
}

/// Makes the problem's destination that of a depthwise convolution, which reads what was the destination. As in oneDNN,
/// it has the first one's types of weights and bias, and whatever padding at the far end keeps every stride-th pixel.
Depthwise add_depthwise(Problem& problem, const Convolution& first, const Case& bench_case, const DepthwiseEntry& entry,
                        Purpose purpose, uint32_t withheld) {
  const Dims between = problem.dst().tensor.dims;
  const size_t axes = between.size() - 2;
  Depthwise depthwise{.weights = {first.weights.type, {between[1], 1, 1}, Layout::any()},
                      .bias = first.bias,
                      .geometry = {Dims(axes, entry.stride), Dims(axes, 1), Dims(axes, entry.padding)}};
  Dims dims = between;
  for (size_t axis = 2; axis < dims.size(); ++axis) {
    dims[axis] = (between[axis] + entry.stride - 1) / entry.stride;
    depthwise.weights.dims.push_back(entry.kernel);
    depthwise.geometry.padding_after.push_back((dims[axis] - 1) * entry.stride + entry.kernel - between[axis] -
                                               entry.padding);
  }
  const Tensor dst = make_tensor(entry.type, dims, bench_case["dtag"], bench_case.field("strides", 2));
  depthwise.dst = withhold_dims(dst, withheld);
  problem.operations += operations_of(between, dims, depthwise.weights.dims, depthwise.geometry, false);

  std::erase_if(problem.operands, [](const Operand& operand) { return operand.slot == Slot::dst; });
  depthwise.post_ops = add_outputs(problem, bench_case, purpose, dst, withheld);
  problem.operands.push_back(
      {Slot::depthwise_weights, depthwise.weights, depthwise_fill(depthwise.weights.type, purpose)});
  if (first.bias) problem.operands.push_back({Slot::depthwise_bias, *first.bias, operand_fill(first.bias->type)});

  Problem alone{.operands = {{Slot::weights, depthwise.weights}, {Slot::dst, dst}}};
  const Quantization quantization = add_quantization(alone, bench_case, convolution_mask<true>, {.dst = withheld});
  if (alone.scale_rule != ScaleRule::given)
    throw Error(Error::Kind::unimplemented, "Kiln computes no scales for this primitive");
  depthwise.weights_scales = quantization.weights_scales;
  depthwise.dst_scales = quantization.dst_scales;
  for (const auto& [own, slot] : {std::pair{Slot::weights_scales, Slot::depthwise_weights_scales},
                                  {Slot::dst_scales, Slot::depthwise_dst_scales}}) {
    if (const Operand* scales = alone.find(own)) problem.operands.emplace_back(*scales).slot = slot;
  }
  return depthwise;
}

std::string bias_type(const Case& bench_case) {
  if (!is_one_of(bench_case["dir"], "FWD_B BWD_WB")) return bench_case["bia-dt"];
  return bench_case.field("dt", 0) == "f64" ? "f64" : "f32";
}

Problem describe_convolution(Mapping mapping, const Case& whole, Purpose purpose) {
  const bool transposed = mapping == Mapping::deconvolution;
  const Stages stages(whole);
  const Case& bench_case = stages.first;
  const Descriptor& descriptor = bench_case.descriptor();
  const Dims src_dims = source_dims(bench_case);
  Dims dst_dims = descriptor.tensors[1];
  dst_dims[0] = src_dims[0];
  // Channels that the groups do not divide are passed on for the library to reject.
  const bool has_groups = descriptor.keys.contains("g");
  const int64_t groups = has_groups ? parse_integer(descriptor.keys.at("g")) : 1;
  Dims weights_dims = spatial_keys(descriptor, 'k');
  weights_dims.insert(weights_dims.begin(), {dst_dims[1] / groups, src_dims[1] / groups});
  if (has_groups) weights_dims.insert(weights_dims.begin(), groups);

  const auto tensor = [&](size_t index, const Dims& dims, const char* tag) {
    return make_tensor(bench_case.field("dt", index), dims, bench_case[tag], bench_case.field("strides", index));
  };
  const Tensor src = tensor(0, src_dims, "stag");
  const Tensor weights = tensor(1, weights_dims, "wtag");
  const Tensor dst =
      stages.depthwise ? make_tensor(bench_case.field("dt", 2), dst_dims, "any") : tensor(2, dst_dims, "dtag");
  const auto withheld = static_cast<uint32_t>(parse_integer(bench_case["runtime-dim-mask"]));

  Problem problem{.operands = {{Slot::src, src}, {Slot::weights, weights}}};
  Convolution convolution{.src = withhold_dims(src, withheld),
                          .weights = weights,
                          .dst = withhold_dims(dst, withheld),
                          .geometry = geometry_of(descriptor, mapping),
                          .transposed = transposed,
                          .algorithm = enumerator<Convolution::Algorithm>(bench_case["alg"], "direct wino auto"),
                          .post_ops = add_outputs(problem, bench_case, purpose, dst, withheld),
                          .quantization = add_quantization(
                              problem, bench_case, has_groups ? convolution_mask<true> : convolution_mask<false>,
                              {.src = withheld, .dst = withheld}),
                          .numerics = add_numerics(problem, bench_case)};
  if (const std::string type = bias_type(bench_case); type != "undef") {
    convolution.bias = make_tensor(type, {dst_dims[1]}, "a");
    problem.operands.push_back({Slot::bias, *convolution.bias, operand_fill(convolution.bias->type)});
  }
  problem.description = convolution;
  problem.operations = operations_of(src_dims, dst_dims, weights_dims, convolution.geometry, transposed);
  choose_product_data(problem, purpose);
  if (stages.depthwise) {
    std::get<Convolution>(problem.description).depthwise =
        add_depthwise(problem, convolution, stages.second, *stages.depthwise, purpose, withheld);
  }
  if (is_backward(whole)) turn_product_backward<Convolution>(problem, whole, purpose);
  return problem;
}

template <Mapping mapping>
Driver driver_for(std::string_view name) {
  return {.name = name,
          .form = "[gN][mbN]icNocN, and for each axis X of d h w: iXN[oXN]kXN[sXN][pXN][dXN]",
          .options = with_common_options(
              {direction_option("FWD_B"),
               {"dt", "f32:f32:f32", parse_types<3>},
               {"bia-dt", "undef", parse_type_name},
               {"stag", "any", parse_tag},
               {"wtag", "any", parse_tag},
               {"dtag", "any", parse_tag},
               {.name = "strides", .default_value = "::", .parse = parse_stride_lists<3>, .replaces = "stag:wtag:dtag"},
               {"alg", "direct", parse_convolution_algorithm<mapping>}},
              {batch_option(), run_time_option()}),
          .csv_columns = "%dir%,%sdt%,%stag%,%wtag%,%dtag%,%alg%",
          .why_invalid = never_invalid,
          .describe = [](const Case& bench_case,
                         Purpose purpose) { return describe_convolution(mapping, bench_case, purpose); },
          .oracle = convolution_results,
          .parse_descriptor = [](std::string_view text,
                                 std::string_view form) { return parse_images(text, form, mapping); }};
}

}  // namespace

Driver convolution_driver() { return driver_for<Mapping::convolution>("conv"); }
Driver deconvolution_driver() { return driver_for<Mapping::deconvolution>("deconv"); }

}  // namespace kiln::bench
