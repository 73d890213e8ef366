#include <array>

#include "peers/onednn/onednn.hpp"

namespace kiln::bench::onednn {

PrimitiveDescriptor describe(const Reduction& reduction, dnnl_primitive_attr_t attributes) {
  // In the order of Kiln's enumeration.
  constexpr std::array algorithms = {dnnl_reduction_sum,
                                     dnnl_reduction_mean,
                                     dnnl_reduction_mul,
                                     dnnl_reduction_max,
                                     dnnl_reduction_min,
                                     dnnl_reduction_norm_lp_max,
                                     dnnl_reduction_norm_lp_sum,
                                     dnnl_reduction_norm_lp_power_p_max,
                                     dnnl_reduction_norm_lp_power_p_sum};
  return create<PrimitiveDescriptor>(
      dnnl_reduction_primitive_desc_create, engine(), algorithms.at(static_cast<size_t>(reduction.algorithm)),
      describe(reduction.src).get(), describe(reduction.dst).get(), reduction.p, reduction.eps, attributes);
}

}  // namespace kiln::bench::onednn
