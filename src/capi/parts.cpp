#include "capi/parts.hpp"

namespace kiln::capi {
namespace {

static_assert(KILN_MAX_RANK == max_rank && KILN_RUN_TIME == run_time);

Dims first_of(const int64_t* numbers, int count, std::string_view name) {
  if (count < 0 || count > max_rank) reject("{} is {}; it must be from 0 to {}", name, count, max_rank);
  return {numbers, numbers + count};
}

PostOp post_op_of(const kiln_post_op& op) {
  const auto operand = [&] { return from_c(required(op.operand, "a post-op's operand")); };
  switch (enumerator<KILN_POST_DROPOUT, KILN_POST_DROPOUT>(op.kind, "a post-op's kind")) {
    case KILN_POST_ELTWISE: return from_c(op.eltwise);
    case KILN_POST_ACCUMULATE: return Accumulate{op.scale, op.zero_point, from_c(op.type)};
    case KILN_POST_BINARY: return Binary{from_c(op.operation), operand()};
    case KILN_POST_SELECT: return Select{operand(), from_c(required(op.mask, "a selection's mask"))};
    case KILN_POST_PRELU: return Prelu{operand()};
    default: return Dropout{.probability = op.probability, .mask = from_c(op.mask)};
  }
}

}  // namespace

DataType from_c(const kiln_type& type) { return enumerator<boolean, KILN_BOOLEAN>(type, "a type"); }

Rounding from_c(const kiln_rounding& rounding) {
  return enumerator<Rounding::stochastic, KILN_STOCHASTIC>(rounding, "rounding");
}

Binary::Operation from_c(const kiln_operation& operation) {
  return enumerator<Binary::Operation::ge, KILN_GE>(operation, "operation");
}

Tensor from_c(const kiln_tensor& tensor) {
  Tensor own{from_c(tensor.type), first_of(tensor.dims, tensor.rank, "a tensor's rank")};
  if (tensor.rank == 0 && tensor.dims[0] != 0)
    reject("a tensor has dims that begin with {}, but its rank is 0", tensor.dims[0]);
  if (tensor.tag != nullptr && tensor.strides != nullptr)
    reject("a tensor has the tag '{}' and strides; give one of them", tensor.tag);
  if (tensor.tag != nullptr)
    own.layout = std::string_view(tensor.tag) == "any" ? Layout::any() : Layout::tag(tensor.tag);
  if (tensor.strides != nullptr) own.layout = Layout::strided({tensor.strides, tensor.strides + tensor.rank});
  return own;
}

Coefficients from_c(const kiln_coefficients& coefficients) {
  return {from_c(coefficients.tensor), first_of(coefficients.groups, coefficients.group_count, "group_count")};
}

Quantization from_c(const kiln_quantization& quantization) {
  const kiln_quantization& q = quantization;
  return {from_c(q.src_scales),
          from_c(q.weights_scales),
          from_c(q.dst_scales),
          from_c(q.src_zero_points),
          from_c(q.weights_zero_points),
          from_c(q.dst_zero_points),
          enumerator<ScaleRule::dynamic, KILN_SCALES_DYNAMIC>(q.dst_scale_rule, "dst_scale_rule"),
          from_c(q.quantize_src)};
}

Numerics from_c(const kiln_numerics& numerics) {
  return {enumerator<MathMode::any, KILN_MATH_ANY>(numerics.math, "math"),
          enumerator<Accumulation::f16, KILN_SUMS_F16>(numerics.accumulation, "accumulation"),
          from_c(numerics.rounding)};
}

Eltwise from_c(const kiln_eltwise& eltwise) {
  return {enumerator<Eltwise::Function::tanh, KILN_TANH>(eltwise.function, "function"), eltwise.alpha, eltwise.beta};
}

PostOps from_c(const kiln_post_ops& post_ops) {
  PostOps own;
  for (const kiln_post_op& op : list_of(post_ops.list, post_ops.count, "post_ops")) own.push_back(post_op_of(op));
  return own;
}

Gradients from_c(const kiln_gradients& gradients) {
  const kiln_gradients& g = gradients;
  return {from_c(g.dst),
          from_c(g.src),
          from_c(g.weights),
          from_c(g.bias),
          from_c(g.addend),
          from_c(g.query),
          from_c(g.key),
          from_c(g.value),
          from_c(g.dst_state),
          from_c(g.dst_cell),
          from_c(g.src_state),
          from_c(g.src_cell),
          from_c(g.state_weights),
          from_c(g.peephole_weights),
          from_c(g.projection_weights),
          from_c(g.attention)};
}

Dims per_axis(const int64_t* numbers, const kiln_tensor& image) {
  // The primitive reports an image of the wrong rank.
  return numbers == nullptr || image.rank < 3 || image.rank > 5 ? Dims() : Dims(numbers, numbers + image.rank - 2);
}

Geometry from_c(const kiln_geometry& geometry, const kiln_tensor& image) {
  return {per_axis(geometry.strides, image), per_axis(geometry.dilations, image), per_axis(geometry.padding, image),
          per_axis(geometry.padding_after, image)};
}

}  // namespace kiln::capi

kiln_status kiln_tensor_bytes(const kiln_tensor* tensor, int64_t* bytes) {
  using namespace kiln::capi;
  return guarded([&] { required(bytes, "bytes") = from_c(required(tensor, "tensor")).bytes(); });
}
