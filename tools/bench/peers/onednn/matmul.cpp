#include <array>

#include "peers/onednn/onednn.hpp"

namespace kiln::bench::onednn {
namespace {

// In the order of Kiln's enumerations.
constexpr std::array math_modes = {dnnl_fpmath_mode_strict, dnnl_fpmath_mode_tf32, dnnl_fpmath_mode_bf16,
                                   dnnl_fpmath_mode_f16, dnnl_fpmath_mode_any};
constexpr std::array accumulation_modes = {dnnl_accumulation_mode_strict, dnnl_accumulation_mode_relaxed,
                                           dnnl_accumulation_mode_any,    dnnl_accumulation_mode_f32,
                                           dnnl_accumulation_mode_s32,    dnnl_accumulation_mode_f16};

}  // namespace

void set_numerics(dnnl_primitive_attr_t attributes, const Matmul& matmul) {
  if (matmul.quantization.quantize_src) throw PeerDeclined("it does not quantise a source");
  const bool decompresses = is_integer(matmul.weights.type) && !is_integer(matmul.src.type);
  check(dnnl_primitive_attr_set_fpmath_mode_v2(attributes, math_modes.at(static_cast<size_t>(matmul.numerics.math)),
                                               decompresses ? 1 : 0));
  check(dnnl_primitive_attr_set_accumulation_mode(
      attributes, accumulation_modes.at(static_cast<size_t>(matmul.numerics.accumulation))));
}

PrimitiveDescriptor describe(const Matmul& matmul, dnnl_primitive_attr_t attributes) {
  set_numerics(attributes, matmul);
  const MemoryDescriptor bias = matmul.bias ? describe(*matmul.bias) : nullptr;
  return create<PrimitiveDescriptor>(dnnl_matmul_primitive_desc_create, engine(), describe(matmul.src).get(),
                                     describe(matmul.weights).get(), bias.get(), describe(matmul.dst).get(),
                                     attributes);
}

PrimitiveDescriptor describe(const GroupedMatmul& /*matmul*/, dnnl_primitive_attr_t /*attributes*/) {
  throw PeerDeclined("only its experimental builds have a grouped matmul");
}

PrimitiveDescriptor describe(const InnerProduct& layer, dnnl_primitive_attr_t attributes) {
  set_numerics(attributes, product_as<Matmul>(layer));
  const MemoryDescriptor bias = layer.bias ? describe(*layer.bias) : nullptr;
  return create<PrimitiveDescriptor>(dnnl_inner_product_forward_primitive_desc_create, engine(), dnnl_forward_inference,
                                     describe(layer.src).get(), describe(layer.weights).get(), bias.get(),
                                     describe(layer.dst).get(), attributes);
}

}  // namespace kiln::bench::onednn
