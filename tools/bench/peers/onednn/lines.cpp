// Softmax, the normalisations and attention.

#include "peers/onednn/onednn.hpp"

namespace kiln::bench::onednn {

dnnl_alg_kind_t algorithm_of(const Softmax& softmax) {
  if (softmax.algorithm == Softmax::Algorithm::softmax_or_zero)
    throw PeerDeclined("its interface has no such algorithm");
  return softmax.algorithm == Softmax::Algorithm::softmax ? dnnl_softmax_accurate : dnnl_softmax_log;
}

unsigned flags_of(const Normalization& norm) {
  unsigned flags = norm.kind == Normalization::Kind::rms ? dnnl_rms_norm : dnnl_normalization_flags_none;
  if (norm.weights) flags |= dnnl_use_scale;
  if (norm.bias) flags |= dnnl_use_shift;
  if (norm.statistics_are_given) flags |= dnnl_use_global_stats;
  return flags;
}

dnnl_data_type_t parameter_type(const Normalization& norm) {
  return type_of(norm.weights ? norm.weights->type : norm.bias ? norm.bias->type : f32);
}

PrimitiveDescriptor describe(const Softmax& softmax, dnnl_primitive_attr_t attributes) {
  return create<PrimitiveDescriptor>(dnnl_softmax_forward_primitive_desc_create, engine(), dnnl_forward_inference,
                                     algorithm_of(softmax), describe(softmax.src).get(), describe(softmax.dst).get(),
                                     axis_of(softmax.axis, softmax.dst), attributes);
}

PrimitiveDescriptor describe(const Normalization& norm, dnnl_primitive_attr_t attributes) {
  using enum Normalization::Kind;
  const bool writes_statistics = norm.statistics && !norm.statistics_are_given;
  const dnnl_prop_kind_t direction = writes_statistics ? dnnl_forward_training : dnnl_forward_inference;
  const MemoryDescriptor src = describe(norm.src);
  const MemoryDescriptor dst = describe(norm.dst);
  if (norm.kind == group) {
    return create<PrimitiveDescriptor>(dnnl_group_normalization_forward_primitive_desc_create, engine(), direction,
                                       src.get(), dst.get(), norm.groups, norm.epsilon, flags_of(norm), attributes);
  }
  if (norm.kind == batch) {
    // In training, a relu would need a workspace.
    if (writes_statistics && !norm.post_ops.empty()) throw PeerDeclined("its post-ops are for inference");
    return create<PrimitiveDescriptor>(dnnl_batch_normalization_forward_primitive_desc_create, engine(), direction,
                                       src.get(), dst.get(), norm.epsilon, flags_of(norm), attributes);
  }
  const MemoryDescriptor statistics = norm.statistics ? describe(*norm.statistics) : nullptr;
  return create<PrimitiveDescriptor>(dnnl_layer_normalization_forward_primitive_desc_create_v2, engine(), direction,
                                     src.get(), dst.get(), statistics.get(), parameter_type(norm), norm.epsilon,
                                     flags_of(norm), attributes);
}

PrimitiveDescriptor describe(const Attention& /*attention*/, dnnl_primitive_attr_t /*attributes*/) {
  throw PeerDeclined("it has no attention primitive for CPUs");
}

}  // namespace kiln::bench::onednn
