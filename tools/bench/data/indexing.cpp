#include "data/indexing.hpp"

#include <functional>
#include <numeric>
#include <ranges>

namespace kiln::bench {
namespace {

Dims row_major_strides(const Dims& dims) {
  Dims strides(dims.size(), 1);
  for (size_t axis = dims.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * dims[axis];
  return strides;
}

}  // namespace

int64_t count_of(const Dims& dims) {
  if (std::ranges::find(dims, 0) != dims.end()) return 0;
  // It may wrap: drivers count the elements of tensors that Kiln has yet to refuse as too large.
  return static_cast<int64_t>(std::accumulate(dims.begin(), dims.end(), uint64_t{1}, std::multiplies<uint64_t>()));
}

Dims coordinates_of(const Dims& dims, int64_t position) {
  Dims coordinates(dims.size());
  for (size_t axis = dims.size(); axis-- > 0; position /= dims[axis]) coordinates[axis] = position % dims[axis];
  return coordinates;
}

std::optional<size_t> place_of_axis(int axis, const Dims& dims) {
  const int64_t place = axis < 0 ? axis + std::ssize(dims) : axis;
  return place >= 0 && place < std::ssize(dims) ? std::optional<size_t>(place) : std::nullopt;
}

Lines::Lines(const Dims& dims, int axis) {
  const std::optional<size_t> place = place_of_axis(axis, dims);
  if (!place) return;
  length = dims[*place];
  stride = count_of({dims.begin() + static_cast<ptrdiff_t>(*place) + 1, dims.end()});
}

IndexMap::IndexMap(const Tensor& tensor) : axes_(tensor.dims.size()), count_(count_of(tensor.dims)) {
  const Layout& layout = tensor.layout;
  for (size_t axis = 0; axis < axes_.size(); ++axis) axes_[axis].size = tensor.dims[axis];

  if (layout.order().empty()) {
    const Dims strides = layout.strides().empty() ? row_major_strides(tensor.dims) : layout.strides();
    for (size_t axis = 0; axis < axes_.size(); ++axis) {
      axes_[axis].stride = strides[axis];
      extent_ += (axes_[axis].size - 1) * strides[axis];
    }
  } else {
    // From the fastest place outwards, each is a digit of its axis's index. Digits that no index reaches are left out.
    for (const Layout::Block& block : std::views::reverse(layout.blocks())) {
      std::vector<int64_t>& offsets = axes_[block.axis].in_block;
      const std::vector<int64_t> faster = offsets;
      for (int64_t digit = 1; digit < block.size && std::ssize(offsets) < axes_[block.axis].size; ++digit) {
        for (int64_t offset : faster) offsets.push_back(digit * extent_ + offset);
      }
      extent_ *= block.size;
    }
    for (int axis : std::views::reverse(layout.order())) {
      const int64_t block = std::ssize(axes_[axis].in_block);
      axes_[axis].stride = extent_;
      extent_ *= (axes_[axis].size + block - 1) / block;
    }
  }
  if (count_ == 0) extent_ = 0;
  drop_unit_axes();
}

IndexMap::IndexMap(std::vector<Axis> axes, int64_t count, int64_t extent)
    : axes_(std::move(axes)), count_(count), extent_(extent) {
  drop_unit_axes();
}

void IndexMap::drop_unit_axes() {
  std::erase_if(axes_, [](const Axis& axis) { return axis.size == 1; });
  if (axes_.empty()) axes_.emplace_back();
}

IndexMap IndexMap::broadcast(const Dims& dims, const Dims& source, const Dims& groups) {
  const Dims strides = row_major_strides(source);
  const size_t ungrouped = dims.size() - groups.size();
  std::vector<Axis> axes;
  for (size_t axis = 0; axis < source.size(); ++axis) {
    // A group is an axis of its own, along which the source repeats.
    const int64_t group = axis < ungrouped || source[axis] == 1 ? 1 : groups[axis - ungrouped];
    axes.push_back({dims[axis] / group, source[axis] == 1 ? 0 : strides[axis]});
    axes.push_back({group, 0});
  }
  return {std::move(axes), count_of(dims), count_of(source)};
}

IndexMap IndexMap::corner(const Dims& dims, const Dims& source) {
  return IndexMap({f32, dims, Layout::strided(row_major_strides(source))});
}

}  // namespace kiln::bench
