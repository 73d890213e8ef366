#include "peers/onednn/onednn.hpp"

namespace kiln::bench::onednn {

PrimitiveDescriptor describe(const Matmul& matmul) {
  const MemoryDescriptor bias = matmul.bias ? describe(*matmul.bias) : nullptr;
  return create<PrimitiveDescriptor>(dnnl_matmul_primitive_desc_create, engine(), describe(matmul.src).get(),
                                     describe(matmul.weights).get(), bias.get(), describe(matmul.dst).get(),
                                     attributes_with(matmul.post_ops).get());
}

}  // namespace kiln::bench::onednn
