#include "peers/onednn/onednn.hpp"

namespace kiln::bench::onednn {

PrimitiveDescriptor describe(const Reorder& reorder, dnnl_primitive_attr_t attributes) {
  if (reorder.s8s8_compensation || reorder.zero_point_compensation)
    throw PeerDeclined("its interface cannot ask for compensation");
  return create<PrimitiveDescriptor>(dnnl_reorder_primitive_desc_create, describe(reorder.src).get(), engine(),
                                     describe(reorder.dst).get(), engine(), attributes);
}

}  // namespace kiln::bench::onednn
