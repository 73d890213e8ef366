// Attention in which each warp multiplies its own rows, in registers. The rows are queries, and where those are few,
// the heads that share a key head too; so decoding reads the cache once.
#pragma once

#include "ops/attention/gpu_steps.hpp"

namespace kiln::ops::attention {

struct WarpSchedule {
  std::optional<DataType> factors;  ///< For tensor cores. Without them, products have the sums' type.
  int heads = 1, queries = 1;       ///< A warp's rows. One of the two fits in its lanes.
  int keys = 1;                     ///< In a step.
  /// The lanes of the rows; the lanes and runs of a key's elements, and of a value's.
  tile::TileLayout rows, depth, width;
  /// With more than one, that many warps with neighbouring queries each load one step, and pass it to the others
  /// through shared memory, as the tensor cores take it. Otherwise each warp loads straight into its registers.
  int sharers = 1;
  int64_t blocks = 1;   ///< Of all the sharers' rows.
  int64_t section = 1;  ///< The blocks of this many key heads are taken together, so that no long one starts last.
  int64_t parts = 1;
};

WarpSchedule schedule_warps(const Problem& problem, std::optional<DataType> factors, const Target& target);

/// It writes to `parts`, if there are any, and otherwise to the destination, which must have no padding.
void warp_program(const Problem& problem, const WarpSchedule& schedule, const Parts* parts);

}  // namespace kiln::ops::attention
