// Kiln's tensors and post-ops in oneDNN's terms.

#include <oneapi/dnnl/dnnl_debug.h>

#include <algorithm>
#include <array>
#include <map>
#include <numeric>

#include "peers/onednn/onednn.hpp"

namespace kiln::bench::onednn {
namespace {

using PostOpChain = std::unique_ptr<dnnl_post_ops, Destroyer<dnnl_post_ops_destroy>>;

static_assert(run_time == DNNL_RUNTIME_DIM_VAL);

const std::map<DataType, dnnl_data_type_t> types = {
    {f64, dnnl_f64},         {f32, dnnl_f32},         {bf16, dnnl_bf16}, {f16, dnnl_f16}, {f8_e5m2, dnnl_f8_e5m2},
    {f8_e4m3, dnnl_f8_e4m3}, {f4_e2m1, dnnl_f4_e2m1}, {e8m0, dnnl_e8m0}, {s64, dnnl_s64}, {s32, dnnl_s32},
    {s8, dnnl_s8},           {u8, dnnl_u8},           {s4, dnnl_s4},     {u4, dnnl_u4}};

// The operands that it has no number for belong to problems that it declines.
const std::map<Slot, int> slot_arguments = {
    {Slot::src, DNNL_ARG_SRC},
    {Slot::weights, DNNL_ARG_WEIGHTS},
    {Slot::bias, DNNL_ARG_BIAS},
    {Slot::dst, DNNL_ARG_DST},
    {Slot::dst_gradient, DNNL_ARG_DIFF_DST},
    {Slot::src_gradient, DNNL_ARG_DIFF_SRC},
    {Slot::weights_gradient, DNNL_ARG_DIFF_WEIGHTS},
    {Slot::bias_gradient, DNNL_ARG_DIFF_BIAS},
    {Slot::src_state, DNNL_ARG_SRC_ITER},
    {Slot::src_state_gradient, DNNL_ARG_DIFF_SRC_ITER},
    {Slot::src_cell, DNNL_ARG_SRC_ITER_C},
    {Slot::src_cell_gradient, DNNL_ARG_DIFF_SRC_ITER_C},
    {Slot::dst_state, DNNL_ARG_DST_ITER},
    {Slot::dst_state_gradient, DNNL_ARG_DIFF_DST_ITER},
    {Slot::dst_cell, DNNL_ARG_DST_ITER_C},
    {Slot::dst_cell_gradient, DNNL_ARG_DIFF_DST_ITER_C},
    {Slot::state_weights, DNNL_ARG_WEIGHTS_ITER},
    {Slot::state_weights_gradient, DNNL_ARG_DIFF_WEIGHTS_ITER},
    {Slot::peephole_weights, DNNL_ARG_WEIGHTS_PEEPHOLE},
    {Slot::peephole_weights_gradient, DNNL_ARG_DIFF_WEIGHTS_PEEPHOLE},
    {Slot::projection_weights, DNNL_ARG_WEIGHTS_PROJECTION},
    {Slot::projection_weights_gradient, DNNL_ARG_DIFF_WEIGHTS_PROJECTION},
    {Slot::attention, DNNL_ARG_AUGRU_ATTENTION},
    {Slot::attention_gradient, DNNL_ARG_DIFF_AUGRU_ATTENTION},
    {Slot::src_scales, DNNL_ARG_ATTR_SCALES | DNNL_ARG_SRC},
    {Slot::weights_scales, DNNL_ARG_ATTR_SCALES | DNNL_ARG_WEIGHTS},
    {Slot::dst_scales, DNNL_ARG_ATTR_SCALES | DNNL_ARG_DST},
    {Slot::computed_scales, DNNL_ARG_ATTR_SCALES | DNNL_ARG_DST},
    {Slot::src_zero_points, DNNL_ARG_ATTR_ZERO_POINTS | DNNL_ARG_SRC},
    {Slot::weights_zero_points, DNNL_ARG_ATTR_ZERO_POINTS | DNNL_ARG_WEIGHTS},
    {Slot::dst_zero_points, DNNL_ARG_ATTR_ZERO_POINTS | DNNL_ARG_DST},
    {Slot::rounding_seed, DNNL_ARG_ATTR_ROUNDING_SEED},
    {Slot::src1, DNNL_ARG_SRC_1},
    {Slot::src1_scales, DNNL_ARG_ATTR_SCALES | DNNL_ARG_SRC_1},
    {Slot::condition, DNNL_ARG_SRC_2},
    {Slot::mean, DNNL_ARG_MEAN},
    {Slot::variance, DNNL_ARG_VARIANCE},
    {Slot::depthwise_weights, DNNL_ARG_ATTR_POST_OP_DW | DNNL_ARG_WEIGHTS},
    {Slot::depthwise_bias, DNNL_ARG_ATTR_POST_OP_DW | DNNL_ARG_BIAS},
    {Slot::depthwise_weights_scales, DNNL_ARG_ATTR_SCALES | DNNL_ARG_ATTR_POST_OP_DW | DNNL_ARG_WEIGHTS},
    {Slot::depthwise_dst_scales, DNNL_ARG_ATTR_SCALES | DNNL_ARG_ATTR_POST_OP_DW | DNNL_ARG_DST},
};

// Each table is in the order of Kiln's enumeration.
constexpr std::array scale_rules = {dnnl_quantization_mode_static_sazp, dnnl_quantization_mode_dynamic_mx,
                                    dnnl_quantization_mode_dynamic_fp};
constexpr std::array functions = {
    dnnl_eltwise_abs,      dnnl_eltwise_clip,      dnnl_eltwise_elu,         dnnl_eltwise_exp,
    dnnl_eltwise_gelu_erf, dnnl_eltwise_gelu_tanh, dnnl_eltwise_hardsigmoid, dnnl_eltwise_hardswish,
    dnnl_eltwise_linear,   dnnl_eltwise_log,       dnnl_eltwise_logistic,    dnnl_eltwise_mish,
    dnnl_eltwise_pow,      dnnl_eltwise_relu,      dnnl_eltwise_round,       dnnl_eltwise_soft_relu,
    dnnl_eltwise_sqrt,     dnnl_eltwise_square,    dnnl_eltwise_swish,       dnnl_eltwise_tanh};
constexpr std::array operations = {dnnl_binary_add, dnnl_binary_sub, dnnl_binary_mul, dnnl_binary_div,
                                   dnnl_binary_max, dnnl_binary_min, dnnl_binary_eq,  dnnl_binary_ne,
                                   dnnl_binary_lt,  dnnl_binary_le,  dnnl_binary_gt,  dnnl_binary_ge};

std::map<std::string, dnnl_format_tag_t> list_tags() {
  std::map<std::string, dnnl_format_tag_t> tags;
  for (int value = dnnl_format_tag_any; value < dnnl_format_tag_last; ++value) {
    const auto tag = static_cast<dnnl_format_tag_t>(value);
    tags.emplace(dnnl_fmt_tag2str(tag), tag);
  }
  return tags;
}

// Built when the module loads, so that no case's creation time includes it.
const std::map<std::string, dnnl_format_tag_t> tags_by_name = list_tags();

MemoryDescriptor describe_strided(const Tensor& tensor, const Dims& strides) {
  return create<MemoryDescriptor>(dnnl_memory_desc_create_with_strides, tensor.rank(), tensor.dims.data(),
                                  type_of(tensor.type), strides.data());
}

/// Visits one post-op.
struct Appender {
  dnnl_post_ops_t chain;

  dnnl_status_t operator()(const Accumulate& sum) const {
    return dnnl_post_ops_append_sum(chain, sum.scale, sum.zero_point,
                                    sum.type ? type_of(*sum.type) : dnnl_data_type_undef);
  }
  dnnl_status_t operator()(const Eltwise& eltwise) const {
    return dnnl_post_ops_append_eltwise(chain, algorithm_of(eltwise.function), eltwise.alpha, eltwise.beta);
  }
  dnnl_status_t operator()(const Binary& binary) const {
    return dnnl_post_ops_append_binary(chain, algorithm_of(binary.operation), describe(binary.operand).get());
  }
  dnnl_status_t operator()(const Select& select) const {
    return dnnl_post_ops_append_binary_v2(chain, dnnl_binary_select, describe(select.otherwise).get(),
                                          describe(select.condition).get());
  }
  dnnl_status_t operator()(const Custom& /*custom*/) const { return dnnl_unimplemented; }
  dnnl_status_t operator()(const Dropout& /*dropout*/) const { throw PeerDeclined("its dropout draws other numbers"); }
  dnnl_status_t operator()(const Prelu& prelu) const {
    int mask = 0;
    for (int axis = 0; axis < prelu.slope.rank(); ++axis) mask |= prelu.slope.dims[axis] != 1 ? 1 << axis : 0;
    return dnnl_post_ops_append_prelu(chain, mask);
  }
};

PostOps post_ops_of(const Problem& problem) {
  return std::visit(
      [](const auto& description) {
        if constexpr (requires { description.post_ops; }) return description.post_ops;
        return PostOps();
      },
      problem.description);
}

/// Null if the problem has none.
const Depthwise* depthwise_of(const Problem& problem) {
  const auto* convolution = std::get_if<Convolution>(&problem.description);
  return convolution != nullptr && convolution->depthwise ? &*convolution->depthwise : nullptr;
}

/// The DNNL_ARG_* number of each tensor that the post-ops name.
std::vector<int> post_op_arguments(const Problem& problem) {
  PostOps post_ops = post_ops_of(problem);
  if (const Depthwise* depthwise = depthwise_of(problem)) {
    post_ops.emplace_back(Eltwise{});  // To oneDNN the convolution is a post-op too, and so takes a number.
    post_ops.insert(post_ops.end(), depthwise->post_ops.begin(), depthwise->post_ops.end());
  }
  std::vector<int> arguments;
  for (int i = 0; i < std::ssize(post_ops); ++i) {
    const int base = DNNL_ARG_ATTR_MULTIPLE_POST_OP(i);
    const bool is_select = std::holds_alternative<Select>(post_ops[i]);
    if (is_select || std::holds_alternative<Binary>(post_ops[i])) arguments.push_back(base | DNNL_ARG_SRC_1);
    if (is_select) arguments.push_back(base | DNNL_ARG_SRC_2);
    if (std::holds_alternative<Prelu>(post_ops[i])) arguments.push_back(base | DNNL_ARG_WEIGHTS);
  }
  return arguments;
}

/// Sets the attribute that an operand holds the values of, if there is one.
dnnl_status_t announce(dnnl_primitive_attr_t attributes, const Operand& operand, ScaleRule dst_rule) {
  if (operand.slot == Slot::rounding_seed)
    return dnnl_primitive_attr_set_rounding(attributes, DNNL_ARG_DST, dnnl_rounding_mode_stochastic);
  const int argument = slot_arguments.at(operand.slot);
  const int owner = argument & ~(DNNL_ARG_ATTR_SCALES | DNNL_ARG_ATTR_ZERO_POINTS);
  if (owner == argument) return dnnl_success;
  const auto mask = static_cast<int>(operand.mask);
  const auto count = static_cast<int>(operand.groups.size());
  const dnnl_data_type_t type = type_of(operand.tensor.type);
  if ((argument & DNNL_ARG_ATTR_SCALES) == 0) {
    return dnnl_primitive_attr_set_zero_points(attributes, owner, mask, count, operand.groups.data(), type);
  }
  const ScaleRule rule = owner == DNNL_ARG_DST ? dst_rule : ScaleRule::given;
  return dnnl_primitive_attr_set_scales_v3(attributes, owner, mask, count, operand.groups.data(), type, 0,
                                           scale_rules.at(static_cast<size_t>(rule)));
}

}  // namespace

void check(dnnl_status_t status) {
  if (status != dnnl_success) throw PeerDeclined(dnnl_status2str(status));
}

dnnl_data_type_t type_of(DataType type) {
  if (!types.contains(type)) throw PeerDeclined("it has no type " + std::string(name_of(type)));
  return types.at(type);
}

dnnl_alg_kind_t algorithm_of(Eltwise::Function function) { return functions.at(static_cast<size_t>(function)); }
dnnl_alg_kind_t algorithm_of(Binary::Operation operation) { return operations.at(static_cast<size_t>(operation)); }

MemoryDescriptor describe(const Tensor& tensor) {
  Layout layout = tensor.layout;
  if (!layout.strides().empty()) return describe_strided(tensor, layout.strides());
  if (layout == Layout()) {
    std::vector<int> order(tensor.rank());
    std::iota(order.begin(), order.end(), 0);
    layout = Layout::blocked(order);
  }
  const std::string name = layout.is_any() ? dnnl_fmt_tag2str(dnnl_format_tag_any) : to_string(layout);
  if (const auto tag = tags_by_name.find(name); tag != tags_by_name.end()) {
    return create<MemoryDescriptor>(dnnl_memory_desc_create_with_tag, tensor.rank(), tensor.dims.data(),
                                    type_of(tensor.type), tag->second);
  }

  // oneDNN enumerates its tags. Strides can say the rest, unless they have blocks.
  if (!layout.blocks().empty() || tensor.has_run_time_dims()) throw PeerDeclined("it has no tag " + name);
  Dims strides(tensor.rank());
  int64_t stride = 1;
  for (int place = tensor.rank() - 1; place >= 0; --place) {
    const int axis = layout.order()[place];
    strides[axis] = stride;
    stride *= std::max<int64_t>(tensor.dims[axis], 1);
  }
  return describe_strided(tensor, strides);
}

Attributes attributes_of(const Problem& problem) {
  const auto chain = create<PostOpChain>(dnnl_post_ops_create);
  for (const PostOp& post_op : post_ops_of(problem)) check(std::visit(Appender{chain.get()}, post_op));
  if (const Depthwise* depthwise = depthwise_of(problem)) {
    check(dnnl_post_ops_append_dw(chain.get(), type_of(depthwise->weights.type),
                                  depthwise->bias ? type_of(depthwise->bias->type) : dnnl_data_type_undef,
                                  type_of(depthwise->dst.type), depthwise->weights.dims.back(),
                                  depthwise->geometry.strides[0], depthwise->geometry.padding[0]));
    for (const PostOp& post_op : depthwise->post_ops) check(std::visit(Appender{chain.get()}, post_op));
  }
  auto attributes = create<Attributes>(dnnl_primitive_attr_create);
  check(dnnl_primitive_attr_set_post_ops(attributes.get(), chain.get()));
  for (const Operand& operand : problem.operands) {
    if (slot_arguments.contains(operand.slot)) check(announce(attributes.get(), operand, problem.scale_rule));
  }
  return attributes;
}

int argument_of(const Problem& problem, const Operand& operand) {
  if (operand.slot == Slot::source) return DNNL_ARG_MULTIPLE_SRC + static_cast<int>(operand.index);
  if (std::holds_alternative<Normalization>(problem.description) ||
      std::holds_alternative<Backward<Normalization>>(problem.description)) {
    if (operand.slot == Slot::weights_gradient) return DNNL_ARG_DIFF_SCALE;
    if (operand.slot == Slot::bias_gradient) return DNNL_ARG_DIFF_SHIFT;
    if (operand.slot == Slot::weights) return DNNL_ARG_SCALE;
    if (operand.slot == Slot::bias) return DNNL_ARG_SHIFT;
  }
  if (operand.slot != Slot::post_op) return slot_arguments.at(operand.slot);
  return post_op_arguments(problem)[operand.index];
}

}  // namespace kiln::bench::onednn
