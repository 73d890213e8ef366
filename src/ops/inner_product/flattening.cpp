#include "ops/inner_product/flattening.hpp"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "core/arithmetic.hpp"
#include "core/tensor_size.hpp"
#include "ops/common/space.hpp"

namespace kiln::ops::inner_product {
namespace {

using Part = Layout::Block;
/// A dense layout as a mixed-radix number, slowest digit first.
using Parts = std::vector<Part>;

void append(Parts& parts, const Part& part) {
  if (part.size == 1) return;
  if (parts.empty() || parts.back().axis != part.axis) return parts.push_back(part);
  if (parts.back().size != run_time) parts.back().size *= part.size;
}

Parts parts_of(const Layout& layout, const Dims& dims) {
  Parts parts;
  for (const int axis : layout.order().empty() ? first_axes(static_cast<int>(dims.size())) : layout.order())
    parts.push_back({axis, dims[axis] == run_time ? run_time : ceil_div(dims[axis], block_product(layout, axis))});
  parts.insert(parts.end(), layout.blocks().begin(), layout.blocks().end());
  return parts;
}

/// The parts up to the first repeated axis make the order, and the rest are blocks.
Layout layout_of(const Parts& parts, int rank) {
  std::vector<int> order;
  Parts blocks;
  for (const Part& part : parts) {
    if (blocks.empty() && std::ranges::count(order, part.axis) == 0) {
      order.push_back(part.axis);
    } else if (part.size > 1) {
      blocks.push_back(part);
    }
  }
  for (int axis = 0; axis < rank; ++axis) {
    if (std::ranges::count(order, axis) != 0) continue;
    order.insert(axis == 0 ? order.begin() : std::ranges::find(order, axis - 1) + 1, axis);
  }
  return blocks.empty() && std::ranges::is_sorted(order) ? Layout() : Layout::blocked(order, blocks);
}

int64_t depth_of(const Order& order) {
  int64_t depth = 1;
  for (const Part& part : order) depth *= part.size;
  return depth;
}

std::optional<Order> order_of_strided(const Tensor& tensor) {
  const Dims& strides = tensor.layout.strides();
  Order order = plain_order(tensor.dims, tensor.rank() - 1);
  std::ranges::stable_sort(order, std::greater(), [&](const Part& part) { return strides[part.axis]; });
  const auto has_gap = [&](const Part& slow, const Part& fast) {
    return strides[slow.axis] != strides[fast.axis] * fast.size;
  };
  return std::ranges::adjacent_find(order, has_gap) == order.end() ? std::optional(order) : std::nullopt;
}

}  // namespace

Order plain_order(const Dims& dims, int fastest) {
  Order order;
  for (int axis = 1; axis < std::ssize(dims); ++axis) {
    if (axis != fastest) append(order, {axis, dims[axis]});
  }
  append(order, {fastest, dims[fastest]});
  return order;
}

std::optional<Order> order_of(const Tensor& tensor) {
  if (!tensor.layout.strides().empty()) return order_of_strided(tensor);
  Order order;
  for (const Part& part : parts_of(tensor.layout, tensor.dims)) {
    if (part.axis != 0) append(order, part);
  }
  // The padding of a lone axis is all at the end of K, where a matrix may have it too.
  Order plain = plain_order(tensor.dims, tensor.rank() - 1);
  if (order.size() <= 1) return plain;
  return depth_of(order) == depth_of(plain) ? std::optional(order) : std::nullopt;
}

std::optional<Tensor> flattened(const Tensor& tensor, const Order& order) {
  if (order_of(tensor) != order) return std::nullopt;
  const Dims dims{tensor.dims[0], depth_of(order)};
  if (const Dims& strides = tensor.layout.strides(); !strides.empty())
    return Tensor{tensor.type, dims, Layout::strided({strides[0], order.empty() ? 1 : strides[order.back().axis]})};

  Parts parts;
  for (const Part& part : parts_of(tensor.layout, tensor.dims)) {
    // A block that follows its axis's outer part is still a block: it may bring padding.
    const bool is_block = part.axis == 0 || tensor.dims[part.axis] % block_product(tensor.layout, part.axis) != 0;
    is_block ? parts.push_back({std::min(part.axis, 1), part.size}) : append(parts, {1, part.size});
  }
  return Tensor{tensor.type, dims, layout_of(parts, 2)};
}

std::optional<Layout> unflattened(const Layout& matrix, const Dims& dims, const Order& order) {
  if (!matrix.strides().empty()) return std::nullopt;
  const Parts flat = parts_of(matrix, {dims[0], depth_of(order)});
  Order rest = order;
  Parts parts;  // Fastest first.
  for (const Part& part : flat | std::views::reverse) {
    if (part.axis == 0 || order.size() <= 1) {
      parts.push_back({part.axis == 0 ? 0 : order.empty() ? 1 : order[0].axis, part.size});
      continue;
    }
    for (int64_t size = part.size; size > 1;) {
      const int64_t taken = rest.empty() ? 1 : std::gcd(size, rest.back().size);
      if (taken == 1) return std::nullopt;
      parts.push_back({rest.back().axis, taken});
      size /= taken;
      rest.back().size /= taken;
      if (rest.back().size == 1) rest.pop_back();
    }
  }
  std::ranges::reverse(parts);
  return layout_of(parts, static_cast<int>(dims.size()));
}

Layout transposed(const Layout& matrix) {
  if (matrix.is_any()) return matrix;
  if (!matrix.strides().empty()) return Layout::strided({matrix.strides()[1], matrix.strides()[0]});
  Parts blocks = matrix.blocks();
  for (Part& block : blocks) block.axis = 1 - block.axis;
  const int slowest = matrix.order().empty() ? 1 : 1 - matrix.order()[0];
  return Layout::blocked({slowest, 1 - slowest}, blocks);
}

Tensor transposed(const Tensor& matrix) {
  return {matrix.type, {matrix.dims[1], matrix.dims[0]}, transposed(matrix.layout)};
}

}  // namespace kiln::ops::inner_product
