#include <algorithm>
#include <array>
#include <numeric>

#include "drivers/common.hpp"
#include "drivers/driver.hpp"
#include "drivers/product_data.hpp"
#include "drivers/quantization.hpp"
#include "input/tensors.hpp"
#include "kiln/error.hpp"
#include "oracle/product.hpp"
#include "text.hpp"

namespace kiln::bench {
namespace {

std::string parse_stride_triple(std::string_view text) { return parse_fields(text, 3, parse_strides); }
std::string parse_mask_pair(std::string_view text) { return parse_fields(text, 2, parse_bit_mask, true); }

std::string parse_encodings(std::string_view text) {
  return parse_fields(text.empty() ? "::" : text, 3, [](std::string_view part) {
    if (part.empty()) return std::string();
    const size_t plus = part.find('+');
    parse_word(part.substr(0, plus), "csr coo packed");
    if (plus != std::string_view::npos) parse_real(part.substr(plus + 1));
    return std::string(part);
  });
}

std::string parse_groups(std::string_view text) {
  if (text.empty()) return "";
  const std::vector<std::string> fields = split(text, ':');
  if (fields.size() < 3 || fields.size() > 4) throw UsageError("the form is DIM:GROUPS:SIZE+SIZE...[:MAX]");
  parse_integer(fields[0], 0, 1);
  parse_integer(fields[1], 1);
  for (const std::string& size : split(fields[2], '+')) parse_integer(size);
  return std::string(text);
}

std::string parse_optional_type(std::string_view text) { return text.empty() ? "undef" : parse_type_name(text); }

/// The weights of a grouped matmul have one dimension more than its source.
Descriptor parse_matmul_descriptor(std::string_view text, std::string_view form) {
  const std::vector<std::string> lists = split(text.substr(0, text.find('n')), ':');
  const bool is_grouped =
      lists.size() == 2 && std::ranges::count(lists[0], 'x') == 1 && std::ranges::count(lists[1], 'x') == 2;
  if (!is_grouped) return parse_dimension_lists(text, form);
  Descriptor descriptor = parse_dimension_lists(text.substr(lists[0].size() + 1), "GxKxN");
  descriptor.tensors.insert(descriptor.tensors.begin(), parse_dims(lists[0]));
  descriptor.text = fmt::format("{}:{}", to_string(descriptor.tensors[0]), descriptor.text);
  return descriptor;
}

/// The bits of a mask that stand for a tensor's matrix.
struct MatrixBits {
  explicit MatrixBits(size_t rank) : column(1U << (std::max<size_t>(rank, 2) - 1)), row(column / 2) {}
  uint32_t column, row;
};

Withheld withheld_by(const Case& bench_case) {
  const auto mask = [&](size_t index) {
    const MatrixBits bits(bench_case.descriptor().tensors[index].size());
    return static_cast<uint32_t>(parse_integer(bench_case.field("runtime_dims_masks", index))) % (2 * bits.column);
  };
  const MatrixBits bits(bench_case.descriptor().tensors[0].size());
  return {mask(0), mask(1), (mask(0) & ~bits.column) | (mask(1) & ~bits.row)};
}

std::string_view why_invalid_matmul(const Case& bench_case, std::string_view /*engine*/) {
  const Withheld withheld = withheld_by(bench_case);
  const auto [column, row] = MatrixBits(bench_case.descriptor().tensors[0].size());
  const bool agree = ((withheld.src ^ withheld.weights) & (row - 1)) == 0 &&
                     ((withheld.src & column) == 0) == ((withheld.weights & row) == 0);
  if (!agree && bench_case.is_default("grouped")) return "run-time masks that disagree about K or a batch dimension";
  const std::array masks = {withheld.src, withheld.weights, withheld.dst};
  const std::array tags = {"stag", "wtag", "dtag"};
  for (size_t i = 0; i < masks.size(); ++i) {
    const bool is_any = bench_case[tags[i]] == "any" && bench_case.field("strides", i).empty();
    if (masks[i] != 0 && is_any) return "run-time dimensions in a tensor whose tag is any";
  }
  return "";
}

uint32_t matmul_mask(const QuantizationEntry& entry, int rank) {
  const auto [column, row] = MatrixBits(rank);
  if (is_one_of(entry.policy, "per_oc per_dim_1")) return column;
  if (entry.policy == "per_ocic") return column | row;
  if (entry.policy.starts_with("per_dim")) {
    throw UsageError(fmt::format("a matmul has no policy {}; say per_oc, per_ocic or a mask", entry.policy));
  }
  return entry.mask;
}

Dims product_dims(const Dims& src, const Dims& weights, bool is_grouped) {
  const auto reject = [](const char* message) { throw Error(Error::Kind::invalid_argument, message); };
  if (src.size() < 2) reject("a matrix needs two dimensions");
  if (is_grouped && (src.size() != 2 || weights.size() != 3)) reject("with --grouped a problem has the form MxK:GxKxN");
  if (!is_grouped && weights.size() != src.size()) reject("weights of a higher rank than src's need --grouped");
  Dims dst = src;
  dst.back() = weights.back();
  for (size_t axis = 0; axis + 2 < dst.size(); ++axis) {
    if (dst[axis] == 1) dst[axis] = weights[axis];
  }
  return dst;
}

Operand group_ends(const Case& bench_case, int64_t rows, int64_t matrices) {
  std::vector<double> ends;
  for (const std::string& size : split(bench_case.field("grouped", 2), '+'))
    ends.push_back(static_cast<double>(parse_integer(size)));
  std::partial_sum(ends.begin(), ends.end(), ends.begin());
  if (parse_integer(bench_case.field("grouped", 1)) != matrices || std::ssize(ends) != matrices ||
      ends.back() != static_cast<double>(rows)) {
    throw Error(Error::Kind::invalid_argument, fmt::format("--grouped={} must give {} sizes that add up to {}",
                                                           bench_case["grouped"], matrices, rows));
  }
  return {Slot::group_ends, {s32, {matrices}}, [ends](int64_t position, Random&) { return ends[position]; }};
}

Problem describe_matmul(const Case& bench_case, Purpose purpose) {
  require_defaults(bench_case, "encoding");
  const bool is_grouped = !bench_case.is_default("grouped");
  if (is_grouped && parse_integer(bench_case.field("grouped", 0)) != 0) {
    throw Error(Error::Kind::unimplemented, "Kiln's grouped matmul cuts M, not K");
  }
  const Dims& src_dims = bench_case.descriptor().tensors[0];
  const Dims& weights_dims = bench_case.descriptor().tensors[1];
  const Dims dst_dims = product_dims(src_dims, weights_dims, is_grouped);
  const auto tensor = [&](size_t index, const Dims& dims, const char* tag) {
    return make_tensor(bench_case.field("dt", index), dims, bench_case[tag], bench_case.field("strides", index));
  };
  const Tensor src = tensor(0, src_dims, "stag");
  const Tensor weights = tensor(1, weights_dims, "wtag");
  const Tensor dst = tensor(2, dst_dims, "dtag");

  Problem problem{.operands = {{Slot::src, src}, {Slot::weights, weights}}};
  const Withheld withheld = withheld_by(bench_case);
  Matmul matmul{.src = withhold_dims(src, withheld.src),
                .weights = withhold_dims(weights, withheld.weights),
                .dst = withhold_dims(dst, withheld.dst),
                .post_ops = add_outputs(problem, bench_case, purpose, dst, withheld.dst),
                .quantization = add_quantization(problem, bench_case, matmul_mask, withheld),
                .numerics = add_numerics(problem, bench_case)};
  if (!bench_case.is_default("quantize-src")) matmul.quantization.quantize_src = type_named(bench_case["quantize-src"]);
  if (!bench_case.is_default("bia-dt")) {
    const auto mask = static_cast<uint32_t>(parse_integer(bench_case["bia_mask"]));
    const Dims dims = is_grouped ? Dims{weights_dims[0], weights_dims[2]} : masked_dims(dst_dims, mask);
    const Tensor bias = make_tensor(bench_case["bia-dt"], dims, "abx");
    problem.operands.push_back({Slot::bias, bias, operand_fill(bias.type)});
    matmul.bias = withhold_dims(bias, is_grouped ? 0 : withheld.dst & mask);
  }
  if (is_grouped) problem.operands.push_back(group_ends(bench_case, src_dims[0], weights_dims[0]));
  problem.description = is_grouped ? Description(product_as<GroupedMatmul>(matmul)) : matmul;
  problem.operations = 2 * static_cast<double>(src_dims.back());
  for (int64_t size : dst_dims) problem.operations *= static_cast<double>(size);
  choose_product_data(problem, purpose);
  return problem;
}

}  // namespace

Driver matmul_driver() {
  return {.name = "matmul",
          .form = "[Bx]MxK:[Bx]KxN",
          .options = with_common_options(
              {{"dt", "f32:f32:f32", parse_types<3>},
               {"stag", "any", parse_tag},
               {"wtag", "any", parse_tag},
               {"dtag", "any", parse_tag},
               {"encoding", "::", parse_encodings},
               {"grouped", "", parse_groups},
               {.name = "strides", .default_value = "::", .parse = parse_stride_triple, .replaces = "stag:wtag:dtag"},
               {"runtime_dims_masks", "0:0", parse_mask_pair}},
              {{.name = "bia-dt", .default_value = "undef", .parse = parse_type_name, .old_name = "bia_dt"},
               {.name = "bia_mask", .default_value = "2", .parse = parse_bit_mask, .needs = "bia-dt"},
               {"quantize-src", "undef", parse_optional_type}}),
          .csv_columns = "%sdt%,%stag%,%wtag%,%dtag%",
          .why_invalid = why_invalid_matmul,
          .describe = describe_matmul,
          .oracle = product_results,
          .parse_descriptor = parse_matmul_descriptor};
}

}  // namespace kiln::bench
