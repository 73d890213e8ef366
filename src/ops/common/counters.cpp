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

Tile counted(const Index& number, Type type) {
  if (type == Type::s32) return to_tile(number);
  return cast(to_tile(number / (int64_t{1} << 32)), s64) << 32 | cast(to_tile(number), u32);
}

Index Space::first_count(int slot, const Block& at) const {
  return (view(slot).address_of(at) - buffer(home(slot).slot)) / size_of(type(slot));
}

Tile Space::count(int slot, const Block& at, Type type) const {
  const View row_major = view(slot);
  const Index first = first_count(slot, at);
  Tile total = counted(first, type);
  for (int axis = 0; axis < at.axes(); ++axis) {
    if (at[axis].size == 1 || !row_major.varies_along(axis)) continue;
    const auto distance = [&](const Index& place) {
      return counted(first_count(slot, at.with(axis, {.origin = at[axis].position(place)})) - first, type);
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
