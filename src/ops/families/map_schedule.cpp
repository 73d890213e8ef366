#include "ops/families/map_schedule.hpp"

#include <algorithm>
#include <bit>
#include <ranges>

#include "core/arithmetic.hpp"
#include "ops/common/threads.hpp"
#include "ops/families/spread.hpp"
#include "runtime/plan_state.hpp"

namespace kiln::ops {
namespace {

int fastest_axis(const Space& space, int slot) { return space.axes_by_stride(slot).back(); }

int bits_of(const Space& space, int slot) { return size_in_bits(space.type(slot)); }

double bytes_moved(const Space& space) {
  return static_cast<double>(space.volume(first_axes(space.rank()))) *
         (bits_of(space, slot::src) + bits_of(space, slot::dst)) / 8;
}

int64_t per_line(const Space& space, int slot, const Target& target) {
  return 8 * target.cache_line / bits_of(space, slot);
}

/// Sets the threads, and whether to stream, once the steps are known.
void plan_traffic(MapSchedule& schedule, const Space& space, const Target& target, int thread_limit) {
  const double moved = bytes_moved(space);
  schedule.threads = space.is_known() ? threads_for(cycles_to_move(moved), thread_limit) : thread_limit;
  schedule.most_cached = most_cached_elements(space, target, schedule.threads);
  const bool outgrows_caches = !space.is_known() || space.volume(first_axes(space.rank())) > schedule.most_cached;
  schedule.streams = outgrows_caches &&
                     schedule.steps[schedule.spread.lane_axis()] % per_line(space, slot::dst, target) == 0 &&
                     space.rows_start_on(target.cache_line, slot::dst, schedule.spread.lane_axis());
}

/// Cuts the axes, in the order given, for the threads; then into `blocks`, where those are longer than the steps.
void divide(MapSchedule& schedule, const Space& space, std::span<const int> order, std::span<const int64_t> blocks) {
  schedule.cuts = share_out(space, order, blocks, schedule.threads).cuts;
  schedule.shared_cuts = static_cast<int>(schedule.cuts.size());
  const auto is_blocked = [&](int axis) {
    return blocks[axis] > schedule.steps[axis] && blocks[axis] < space.length(axis);
  };
  const auto last = std::find_if(order.rbegin(), order.rend(), is_blocked).base();
  for (auto axis = order.begin(); axis != last; ++axis) schedule.cuts.push_back({*axis, blocks[*axis]});
}

/// A tensor in which a few neighbours along one axis fill a 32-bit word, and the words follow another.
struct WordLayout {
  int slot, within, across, count;
};

std::optional<WordLayout> find_word_layout(const Space& space) {
  for (const int slot : {slot::dst, slot::src}) {
    const int count = 32 / bits_of(space, slot);
    const int within = fastest_axis(space, slot);
    if (count < 2 || !space.is_contiguous(slot, within)) continue;
    const int64_t block = space.digits(slot, within).front().extent;
    if (block != count && (block != 0 || space[within].padded != count)) continue;
    for (int across = 0; across < space.rank(); ++across) {
      if (space.stride(slot, across) == count && space.length(across) > 1)
        return WordLayout{slot, within, across, count};
    }
  }
  return std::nullopt;
}

/// Each lane holds a word's elements in as many registers. The other tensor is walked in order, through patches that
/// are a few whole lines of this one.
MapSchedule schedule_words(const Space& space, const Target& target, int thread_limit, const WordLayout& words) {
  MapSchedule schedule{.steps = std::vector(space.rank(), 1), .order = space.axes_by_stride(words.slot)};
  schedule.spread = schedule.spread.with_lanes(words.across, target.lanes);
  schedule.steps[words.within] = words.count;
  const std::vector<int> order = space.axes_by_stride(words.slot == slot::dst ? slot::src : slot::dst);
  // Where each lane has a row of the other tensor, few rows should be open at once: they may share a cache set.
  const bool lanes_are_rows = order.back() == words.within;
  const int vectors = lanes_are_rows ? 1 : std::clamp(target.vector_registers / 2 / words.count, 1, 2);
  schedule.steps[words.across] = vectors * target.lanes;
  plan_traffic(schedule, space, target, thread_limit);

  constexpr int64_t longest_side = 64;
  std::vector<int64_t> patch(space.rank());
  int64_t room = 32 * per_line(space, words.slot, target);
  for (const int axis : schedule.order | std::views::reverse) {
    patch[axis] =
        round_up(std::max<int64_t>(1, std::min({space.length(axis), longest_side, room})), schedule.steps[axis]);
    room /= patch[axis];
  }
  if (lanes_are_rows) schedule.order = order;
  schedule.cuts = share_out(space, order, patch, schedule.threads).cuts;
  schedule.shared_cuts = static_cast<int>(schedule.cuts.size());
  for (const int axis : order) schedule.cuts.push_back({axis, patch[axis]});
  return schedule;
}

/// On a GPU each lane reads a run along `read` and writes one along `written`. Where those differ it holds a small
/// square, and transposes it in its own registers; or, if alignment allows only short runs, in shared memory.
MapSchedule schedule_warps(const Space& space, const Target& target, int read, int written) {
  MapSchedule schedule{.order = space.axes_by_stride(slot::dst)};
  // A warp reads whole cache lines, and its neighbours complete those that it writes.
  std::erase_if(schedule.order, [&](int axis) { return axis == read || axis == written; });
  if (read != written) schedule.order.push_back(read);
  schedule.order.push_back(written);
  const int read_run = widest_aligned_run(space, slot::src, read);
  const int written_run = widest_aligned_run(space, slot::dst, written);
  Spread spread(target);
  if (read == written) {
    spread.add(read, space[read].padded, std::max(read_run, written_run));
  } else if (std::min(read_run, written_run) < 4 && !space.has_padding() &&
             2 * std::min(space.length(read), space.length(written)) > target.lanes) {
    spread.add(written, target.lanes);
    schedule.read_spread = tile::TileLayout().with_lanes(read, target.lanes);
  } else {
    const int64_t lanes_for_read = std::bit_ceil<uint64_t>(std::clamp<int64_t>(space.length(read) / read_run, 1, 8));
    // A square of over 64 bytes leaves too few warps running, unless the stores would be short without it.
    const int run = read_run == 4 ? std::min(written_run, 4) : written_run;
    spread.add(written, space[written].padded, run, static_cast<int>(target.lanes / lanes_for_read));
    spread.add(read, space[read].padded, read_run);
  }
  const auto next = std::find_if(schedule.order.rbegin(), schedule.order.rend(),
                                 [&](int axis) { return axis != read && axis != written; });
  if (next != schedule.order.rend()) spread.add(*next, space[*next].padded);
  schedule.spread = spread.layout();
  schedule.steps = spread.steps(space.rank());
  if (schedule.read_spread) schedule.steps[read] = target.lanes;
  // About 64 bytes a lane keep enough loads in flight.
  int units =
      schedule.read_spread ? 1 : std::clamp(512 / (schedule.spread.registers() * bits_of(space, slot::src)), 1, 16);
  for (const int axis : {read, written, next != schedule.order.rend() ? *next : read}) {
    const int unit = schedule.steps[axis];
    schedule.steps[axis] = units_of(space, axis, unit, units);
    units /= schedule.steps[axis] / unit;
  }
  schedule.cuts = cut_into_blocks(schedule.order, schedule.steps);
  schedule.shared_cuts = static_cast<int>(schedule.cuts.size());
  schedule.threads = groups_for(space, schedule.cuts, target);
  schedule.gathers_rows = read != written && !schedule.read_spread && space.length(written) >= target.lanes &&
                          schedule.threads >= 64 * target.processors;
  return schedule;
}

}  // namespace

MapSchedule schedule_copy(const Space& space, const Target& target, int thread_limit) {
  if (target.is_gpu())
    return schedule_warps(space, target, fastest_axis(space, slot::dst), fastest_axis(space, slot::dst));
  if (const std::optional<WordLayout> words = find_word_layout(space); words && !why_not_transpose(space).empty())
    return schedule_words(space, target, thread_limit, *words);
  MapSchedule schedule{.steps = std::vector(space.rank(), 1), .order = space.axes_by_stride(slot::dst)};
  schedule.spread = schedule.spread.with_lanes(schedule.order.back(), target.lanes);
  schedule.steps[schedule.spread.lane_axis()] = (bits_of(space, slot::dst) < 8 ? 8 : 4) * target.lanes;
  const std::vector<int64_t> blocks(schedule.steps.begin(), schedule.steps.end());
  plan_traffic(schedule, space, target, thread_limit);
  divide(schedule, space, schedule.order, blocks);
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
  if (target.is_gpu()) return schedule_warps(space, target, read, written);
  if (const std::optional<WordLayout> words = find_word_layout(space))
    return schedule_words(space, target, thread_limit, *words);
  MapSchedule schedule{.steps = std::vector(space.rank(), 1), .order = space.axes_by_stride(slot::dst)};
  std::erase_if(schedule.order, [&](int axis) { return axis == read || axis == written; });
  schedule.order.insert(schedule.order.end(), {read, written});
  const int line = static_cast<int>(target.cache_line) / 4;

  // Lanes along a very short axis would be mostly empty, so then the store does the transposing.
  const bool writes_few = 2 * space.length(written) <= target.lanes && space.length(read) > space.length(written);
  schedule.spread = schedule.spread.with_lanes(writes_few ? read : written, target.lanes);
  schedule.steps[read] = target.lanes;
  schedule.steps[written] = writes_few ? static_cast<int>(std::max<int64_t>(1, space.length(written))) : line;
  plan_traffic(schedule, space, target, thread_limit);

  std::vector<int64_t> blocks(schedule.steps.begin(), schedule.steps.end());
  std::vector<int> block_order = schedule.order;
  const bool narrows = bits_of(space, slot::dst) <= 8;
  if (writes_few) {
    // Both tensors are walked in order already.
  } else if ((schedule.streams && space.is_known()) || narrows) {
    // Streaming stores cost the same anywhere, and bytes fill few lines. So follow the source, in bands of rows.
    std::swap(block_order.back(), block_order[block_order.size() - 2]);
    blocks[written] = int64_t{2} * line;
    blocks[read] = int64_t{4} * line;
    if (narrows) schedule.order = block_order;
  } else {
    // Rows that share cache sets do not survive until the next block, so each block takes whole lines of them.
    const bool rows_collide = space.stride(slot::src, written) % (16 * per_line(space, slot::src, target)) == 0;
    if (rows_collide) schedule.steps[read] = line;
    blocks[written] = blocks[read] = int64_t{8} * line;
    // Threads should own whole rows of the destination, or their prefetches take each other's lines.
    const int64_t rows = space.volume(std::span(block_order).first(block_order.size() - 1));
    while (blocks[read] > line && rows / blocks[read] < int64_t{2} * schedule.threads) blocks[read] /= 2;
    const int64_t ahead = 2 * target.cache_line;
    const bool rows_are_apart = space.stride(slot::dst, read) > 2 * per_line(space, slot::dst, target);
    if (rows_are_apart && bytes_moved(space) > static_cast<double>(target.l1_bytes)) schedule.prefetch_bytes = ahead;
  }
  divide(schedule, space, block_order, blocks);
  return schedule;
}

}  // namespace kiln::ops
