// How many threads a problem deserves, and how to cut it among them.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "kiln/plan.hpp"
#include "ops/common/space.hpp"

namespace kiln::ops {

/// A deterministic sum is cut as if for this many threads.
inline constexpr int nominal_threads = 64;

/// The plan's limit. Rejects a negative one.
int thread_limit(std::string_view operation, const PlanOptions& options);

/// The threads, up to `limit`, worth waking for what would take one thread this many cycles.
int threads_for(double cycles, int limit);
/// How finely to deal out that work, which comes in `pieces`, so that threads can take over each other's.
int groups_per_thread(double cycles, double pieces, int threads);
/// About what a thread takes to move this much through its caches.
inline double cycles_to_move(double bytes) { return bytes / 16; }

/// A destination of more elements than this is best written around the caches. Making each moves `bits`, its own too.
double most_cached_elements(DataType dst, double bits, const Target& target, int threads);

struct Sharing {
  std::vector<tile::Cut> cuts;
  int64_t pieces = 1;
};

/// Cuts the first few of `axes`, at multiples of their `units`, until the pieces go evenly among the threads or
/// there is nothing left to cut.
Sharing share_out(const Space& space, std::span<const int> axes, std::span<const int64_t> units, int threads);

}  // namespace kiln::ops
