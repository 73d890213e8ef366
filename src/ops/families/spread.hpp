// What the GPU schedules share. A group is one warp, and takes one block of the result.
#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "core/target.hpp"
#include "ops/common/space.hpp"

namespace kiln::ops {

/// Hands out a warp's lanes to axes, neighbouring lanes first.
class Spread {
 public:
  explicit Spread(const Target& target) : all_(target.lanes) {}

  /// Gives the axis a run of up to `run`, if that divides it, and then as many lanes as it can use, up to `lanes`.
  void add(int axis, const Size& extent, int run = 1, int lanes = ir::max_lanes);

  const tile::TileLayout& layout() const { return layout_; }
  /// Each axis's unit: the steps of a block of one register.
  std::vector<int> steps(int rank) const;

 private:
  int all_;
  int used_ = 1;
  tile::TileLayout layout_;
};

/// The run that makes one access of the widest kind, if the tensor is contiguous along the axis; else 1.
int widest_run(const Space& space, int slot, int axis);

/// The same, but no longer than the axis and the other strides allow an aligned access to be.
int widest_aligned_run(const Space& space, int slot, int axis);

/// A CPU moves up to this many elements sooner one by one than as a vector whose count waits for run time.
inline constexpr int longest_gathered_row = 3;

/// At least 1, whatever the two are.
inline int at_most(int64_t limit, int64_t length) {
  return static_cast<int>(std::max<int64_t>(1, std::min(length, limit)));
}

/// Up to `count` units of an axis, but no more than cover it.
int units_of(const Space& space, int axis, int unit, int count);

/// Cuts each of the axes at every step.
std::vector<tile::Cut> cut_into_blocks(std::span<const int> axes, std::span<const int> steps);
/// A group for each piece; or, where their number is not known or is vast, enough to fill the device.
int groups_for(const Space& space, std::span<const tile::Cut> cuts, const Target& target);

}  // namespace kiln::ops
