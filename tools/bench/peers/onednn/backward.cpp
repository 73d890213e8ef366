// The backward passes. Each takes its forward pass as a hint.
#include "peers/onednn/onednn.hpp"

namespace kiln::bench::onednn {
namespace {

/// oneDNN has a primitive for the source's gradient, and another for the weights' and the bias's.
void require_one_pass(const Gradients& gradients) {
  if (gradients.src && gradients.weights) throw PeerDeclined("it makes the two gradients in two calls");
}

MemoryDescriptor describe_any(const std::optional<Tensor>& tensor) { return tensor ? describe(*tensor) : nullptr; }

dnnl_alg_kind_t algorithm_from_result(Eltwise::Function function) {
  using enum Eltwise::Function;
  switch (function) {
    case clip: return dnnl_eltwise_clip_v2_use_dst_for_bwd;
    case elu: return dnnl_eltwise_elu_use_dst_for_bwd;
    case exp: return dnnl_eltwise_exp_use_dst_for_bwd;
    case logistic: return dnnl_eltwise_logistic_use_dst_for_bwd;
    case sqrt: return dnnl_eltwise_sqrt_use_dst_for_bwd;
    case tanh: return dnnl_eltwise_tanh_use_dst_for_bwd;
    default: return dnnl_eltwise_relu_use_dst_for_bwd;
  }
}

}  // namespace

PrimitiveDescriptor describe(const Backward<Convolution>& backward, dnnl_primitive_attr_t attributes) {
  const auto& [c, gradients] = std::tie(backward.forward, backward.gradients);
  require_one_pass(gradients);
  const PrimitiveDescriptor hint = describe(c, attributes, dnnl_forward_training);
  const Geometry& geometry = c.geometry;
  if (gradients.src) {
    return create<PrimitiveDescriptor>(c.transposed ? dnnl_deconvolution_backward_data_primitive_desc_create
                                                    : dnnl_convolution_backward_data_primitive_desc_create,
                                       engine(), algorithm_of(c), describe(*gradients.src).get(),
                                       describe(c.weights).get(), describe(gradients.dst).get(),
                                       geometry.strides.data(), gaps_of(geometry).data(), geometry.padding.data(),
                                       geometry.padding_after.data(), hint.get(), attributes);
  }
  return create<PrimitiveDescriptor>(c.transposed ? dnnl_deconvolution_backward_weights_primitive_desc_create
                                                  : dnnl_convolution_backward_weights_primitive_desc_create,
                                     engine(), algorithm_of(c), describe(c.src).get(),
                                     describe_any(gradients.weights).get(), describe_any(gradients.bias).get(),
                                     describe(gradients.dst).get(), geometry.strides.data(), gaps_of(geometry).data(),
                                     geometry.padding.data(), geometry.padding_after.data(), hint.get(), attributes);
}

PrimitiveDescriptor describe(const Backward<InnerProduct>& backward, dnnl_primitive_attr_t attributes) {
  const auto& [layer, gradients] = std::tie(backward.forward, backward.gradients);
  require_one_pass(gradients);
  const PrimitiveDescriptor hint = describe(layer, attributes);
  if (gradients.src) {
    return create<PrimitiveDescriptor>(dnnl_inner_product_backward_data_primitive_desc_create, engine(),
                                       describe(*gradients.src).get(), describe(layer.weights).get(),
                                       describe(gradients.dst).get(), hint.get(), attributes);
  }
  return create<PrimitiveDescriptor>(dnnl_inner_product_backward_weights_primitive_desc_create, engine(),
                                     describe(layer.src).get(), describe_any(gradients.weights).get(),
                                     describe_any(gradients.bias).get(), describe(gradients.dst).get(), hint.get(),
                                     attributes);
}

PrimitiveDescriptor describe(const Backward<UnaryOp>& backward, dnnl_primitive_attr_t attributes) {
  const UnaryOp& unary = backward.forward;
  const auto [function, alpha, beta] = unary.function;
  return create<PrimitiveDescriptor>(dnnl_eltwise_backward_primitive_desc_create, engine(),
                                     backward.from_dst ? algorithm_from_result(function) : algorithm_of(function),
                                     describe_any(backward.gradients.src).get(), describe(backward.gradients.dst).get(),
                                     describe(backward.from_dst ? unary.dst : unary.src).get(), alpha, beta,
                                     describe(unary, attributes).get(), attributes);
}

PrimitiveDescriptor describe(const Backward<PreluOp>& backward, dnnl_primitive_attr_t attributes) {
  const auto& [prelu, gradients] = std::tie(backward.forward, backward.gradients);
  if (!gradients.weights) throw PeerDeclined("it always makes the weights' gradient");
  return create<PrimitiveDescriptor>(dnnl_prelu_backward_primitive_desc_create, engine(), describe(prelu.src).get(),
                                     describe(prelu.weights).get(), describe_any(gradients.src).get(),
                                     describe(*gradients.weights).get(), describe(gradients.dst).get(),
                                     describe(prelu, attributes).get(), attributes);
}

PrimitiveDescriptor describe(const Backward<Shuffle>& backward, dnnl_primitive_attr_t attributes) {
  const Shuffle& shuffle = backward.forward;
  return create<PrimitiveDescriptor>(dnnl_shuffle_backward_primitive_desc_create, engine(),
                                     describe_any(backward.gradients.src).get(), describe(backward.gradients.dst).get(),
                                     axis_of(shuffle.axis, shuffle.dst), shuffle.group_size,
                                     describe(shuffle, attributes).get(), attributes);
}

PrimitiveDescriptor describe(const Backward<Softmax>& backward, dnnl_primitive_attr_t attributes) {
  const Softmax& softmax = backward.forward;
  const PrimitiveDescriptor hint = describe(softmax, attributes);
  return create<PrimitiveDescriptor>(dnnl_softmax_backward_primitive_desc_create, engine(), algorithm_of(softmax),
                                     describe_any(backward.gradients.src).get(), describe(backward.gradients.dst).get(),
                                     dnnl_primitive_desc_query_md(hint.get(), dnnl_query_dst_md, 0),
                                     axis_of(softmax.axis, softmax.dst), hint.get(), attributes);
}

PrimitiveDescriptor describe(const Backward<Normalization>& backward, dnnl_primitive_attr_t attributes) {
  const auto& [norm, gradients] = std::tie(backward.forward, backward.gradients);
  if (!norm.post_ops.empty()) throw PeerDeclined("it finds a ReLU's zeros in a workspace, and Kiln in dst");
  const PrimitiveDescriptor hint = describe(norm, attributes);
  const dnnl_prop_kind_t direction = gradients.weights || gradients.bias ? dnnl_backward : dnnl_backward_data;
  const MemoryDescriptor written = describe_any(gradients.src);
  const MemoryDescriptor given = describe(gradients.dst);
  const MemoryDescriptor src = describe(norm.src);
  if (norm.kind == Normalization::Kind::group) {
    return create<PrimitiveDescriptor>(dnnl_group_normalization_backward_primitive_desc_create, engine(), direction,
                                       written.get(), given.get(), src.get(), norm.groups, norm.epsilon, flags_of(norm),
                                       hint.get(), attributes);
  }
  if (norm.kind == Normalization::Kind::batch) {
    return create<PrimitiveDescriptor>(dnnl_batch_normalization_backward_primitive_desc_create, engine(), direction,
                                       written.get(), given.get(), src.get(), norm.epsilon, flags_of(norm), hint.get(),
                                       attributes);
  }
  return create<PrimitiveDescriptor>(dnnl_layer_normalization_backward_primitive_desc_create_v2, engine(), direction,
                                     written.get(), given.get(), src.get(), describe_any(norm.statistics).get(),
                                     parameter_type(norm), parameter_type(norm), norm.epsilon, flags_of(norm),
                                     hint.get(), attributes);
}

PrimitiveDescriptor describe(const Backward<Pooling>& backward, dnnl_primitive_attr_t attributes) {
  const Pooling& pooling = backward.forward;
  const Geometry geometry = padded_geometry(pooling);
  return create<PrimitiveDescriptor>(dnnl_pooling_backward_primitive_desc_create, engine(), algorithm_of(pooling),
                                     describe_any(backward.gradients.src).get(), describe(backward.gradients.dst).get(),
                                     geometry.strides.data(), pooling.kernel.data(), gaps_of(geometry).data(),
                                     geometry.padding.data(), geometry.padding_after.data(),
                                     describe(pooling, attributes).get(), attributes);
}

PrimitiveDescriptor describe(const Backward<Resampling>& backward, dnnl_primitive_attr_t attributes) {
  return create<PrimitiveDescriptor>(dnnl_resampling_backward_primitive_desc_create, engine(),
                                     algorithm_of(backward.forward), nullptr,
                                     describe_any(backward.gradients.src).get(), describe(backward.gradients.dst).get(),
                                     describe(backward.forward, attributes).get(), attributes);
}

PrimitiveDescriptor describe(const Backward<LocalResponseNorm>& backward, dnnl_primitive_attr_t attributes) {
  const LocalResponseNorm& norm = backward.forward;
  return create<PrimitiveDescriptor>(dnnl_lrn_backward_primitive_desc_create, engine(), algorithm_of(norm),
                                     describe_any(backward.gradients.src).get(), describe(backward.gradients.dst).get(),
                                     describe(norm.src).get(), norm.size, norm.alpha, norm.beta, norm.k,
                                     describe(norm, attributes, dnnl_forward_training).get(), attributes);
}

PrimitiveDescriptor describe(const Backward<Attention>& backward, dnnl_primitive_attr_t attributes) {
  return describe(backward.forward, attributes);
}

}  // namespace kiln::bench::onednn
