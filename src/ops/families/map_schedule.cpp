#include "ops/families/map_schedule.hpp"

#include <algorithm>

#include "core/arithmetic.hpp"
#include "ops/common/threads.hpp"
#include "ops/common/tune.hpp"
#include "runtime/plan_state.hpp"

namespace kiln::ops {
namespace {

int fastest_axis(const Space& space, int slot) { return space.axes_by_stride(slot).back(); }

double bytes_moved(const Space& space) {
  return static_cast<double>(space.volume(first_axes(space.rank()))) *
         (size_of(space.type(slot::src)) + size_of(space.type(slot::dst)));
}

/// Whether each run of the destination along the lanes starts a whole number of cache lines from its first element.
bool rows_start_on_lines(const Space& space, const Target& target, int lane_axis) {
  if (!space.is_contiguous(slot::dst, lane_axis)) return false;
  for (int axis = 0; axis < space.rank(); ++axis) {
    for (const Space::Digit& digit : space.digits(slot::dst, axis)) {
      const std::optional<int64_t> stride = digit.stride.known();
      if (stride != 1 && (!stride || *stride * size_of(space.type(slot::dst)) % target.cache_line != 0)) return false;
    }
  }
  return true;
}

/// Sets the threads and their cuts, then cuts each axis whose `block` is longer than its step.
void divide(MapSchedule& schedule, const Space& space, const Target& target, std::span<const int64_t> blocks,
            int limit) {
  schedule.threads = threads_for(cycles_to_move(bytes_moved(space)), limit);
  schedule.cuts = share_out(space, schedule.order, blocks, schedule.threads).cuts;
  schedule.shared_cuts = static_cast<int>(schedule.cuts.size());

  const auto is_blocked = [&](int axis) {
    return blocks[axis] > schedule.steps[axis] && blocks[axis] < space.length(axis);
  };
  const auto last = std::ranges::find_if(schedule.order.rbegin(), schedule.order.rend(), is_blocked).base();
  for (auto axis = schedule.order.begin(); axis != last; ++axis) schedule.cuts.push_back({*axis, blocks[*axis]});
  if (tune("IN", 0)) std::swap(schedule.order.back(), schedule.order[schedule.order.size() - 2]);

  const int64_t run = int64_t{schedule.steps[schedule.lane_axis]} * size_of(space.type(slot::dst));
  schedule.streams = tune("STREAM", bytes_moved(space) > static_cast<double>(target.l3_bytes)) &&
                     run % target.cache_line == 0 && rows_start_on_lines(space, target, schedule.lane_axis);
}

}  // namespace

MapSchedule schedule_copy(const Space& space, const Target& target, int thread_limit) {
  MapSchedule schedule{.steps = std::vector(space.rank(), 1), .order = space.axes_by_stride(slot::dst)};
  schedule.lane_axis = schedule.order.back();
  schedule.steps[schedule.lane_axis] = 4 * target.lanes;
  const std::vector<int64_t> blocks(schedule.steps.begin(), schedule.steps.end());
  divide(schedule, space, target, blocks, thread_limit);
  return schedule;
}

std::string why_not_transpose(const Space& space) {
  const int read = fastest_axis(space, slot::src);
  if (!space.is_contiguous(slot::src, read)) return "src is not contiguous along any axis";
  return read == fastest_axis(space, slot::dst) ? "src and dst have the same fastest axis" : "";
}

MapSchedule schedule_transpose(const Space& space, const Target& target, int thread_limit) {
  const int read = fastest_axis(space, slot::src);
  const int written = fastest_axis(space, slot::dst);
  MapSchedule schedule{.steps = std::vector(space.rank(), 1), .order = space.axes_by_stride(slot::dst)};
  std::erase_if(schedule.order, [&](int axis) { return axis == read || axis == written; });
  std::vector<int64_t> blocks(space.rank(), 1);

  if (2 * space.length(written) <= target.lanes && space.length(read) > space.length(written)) {
    // Lanes along so short an axis would be mostly empty, so the store does the transposing.
    schedule.lane_axis = read;
    blocks[read] = schedule.steps[read] = target.lanes;
    blocks[written] = schedule.steps[written] = std::max(1, static_cast<int>(space.length(written)));
    schedule.order.insert(schedule.order.end(), {read, written});
  } else {
    schedule.lane_axis = written;
    schedule.steps[read] = static_cast<int>(tune("SR", target.lanes));
    schedule.steps[written] = static_cast<int>(tune("SW", target.cache_line / 4));
    blocks[read] = round_up(tune("BR", 64), schedule.steps[read]);
    blocks[written] = round_up(tune("BW", 64), schedule.steps[written]);
    if (tune("ORD", 0))
      schedule.order.insert(schedule.order.end(), {written, read});
    else
      schedule.order.insert(schedule.order.end(), {read, written});
  }
  divide(schedule, space, target, blocks, thread_limit);
  return schedule;
}

}  // namespace kiln::ops
