#include "ops/families/reduce_schedule.hpp"

#include <algorithm>
#include <numeric>

#include "core/arithmetic.hpp"
#include "ops/common/threads.hpp"
#include "runtime/plan_state.hpp"

namespace kiln::ops {
namespace {

/// Independent accumulators that hide an addition's latency, and streams that keep memory busy.
constexpr int accumulators = 8;
/// A deterministic sum is cut as if for this many threads.
constexpr int nominal_threads = 64;

/// The source's fastest axis, unless that would leave most lanes empty and the next would not.
int natural_lane_axis(const Space& space, const Target& target) {
  const std::vector<int> axes = space.axes_by_stride(slot::src);
  const int fastest = axes.back();
  const int next = axes[axes.size() - 2];
  const bool is_short = 2 * space.extent(fastest) <= target.lanes;
  return is_short && space.extent(next) > space.extent(fastest) ? next : fastest;
}

/// At least 1, whatever the two are.
int at_most(int64_t limit, int64_t length) { return static_cast<int>(std::max<int64_t>(1, std::min(length, limit))); }

void shape_rows(ReduceSchedule& schedule, const Space& space, const Target& target) {
  schedule.lane_axis = natural_lane_axis(space, target);
  std::erase(schedule.reduced, schedule.lane_axis);
  schedule.reduced.push_back(schedule.lane_axis);
  // Short rows spend much of their time finishing, which is best done on a whole vector of results.
  const int64_t vectors = ceil_div(space.length(schedule.lane_axis), target.lanes);
  const int rows = at_most(vectors <= accumulators ? target.lanes : accumulators, space.length(schedule.result_axis));
  schedule.steps[schedule.result_axis] = rows;
  // With few results, the next reduced axis supplies the other streams.
  int streams = rows;
  if (schedule.reduced.size() > 1 && vectors > accumulators) {
    const int outer = schedule.reduced[schedule.reduced.size() - 2];
    streams *= schedule.steps[outer] = at_most(accumulators / rows, space.length(outer));
  }
  schedule.chains = at_most(accumulators / streams, vectors / 4);
  schedule.steps[schedule.lane_axis] = std::max(schedule.chains, 2) * target.lanes;

  const int fastest = space.axes_by_stride(slot::src).back();
  if (fastest != schedule.lane_axis && space[fastest].reduced) {
    schedule.steps[fastest] = at_most(target.lanes, space.length(fastest));
    schedule.steps[schedule.result_axis] = schedule.chains = 1;
  }
}

void shape_columns(ReduceSchedule& schedule, const Space& space, const Target& target) {
  schedule.lane_axis = schedule.result_axis;
  const int last = schedule.reduced.back();
  const int64_t vectors = ceil_div(space.length(schedule.lane_axis), target.lanes);
  if (space.is_contiguous(slot::src, last) && space.length(last) > 1) {
    // Each load transposes a vector's worth of rows.
    schedule.steps[schedule.lane_axis] = target.lanes;
    schedule.steps[last] = schedule.grain = target.lanes;
    return;
  }
  const int width = at_most(accumulators, vectors);
  schedule.steps[schedule.lane_axis] = width * target.lanes;
  schedule.steps[last] = schedule.chains = accumulators / width;
  if (vectors > 2 * int64_t{width}) {
    schedule.chunk =
        even_piece(space.length(schedule.lane_axis), target.l1_bytes / 8, schedule.steps[schedule.lane_axis]);
  }
}

/// The first reduced axis that has enough steps to go round, or else the one with most.
int choose_split_axis(const ReduceSchedule& schedule, const Space& space, int threads) {
  return *std::ranges::max_element(schedule.reduced, {}, [&](int axis) {
    return std::min<int64_t>(space.length(axis) / schedule.steps[axis], int64_t{8} * threads);
  });
}

void choose_slabs(ReduceSchedule& schedule, const Space& space) {
  if (schedule.chunk == 0) return;
  const int64_t length = space.length(schedule.split_axis);
  const int64_t rows_per_position = std::max<int64_t>(1, space.volume(schedule.reduced) / std::max<int64_t>(1, length));
  // Adding more slabs than this into one running result would cost accuracy.
  constexpr int64_t most_slabs = 2048;
  schedule.slab = round_up(std::max(ceil_div(accumulators, rows_per_position), ceil_div(length, most_slabs)),
                           schedule.steps[schedule.split_axis]);
  if (schedule.slab >= length) schedule.slab = schedule.chunk = 0;
}

}  // namespace

void split_into_streams(Space& space) {
  const std::vector<int> reduced = space.axes_by_stride(slot::src, true);
  const int axis = reduced.back();
  const int64_t pieces = std::gcd<int64_t>(space.extent(axis), accumulators);
  const bool is_one_stream = reduced.size() == 1 && space.volume(space.axes_by_stride(slot::src, false)) == 1;
  if (is_one_stream && space.extent(axis) >= 1 << 16 && pieces > 1 && space.digits(slot::src, axis).size() == 1) {
    space.split(axis, space.extent(axis) / pieces);
  }
}

std::string why_not_rows(const Space& space, const Target& target) {
  if (space[natural_lane_axis(space, target)].reduced) return "";
  return space[space.axes_by_stride(slot::src).back()].reduced ? "the rows are too short to fill a vector"
                                                               : "src's fastest axis is not reduced";
}

ReduceSchedule schedule_reduce(const Space& space, ReduceLanes lanes, const Target& target, int thread_limit,
                               bool deterministic) {
  ReduceSchedule schedule{.steps = std::vector(space.rank(), 1),
                          .kept = space.axes_by_stride(slot::src, false),
                          .reduced = space.axes_by_stride(slot::src, true)};
  schedule.result_axis = schedule.kept.back();
  (lanes == ReduceLanes::rows ? shape_rows : shape_columns)(schedule, space, target);

  const double cycles = cycles_to_move(static_cast<double>(space.volume(first_axes(space.rank()))) *
                                       std::max(2, size_of(space.type(slot::src))));
  schedule.threads = threads_for(cycles, thread_limit);
  const int shares = deterministic ? threads_for(cycles, nominal_threads) : schedule.threads;
  schedule.split_axis = choose_split_axis(schedule, space, shares);
  choose_slabs(schedule, space);

  std::vector<int64_t> units(schedule.steps.begin(), schedule.steps.end());
  if (schedule.chunk > 0) units[schedule.lane_axis] = schedule.chunk;
  Sharing sharing = share_out(space, schedule.kept, units, shares);
  // Parts are worth a second kernel if whole results would leave threads idle for over an eighth of the time.
  if (8 * round_up(sharing.pieces, shares) > 9 * sharing.pieces) {
    const int64_t length = space.length(schedule.split_axis);
    // The parts' results are scratch memory, which one thread reads back.
    const int64_t affordable = target.l2_bytes / size_of(f32) / space.volume(schedule.kept);
    const int64_t wanted =
        std::max<int64_t>(1, std::min(shares / std::gcd<int64_t>(sharing.pieces, shares), affordable));
    const int64_t unit = schedule.slab > 0 ? schedule.slab : schedule.steps[schedule.split_axis];
    schedule.part_length = std::max(unit, round_up(ceil_div(length, wanted), unit));
    schedule.parts = std::max<int64_t>(1, ceil_div(length, schedule.part_length));
    if (schedule.parts > 1) sharing.cuts.insert(sharing.cuts.begin(), {schedule.split_axis, schedule.part_length});
  }
  schedule.cuts = std::move(sharing.cuts);
  return schedule;
}

}  // namespace kiln::ops
