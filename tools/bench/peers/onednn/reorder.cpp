#include "peers/onednn/onednn.hpp"

namespace kiln::bench::onednn {

PrimitiveDescriptor describe(const Reorder& reorder) {
  const Attributes attributes = attributes_with(reorder.post_ops);
  const auto set = [&](auto setter, int argument, const auto& values) {
    if (!values) return;
    check(setter(attributes.get(), argument, static_cast<int>(values->mask), 0, nullptr, type_of(values->type)));
  };
  set(dnnl_primitive_attr_set_scales, DNNL_ARG_SRC, reorder.src_scales);
  set(dnnl_primitive_attr_set_scales, DNNL_ARG_DST, reorder.dst_scales);
  set(dnnl_primitive_attr_set_zero_points, DNNL_ARG_SRC, reorder.src_zero_points);
  set(dnnl_primitive_attr_set_zero_points, DNNL_ARG_DST, reorder.dst_zero_points);
  return create<PrimitiveDescriptor>(dnnl_reorder_primitive_desc_create, describe(reorder.src).get(), engine(),
                                     describe(reorder.dst).get(), engine(), attributes.get());
}

}  // namespace kiln::bench::onednn
