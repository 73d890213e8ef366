// How an attention is cut up for a CPU. A task is some heads that share their keys, some of their queries, and one
// part of those keys, which it takes a block at a time.
#pragma once

#include "ops/attention/problem.hpp"

namespace kiln::ops::attention {

enum class CpuForm : uint8_t {
  rows,    ///< For few queries. The lanes lie along the rows of the cache, which is read where it is.
  blocks,  ///< The lanes lie along the queries, so keys and values are only broadcast, and no sum crosses lanes.
};

struct CpuSchedule {
  CpuForm form = CpuForm::blocks;
  bool on_matrices = false;
  int64_t heads = 1, queries = 1;  ///< A task's. Its queries and their sums stay in L2.
  bool shares_tile = false;        ///< They are so few that all its heads lie side by side in one tile.
  int64_t parts = 1;
  int64_t tasks = 1;
  int64_t key_block = 1;  ///< The scores of one tile's queries for this many keys are held at once.
  int key_grain = 1;      ///< Keys that no query sees are skipped this many at a time.
  int key_step = 1;       ///< They are weighed this many at a time.
  /// The accumulators of the two products: queries by keys, and queries by positions of a value.
  int tile_queries = 1, tile_keys = 1, tile_width = 1;
  bool stages_keys = true, stages_values = true;  ///< Each block of them is copied before its use.
  bool sums_lanes = false;                        ///< The lanes of the first product lie along the depth.
  int threads = 1, groups_per_thread = 1;

  /// A task's queries in all its heads, with those that only fill a tile.
  int64_t rows() const { return shares_tile ? tile_queries : heads * queries; }
};

/// Empty if the form suits the problem. `blocks` suits all.
std::string why_not(const Problem& problem, CpuForm form, const Target& target);
CpuSchedule schedule_for_cpu(const Problem& problem, CpuForm form, const Target& target);

/// The axis along which a key or a value has its elements.
inline int size_axis(int slot) { return slot == slot::key ? axis::depth : axis::width; }
/// Whether the keys or the values are stored transposed.
inline bool is_along_keys(const Space& space, int slot) {
  return space.is_contiguous(slot, axis::key) && !space.is_contiguous(slot, size_axis(slot));
}

}  // namespace kiln::ops::attention
