#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/target.hpp"
#include "ops/common/space.hpp"

namespace kiln::ops {

/// How to visit every element of the destination once.
struct MapSchedule {
  tile::TileLayout spread;  ///< The block's lanes and runs.
  /// On a GPU: the source is loaded with these instead, and changes lanes on a trip through shared memory.
  std::optional<tile::TileLayout> read_spread;
  /// On a GPU: each load touches many rows, one cache line of each. Memory is faster if it is asked for the next line
  /// too, and if the groups that complete a row of the destination run together.
  bool gathers_rows = false;
  std::vector<int> steps;       ///< The block's size along each axis.
  std::vector<tile::Cut> cuts;  ///< For threads, then for the caches.
  int shared_cuts = 0;
  std::vector<int> order;  ///< The loops inside a piece, slowest first.
  int threads = 1;
  /// The destination is written in whole cache lines. They go around the caches if it starts on one, and has more
  /// elements than `most_cached`.
  bool streams = false;
  int64_t most_cached = 0;
  /// How far past each row of a block to prefetch the destination, whose misses would stall the stores. Or 0.
  int64_t prefetch_bytes = 0;
};

/// Lanes and loops follow the destination's memory. It suits any problem.
MapSchedule schedule_copy(const Space& space, const Target& target, int thread_limit);

/// Blocks span the axis that is contiguous in the source and the one that is in the destination.
std::string why_not_transpose(const Space& space);
MapSchedule schedule_transpose(const Space& space, const Target& target, int thread_limit);

}  // namespace kiln::ops
