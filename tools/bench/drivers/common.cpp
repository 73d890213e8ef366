#include "drivers/common.hpp"

#include <algorithm>

#include "data/indexing.hpp"
#include "drivers/quantization.hpp"
#include "kiln/error.hpp"
#include "text.hpp"

namespace kiln::bench {
namespace {

std::string parse_direction(std::string_view text) {
  std::string word = parse_word(text, "fwd_b fwd_d fwd_i bwd_d bwd_w bwd_wb bwd_dw");
  for (char& letter : word) letter = letter == '_' ? letter : static_cast<char>(letter - 'a' + 'A');
  return word;
}

std::string parse_axis(std::string_view text) { return std::to_string(parse_integer(text, INT32_MIN, INT32_MAX)); }

/// Only the source tells a run-time dimension, so none is withheld where it is broadcast.
uint32_t withheld_dims(const Case& bench_case, const Dims& src, const Dims& dst) {
  if (!bench_case.has("runtime-dim-mask")) return 0;
  uint32_t shared = 0;
  for (size_t axis = 0; axis < src.size(); ++axis) shared |= src[axis] == dst[axis] ? 1U << axis : 0;
  return static_cast<uint32_t>(parse_integer(bench_case["runtime-dim-mask"])) & shared;
}

}  // namespace

std::string parse_count(std::string_view text) { return std::to_string(parse_integer(text)); }

Option direction_option(std::string_view default_value) { return {"dir", default_value, parse_direction}; }
Option batch_option() { return {"mb", "0", parse_count}; }
Option axis_option() { return {"axis", "1", parse_axis}; }
Option in_place_option() { return {"inplace", "false", parse_flag}; }
Option run_time_option() { return {"runtime-dim-mask", "0", parse_bit_mask}; }

Option strides_option(std::string_view tags) {
  return {.name = "strides", .default_value = ":", .parse = parse_stride_lists<2>, .replaces = tags};
}

std::string_view never_invalid(const Case& /*bench_case*/, std::string_view /*engine*/) { return ""; }

bool is_in_place(const Case& bench_case) { return bench_case.has("inplace") && !bench_case.is_default("inplace"); }

std::string_view why_not_in_place(const Case& bench_case, std::string_view src_type, std::string_view dst_type,
                                  std::string_view src_tag, std::string_view dst_tag) {
  if (!is_in_place(bench_case)) return "";
  if (src_type != dst_type) return "in place with two types";
  return dst_tag == "any" || dst_tag == src_tag ? "" : "in place with two tags";
}

bool has_sum_post_op(const Case& bench_case) {
  return std::ranges::any_of(parse_post_ops(bench_case["attr-post-ops"]), [](const PostOpEntry& entry) {
    return entry.op && std::holds_alternative<Accumulate>(*entry.op);
  });
}

Dims source_dims(const Case& bench_case) {
  Dims dims = bench_case.descriptor().tensors[0];
  if (bench_case.has("mb") && !bench_case.is_default("mb")) dims[0] = parse_integer(bench_case["mb"]);
  return dims;
}

int axis_of(const Case& bench_case) { return static_cast<int>(parse_integer(bench_case["axis"], INT32_MIN)); }

Tensor Ends::alongside(const Tensor& tensor) const {
  uint32_t mask = withheld;
  for (int axis = 0; axis < tensor.rank(); ++axis) mask &= tensor.dims[axis] == 1 ? ~(1U << axis) : ~0U;
  return withhold_dims(tensor, mask);
}

Ends add_ends(Problem& problem, const Case& bench_case, Purpose purpose, Operand first, Tensor dst) {
  require_defaults(bench_case, "attr-zero-points attr-rounding-mode");
  require_full_precision(bench_case);
  problem.is_in_place = is_in_place(bench_case);
  if (problem.is_in_place) {
    if (first.tensor.layout.is_any()) first.tensor.layout = {};
    dst.layout = first.tensor.layout;
  }
  const uint32_t withheld = withheld_dims(bench_case, first.tensor.dims, dst.dims);
  problem.operands.push_back(first);
  const PostOps post_ops = add_outputs(problem, bench_case, purpose, dst, withheld);
  if (problem.is_in_place) {
    // A sum post-op then reads the source's bits.
    problem.operands.back().fill = first.fill;
    problem.sum_type.reset();
  }
  return {withhold_dims(first.tensor, withheld), withhold_dims(dst, withheld), post_ops, withheld};
}

Quantization add_scales(Problem& problem, const Case& bench_case, std::string_view arguments, const Ends& ends) {
  for (const QuantizationEntry& entry : parse_scales(bench_case["attr-scales"])) {
    if (is_one_of(entry.policy, "mx dynamic_fp"))
      throw Error(Error::Kind::unimplemented, "Kiln computes no scales for this primitive");
    if (is_one_of(entry.argument, arguments)) continue;
    throw Error(Error::Kind::invalid_argument,
                fmt::format("this primitive has no scales for {}, but only for: {}", entry.argument, arguments));
  }
  Withheld withheld{.src = ends.withheld, .dst = ends.withheld};
  if (const Operand* src1 = problem.find(Slot::src1)) {
    const Dims dims = ends.alongside(src1->tensor).dims;
    for (size_t axis = 0; axis < dims.size(); ++axis) withheld.weights |= dims[axis] == run_time ? 1U << axis : 0;
  }
  return add_quantization(
      problem, bench_case, [](const QuantizationEntry& entry, int) { return entry.mask; }, withheld);
}

std::string field_for_source(const Case& bench_case, std::string_view option, size_t index, size_t count) {
  const std::vector<std::string> fields = split(bench_case[option], ':');
  if (fields.size() != 1 && fields.size() != count) {
    throw UsageError(fmt::format("--{}={} must have one part, or one for each of the {} sources", option,
                                 bench_case[option], count));
  }
  return fields[index % fields.size()];
}

ManyToOne add_sources(Problem& problem, const Case& bench_case, Purpose purpose, const std::vector<Dims>& dims,
                      const Dims& dst_dims) {
  const size_t count = dims.size();
  const std::vector<std::string> strides =
      bench_case.is_default("strides") ? std::vector<std::string>(count + 1) : split(bench_case["strides"], ':');
  if (strides.size() != count + 1) {
    throw UsageError(fmt::format("--strides={} must have a part for each of the {} sources, and one for dst",
                                 bench_case["strides"], count));
  }
  const auto source = [&](size_t i) {
    const Tensor tensor = make_tensor(field_for_source(bench_case, "sdt", i, count), dims[i],
                                      field_for_source(bench_case, "stag", i, count), strides[i]);
    return Operand{Slot::source, tensor, element_fill(tensor.type, count_of(dims[i]), purpose), i};
  };
  // With no tag, the type is open too. It becomes the first source's.
  const bool is_open = bench_case["dtag"] == "undef" && strides[count].empty();
  const Tensor dst = is_open ? make_tensor(bench_case.field("sdt", 0), dst_dims, "any")
                             : make_tensor(bench_case["ddt"], dst_dims, bench_case["dtag"], strides[count]);
  const Ends ends = add_ends(problem, bench_case, purpose, source(0), dst);
  ManyToOne tensors{{ends.src}, ends.dst, ends.post_ops};
  for (size_t i = 1; i < count; ++i) tensors.sources.push_back(problem.operands.emplace_back(source(i)).tensor);
  return tensors;
}

}  // namespace kiln::bench
