#include "drivers/backward.hpp"
#include "drivers/common.hpp"
#include "drivers/driver.hpp"
#include "drivers/product_data.hpp"
#include "drivers/quantization.hpp"
#include "input/tensors.hpp"
#include "oracle/product.hpp"
#include "text.hpp"

namespace kiln::bench {
namespace {

/// The descriptor's tensors are the source and the weights.
Descriptor parse_inner_product_descriptor(std::string_view text, std::string_view form) {
  Descriptor descriptor = parse_keyed(text, form);
  Dims weights = descriptor.tensors[0];
  weights[0] = parse_integer(descriptor.keys["oc"]);
  descriptor.tensors.push_back(weights);
  return descriptor;
}

uint32_t inner_product_mask(const QuantizationEntry& entry, int /*rank*/) {
  if (entry.argument != "wei" || entry.policy.empty() || entry.mask == 0) return entry.mask;
  if (entry.policy == "per_oc") return 1;
  throw UsageError(fmt::format("an inner product's weights have no policy {}; say per_oc or a mask", entry.policy));
}

Problem describe_inner_product(const Case& bench_case, Purpose purpose) {
  const Dims src_dims = source_dims(bench_case);
  const Dims& weights_dims = bench_case.descriptor().tensors[1];
  InnerProduct layer{.src = make_tensor(bench_case.field("dt", 0), src_dims, bench_case["stag"]),
                     .weights = make_tensor(bench_case.field("dt", 1), weights_dims, bench_case["wtag"]),
                     .dst = make_tensor(bench_case.field("dt", 2), {src_dims[0], weights_dims[0]}, bench_case["dtag"])};

  Problem problem{.operands = {{Slot::src, layer.src}, {Slot::weights, layer.weights}}};
  const auto withheld = static_cast<uint32_t>(parse_integer(bench_case["runtime-dim-mask"]));
  layer.post_ops = add_outputs(problem, bench_case, purpose, layer.dst, withheld);
  layer.quantization = add_quantization(problem, bench_case, inner_product_mask, {.src = withheld, .dst = withheld});
  layer.src = withhold_dims(layer.src, withheld);
  layer.dst = withhold_dims(layer.dst, withheld);
  layer.numerics = add_numerics(problem, bench_case);
  if (const std::string type = is_one_of(bench_case["dir"], "FWD_B BWD_WB") ? "f32" : bench_case["bia-dt"];
      type != "undef") {
    layer.bias = make_tensor(type, {weights_dims[0]}, "a");
    problem.operands.push_back({Slot::bias, *layer.bias, operand_fill(layer.bias->type)});
  }
  problem.description = layer;
  problem.operations = 2 * static_cast<double>(src_dims[0]);
  for (int64_t size : weights_dims) problem.operations *= static_cast<double>(size);
  choose_product_data(problem, purpose);
  if (is_backward(bench_case)) turn_product_backward<InnerProduct>(problem, bench_case, purpose);
  return problem;
}

}  // namespace

Driver inner_product_driver() {
  return {.name = "ip",
          .form = "[mbN]icN[idN][ihN][iwN]ocN",
          .options = with_common_options({direction_option("FWD_B"),
                                          {"dt", "f32:f32:f32", parse_types<3>},
                                          {"bia-dt", "undef", parse_type_name},
                                          {"stag", "any", parse_tag},
                                          {"wtag", "any", parse_tag},
                                          {"dtag", "any", parse_tag}},
                                         {batch_option(), run_time_option()}),
          .csv_columns = "%dir%,%sdt%,%stag%,%wtag%,%dtag%",
          .why_invalid = never_invalid,
          .describe = describe_inner_product,
          .oracle = product_results,
          .parse_descriptor = parse_inner_product_descriptor};
}

}  // namespace kiln::bench
