#pragma once

#include <functional>
#include <vector>

#include "tile/addresses.hpp"
#include "tile/trace.hpp"

namespace kiln::tile {

/// Where a block lies along one axis. On a CPU, only along the lanes may `count` and `reach` be unknown until run time,
/// and then the block is one vector long.
struct Range {
  Index origin = 0;
  int size = 1;      ///< The positions that a tile of the block holds.
  Index count = 1;   ///< How many of them are inside the tensors. Loads touch no others.
  Index reach = 1;   ///< How many a store writes: those, then zeros for the destination's padding.
  int dilation = 1;  ///< How far apart its positions are.

  static Range whole(const Index& origin, int size) { return {origin, size, size, size}; }
  /// For GPUs: a range that may stick out of its axis, or lie past it, unless the axis is a multiple of a
  /// `grid` that is not 0.
  static Range clipped(const Index& origin, int size, const Index& extent, int64_t grid);

  Index position(const Index& which) const { return dilation == 1 ? origin + which : origin + which * dilation; }
};

/// A register-sized box of an iteration space. Views turn it into a tile, and a tile back into memory.
class Block {
 public:
  /// One element, at the origin. `spread` has the lane and run factors of the block's tiles.
  Block(int axes, const TileLayout& spread) : ranges_(axes), spread_(spread) {}
  Block(int axes, int lane_axis) : Block(axes, TileLayout().with_lanes(lane_axis, target().lanes)) {}

  int axes() const { return static_cast<int>(ranges_.size()); }
  const TileLayout& spread() const { return spread_; }
  int lane_axis() const { return spread_.lane_axis(); }
  const Range& operator[](int axis) const { return ranges_[axis]; }
  /// The positions along `axis` that its lanes and its run cover. `registers` and `slice` count in these.
  int unit(int axis) const { return spread_.unit(axis); }
  int registers(int axis) const { return (ranges_[axis].size + unit(axis) - 1) / unit(axis); }
  TileLayout layout() const;

  /// Whether it lies wholly in padding.
  bool is_padding() const;
  /// The mask of the positions that are inside the tensors.
  Tile inside() const;

  /// Where each element lies along `axis`, counted from the first, as s32.
  Tile positions(int axis) const;

  /// The mask of the lanes whose first position along `axis` is below `length`.
  ir::Id lanes_within(int axis, const Index& length) const;
  /// On a GPU, that position.
  Index lane_offset(int axis) const;

  Block with(int axis, Range range) const;
  Block with_spread(const TileLayout& spread) const;
  Block with_lane_axis(int axis) const { return with_spread(spread_.with_lanes(axis, target().lanes)); }
  /// The block whose stores stop at its counts.
  Block without_padding() const;
  /// As `Tile::slice`.
  Block slice(int axis, int first, int count = 1) const;

 private:
  TileLayout layout_along(int axis) const;

  std::vector<Range> ranges_;
  TileLayout spread_;
};

/// The mask of the first `count` lanes, which may be negative or more than there are.
ir::Id first_lanes(const Index& count);

/// Applies an element-wise function a few registers at a time, passing it each piece and where that lies. Operators
/// work breadth-first, so a long chain of them over a full register file would spill; this does not.
Tile map(const Tile& tile, const Block& block, const std::function<Tile(const Tile&, const Block&)>& function);

}  // namespace kiln::tile
