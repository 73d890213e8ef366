#include "ops/reorder/carriers.hpp"

#include <optional>

namespace kiln::ops {
namespace {

/// The layout of the runs of `count` neighbours along `axis`, if the tensor is made of such runs.
std::optional<Layout> layout_of_runs(const Tensor& tensor, int axis, int count) {
  const Layout& layout = tensor.layout;
  if (Dims strides = layout.strides(); !strides.empty()) {
    for (int dim = 0; dim < tensor.rank(); ++dim) {
      if (dim == axis ? strides[dim] != 1 : strides[dim] % count != 0) return std::nullopt;
      if (dim != axis) strides[dim] /= count;
    }
    return Layout::strided(std::move(strides));
  }
  std::vector<Layout::Block> blocks = layout.blocks();
  if (blocks.empty()) {
    const int fastest = layout.order().empty() ? tensor.rank() - 1 : layout.order().back();
    return fastest == axis ? std::optional(layout) : std::nullopt;
  }
  if (blocks.back().axis != axis || blocks.back().size % count != 0) return std::nullopt;
  blocks.back().size /= count;
  return Layout::blocked(layout.order(), std::move(blocks));
}

}  // namespace

std::pair<Tensor, Tensor> as_carriers(const Tensor& src, const Tensor& dst) {
  const int count = 8 / size_in_bits(src.type);
  for (int axis = 0; count > 1 && axis < src.rank(); ++axis) {
    if (src.dims[axis] == run_time || src.dims[axis] % count != 0) continue;
    const std::optional<Layout> from = layout_of_runs(src, axis, count);
    const std::optional<Layout> to = layout_of_runs(dst, axis, count);
    if (!from || !to) continue;
    Dims dims = src.dims;
    dims[axis] /= count;
    return {{u8, dims, *from}, {u8, dims, *to}};
  }
  return {src, dst};
}

}  // namespace kiln::ops
