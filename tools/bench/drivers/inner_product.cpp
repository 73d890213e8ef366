#include <algorithm>
#include <map>

#include "drivers/driver.hpp"
#include "drivers/product_data.hpp"
#include "drivers/quantization.hpp"
#include "input/tensors.hpp"
#include "kiln/error.hpp"
#include "oracle/product.hpp"
#include "text.hpp"

namespace kiln::bench {
namespace {

std::string parse_types(std::string_view text) { return parse_fields(text, 3, parse_type_name, true); }
std::string parse_batch(std::string_view text) { return std::to_string(parse_integer(text)); }

std::string parse_direction(std::string_view text) {
  std::string word = parse_word(text, "fwd_b fwd_d fwd_i bwd_d bwd_w bwd_wb bwd_dw");
  for (char& letter : word) letter = letter == '_' ? letter : static_cast<char>(letter - 'a' + 'A');
  return word;
}

using Sizes = std::map<std::string, int64_t, std::less<>>;

Sizes parse_keys(std::string_view text, std::string_view form) {
  Sizes sizes;
  while (!text.empty()) {
    const std::string_view key = text.substr(0, 2);
    const size_t end = std::min(text.find_first_not_of("0123456789", key.size()), text.size());
    if (!is_one_of(key, "mb ic oc id ih iw") || end == key.size())
      throw UsageError(fmt::format("a problem has the form {}", form));
    sizes[std::string(key)] = parse_integer(text.substr(2, end - 2));
    text = without_prefix(text.substr(end), "_");
  }
  return sizes;
}

/// A lone `id` or `ih` stands for the faster axes too.
void complete_spatial(Sizes& sizes) {
  if (sizes.contains("id") && sizes.contains("ih") != sizes.contains("iw"))
    throw UsageError("id needs both ih and iw, or neither");
  if (sizes.contains("id")) sizes.emplace("ih", sizes["id"]);
  if (sizes.contains("ih")) sizes.emplace("iw", sizes["ih"]);
}

/// The descriptor's tensors are the source and the weights.
Descriptor parse_descriptor(std::string_view text, std::string_view form) {
  const size_t name = std::min(text.find('n'), text.size());
  Sizes sizes = parse_keys(text.substr(0, name), form);
  if (!sizes.contains("ic") || !sizes.contains("oc")) throw UsageError(fmt::format("a problem has the form {}", form));
  complete_spatial(sizes);
  sizes.emplace("mb", 2);

  Descriptor descriptor{.tensors = {{sizes["mb"]}, {sizes["oc"]}},
                        .text = fmt::format("mb{}", sizes["mb"]),
                        .name = std::string(text.substr(std::min(name + 1, text.size())))};
  for (const char* key : {"ic", "id", "ih", "iw"}) {
    if (!sizes.contains(key)) continue;
    for (Dims& dims : descriptor.tensors) dims.push_back(sizes[key]);
    descriptor.text += fmt::format("{}{}", key, sizes[key]);
  }
  descriptor.text += fmt::format("oc{}", sizes["oc"]);
  return descriptor;
}

std::string_view why_invalid(const Case& /*bench_case*/, std::string_view /*engine*/) { return ""; }

uint32_t mask_of(const QuantizationEntry& entry, int /*rank*/) {
  if (entry.argument != "wei" || entry.policy.empty() || entry.mask == 0) return entry.mask;
  if (entry.policy == "per_oc") return 1;
  throw UsageError(fmt::format("an inner product's weights have no policy {}; say per_oc or a mask", entry.policy));
}

Problem describe(const Case& bench_case, Purpose purpose) {
  if (bench_case["dir"].starts_with("BWD"))
    throw Error(Error::Kind::unimplemented, "Kiln has no backward inner product");
  Dims src_dims = bench_case.descriptor().tensors[0];
  const Dims& weights_dims = bench_case.descriptor().tensors[1];
  if (!bench_case.is_default("mb")) src_dims[0] = parse_integer(bench_case["mb"]);
  InnerProduct layer{.src = make_tensor(bench_case.field("dt", 0), src_dims, bench_case["stag"]),
                     .weights = make_tensor(bench_case.field("dt", 1), weights_dims, bench_case["wtag"]),
                     .dst = make_tensor(bench_case.field("dt", 2), {src_dims[0], weights_dims[0]}, bench_case["dtag"])};

  Problem problem{.operands = {{Slot::src, layer.src}, {Slot::weights, layer.weights}}};
  layer.post_ops = add_outputs(problem, bench_case, purpose, layer.dst);
  layer.quantization = add_quantization(problem, bench_case, mask_of);
  layer.numerics = add_numerics(problem, bench_case);
  if (const std::string type = bench_case["dir"] == "FWD_B" ? "f32" : bench_case["bia-dt"]; type != "undef") {
    layer.bias = make_tensor(type, {weights_dims[0]}, "a");
    problem.operands.push_back({Slot::bias, *layer.bias, operand_fill(layer.bias->type)});
  }
  problem.description = layer;
  problem.operations = 2 * static_cast<double>(src_dims[0]);
  for (int64_t size : weights_dims) problem.operations *= static_cast<double>(size);
  choose_product_data(problem, purpose);
  return problem;
}

}  // namespace

Driver inner_product_driver() {
  return {.name = "ip",
          .form = "[mbN]icN[idN][ihN][iwN]ocN",
          .options = with_common_options({{"dir", "FWD_B", parse_direction},
                                          {"dt", "f32:f32:f32", parse_types},
                                          {"bia-dt", "undef", parse_type_name},
                                          {"stag", "any", parse_tag},
                                          {"wtag", "any", parse_tag},
                                          {"dtag", "any", parse_tag}},
                                         {{"mb", "0", parse_batch}}),
          .csv_columns = "%dir%,%sdt%,%stag%,%wtag%,%dtag%",
          .why_invalid = why_invalid,
          .describe = describe,
          .oracle = product_results,
          .parse_descriptor = parse_descriptor};
}

}  // namespace kiln::bench
