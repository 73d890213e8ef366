#include "ops/families/spread.hpp"

#include <algorithm>
#include <bit>

#include "core/arithmetic.hpp"

namespace kiln::ops {

void Spread::add(int axis, const Size& extent, int run, int lanes) {
  while (!extent.is_multiple_of(run)) run /= 2;
  const int64_t wanted = std::clamp<int64_t>(extent.nominal() / run, 1, std::min(lanes, all_ / used_));
  const int taken = static_cast<int>(std::bit_ceil<uint64_t>(wanted));
  layout_ = layout_.with({axis, run, tile::Place::run}).with({axis, taken, tile::Place::lane, used_});
  used_ *= taken;
}

std::vector<int> Spread::steps(int rank) const {
  std::vector<int> steps(rank);
  for (int axis = 0; axis < rank; ++axis) steps[axis] = layout_.unit(axis);
  return steps;
}

int widest_run(const Space& space, int slot, int axis) {
  return space.is_contiguous(slot, axis) ? std::min(8, 128 / size_in_bits(space.type(slot))) : 1;
}

int widest_aligned_run(const Space& space, int slot, int axis) {
  int run = widest_run(space, slot, axis);
  while (!space[axis].extent.is_multiple_of(run)) run /= 2;
  for (int other = 0; other < space.rank(); ++other) {
    for (const Space::Digit& digit : space.digits(slot, other)) {
      while (digit.stride != 1 && !digit.stride.is_multiple_of(run)) run /= 2;
    }
  }
  return run;
}

int units_of(const Space& space, int axis, int unit, int count) {
  return unit * static_cast<int>(std::clamp<int64_t>(ceil_div(space.length(axis), unit), 1, count));
}

std::vector<tile::Cut> cut_into_blocks(std::span<const int> axes, std::span<const int> steps) {
  std::vector<tile::Cut> cuts;
  cuts.reserve(axes.size());
  for (const int axis : axes) cuts.push_back({axis, steps[axis]});
  return cuts;
}

int groups_for(const Space& space, std::span<const tile::Cut> cuts, const Target& target) {
  double pieces = 1;
  for (const tile::Cut& cut : cuts)
    pieces *= static_cast<double>(std::max<int64_t>(1, ceil_div(space.extent(cut.axis), cut.length)));
  return space.is_known() && pieces < 0x1p22 ? static_cast<int>(pieces) : 64 * target.processors;
}

}  // namespace kiln::ops
