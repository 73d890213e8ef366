#pragma once

#include "ops/correlation/correlation.hpp"

namespace kiln::ops {

/// A task makes one block of the result from one part of the pixels, a stage at a time. It copies a stage's gradients,
/// and what its taps read, as words; and multiplies the two into totals that stay in its workspace.
///
/// The depth of that product is the stage's words, by row, sample and column. Its rows are output channels, and its
/// columns are taps along a row of the image by input channels. Taps down the image share one copy, at shifts of whole
/// rows.
struct CorrelationSchedule {
  DotInstruction instruction{};
  bool on_matrices = false;
  /// A word holds this many neighbouring samples, and this many neighbouring outputs of a row. One of them is 1.
  int samples_per_word = 1, columns_per_word = 1;

  int64_t stage_rows = 1, stage_samples = 1, stage_columns = 1;  ///< In words.
  int64_t stages = 1, parts = 1;

  int64_t taps_down = 1, taps_across = 1;  ///< Of a block.
  int64_t outputs = 1, inputs = 1;         ///< Its channels. The second is whole vectors, or all there are.
  /// Lanes lie along the columns, unless those would leave many of them empty.
  bool has_lanes_along_rows = false;
  int tile_rows = 1, tile_columns = 1, depth_step = 1;
  int threads = 1, groups_per_thread = 1;

  int per_word() const { return samples_per_word * columns_per_word; }
  int64_t row_words() const { return stage_samples * stage_columns; }
  int64_t depth() const { return stage_rows * row_words(); }
  int64_t columns() const { return taps_across * inputs; }
};

/// A row of taps of fewer elements than this is copied as the channels of one tap.
inline constexpr int64_t most_joined_inputs = 48;

/// With `deterministic`, the order of every sum is the same for any `thread_limit`.
CorrelationSchedule schedule_correlation(const Correlation& correlation, const Target& target, int thread_limit,
                                         bool deterministic);

/// The rows of the image that a stage needs, in each of as many planes as its taps have phases of the stride.
int64_t planes_of(const CorrelationSchedule& schedule, const Slide& down);
int64_t plane_rows(const CorrelationSchedule& schedule, const Slide& down);

}  // namespace kiln::ops
