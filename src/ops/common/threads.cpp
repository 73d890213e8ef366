#include "ops/common/threads.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/arithmetic.hpp"
#include "core/check.hpp"
#include "kiln/executor.hpp"

namespace kiln::ops {

int thread_limit(std::string_view operation, const PlanOptions& options) {
  if (options.threads < 0)
    reject("{}: threads is {}; it must be positive, or 0 for the default", operation, options.threads);
  // Scratch memory grows with the limit, so one that no machine could use is not taken at its word.
  const int usual = std::max(1, current_executor().threads());
  return options.threads > 0 ? std::min(options.threads, std::max(usual, 256)) : usual;
}

int threads_for(double cycles, int limit) {
  // Starting and joining a team that is awake costs a few thousand cycles.
  constexpr double least_per_thread = 6000;
  return static_cast<int>(std::clamp<double>(cycles / least_per_thread, 1, limit));
}

int groups_per_thread(double cycles, double pieces, int threads) {
  // Shorter groups would fit in a core's own caches from one call to the next, and so are best left where they are.
  constexpr double least_per_group = 100000;
  const double most = std::min(cycles / threads / least_per_group, std::ceil(pieces / threads));
  return threads == 1 ? 1 : static_cast<int>(std::clamp<double>(most, 1, 256));
}

double most_cached_elements(DataType dst, double bits, const Target& target, int threads) {
  double fitting = 8 * static_cast<double>(target.l3_bytes) / bits;
  if (target.l3_is_far)
    fitting = std::min(fitting, 8 * static_cast<double>(target.l2_bytes) * threads / size_in_bits(dst));
  return fitting * 7 / 8;  // The rest is for all else.
}

Sharing share_out(const Space& space, std::span<const int> axes, std::span<const int64_t> units, int threads) {
  // With this many pieces each, no thread has more than a few percent over its share.
  const int64_t plenty = int64_t{32} * threads;
  Sharing sharing;
  for (const int axis : axes) {
    if (sharing.pieces % threads == 0 || sharing.pieces >= plenty) break;
    const std::optional<int64_t> extent = space[axis].extent.known();
    if (!extent) {
      // The axis may turn out short, so it is not counted on. Pieces stay large enough to be worth finding.
      const int64_t inside = space.volume(axes.subspan(sharing.cuts.size() + 1));
      const bool last = axis == axes.back() || (inside < 4096 && space[axes.back()].extent.known());
      sharing.cuts.push_back({axis, round_up(last ? ceil_div(4096, std::max<int64_t>(inside, 1)) : 1, units[axis])});
      if (last) break;
      continue;
    }
    // An exact multiple of the threads if the axis is long enough for that to be even; else as fine as it goes.
    const int64_t wanted = threads / std::gcd<int64_t>(sharing.pieces, threads);
    const int64_t available = ceil_div(*extent, units[axis]);
    const bool even = available >= 32 * wanted || (available % wanted == 0 && *extent % units[axis] == 0);
    const int64_t length = std::max<int64_t>(1, even ? ceil_div(available, wanted) : 1) * units[axis];
    sharing.cuts.push_back({axis, length});
    sharing.pieces *= std::max<int64_t>(1, ceil_div(*extent, length));
    if (even) break;
  }
  return sharing;
}

}  // namespace kiln::ops
