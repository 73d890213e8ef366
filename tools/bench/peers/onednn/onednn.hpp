#pragma once

// What the oneDNN peer's primitives share. It uses the C interface, which adds nothing to the cost of a call.

#include <oneapi/dnnl/dnnl.h>

#include <memory>

#include "peers/peer.hpp"

namespace kiln::bench::onednn {

template <auto destroy>
struct Destroyer {
  void operator()(auto* handle) const { destroy(handle); }
};

using MemoryDescriptor = std::unique_ptr<dnnl_memory_desc, Destroyer<dnnl_memory_desc_destroy>>;
using Attributes = std::unique_ptr<dnnl_primitive_attr, Destroyer<dnnl_primitive_attr_destroy>>;
using PrimitiveDescriptor = std::unique_ptr<dnnl_primitive_desc, Destroyer<dnnl_primitive_desc_destroy>>;

/// Throws PeerDeclined unless `status` is success.
void check(dnnl_status_t status);

/// Calls one of oneDNN's creation functions, whose first parameter receives the handle.
template <class Handle, class Function, class... Parameters>
Handle create(Function function, Parameters... parameters) {
  typename Handle::pointer handle = nullptr;
  check(function(&handle, parameters...));
  return Handle(handle);
}

dnnl_engine_t engine();
dnnl_data_type_t type_of(DataType type);
dnnl_alg_kind_t algorithm_of(Eltwise::Function function);
dnnl_alg_kind_t algorithm_of(Binary::Operation operation);
dnnl_alg_kind_t algorithm_of(const Convolution& convolution);
dnnl_alg_kind_t algorithm_of(const Pooling& pooling);
dnnl_alg_kind_t algorithm_of(const Resampling& resampling);
dnnl_alg_kind_t algorithm_of(const LocalResponseNorm& norm);
dnnl_alg_kind_t algorithm_of(const Softmax& softmax);
unsigned flags_of(const Normalization& norm);
dnnl_data_type_t parameter_type(const Normalization& norm);
/// oneDNN's dilations count the gaps between the taps.
Dims gaps_of(const Geometry& geometry);
/// With more padding in place of ceil mode.
Geometry padded_geometry(const Pooling& pooling);
inline int axis_of(int axis, const Tensor& tensor) { return axis < 0 ? axis + tensor.rank() : axis; }
MemoryDescriptor describe(const Tensor& tensor);
/// The problem's post-ops, scales, zero points and rounding.
Attributes attributes_of(const Problem& problem);
/// Passes on what a product may round.
void set_numerics(dnnl_primitive_attr_t attributes, const Matmul& matmul);

/// The DNNL_ARG_* number of an operand.
int argument_of(const Problem& problem, const Operand& operand);

// One for each primitive. They may add to the attributes.
PrimitiveDescriptor describe(const Reduction& reduction, dnnl_primitive_attr_t attributes);
PrimitiveDescriptor describe(const Reorder& reorder, dnnl_primitive_attr_t attributes);
PrimitiveDescriptor describe(const Matmul& matmul, dnnl_primitive_attr_t attributes);
PrimitiveDescriptor describe(const GroupedMatmul& matmul, dnnl_primitive_attr_t attributes);
PrimitiveDescriptor describe(const InnerProduct& layer, dnnl_primitive_attr_t attributes);
PrimitiveDescriptor describe(const UnaryOp& unary, dnnl_primitive_attr_t attributes);
PrimitiveDescriptor describe(const BinaryOp& binary, dnnl_primitive_attr_t attributes);
PrimitiveDescriptor describe(const PreluOp& prelu, dnnl_primitive_attr_t attributes);
PrimitiveDescriptor describe(const Sum& sum, dnnl_primitive_attr_t attributes);
PrimitiveDescriptor describe(const Concat& concat, dnnl_primitive_attr_t attributes);
PrimitiveDescriptor describe(const Shuffle& shuffle, dnnl_primitive_attr_t attributes);
PrimitiveDescriptor describe(const Softmax& softmax, dnnl_primitive_attr_t attributes);
PrimitiveDescriptor describe(const Normalization& norm, dnnl_primitive_attr_t attributes);
PrimitiveDescriptor describe(const Attention& attention, dnnl_primitive_attr_t attributes);
PrimitiveDescriptor describe(const Convolution& convolution, dnnl_primitive_attr_t attributes,
                             dnnl_prop_kind_t kind = dnnl_forward_inference);
PrimitiveDescriptor describe(const Pooling& pooling, dnnl_primitive_attr_t attributes);
PrimitiveDescriptor describe(const Resampling& resampling, dnnl_primitive_attr_t attributes);
PrimitiveDescriptor describe(const LocalResponseNorm& norm, dnnl_primitive_attr_t attributes,
                             dnnl_prop_kind_t kind = dnnl_forward_inference);
PrimitiveDescriptor describe(const Backward<Convolution>& backward, dnnl_primitive_attr_t attributes);
PrimitiveDescriptor describe(const Backward<InnerProduct>& backward, dnnl_primitive_attr_t attributes);
PrimitiveDescriptor describe(const Backward<UnaryOp>& backward, dnnl_primitive_attr_t attributes);
PrimitiveDescriptor describe(const Backward<PreluOp>& backward, dnnl_primitive_attr_t attributes);
PrimitiveDescriptor describe(const Backward<Shuffle>& backward, dnnl_primitive_attr_t attributes);
PrimitiveDescriptor describe(const Backward<Softmax>& backward, dnnl_primitive_attr_t attributes);
PrimitiveDescriptor describe(const Backward<Normalization>& backward, dnnl_primitive_attr_t attributes);
PrimitiveDescriptor describe(const Backward<Pooling>& backward, dnnl_primitive_attr_t attributes);
PrimitiveDescriptor describe(const Backward<Resampling>& backward, dnnl_primitive_attr_t attributes);
PrimitiveDescriptor describe(const Backward<LocalResponseNorm>& backward, dnnl_primitive_attr_t attributes);
PrimitiveDescriptor describe(const Backward<Attention>& backward, dnnl_primitive_attr_t attributes);
PrimitiveDescriptor describe(const Recurrent& r, dnnl_primitive_attr_t attributes);
PrimitiveDescriptor describe(const Backward<Recurrent>& backward, dnnl_primitive_attr_t attributes);

}  // namespace kiln::bench::onednn
