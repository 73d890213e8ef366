// Each element's index in the destination, wherever a schedule has put it.
#include "kiln/tile/cast.hpp"
#include "ops/common/space.hpp"
#include "tile/convert.hpp"

namespace kiln::ops {

using namespace tile;

void Space::add_counter(int slot, std::span<const int> axes) {
  Tensor row_major{s32};
  for (const int axis : axes) row_major.dims.push_back(axes_[axis].extent.known().value_or(run_time));
  add_tensor(slot, row_major, axes);
  edit(slot).is_counter = true;
  edit(slot).counted = row_major.has_run_time_dims() ? 0x1p63 : static_cast<double>(row_major.elements());
}

Tile Space::count(int slot, const Block& at, Type type) const {
  const View row_major = view(slot);
  const auto index_of = [&](const Block& element) {
    return (row_major.address_of(element) - buffer(home(slot).slot)) / size_of(row_major.type());
  };
  const auto number = [&](const Index& index) {
    if (type == Type::s32) return to_tile(index);
    return cast(to_tile(index / (int64_t{1} << 32)), s64) << 32 | cast(to_tile(index), u32);
  };
  const Index first = index_of(at);
  Tile total = number(first);
  for (int axis = 0; axis < at.axes(); ++axis) {
    if (at[axis].size == 1 || !row_major.varies_along(axis)) continue;
    const auto distance = [&](const Index& place) {
      return number(index_of(at.with(axis, {.origin = at[axis].position(place)})) - first);
    };
    const Tile positions = at.positions(axis);
    if (!target().is_gpu() || course(slot, axis) == nullptr) {
      total = total + cast(positions, storage_type(type)) * distance(1);
      continue;
    }
    std::vector<ir::Id> offsets(positions.layout().registers());
    for (int reg = 0; reg < std::ssize(offsets); ++reg)
      offsets[reg] = distance(at.lane_offset(axis) + positions.layout().first_position(reg, axis)).values()[0];
    total = total + Tile(positions.layout(), std::move(offsets));
  }
  return total;
}

}  // namespace kiln::ops
