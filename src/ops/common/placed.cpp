#include "ops/common/placed.hpp"

#include <algorithm>

#include "core/check.hpp"

namespace kiln::ops {
namespace {

Space::Home moved(Space::Home home, const Size& bytes) {
  if (const std::optional<int64_t> known = bytes.known()) {
    home.offset += *known;
  } else {
    home.shifts.push_back(bytes);
  }
  return home;
}

}  // namespace

Tensor permuted(const Tensor& tensor, const std::vector<int>& axes) {
  const auto picked = [&](const Dims& all) {
    Dims own;
    for (const int axis : axes) own.push_back(all[axis]);
    return own;
  };
  const auto renamed = [&](int axis) { return static_cast<int>(std::ranges::find(axes, axis) - axes.begin()); };
  const Layout& layout = tensor.layout;
  Tensor result{tensor.type, picked(tensor.dims), layout};
  if (layout.is_any()) return result;
  if (!layout.strides().empty()) return {result.type, result.dims, Layout::strided(picked(layout.strides()))};
  std::vector<int> order = layout.order().empty() ? first_axes(tensor.rank()) : layout.order();
  std::ranges::transform(order, order.begin(), renamed);
  std::vector<Layout::Block> blocks = layout.blocks();
  for (Layout::Block& block : blocks) block.axis = renamed(block.axis);
  result.layout = Layout::blocked(std::move(order), std::move(blocks));
  return result;
}

std::vector<int> swapped_axes(int rank, int a, int b) {
  std::vector<int> axes = first_axes(rank);
  std::swap(axes[a], axes[b]);
  return axes;
}

Placed Placed::permuted(const std::vector<int>& axes) const { return {ops::permuted(tensor, axes), home}; }

Placed Placed::swapped(int a, int b) const { return permuted(swapped_axes(tensor.rank(), a, b)); }

Placed Placed::operator[](const Size& position) const {
  const Dims rest(dims().begin() + 1, dims().end());
  if (!has_blocks()) {
    const Dims all = strides();
    return narrowed(0, position, 1).strided(rest, {all.begin() + 1, all.end()});
  }
  std::vector<int> order = tensor.layout.order();
  std::vector<Layout::Block> blocks = tensor.layout.blocks();
  expect(order.front() == 0 && block_product(tensor.layout, 0) == 1, "the first axis is the slowest, and whole");
  order.erase(order.begin());
  for (int& axis : order) --axis;
  for (Layout::Block& block : blocks) --block.axis;
  const Tensor one{tensor.type, rest, Layout::blocked(std::move(order), std::move(blocks))};
  return {one, moved(home, position * one.bytes())};
}

Dims Placed::strides() const {
  expect(!has_blocks(), "a tensor with strides has no blocks");
  Dims all(tensor.rank());
  for (const Space::Digit& digit :
       tile::digits_of<Size>(tensor.layout, std::vector<Size>(dims().begin(), dims().end())))
    all[digit.axis] = digit.stride.nominal();
  return all;
}

Placed Placed::strided(Dims dims, Dims strides) const {
  return {{tensor.type, std::move(dims), strides.empty() ? Layout() : Layout::strided(std::move(strides))}, home};
}

Placed Placed::narrowed(int axis, const Size& first, int64_t count) const {
  Placed part = strided(dims(), strides());
  part.tensor.dims[axis] = count;
  part.home = moved(home, first * (strides()[axis] * size_of(tensor.type)));
  return part;
}

Placed Placed::split(int axis, int64_t outer) const {
  Dims own = dims();
  Dims steps = strides();
  const int64_t inner = outer == 0 ? 0 : own[axis] / outer;
  const int64_t stride = steps[axis] * inner;
  own[axis] = inner;
  own.insert(own.begin() + axis, outer);
  steps.insert(steps.begin() + axis, stride);
  return strided(std::move(own), std::move(steps));
}

bool Placed::can_merge(int axis) const {
  if (has_blocks()) return false;
  return dims()[axis] <= 1 || dims()[axis + 1] <= 1 || strides()[axis] == strides()[axis + 1] * dims()[axis + 1];
}

Placed Placed::merged(int axis) const {
  expect(can_merge(axis), "axes that are merged run on from each other");
  Dims own = dims();
  Dims steps = strides();
  steps.erase(steps.begin() + (own[axis + 1] == 1 ? axis + 1 : axis));
  own[axis + 1] *= own[axis];
  own.erase(own.begin() + axis);
  return strided(std::move(own), std::move(steps));
}

Placed Placed::with_axes(int axis, int count) const {
  Dims own = dims();
  Dims steps = strides();
  const int64_t stride = axis < tensor.rank() ? steps[axis] * own[axis] : 1;
  own.insert(own.begin() + axis, count, 1);
  steps.insert(steps.begin() + axis, count, stride);
  return strided(std::move(own), std::move(steps));
}

Placed Placed::repeated(int axis, int64_t count) const {
  Dims own = dims();
  Dims steps = strides();
  own[axis] = count;
  steps[axis] = 0;
  return strided(std::move(own), std::move(steps));
}

}  // namespace kiln::ops
