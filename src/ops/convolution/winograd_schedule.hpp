// The blocks of the winograd kernel, and what they cost.
#pragma once

#include "ops/convolution/problem.hpp"

namespace kiln::ops::convolution {

/// A *patch* of 6x6 inputs becomes 36 *points*, and those give 4x4 outputs.
inline constexpr int patch_inputs = 6, patch_outputs = 4, patch_points = patch_inputs * patch_inputs;
inline constexpr int halo = patch_inputs - patch_outputs;

/// Some patches of one row of an image, as plain pixels in L1.
struct Strip {
  int patches;
  int channels;
  bool lanes_along_row;  ///< The tensor's pixels are neighbours, so it is transposed on its way.
  int width;             ///< In pixels, with room for whole vectors.
};

/// A task is a block of patches by a block of output channels. It takes the input channels a stage at a time, and
/// each stage a panel of output channels at a time. The weights for those are a *slab*.
struct WinogradSchedule {
  int tile_rows;  ///< The accumulators are this many patches by a panel.
  int panel;
  int64_t stage;
  int64_t block_outputs;
  int64_t block_patches;  ///< The most; the blocks are as even as whole tiles allow.
  int64_t patch_blocks;   ///< The fewest.
  /// A block's slabs stay for the thread's next task. Otherwise one is made while the one before is used.
  bool keeps_weights;
  /// How many panels of sums, and how many slabs, the workspace holds.
  int64_t held_sums, held_weights;
  Strip src_strip, dst_strip;
  bool fetches_images;  ///< They do not stay in L2, so the products hide the wait for them.
  int threads, groups_per_thread;
  double cycles;  ///< Of the slowest thread. A run-time batch counts as 1.
};

/// How many output channels are multiplied at once.
int winograd_panel(const Problem& problem, const Target& target);
WinogradSchedule schedule_winograd(const Problem& problem, const Target& target);
bool has_winograd_shape(const Problem& problem);
/// Whether it could serve, but its transforms alone would cost more than all of a direct kernel.
bool is_too_thin_for_winograd(const Problem& problem);
/// Whether it is faster than a direct kernel that reaches 90% of the peak, and skips the padding.
bool winograd_pays(const Problem& problem, const Target& target);

}  // namespace kiln::ops::convolution
