#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/target.hpp"
#include "ops/common/space.hpp"
#include "runtime/plan_state.hpp"

namespace kiln::ops {

/// The longest block that is worth tracing whole, so that its offsets are constants.
inline constexpr int64_t most_unrolled_registers = 64;

/// What a schedule must know of a map besides its space.
struct MapWork {
  MapWork(int most_threads) : thread_limit(most_threads) {}  // NOLINT(google-explicit-constructor)

  int thread_limit;
  double bits = 0;    ///< Read and written for each element; or 0, for `bits_per_element` of the space.
  double cycles = 0;  ///< Of arithmetic for each element.
  double share = 1;   ///< How much of the kernel's destination the space is.

  /// For that many elements of the destination.
  int threads(double elements) const;
};

/// On average, over all the tensors.
double bits_per_element(const Space& space);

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
  /// The tensors that are walked in long runs from beyond a core's own caches, and so are fetched some lines ahead.
  std::vector<int> prefetched;
  int lead = slot::src;  ///< The input that the blocks are shaped for.
  /// If not 0, a block is loaded, computed and stored this many registers at a time along its lanes.
  int strip = 0;
  /// A block of up to this many registers is computed all at once, to hide the latency of a long function.
  int breadth = 0;
  bool crawls = false;  ///< As in `Sweep`, along the lanes.
};

/// The space, for `schedule_copy`, with its fastest axes fused until they fill vectors.
Space with_full_vectors(Space space, const Target& target);
/// The same, with neighbours of bf16 as an axis of 2 where whole words are cheaper to convert.
Space with_pairs(Space space, const Target& target);
/// Whether the axes that a transposition would exchange are so short that they are better fused.
bool is_too_small_to_transpose(const Space& space, const Target& target);

/// Lanes and loops follow the destination's memory. It suits any problem.
MapSchedule schedule_copy(const Space& space, const Target& target, const MapWork& work);

/// If `usual` has a CPU's lanes along a run-time axis: the schedule with them along another.
std::optional<MapSchedule> schedule_across(const Space& space, const MapSchedule& usual, const Target& target,
                                           const MapWork& work);
/// Inside a kernel: whether this call's rows are so short that that one is faster.
tile::Condition has_short_rows(const Space& space, const MapSchedule& usual);

/// Blocks span the axis that is contiguous in an input and the one that is in the destination.
std::string why_not_transpose(const Space& space);
MapSchedule schedule_transpose(const Space& space, const Target& target, const MapWork& work);

}  // namespace kiln::ops
