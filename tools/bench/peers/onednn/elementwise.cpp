// The primitives that map or move elements.

#include "peers/onednn/onednn.hpp"

namespace kiln::bench::onednn {
namespace {

/// Descriptors, and the array of handles that oneDNN takes.
struct Sources {
  explicit Sources(const std::vector<Tensor>& tensors) : count(static_cast<int>(tensors.size())) {
    for (const Tensor& tensor : tensors) handles.push_back(owned.emplace_back(describe(tensor)).get());
  }

  int count;
  std::vector<MemoryDescriptor> owned;
  std::vector<const_dnnl_memory_desc_t> handles;
};

}  // namespace

PrimitiveDescriptor describe(const UnaryOp& unary, dnnl_primitive_attr_t attributes) {
  return create<PrimitiveDescriptor>(dnnl_eltwise_forward_primitive_desc_create, engine(), dnnl_forward_inference,
                                     algorithm_of(unary.function.function), describe(unary.src).get(),
                                     describe(unary.dst).get(), unary.function.alpha, unary.function.beta, attributes);
}

PrimitiveDescriptor describe(const BinaryOp& binary, dnnl_primitive_attr_t attributes) {
  const MemoryDescriptor condition = binary.condition ? describe(*binary.condition) : nullptr;
  return create<PrimitiveDescriptor>(
      dnnl_binary_primitive_desc_create_v2, engine(), condition ? dnnl_binary_select : algorithm_of(binary.operation),
      describe(binary.src).get(), describe(binary.src1).get(), condition.get(), describe(binary.dst).get(), attributes);
}

PrimitiveDescriptor describe(const PreluOp& prelu, dnnl_primitive_attr_t attributes) {
  return create<PrimitiveDescriptor>(dnnl_prelu_forward_primitive_desc_create, engine(), dnnl_forward_inference,
                                     describe(prelu.src).get(), describe(prelu.weights).get(),
                                     describe(prelu.dst).get(), attributes);
}

PrimitiveDescriptor describe(const Sum& sum, dnnl_primitive_attr_t attributes) {
  const Sources sources(sum.sources);
  const std::vector<float> scales = sum.scales.empty() ? std::vector<float>(sources.count, 1) : sum.scales;
  return create<PrimitiveDescriptor>(dnnl_sum_primitive_desc_create, engine(), describe(sum.dst).get(), sources.count,
                                     scales.data(), sources.handles.data(), attributes);
}

PrimitiveDescriptor describe(const Concat& concat, dnnl_primitive_attr_t attributes) {
  if (!concat.scales.empty()) throw PeerDeclined("it takes its scales in buffers, and Kiln in the description");
  const Sources sources(concat.sources);
  return create<PrimitiveDescriptor>(dnnl_concat_primitive_desc_create, engine(), describe(concat.dst).get(),
                                     sources.count, axis_of(concat.axis, concat.dst), sources.handles.data(),
                                     attributes);
}

PrimitiveDescriptor describe(const Shuffle& shuffle, dnnl_primitive_attr_t attributes) {
  return create<PrimitiveDescriptor>(dnnl_shuffle_forward_primitive_desc_create, engine(), dnnl_forward_inference,
                                     describe(shuffle.src).get(), describe(shuffle.dst).get(),
                                     axis_of(shuffle.axis, shuffle.dst), shuffle.group_size, attributes);
}

}  // namespace kiln::bench::onednn
