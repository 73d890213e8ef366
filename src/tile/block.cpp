#include "tile/block.hpp"

#include <algorithm>

#include "tile/shuffles.hpp"

namespace kiln::tile {
namespace {

/// How much of `length` is left after `skipped`, up to `most`.
Index clip(const Index& length, int skipped, int most) {
  const std::optional<int64_t> known = length.constant();
  return known ? std::clamp<int64_t>(*known - skipped, 0, most) : length - skipped;
}

}  // namespace

Range Range::clipped(const Index& origin, int size, const Index& extent, int64_t grid) {
  if (grid > 0 && extent.is_multiple_of(grid)) return whole(origin, size);
  // Counting in runs shows that none is cut, so that each can move in one access.
  int run = 8;
  while (!extent.is_multiple_of(run) || !origin.is_multiple_of(run) || size % run != 0) run /= 2;
  const Index count = min(extent / run - origin / run, size / run) * run;
  return {origin, size, count, count};
}

TileLayout Block::layout() const {
  TileLayout layout = spread_;
  for (int axis = 0; axis < axes(); ++axis) {
    if (registers(axis) > 1) layout = layout.with_registers(axis, registers(axis));
  }
  return layout;
}

bool Block::is_padding() const {
  return std::ranges::any_of(ranges_, [](const Range& range) { return range.count.is(0); });
}

Tile Block::inside() const {
  Tile mask = Tile::constant(Type::mask, 1);
  for (int axis = 0; axis < axes(); ++axis) {
    const Range& range = ranges_[axis];
    if (range.count.is(int64_t{registers(axis)} * unit(axis))) continue;
    const TileLayout along = layout_along(axis);
    std::vector<ir::Id> values(along.registers());
    for (int reg = 0; reg < along.registers(); ++reg)
      values[reg] = lanes_within(axis, range.count - along.first_position(reg, axis));
    mask = mask & Tile(along, std::move(values));
  }
  return mask;
}

TileLayout Block::layout_along(int axis) const {
  return TileLayout()
      .with(spread_.factor(axis, Place::lane))
      .with(spread_.factor(axis, Place::run))
      .with_registers(axis, registers(axis));
}

Tile Block::positions(int axis) const {
  const TileLayout along = layout_along(axis);
  const Tile of_lane = axis == lane_axis() && !target().is_gpu() ? lane_numbers() : to_tile(lane_offset(axis));
  std::vector<ir::Id> values(along.registers());
  for (int reg = 0; reg < along.registers(); ++reg)
    values[reg] = (of_lane + along.first_position(reg, axis)).values()[0];
  return {along, std::move(values)};
}

Index Block::lane_offset(int axis) const {
  const Factor lanes = spread_.factor(axis, Place::lane);
  return lanes.extent == 1 ? 0 : thread() / lanes.spacing % lanes.extent * spread_.factor(axis, Place::run).extent;
}

ir::Id Block::lanes_within(int axis, const Index& length) const {
  const int last_offset = unit(axis) - spread_.factor(axis, Place::run).extent;
  const std::optional<int64_t> known = length.constant();
  if (known && (*known <= 0 || *known > last_offset)) return first_lanes(*known > 0 ? target().lanes : 0);
  return target().is_gpu() ? (to_tile(lane_offset(axis)) < to_tile(length)).values()[0] : first_lanes(length);
}

Block Block::with(int axis, Range range) const {
  Block block = *this;
  block.ranges_[axis] = std::move(range);
  return block;
}

Block Block::with_spread(const TileLayout& spread) const {
  Block block = *this;
  block.spread_ = spread;
  return block;
}

Block Block::without_padding() const {
  Block block = *this;
  for (Range& range : block.ranges_) range.reach = range.count;
  return block;
}

Block Block::slice(int axis, int first, int count) const {
  const Range& range = ranges_[axis];
  const int skipped = first * unit(axis);
  const int size = std::min(count * unit(axis), range.size - skipped);
  return with(axis, {range.position(skipped), size, clip(range.count, skipped, size), clip(range.reach, skipped, size),
                     range.dilation});
}

ir::Id first_lanes(const Index& count) {
  ir::Builder& ir = builder();
  const ir::Id lane = ir.add({.op = ir::Op::lane, .type = Type::s32});
  return ir.apply(ir::Op::less, lane, ir.apply(ir::Op::splat, count.value()));
}

Tile map(const Tile& tile, const Block& block, const std::function<Tile(const Tile&, const Block&)>& function) {
  // Enough chains to hide latency, and few enough that their temporaries find room.
  const int breadth = std::clamp(target().vector_registers / 8, 1, 8);
  const TileLayout layout = block.layout();
  if (layout.registers() <= breadth || layout.factors().front().place != Place::reg)
    return function(tile, block).broadcast(layout);

  const Factor slowest = layout.factors().front();
  const int step = std::max(1, breadth / layout.stride(slowest.axis));
  std::vector<Tile> pieces;
  for (int first = 0; first < slowest.extent; first += step) {
    const int count = std::min(step, slowest.extent - first);
    pieces.push_back(map(tile.slice(slowest.axis, first, count), block.slice(slowest.axis, first, count), function));
  }
  return concat(slowest.axis, pieces);
}

}  // namespace kiln::tile
