// Convolution, pooling, resampling and local response normalisation.

#include <array>

#include "peers/onednn/onednn.hpp"

namespace kiln::bench::onednn {
namespace {

// In the order of Kiln's enumerations.
constexpr std::array convolutions = {dnnl_convolution_direct, dnnl_convolution_winograd, dnnl_convolution_auto};
constexpr std::array deconvolutions = {dnnl_deconvolution_direct, dnnl_deconvolution_winograd};
constexpr std::array poolings = {dnnl_pooling_max, dnnl_pooling_avg_exclude_padding, dnnl_pooling_avg_include_padding};

}  // namespace

Dims gaps_of(const Geometry& geometry) {
  Dims gaps = geometry.dilations;
  for (int64_t& gap : gaps) --gap;
  return gaps;
}

Geometry padded_geometry(const Pooling& pooling) {
  Geometry geometry = pooling.geometry;
  if (pooling.ceil_mode) {
    // More padding does the same, unless it is counted.
    if (pooling.algorithm == Pooling::Algorithm::average_with_padding) throw PeerDeclined("it has no ceil mode");
    for (size_t axis = 0; axis < pooling.kernel.size(); ++axis) {
      const int64_t end = (pooling.dst.dims[axis + 2] - 1) * geometry.strides[axis] +
                          (pooling.kernel[axis] - 1) * geometry.dilations[axis] + 1;
      geometry.padding_after[axis] = end - geometry.padding[axis] - pooling.src.dims[axis + 2];
    }
  }
  return geometry;
}

dnnl_alg_kind_t algorithm_of(const Convolution& convolution) {
  const auto algorithm = static_cast<size_t>(convolution.algorithm);
  return convolution.transposed ? deconvolutions.at(algorithm) : convolutions.at(algorithm);
}

dnnl_alg_kind_t algorithm_of(const Pooling& pooling) { return poolings.at(static_cast<size_t>(pooling.algorithm)); }

dnnl_alg_kind_t algorithm_of(const Resampling& resampling) {
  return resampling.algorithm == Resampling::Algorithm::linear ? dnnl_resampling_linear : dnnl_resampling_nearest;
}

dnnl_alg_kind_t algorithm_of(const LocalResponseNorm& norm) {
  return norm.region == LocalResponseNorm::Region::across_channels ? dnnl_lrn_across_channels : dnnl_lrn_within_channel;
}

PrimitiveDescriptor describe(const Convolution& convolution, dnnl_primitive_attr_t attributes, dnnl_prop_kind_t kind) {
  set_numerics(attributes, product_as<Matmul>(convolution));
  Tensor dst = convolution.dst;
  if (convolution.depthwise) {
    // It takes the first result's dimensions, with the second's layout.
    dst.layout = convolution.depthwise->dst.layout;
    if (!dst.layout.strides().empty()) throw PeerDeclined("it has no strides for the result of a dw post-op");
  }
  const MemoryDescriptor bias = convolution.bias ? describe(*convolution.bias) : nullptr;
  const Geometry& geometry = convolution.geometry;
  return create<PrimitiveDescriptor>(convolution.transposed ? dnnl_deconvolution_forward_primitive_desc_create
                                                            : dnnl_convolution_forward_primitive_desc_create,
                                     engine(), kind, algorithm_of(convolution), describe(convolution.src).get(),
                                     describe(convolution.weights).get(), bias.get(), describe(dst).get(),
                                     geometry.strides.data(), gaps_of(geometry).data(), geometry.padding.data(),
                                     geometry.padding_after.data(), attributes);
}

PrimitiveDescriptor describe(const Pooling& pooling, dnnl_primitive_attr_t attributes) {
  const Geometry geometry = padded_geometry(pooling);
  return create<PrimitiveDescriptor>(dnnl_pooling_forward_primitive_desc_create, engine(),
                                     pooling.keeps_workspace ? dnnl_forward_training : dnnl_forward_inference,
                                     algorithm_of(pooling), describe(pooling.src).get(), describe(pooling.dst).get(),
                                     geometry.strides.data(), pooling.kernel.data(), gaps_of(geometry).data(),
                                     geometry.padding.data(), geometry.padding_after.data(), attributes);
}

PrimitiveDescriptor describe(const Resampling& resampling, dnnl_primitive_attr_t attributes) {
  return create<PrimitiveDescriptor>(dnnl_resampling_forward_primitive_desc_create, engine(), dnnl_forward_inference,
                                     algorithm_of(resampling), nullptr, describe(resampling.src).get(),
                                     describe(resampling.dst).get(), attributes);
}

PrimitiveDescriptor describe(const LocalResponseNorm& norm, dnnl_primitive_attr_t attributes, dnnl_prop_kind_t kind) {
  return create<PrimitiveDescriptor>(dnnl_lrn_forward_primitive_desc_create, engine(), kind, algorithm_of(norm),
                                     describe(norm.src).get(), describe(norm.dst).get(), norm.size, norm.alpha,
                                     norm.beta, norm.k, attributes);
}

}  // namespace kiln::bench::onednn
