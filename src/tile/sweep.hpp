// Loops over an iteration space: cut it into pieces for threads and caches, then walk each piece in blocks.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "tile/block.hpp"

namespace kiln::tile {

/// A stretch of one axis, walked `step` positions at a time. It begins at a multiple of `step`, and ends at one or at
/// the end of the axis; the stretch that ends the axis owns the tail and the padding.
struct Sweep {
  int axis = no_axis;
  Index begin, end;
  Index extent;  ///< The whole axis.
  Index padded;  ///< With the destination's padding.
  int step = 1;
  int64_t longest = 0;   ///< A bound on end - begin.
  int64_t multiple = 1;  ///< A divisor of it.
  /// A run-time tail along the lanes goes a position at a time. That is cheaper where they are not neighbours in
  /// memory.
  bool crawls = false;

  static Sweep whole(int axis, const Index& extent, const Index& padded, int step = 1);

  /// How many pieces of `length` it has; one, if it is empty.
  Index pieces(int64_t length) const;
  Sweep piece(const Index& which, int64_t length) const;
  Sweep with_step(int new_step) const;
};

/// A sweep for each axis, by axis.
using Region = std::vector<Sweep>;

/// Cuts a region into pieces of `length`, a multiple of the step, along `axis`.
struct Cut {
  int axis;
  int64_t length;
};

enum class Takers : uint8_t { groups, blocks };

/// Runs `body` for each piece; the first cut varies slowest. The pieces of the first `shared` cuts, whose axes must
/// differ, are dealt out among the launch's groups or its thread blocks, of which a cluster counts as one.
void for_each_piece(const Region& region, std::span<const Cut> cuts, int shared,
                    const std::function<void(const Region&)>& body, Takers among = Takers::groups);

/// Runs `body` for each block; the first sweep varies slowest, and other axes stay as they are in `block`.
/// Tails are traced apart, so the main loop carries no masks.
void for_each_block(const Block& block, std::span<const Sweep> sweeps, const std::function<void(const Block&)>& body);
inline void for_each_block(const Block& block, const Sweep& sweep, const std::function<void(const Block&)>& body) {
  for_each_block(block, std::span(&sweep, 1), body);
}

/// For GPUs: the one block of sweeps that are a step long at most and have no padding. Masks serve its tails. Use it
/// where lanes wait for each other, since OpenCL's compilers may copy all that follows a branch that has a barrier.
Block masked_block(Block block, std::span<const Sweep> sweeps);

/// The region's sweeps for these axes, in this order.
std::vector<Sweep> pick(const Region& region, std::span<const int> axes);

}  // namespace kiln::tile
