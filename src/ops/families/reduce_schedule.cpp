#include "ops/families/reduce_schedule.hpp"

#include <algorithm>
#include <bit>
#include <numeric>
#include <ranges>

#include "core/arithmetic.hpp"
#include "ops/common/threads.hpp"
#include "ops/families/spread.hpp"
#include "runtime/plan_state.hpp"

namespace kiln::ops {
namespace {

/// Independent accumulators that hide an addition's latency, and streams that keep memory busy.
constexpr int accumulators = 8;

/// The source's fastest axis, unless that would leave most lanes empty and the next would not.
int natural_lane_axis(const Space& space, const Target& target) {
  const std::vector<int> axes = space.axes_by_stride(slot::src);
  const int fastest = axes.back();
  const int next = axes[axes.size() - 2];
  const bool is_short = 2 * space.extent(fastest) <= target.lanes;
  return is_short && space.extent(next) > space.extent(fastest) ? next : fastest;
}

void shape_rows(ReduceSchedule& schedule, const Space& space, const Target& target) {
  schedule.spread = schedule.spread.with_lanes(natural_lane_axis(space, target), target.lanes);
  std::erase(schedule.reduced, schedule.spread.lane_axis());
  schedule.reduced.push_back(schedule.spread.lane_axis());
  // Short rows spend much of their time finishing, which is best done on a whole vector of results.
  const int64_t vectors = ceil_div(space.length(schedule.spread.lane_axis()), target.lanes);
  const int rows = at_most(vectors <= accumulators ? target.lanes : accumulators, space.length(schedule.kept.back()));
  schedule.steps[schedule.kept.back()] = rows;
  // With few results, the next reduced axis supplies the other streams.
  int streams = rows;
  if (schedule.reduced.size() > 1 && vectors > accumulators) {
    const int outer = schedule.reduced[schedule.reduced.size() - 2];
    streams *= schedule.steps[outer] = at_most(accumulators / rows, space.length(outer));
  }
  schedule.chains = at_most(accumulators / streams, vectors / 4);
  schedule.steps[schedule.spread.lane_axis()] = std::max(schedule.chains, 2) * target.lanes;

  const int fastest = space.axes_by_stride(slot::src).back();
  if (fastest != schedule.spread.lane_axis() && space[fastest].reduced) {
    schedule.steps[fastest] = at_most(target.lanes, space.length(fastest));
    schedule.steps[schedule.kept.back()] = schedule.chains = 1;
  }
}

void shape_columns(ReduceSchedule& schedule, const Space& space, const Target& target) {
  schedule.spread = schedule.results;
  const int last = schedule.reduced.back();
  const int64_t vectors = ceil_div(space.length(schedule.spread.lane_axis()), target.lanes);
  if (space.is_contiguous(slot::src, last) && space.length(last) > 1) {
    // Each load transposes a vector's worth of rows.
    schedule.steps[schedule.spread.lane_axis()] = target.lanes;
    schedule.steps[last] = schedule.grain = target.lanes;
    return;
  }
  const int width = at_most(accumulators, vectors);
  schedule.steps[schedule.spread.lane_axis()] = width * target.lanes;
  schedule.steps[last] = schedule.chains = accumulators / width;
  if (vectors > 2 * int64_t{width}) {
    schedule.chunk = even_piece(space.length(schedule.spread.lane_axis()), target.l1_bytes / 8,
                                schedule.steps[schedule.spread.lane_axis()]);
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

/// On a GPU the lanes follow the source's memory over as many axes as they need, and each warp makes one block of
/// results, or one part of it.
ReduceSchedule schedule_reduce_warps(ReduceSchedule schedule, const Space& space, ReduceLanes lanes,
                                     const Target& target) {
  std::vector<int> axes = space.axes_by_stride(slot::src);
  if (lanes == ReduceLanes::columns) std::ranges::rotate(axes, std::ranges::find(axes, schedule.kept.back()) + 1);
  Spread spread(target);
  for (const int axis : axes | std::views::reverse | std::views::take(3)) {
    spread.add(axis, space[axis].padded, axis == axes.back() ? widest_run(space, slot::src, axis) : 1);
  }
  schedule.results = schedule.spread = spread.layout();
  for (const int axis : schedule.reduced) schedule.results = schedule.results.without(axis);
  schedule.steps = spread.steps(space.rank());
  const int last = schedule.reduced.back();
  constexpr int loads = 16;  // In flight, for each lane. Where the reduced axis is too short, more results supply them.
  const int unit = schedule.steps[last];
  schedule.steps[last] = units_of(space, last, unit, loads);
  const int kept = schedule.kept.back();
  if (schedule.reduced.size() == 1 &&
      space.volume(schedule.kept) / schedule.steps[kept] > 256 * int64_t{target.processors}) {
    schedule.steps[kept] =
        units_of(space, kept, schedule.steps[kept], std::max(1, loads / 4 * unit / schedule.steps[last]));
  }
  schedule.cuts = cut_into_blocks(schedule.kept, schedule.steps);

  // Parts are written and read again, so beyond the few warps that keep memory busy they must be a small share of it.
  const int groups = groups_for(space, schedule.cuts, target);
  const int bits = size_in_bits(space.type(slot::src));
  const int least = std::clamp(2048 * 8 / (loads * schedule.spread.registers() * bits), 8, 32);
  const int64_t cheap = space.volume(schedule.reduced) * bits / size_in_bits(f32) / 256;
  const auto wanted =
      static_cast<int>(std::clamp<int64_t>(cheap, least * target.processors / groups, 64 * target.processors / groups));
  schedule.split_axis = choose_split_axis(schedule, space, std::max(1, wanted / 8));
  const int64_t length = space.length(schedule.split_axis);
  const int64_t step = schedule.steps[schedule.split_axis];
  // A second launch costs as much as several turns of a warp's loop.
  const int64_t turns = space.volume(schedule.reduced) / schedule.steps[last];
  if (const int64_t parts = std::min<int64_t>(wanted, turns / 2); parts > 1 && turns > 8 && length > step) {
    schedule.part_length = round_up(ceil_div(length, parts), step);
    schedule.parts = ceil_div(length, schedule.part_length);
    if (schedule.parts > 1) schedule.cuts.insert(schedule.cuts.begin(), {schedule.split_axis, schedule.part_length});
  }
  schedule.part_stride = space.volume(schedule.kept);
  schedule.threads = groups_for(space, schedule.cuts, target);
  return schedule;
}

/// Makes one long run of the source several, since a core reads memory faster from several places at once.
void split_into_streams(Space& space) {
  const std::vector<int> reduced = space.axes_by_stride(slot::src, true);
  const int axis = reduced.back();
  const int64_t pieces = std::gcd<int64_t>(space.extent(axis), accumulators);
  const bool is_one_stream = reduced.size() == 1 && space.volume(space.axes_by_stride(slot::src, false)) == 1;
  if (is_one_stream && space.extent(axis) >= 1 << 16 && pieces > 1 && space.digits(slot::src, axis).size() == 1) {
    space.split(axis, space.extent(axis) / pieces);
  }
}

}  // namespace

ReduceSchedule schedule_parts(const ReduceSchedule& first, const Space& space, const Target& target) {
  ReduceSchedule schedule{.spread = first.results, .results = first.results, .steps = first.steps, .kept = first.kept};
  schedule.steps[first.split_axis] = 1;
  if (!target.is_gpu()) return schedule;
  // There may be thousands of parts, and then most lanes go to them.
  Spread spread(target);
  const auto for_parts =
      static_cast<int>(std::bit_floor<uint64_t>(std::clamp<int64_t>(first.parts / 8, 1, target.lanes)));
  spread.add(first.kept.back(), space[first.kept.back()].padded, 4, target.lanes / for_parts);
  schedule.results = spread.layout();
  spread.add(first.split_axis, first.parts, first.part_stride == 1 ? 4 : 1);
  schedule.spread = spread.layout();
  schedule.steps = spread.steps(space.rank());
  schedule.steps[first.split_axis] *= 4 * accumulators;
  schedule.cuts = cut_into_blocks(schedule.kept, schedule.steps);
  schedule.threads = groups_for(space, schedule.cuts, target);
  return schedule;
}

std::vector<int> add_reduced_tensors(Space& space, const Tensor& src, const Tensor& dst) {
  // A reduced dimension is two axes, the source's and the destination's, since the second may have padding.
  std::vector<int> src_axes;
  std::vector<int> dst_axes;
  for (int dim = 0; dim < src.rank(); ++dim) {
    dst_axes.push_back(space.add_axis(dst.dims[dim]));
    src_axes.push_back(src.dims[dim] != dst.dims[dim] ? space.add_axis(src.dims[dim], true) : dst_axes.back());
  }
  space.add_tensor(slot::src, src, src_axes);
  space.add_tensor(slot::dst, dst, dst_axes);
  return dst_axes;
}

void simplify_reduction(Space& space, bool is_for_cpu) {
  space.simplify();
  for (const bool reduced : {false, true}) {
    if (space.axes_by_stride(slot::src, reduced).empty()) space.add_axis(1, reduced);
  }
  if (is_for_cpu) split_into_streams(space);
}

std::string why_not_rows(const Space& space, const Target& target) {
  if (space[target.is_gpu() ? space.axes_by_stride(slot::src).back() : natural_lane_axis(space, target)].reduced)
    return "";
  return space[space.axes_by_stride(slot::src).back()].reduced ? "the rows are too short to fill a vector"
                                                               : "src's fastest axis is not reduced";
}

ReduceSchedule schedule_reduce(const Space& space, ReduceLanes lanes, const Target& target, int thread_limit,
                               bool deterministic) {
  ReduceSchedule schedule{.steps = std::vector(space.rank(), 1),
                          .kept = space.axes_by_stride(slot::src, false),
                          .reduced = space.axes_by_stride(slot::src, true)};
  if (target.is_gpu()) return schedule_reduce_warps(std::move(schedule), space, lanes, target);
  schedule.results = schedule.results.with_lanes(schedule.kept.back(), target.lanes);
  (lanes == ReduceLanes::rows ? shape_rows : shape_columns)(schedule, space, target);

  const double cycles = cycles_to_move(space.elements() * std::max(2, size_in_bits(space.type(slot::src)) / 8));
  schedule.threads = threads_for(cycles, thread_limit);
  const int shares = deterministic ? threads_for(cycles, nominal_threads) : schedule.threads;
  schedule.split_axis = choose_split_axis(schedule, space, shares);
  choose_slabs(schedule, space);

  std::vector<int64_t> units(schedule.steps.begin(), schedule.steps.end());
  if (schedule.chunk > 0) units[schedule.spread.lane_axis()] = schedule.chunk;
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
  // Threads should share no cache line.
  schedule.part_stride = round_up(space.volume(schedule.kept), target.cache_line / size_of(f32));
  return schedule;
}

}  // namespace kiln::ops
