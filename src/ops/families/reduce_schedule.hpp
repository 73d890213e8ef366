#pragma once

#include <string>
#include <vector>

#include "core/target.hpp"
#include "ops/common/space.hpp"
#include "tile/fold.hpp"

namespace kiln::ops {

/// Where a reduction's lanes lie.
enum class ReduceLanes : uint8_t {
  rows,     ///< Along a reduced axis; they are combined at the end.
  columns,  ///< Along a kept axis; each is a result of its own.
};

/// How to reduce the source over a space that has a reduced axis and a kept one.
struct ReduceSchedule {
  tile::TileLayout spread;         ///< The lanes and runs of the blocks that are loaded,
  tile::TileLayout results;        ///< and of those that are stored.
  std::vector<int> steps;          ///< The block's size along each axis.
  std::vector<int> kept, reduced;  ///< The loops, slowest first.
  int grain = 1, chains = 1;       ///< As in `tile::Folding`.

  std::vector<tile::Cut> cuts;  ///< Among the threads.
  int threads = 1;

  /// The reduced axis that parts and slabs cut.
  int split_axis = 0;
  /// Where results are too few to go round the threads, each has several parts, which a second kernel combines.
  int64_t parts = 1, part_length = 0;
  int64_t part_stride = 0;  ///< The elements between one part's results and the next's.
  /// Wide columns are read a slab of a few rows at a time, so that memory is walked in order; the running results
  /// of `chunk` columns wait in the workspace. Zero for neither.
  int64_t slab = 0, chunk = 0;
};

/// Adds the two tensors, and their axes. Returns the destination's.
std::vector<int> add_reduced_tensors(Space& space, const Tensor& src, const Tensor& dst);
/// Simplifies the space once it has all its tensors, and leaves it an axis of each kind.
void simplify_reduction(Space& space, bool is_for_cpu);

std::string why_not_rows(const Space& space, const Target& target);
/// With `deterministic`, the order of every sum is the same for any `thread_limit`.
ReduceSchedule schedule_reduce(const Space& space, ReduceLanes lanes, const Target& target, int thread_limit,
                               bool deterministic);
/// For the kernel that combines the parts, which lie along the split axis.
ReduceSchedule schedule_parts(const ReduceSchedule& first, const Space& space, const Target& target);

}  // namespace kiln::ops
