#include "ops/families/map_schedule.hpp"

#include <algorithm>
#include <bit>
#include <numeric>
#include <ranges>

#include "core/arithmetic.hpp"
#include "ops/common/threads.hpp"
#include "ops/families/spread.hpp"

namespace kiln::ops {
namespace {

/// Enough for a loop's own instructions not to count.
constexpr int usual_registers = 4;

int fastest_axis(const Space& space, int slot) { return space.axes_by_stride(slot).back(); }

int bits_of(const Space& space, int slot) { return size_in_bits(space.type(slot)); }

bool has_many_tensors(const Space& space) { return space.operands().size() > 8; }

double bits_in(const Space& space, int slot) {
  std::vector<int> axes = first_axes(space.rank());
  std::erase_if(axes, [&](int axis) { return space.digits(slot, axis).empty(); });
  double elements = static_cast<double>(space.volume(axes));
  for (const int axis : axes) elements /= static_cast<double>(std::max<int64_t>(1, space.group(slot, axis)));
  return elements * bits_of(space, slot);
}

/// The axis along which the tensor is contiguous, if a load along the destination's would go lane by lane.
std::optional<int> axis_across(const Space& space, int slot) {
  const int read = fastest_axis(space, slot);
  const int written = fastest_axis(space, slot::dst);
  const bool is_across = read != written && space.is_contiguous(slot, read) && space.stride(slot, written) > 1;
  return is_across && !space.operand(slot).is_counter ? std::optional(read) : std::nullopt;
}

/// The largest of the inputs that lie across the destination, or else of them all.
int lead_of(const Space& space) {
  int lead = slot::dst;
  std::pair best(false, -1.0);
  for (const Space::Operand& operand : space.operands()) {
    const std::pair own(axis_across(space, operand.slot).has_value(), bits_in(space, operand.slot));
    if (operand.slot == slot::dst || operand.is_counter || own <= best) continue;
    lead = operand.slot;
    best = own;
  }
  return lead;
}

MapSchedule blank_schedule(const Space& space, int ordered_by) {
  return {.steps = std::vector(space.rank(), 1), .order = space.axes_by_stride(ordered_by), .lead = lead_of(space)};
}

int64_t per_line(const Space& space, int slot, const Target& target) {
  return 8 * target.cache_line / bits_of(space, slot);
}

/// Sets the threads, and whether to stream, for a destination that is or is not written in whole lines.
void plan_map_traffic(MapSchedule& schedule, const Space& space, const Target& target, MapWork work, bool fills_lines) {
  if (work.bits == 0) work.bits = bits_per_element(space);
  schedule.threads = space.is_known() ? work.threads(space.elements() / work.share) : work.thread_limit;
  const double most = most_cached_elements(space.type(slot::dst), work.bits, target, schedule.threads);
  schedule.most_cached = static_cast<int64_t>(most * work.share);
  schedule.streams =
      fills_lines && (!space.is_known() || space.volume(first_axes(space.rank())) > schedule.most_cached);
}

/// Whether each run of the destination along `axis`, which is `run` long or ends the axis, is made of whole lines.
bool fills_lines(const Space& space, const Target& target, int axis, int64_t run) {
  const int64_t line = per_line(space, slot::dst, target);
  const bool ends_well = space.length(axis) % line == 0 || space.length(axis) > 16 * line;
  return run % line == 0 && ends_well && space.operand(slot::dst).courses.empty() &&
         space.rows_start_on(target.cache_line, slot::dst, axis);
}

/// Cuts the axes, in the order given, for the threads; then into `blocks`, where those are longer than the steps.
void cut_axes(MapSchedule& schedule, const Space& space, std::span<const int> order, std::span<const int64_t> blocks) {
  schedule.cuts = share_out(space, order, blocks, schedule.threads).cuts;
  schedule.shared_cuts = static_cast<int>(schedule.cuts.size());
  const auto is_blocked = [&](int axis) {
    return blocks[axis] > schedule.steps[axis] && blocks[axis] < space.length(axis);
  };
  const auto last = std::find_if(order.rbegin(), order.rend(), is_blocked).base();
  for (auto axis = order.begin(); axis != last; ++axis) schedule.cuts.push_back({*axis, blocks[*axis]});
}

/// How many bytes of the tensor the loops pass through in a row.
double bytes_in_a_row(const Space& space, int slot, std::span<const int> order) {
  double elements = 1;  // Nominal lengths may multiply to more than 64 bits.
  for (const int axis : order | std::views::reverse) {
    const bool is_plain = space.digits(slot, axis).size() == 1 && space.course(slot, axis) == nullptr;
    if (!is_plain || static_cast<double>(space.stride(slot, axis)) != elements) break;
    elements *= static_cast<double>(space.length(axis));
  }
  return elements * bits_of(space, slot) / 8;
}

/// Finishes a schedule that walks the destination in the order of its memory.
void plan_rows(MapSchedule& schedule, const Space& space, const Target& target, const MapWork& work,
               bool has_whole_lines) {
  const auto is_sequential = [&](int slot) { return bytes_in_a_row(space, slot, schedule.order) >= 16 * 1024; };
  // Short rows that follow each other fill lines too, and a streaming store need only be aligned to its own size.
  const int lanes = schedule.spread.lane_axis();
  const bool is_aligned = std::ranges::all_of(space.operand(slot::dst).digits, [&](const Space::Digit& digit) {
    return digit.axis == lanes || digit.stride == 1 ||
           digit.stride.is_multiple_of(target.lanes * std::max<int64_t>(1, space.stride(slot::dst, lanes)));
  });
  plan_map_traffic(schedule, space, target, work, has_whole_lines || (is_sequential(slot::dst) && is_aligned));

  // Stores miss sooner than loads. From memory, the chip's own prefetchers do better, as long as the tensors are few.
  const double bits = space.elements() / work.share * (work.bits > 0 ? work.bits : bits_per_element(space));
  const double caches_filled = bits / 8 / static_cast<double>(target.l2_bytes * schedule.threads);
  const bool fetches_inputs = caches_filled > 1 && (!schedule.streams || has_many_tensors(space));
  for (const Space::Operand& operand : space.operands()) {
    const bool misses = operand.slot == slot::dst ? caches_filled > 0.5 : fetches_inputs;
    if (misses && is_sequential(slot::dst) && is_sequential(operand.slot)) schedule.prefetched.push_back(operand.slot);
  }
  cut_axes(schedule, space, schedule.order, std::vector<int64_t>(schedule.steps.begin(), schedule.steps.end()));
}

/// A tensor in which a few neighbours along one axis fill a 32-bit word, and the words follow another.
struct WordLayout {
  int slot, within, across, count;
};

std::optional<WordLayout> find_word_layout(const Space& space) {
  if (space.has_courses()) return std::nullopt;
  for (const int slot : {slot::dst, lead_of(space)}) {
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
MapSchedule schedule_words(const Space& space, const Target& target, const MapWork& work, const WordLayout& words) {
  MapSchedule schedule = blank_schedule(space, words.slot);
  schedule.spread = schedule.spread.with_lanes(words.across, target.lanes);
  schedule.steps[words.within] = words.count;
  const std::vector<int> order = space.axes_by_stride(words.slot == slot::dst ? schedule.lead : slot::dst);
  // Where each lane has a row of the other tensor, few rows should be open at once: they may share a cache set.
  const bool lanes_are_rows = order.back() == words.within;
  // If it is contiguous along a third axis, as a convolution's weights are along their taps, blocks are transposed.
  const bool has_third = !lanes_are_rows && order.back() != words.across;
  if (has_third) schedule.steps[order.back()] = static_cast<int>(even_piece(space.length(order.back()), target.lanes));
  const int vectors = lanes_are_rows || has_third ? 1 : std::clamp(target.vector_registers / 2 / words.count, 1, 2);
  schedule.steps[words.across] = vectors * target.lanes;
  plan_map_traffic(schedule, space, target, work,
                   fills_lines(space, target, words.across, schedule.steps[words.across]));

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

/// The same where the words follow each other in both tensors, so that they are walked as any long axis is.
MapSchedule schedule_rows_of_words(const Space& space, const Target& target, const MapWork& work,
                                   const WordLayout& words) {
  MapSchedule schedule = blank_schedule(space, slot::dst);
  schedule.spread = schedule.spread.with_lanes(words.across, target.lanes);
  schedule.steps[words.within] = words.count;
  // Taking words apart and joining them makes for long chains, which only many registers at once can hide.
  schedule.breadth = std::max(2 * usual_registers, words.count);
  schedule.steps[words.across] = schedule.breadth / words.count * target.lanes;
  plan_rows(schedule, space, target, work, false);
  return schedule;
}

/// Lanes along the destination's fastest axis, in blocks of a few registers.
MapSchedule schedule_rows(const Space& space, const Target& target, const MapWork& work) {
  MapSchedule schedule = blank_schedule(space, slot::dst);
  std::vector<int>& order = schedule.order;
  const int axis = order.back();
  schedule.spread = schedule.spread.with_lanes(axis, target.lanes);
  // Many tensors may share a cache set, so each is left only after several lines.
  schedule.breadth = has_many_tensors(space) ? target.vector_registers / 2 : usual_registers;
  const int registers = std::max(bits_of(space, slot::dst) < 8 ? 2 * usual_registers : 0, schedule.breadth);
  const std::vector<Space::Digit> digits = space.digits(slot::dst, axis);
  const bool is_known = space[axis].extent.known().has_value();
  const bool is_blocked = is_known && digits.size() > 1 && digits.front().extent <= registers * target.lanes;
  int64_t step = int64_t{registers} * target.lanes;
  if (is_blocked) {
    // The loop over the blocks goes where they lie in memory.
    step = digits.front().extent;
    const auto is_inside = [&](int other) { return space.stride(slot::dst, other) < digits[1].stride.nominal(); };
    std::rotate(std::find_if(order.begin(), order.end() - 1, is_inside), order.end() - 1, order.end());
  } else if (space.has_course(axis)) {
    // Offsets are constants in a block that is whole periods long, or is the whole axis.
    const int64_t unit = std::lcm(space[axis].period, target.lanes);
    const bool fits = is_known && space.length(axis) <= most_unrolled_registers * target.lanes;
    step =
        space[axis].period == 1 && fits ? round_up(space.length(axis), unit) : std::max(unit, round_down(step, unit));
    if (step > int64_t{2} * registers * target.lanes) schedule.strip = registers;
  }
  schedule.steps[axis] = static_cast<int>(step);
  if (space.rank() > 1 && (is_blocked || (is_known && space.length(axis) <= step))) {
    const int next = order.back() == axis ? order[order.size() - 2] : order.back();
    schedule.steps[next] =
        std::max(1, registers / at_most(ceil_div(step, target.lanes), ceil_div(space.length(axis), target.lanes)));
  }
  plan_rows(schedule, space, target, work, fills_lines(space, target, axis, is_blocked ? step : 0));
  return schedule;
}

/// On a GPU each lane reads a run along `read` and writes one along `written`. Where those differ it holds a small
/// square, and transposes it in its own registers; or, if alignment allows only short runs, in shared memory.
MapSchedule schedule_map_warps(const Space& space, const Target& target, int read, int written) {
  MapSchedule schedule = blank_schedule(space, slot::dst);
  // A warp reads whole cache lines, and its neighbours complete those that it writes.
  std::erase_if(schedule.order, [&](int axis) { return axis == read || axis == written; });
  if (read != written) schedule.order.push_back(read);
  schedule.order.push_back(written);
  const int read_run = widest_aligned_run(space, schedule.lead, read);
  const int written_run = widest_aligned_run(space, slot::dst, written);
  Spread spread(target);
  if (space.rank() == 1 && space.length(read) > 8 * target.lanes) {
    // One long row keeps its alignment, whatever its length.
    const int run = std::max(widest_run(space, schedule.lead, read), widest_run(space, slot::dst, read));
    spread.add(read, int64_t{run} * target.lanes, run);
  } else if (read == written) {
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
      schedule.read_spread ? 1 : std::clamp(512 / (schedule.spread.registers() * bits_of(space, schedule.lead)), 1, 16);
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

int MapWork::threads(double elements) const {
  return threads_for(elements * std::max(cycles_to_move(bits / 8), cycles), thread_limit);
}

double bits_per_element(const Space& space) {
  double bits = 0;
  for (const Space::Operand& operand : space.operands()) bits += operand.is_counter ? 0 : bits_in(space, operand.slot);
  return std::max(1.0, bits / std::max(1.0, space.elements()));
}

Space with_full_vectors(Space space, const Target& target) {
  // A counter finds each element's index from strides.
  if (std::ranges::any_of(space.operands(), &Space::Operand::is_counter) ||
      (!target.is_gpu() && find_word_layout(space)))
    return space;
  while (space.rank() > 1) {
    const std::vector<int> order = space.axes_by_stride(slot::dst);
    const int64_t length = space.length(order.back());
    const int64_t unit = target.is_gpu() ? widest_run(space, slot::dst, order.back()) : target.lanes;
    const bool unrolls = target.is_gpu() || std::lcm(length, unit) <= most_unrolled_registers * unit;
    // The tail of a run-time axis is then found lane by lane, and it may be most of the axis.
    const int64_t longest = target.is_gpu() || space[order[order.size() - 2]].extent.known() ? 16 * target.lanes : unit;
    if (length % unit == 0 || length >= longest || !unrolls || !space.is_contiguous(slot::dst, order.back()) ||
        !space.fuse(order[order.size() - 2], order.back())) {
      break;
    }
  }
  return space;
}

Space with_pairs(Space space, const Target& target) {
  const int axis = fastest_axis(space, slot::dst);
  const auto has_pairs = [&](const Space::Operand& operand) {
    if (space.digits(operand.slot, axis).empty()) return true;
    return operand.type == bf16 && space.digits(operand.slot, axis).size() == 1 &&
           space.rows_start_on(4, operand.slot, axis);
  };
  const bool is_even = space[axis].extent.is_multiple_of(2) && space[axis].extent.known();
  if (!target.is_gpu() && !target.stores_bf16 && is_even && space.length(axis) >= 2 * usual_registers * target.lanes &&
      !space.has_courses() && !space.has_padding() && std::ranges::all_of(space.operands(), has_pairs)) {
    space.split(axis, 2);
  }
  return space;
}

bool is_too_small_to_transpose(const Space& space, const Target& target) {
  const std::vector<int> order = space.axes_by_stride(slot::dst);
  const std::span<const int> exchanged = std::span(order).last(2);
  return !target.is_gpu() && space.rank() > 2 && exchanged.front() == fastest_axis(space, lead_of(space)) &&
         2 * space.volume(exchanged) < 3 * target.lanes && with_full_vectors(space, target).rank() < space.rank();
}

MapSchedule schedule_copy(const Space& space, const Target& target, const MapWork& work) {
  if (target.is_gpu())
    return schedule_map_warps(space, target, fastest_axis(space, slot::dst), fastest_axis(space, slot::dst));
  const std::optional<WordLayout> words = find_word_layout(space);
  if (!words || why_not_transpose(space).empty()) return schedule_rows(space, target, work);
  const auto follows_on = [&](int slot) { return space.stride(slot, words->across) == words->count; };
  const bool is_long = follows_on(slot::dst) && follows_on(lead_of(space)) &&
                       space.length(words->across) >= usual_registers * target.lanes;
  return (is_long ? schedule_rows_of_words : schedule_words)(space, target, work, *words);
}

std::optional<MapSchedule> schedule_across(const Space& space, const MapSchedule& usual, const Target& target,
                                           const MapWork& work) {
  const int row = usual.spread.lane_axis();
  if (target.is_gpu() || space.rank() == 1 || space[row].extent.known() || space.has_courses()) return std::nullopt;
  MapSchedule schedule = blank_schedule(space, slot::dst);
  std::vector<int>& order = schedule.order;
  std::erase(order, row);
  // A known axis is sure to fill the lanes. Of equals, the fastest is best.
  const auto filled = [&](int axis) {
    return space[axis].extent.known() ? std::min<int64_t>(space.extent(axis), target.lanes) : target.lanes * 3 / 4;
  };
  const int lanes = *std::ranges::max_element(order | std::views::reverse, {}, filled);
  std::erase(order, lanes);
  order.insert(order.end(), {lanes, row});
  schedule.spread = schedule.spread.with_lanes(lanes, target.lanes);
  schedule.steps[lanes] = target.lanes;
  schedule.crawls = true;
  plan_map_traffic(schedule, space, target, work, false);
  cut_axes(schedule, space, order, std::vector<int64_t>(schedule.steps.begin(), schedule.steps.end()));
  return schedule;
}

tile::Condition has_short_rows(const Space& space, const MapSchedule& usual) {
  const tile::Index row = space[usual.spread.lane_axis()].padded.index();
  const std::optional<int> read = axis_across(space, usual.lead);
  if (!read) return row <= longest_gathered_row;
  // With few columns to transpose, part of a vector is gathered lane by lane.
  return row <= longest_gathered_row ||
         (row < tile::target().lanes && space[*read].extent.index() <= longest_gathered_row);
}

std::string why_not_transpose(const Space& space) {
  const int lead = lead_of(space);
  if (axis_across(space, lead)) return "";
  return space.is_contiguous(lead, fastest_axis(space, lead)) ? "src and dst have the same fastest axis"
                                                              : "src is not contiguous along any axis";
}

MapSchedule schedule_transpose(const Space& space, const Target& target, const MapWork& work) {
  MapSchedule schedule = blank_schedule(space, slot::dst);
  const int read = fastest_axis(space, schedule.lead);
  const int written = fastest_axis(space, slot::dst);
  if (target.is_gpu()) return schedule_map_warps(space, target, read, written);
  if (const std::optional<WordLayout> words = find_word_layout(space))
    return schedule_words(space, target, work, *words);
  std::erase_if(schedule.order, [&](int axis) { return axis == read || axis == written; });
  schedule.order.insert(schedule.order.end(), {read, written});
  const int line = static_cast<int>(target.cache_line) / 4;

  // Lanes along a very short axis would be mostly empty, so then the store does the transposing.
  const bool writes_few = 2 * space.length(written) <= target.lanes && space.length(read) > space.length(written);
  schedule.spread = schedule.spread.with_lanes(writes_few ? read : written, target.lanes);
  schedule.steps[read] = target.lanes;
  schedule.steps[written] = writes_few ? static_cast<int>(std::max<int64_t>(1, space.length(written))) : line;
  // An input that is contiguous along a third axis gets a few positions of that, at the price of some spills.
  for (const Space::Operand& operand : space.operands()) {
    const int third = axis_across(space, operand.slot).value_or(read);
    // Each of three run-time tails would multiply the code.
    if (third == read || !space[third].extent.known()) continue;
    schedule.steps[third] = target.lane_group;
    break;
  }
  const int lanes = schedule.spread.lane_axis();
  plan_map_traffic(schedule, space, target, work, fills_lines(space, target, lanes, schedule.steps[lanes]));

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
    const bool rows_collide = space.stride(schedule.lead, written) % (16 * per_line(space, schedule.lead, target)) == 0;
    if (rows_collide) schedule.steps[read] = line;
    blocks[written] = blocks[read] = int64_t{8} * line;
    // Threads should own whole rows of the destination, or their prefetches take each other's lines.
    const int64_t rows = space.volume(std::span(block_order).first(block_order.size() - 1));
    while (blocks[read] > line && rows / blocks[read] < int64_t{2} * schedule.threads) blocks[read] /= 2;
    const int64_t ahead = 2 * target.cache_line;
    const bool rows_are_apart = space.stride(slot::dst, read) > 2 * per_line(space, slot::dst, target);
    if (rows_are_apart && space.elements() * bits_per_element(space) / 8 > static_cast<double>(target.l1_bytes))
      schedule.prefetch_bytes = ahead;
  }
  cut_axes(schedule, space, block_order, blocks);
  return schedule;
}

}  // namespace kiln::ops
