#include "ops/families/lines_schedule.hpp"

#include <algorithm>
#include <bit>
#include <ranges>

#include "core/arithmetic.hpp"
#include "ops/common/threads.hpp"
#include "ops/families/spread.hpp"
#include "runtime/plan_state.hpp"
#include "tile/convert.hpp"

namespace kiln::ops {

namespace {

/// The vectors of a CPU's block: enough chains to hide latency, with room for two statistics of each.
constexpr int block_vectors = 4;
/// What each lane of a GPU holds. It keeps enough loads in flight, and leaves room for half of a processor's groups.
constexpr int lane_values = 32;

int real_bytes(const LineSchedule& s) { return size_of(tile::storage_type(s.real)); }
bool lanes_cross_lines(const LineSchedule& s, const Space& space) { return !space[s.spread.lane_axis()].reduced; }

/// How far apart the rows are that lanes cross.
int64_t row_bytes(const LineSchedule& s, const Space& space) {
  return space.stride(slot::src, s.reduced.back()) * size_in_bits(space.type(slot::src)) / 8;
}

int64_t block_lines(const LineSchedule& s) {
  int64_t lines = 1;
  for (const int axis : s.kept) lines *= s.steps[axis];
  return lines;
}

int64_t count_blocks(const LineSchedule& s, const Space& space) {
  int64_t blocks = 1;
  for (const int axis : s.kept) blocks *= ceil_div(space.length(axis), s.steps[axis]);
  return blocks;
}

/// The source's fastest axis, unless transposing would cost less than its empty lanes and their shuffles.
int choose_lane_axis(const Space& space, const Target& target) {
  const std::vector<int> axes = space.axes_by_stride(slot::src);
  const int fastest = axes.back();
  const int next = axes[axes.size() - 2];
  const bool is_whole_line = space[fastest].reduced && !space[next].reduced;
  if (space.extent(fastest) > (is_whole_line ? 2 * target.lanes - 1 : target.lanes / 2)) return fastest;
  if (axes.size() > 2 && space.extent(next) <= target.lanes / 2 && space.extent(axes[axes.size() - 3]) >= target.lanes)
    return axes[axes.size() - 3];
  return space.extent(next) > space.extent(fastest) ? next : fastest;
}

void shape_vectors(LineSchedule& s, const Space& space, const Target& target) {
  const int lanes = choose_lane_axis(space, target);
  s.spread = s.spread.with_lanes(lanes, target.lanes);
  if (space[lanes].reduced) std::ranges::stable_partition(s.reduced, [&](int axis) { return axis != lanes; });
  int vectors = block_vectors * size_of(f32) / real_bytes(s);
  // A tensor that is contiguous along another axis is moved in squares.
  for (const int slot : {slot::src, slot::dst}) {
    const int fastest = space.has(slot) ? space.axes_by_stride(slot).back() : lanes;
    if (fastest == lanes || !space.is_contiguous(slot, fastest) || space[fastest].is_bounded) continue;
    s.steps[fastest] = at_most(target.lanes, space.length(fastest));
    vectors = std::max(1, vectors / s.steps[fastest]);
    break;
  }
  const int64_t available = ceil_div(space.length(lanes), target.lanes);
  if (space[lanes].reduced && vectors > 1) {
    // Each turn takes whole cache lines, so it prefetches each once, and can stream them.
    const int least =
        at_most(std::min<int64_t>(vectors, 8 * target.cache_line / target.lanes / size_in_bits(space.type(slot::src))),
                available);
    // Short lines spend much of their time waiting for their statistics, so several go together.
    const int64_t fitting = target.l1_bytes / 5 / real_bytes(s) / std::max<int64_t>(1, space.volume(s.reduced));
    if (int& rows = s.steps[s.kept.back()]; rows == 1 && !space[s.kept.back()].is_bounded) {
      rows = std::bit_floor<unsigned>(
          at_most(std::min<int64_t>({vectors, 2 * vectors / least, fitting}), space.length(s.kept.back())));
      vectors = std::max(least, vectors / rows);
    }
  }
  // A kernel for the calls with a short axis shares its plan with the usual one, so its code is kept short.
  if (std::ranges::any_of(first_axes(space.rank()), [&](int axis) { return space[axis].is_bounded; }))
    vectors = std::min(vectors, 2);
  const int width = at_most(vectors, available);
  s.steps[lanes] = width * target.lanes;
  if (const int last = s.reduced.back(); s.steps[last] == 1 && !space[last].is_bounded)
    s.steps[last] = at_most(vectors / width, space.length(last));
}

void shape_warps(LineSchedule& s, const Space& space, const Target& target) {
  const std::vector<int> axes = space.axes_by_stride(slot::src);
  int run = widest_aligned_run(space, slot::src, axes.back());
  int lanes = target.lanes;
  // Where lanes cross the lines, a group takes fewer of them: of short ones so that it can hold them, and of long ones
  // so that their parts are long.
  if (const int64_t length = std::max<int64_t>(1, space.volume(s.reduced)); !space[axes.back()].reduced) {
    if (length <= lane_values)
      run = std::bit_floor<unsigned>(at_most(run, 3 * lane_values / 2 / length));
    else
      lanes = 8;
  }
  Spread spread(target);
  spread.add(axes.back(), space[axes.back()].padded, run, lanes);
  for (const int axis : axes | std::views::reverse | std::views::drop(1) | std::views::take(2))
    spread.add(axis, space[axis].padded);
  s.spread = spread.layout();
  s.steps = spread.steps(space.rank());
  const int last = s.reduced.back();
  s.steps[last] =
      units_of(space, last, s.steps[last], std::clamp<int>(lane_values * size_of(f32) / real_bytes(s) / run, 1, 16));
}

LineSchedule shape(const Space& space, const LineWork& work, const Target& target) {
  LineSchedule s{.real = work.real,
                 .steps = std::vector(space.rank(), 1),
                 .kept = space.axes_by_stride(slot::src, false),
                 .reduced = space.axes_by_stride(slot::src, true)};
  (target.is_gpu() ? shape_warps : shape_vectors)(s, space, target);
  return s;
}

bool lines_are_known(const LineSchedule& s, const Space& space) {
  return std::ranges::all_of(s.reduced, [&](int axis) { return space[axis].extent.known() || space[axis].is_bounded; });
}

/// Room for a block of lines, as far as the cuts and the share let a group see them.
void make_room(LineSchedule& s, const Space& space, DataType type) {
  s.room.assign(s.steps.begin(), s.steps.end());
  s.room_type = type;
  for (const int axis : s.reduced) {
    const auto cut = std::ranges::find(s.cuts, axis, &tile::Cut::axis);
    s.room[axis] = axis == s.share.axis  ? s.share.length
                   : cut != s.cuts.end() ? cut->length
                                         : round_up(space.extent(axis), s.steps[axis]);
  }
}

/// Sets how a CPU's passes use its caches, once the cuts are known.
void plan_line_traffic(LineSchedule& s, const Space& space, const LineWork& work, const Target& target) {
  const int lanes = s.spread.lane_axis();
  const bool is_in_order = space.is_contiguous(slot::src, lanes);
  const DataType type = space.type(slot::src);
  const bool is_easy_to_convert = size_in_bits(type) >= 16 || type == s8 || type == u8;
  if (lines_are_known(s, space)) {
    make_room(s, space, tile::storage_type(s.real));
    s.keeps_results = true;
    const bool rows_share_cache_sets = lanes_cross_lines(s, space) && row_bytes(s, space) % 1024 == 0;
    s.keeps_source = !is_in_order || !is_easy_to_convert || rows_share_cache_sets;
  }
  if (!space.has(slot::dst)) return;
  const int bits = size_in_bits(type) + size_in_bits(space.type(slot::dst));
  if (is_in_order && space.elements() * bits / 8 > static_cast<double>(target.l1_bytes) &&
      s.room_bytes() <= target.l2_bytes / 4)
    s.ahead = {s.kept.back(), s.steps[s.kept.back()]};
  s.streams = space.is_known() &&
              space.elements() > most_cached_elements(space.type(slot::dst), bits, target, s.threads) &&
              s.steps[lanes] * size_in_bits(space.type(slot::dst)) % (8 * target.cache_line) == 0 &&
              space.rows_start_on(target.cache_line, slot::dst, lanes);
  // A pass with little to compute has no time to fetch both.
  s.prefetches_dst = !s.streams && work.cycles >= 1 && space.is_contiguous(slot::dst, lanes);
}

/// Whether a line's weights and biases take longer to come through L1 than the line does from memory and back, so that
/// two lines should share them.
bool has_heavy_coefficients(const LineSchedule& s, const Space& space) {
  int bits = 0;
  for (const int slot : {slot::weights, slot::bias}) {
    if (space.has(slot) && space.is_contiguous(slot, s.spread.lane_axis())) bits += size_in_bits(space.type(slot));
  }
  return bits > 2 * size_in_bits(space.type(slot::src)) && !lanes_cross_lines(s, space);
}

bool hold_in_registers(LineSchedule& s, const Space& space, const Target& target) {
  if (s.reduced.size() > 1 || space.has_padding()) return false;
  const int axis = s.reduced.front();
  const int unit = s.spread.unit(axis);
  const int64_t values = ceil_div(space.extent(axis), unit) * s.spread.registers() * real_bytes(s) / size_of(f32);
  const int64_t members = 2 * values <= 3 * lane_values ? 1 : ceil_div(values, lane_values);
  // A larger team would leave a processor too few blocks to take turns at memory.
  if (members > (!target.has_warps ? 1 : has_heavy_coefficients(s, space) ? 3 : 4)) return false;
  s.share = {axis, round_up(ceil_div(space.extent(axis), members), unit)};
  s.members = static_cast<int>(ceil_div(space.extent(axis), s.share.length));
  s.steps[axis] = static_cast<int>(s.share.length);
  const int kept = s.kept.back();
  if (count_blocks(s, space) > 64 * int64_t{target.processors})
    s.steps[kept] = units_of(space, kept, s.steps[kept], at_most(8, (s.members == 1 ? 2 : 1) * lane_values / values));
  return s.in_registers = true;
}

/// A team keeps its lines in shared memory, or as much of them as fits.
void hold_in_shared_memory(LineSchedule& s, const Space& space, const Target& target) {
  const DataType type = size_in_bits(space.type(slot::src)) < 8 ? f32 : space.type(slot::src);
  const int axis = *std::ranges::max_element(s.reduced, {}, [&](int own) { return space.extent(own) / s.steps[own]; });
  const bool pairs = has_heavy_coefficients(s, space) && count_blocks(s, space) > 8 * int64_t{target.processors} &&
                     8 * space.volume(s.reduced) * size_of(type) <= target.shared_bytes;
  if (pairs) s.steps[s.kept.back()] *= 2;
  const int64_t bytes = block_lines(s) * space.volume(s.reduced) * size_of(type);
  const int64_t steps = ceil_div(space.extent(axis), s.steps[axis]);
  // Each member reads a statistic from every other, which it has few registers for.
  const int64_t most = std::min<int64_t>(steps, 8 * s.spread.factor(axis, tile::Place::lane).extent);
  // What one block cannot hold goes to a cluster of small ones, three of which take turns on a processor.
  if (target.has_pipeline && bytes > target.shared_bytes) {
    const int64_t wanted = std::bit_ceil<uint64_t>(ceil_div(3 * bytes, target.shared_bytes));
    s.cluster = std::bit_floor<unsigned>(at_most(8, std::min(wanted, most / 4)));
  }
  const int64_t in_block = s.cluster > 1 && 2 * bytes / s.cluster <= target.shared_bytes ? 8 : 32;
  s.members = s.cluster * at_most(std::min(in_block, most / s.cluster),
                                  pairs ? std::max<int64_t>(4, bytes / 8192) : ceil_div(bytes / s.cluster, 4096));
  s.share = {axis, ceil_div(steps, s.members) * s.steps[axis]};
  make_room(s, space, type);
  const int64_t for_member = target.shared_bytes / (s.members / s.cluster) - most_folds * s.exchange_bytes();
  s.room[axis] = std::min(s.room[axis], round_down(for_member / ceil_div(s.room_bytes(), s.room[axis]), s.steps[axis]));
  s.left_out = s.share.length - s.room[axis];
  s.keeps_source = s.room[axis] >= s.left_out;
  if (!s.keeps_source) std::tie(s.room, s.left_out) = std::pair(std::vector<int64_t>(), 0);
}

}  // namespace

int64_t LineSchedule::room_bytes() const {
  int64_t bytes = room.empty() ? 0 : size_of(room_type);
  for (const int64_t length : room) bytes *= length;
  return round_up(bytes, wide_alignment);
}

int64_t LineSchedule::exchange_bytes() const {
  return round_up(block_lines(*this) * real_bytes(*this), wide_alignment);
}

int64_t LineSchedule::parts(const Space& space) const {
  int64_t count = 1;
  for (const auto& [axis, length] : cuts) count *= space[axis].reduced ? ceil_div(space.extent(axis), length) : 1;
  return count;
}

int threads_for_lines(double elements, DataType src, const LineWork& work) {
  return threads_for(elements * std::max(cycles_to_move(size_in_bits(src) / 4.0), work.cycles), work.thread_limit);
}

LineSchedule schedule_whole_lines(const Space& space, const LineWork& work, const Target& target) {
  LineSchedule s = shape(space, work, target);
  if (target.is_gpu()) {
    if (lines_are_known(s, space) && space.elements() > 0 && !hold_in_registers(s, space, target) && target.has_warps)
      hold_in_shared_memory(s, space, target);
    s.cuts = cut_into_blocks(s.kept, s.steps);
    s.threads = groups_for(space, s.cuts, target) * s.members;
    return s;
  }
  s.threads = space.is_known() ? threads_for_lines(space.elements(), space.type(slot::src), work) : work.thread_limit;
  s.cuts = share_out(space, s.kept, std::vector<int64_t>(s.steps.begin(), s.steps.end()), s.threads).cuts;
  plan_line_traffic(s, space, work, target);
  // Scratch memory is bounded, so what does not fit is made again.
  if (s.room_bytes() > 2 * target.l2_bytes) {
    s.room.clear();
    s.keeps_source = s.keeps_results = false;
  }
  return s;
}

std::optional<Space> with_short_lanes(const Space& space, const Target& target) {
  if (target.is_gpu()) return std::nullopt;
  const int lanes = choose_lane_axis(space, target);
  if (space[lanes].extent.known()) return std::nullopt;
  const auto bounded_by = [&](int most) {
    Space bounded = space.bounded(lanes, most);
    return choose_lane_axis(bounded, target) != lanes ? std::optional(std::move(bounded)) : std::nullopt;
  };
  // Moving a line one element at a time pays for longer where its lanes would have to be summed.
  constexpr int longest_gathered_line = 12;
  std::optional<Space> of_lines =
      space[lanes].reduced ? bounded_by(std::min(longest_gathered_line, 2 * target.lanes - 1)) : std::nullopt;
  return of_lines ? of_lines : bounded_by(std::min(longest_gathered_row, target.lanes / 2));
}

std::string why_not_whole_lines(const Space& space, const LineWork& work, const Target& target) {
  if (!space.is_known() || space.elements() == 0) return "";
  const LineSchedule s = schedule_whole_lines(space, work, target);
  const int64_t blocks = count_blocks(s, space);
  const int64_t elements = block_lines(s) * space.volume(s.reduced);
  // Parts cost two more launches, and reading the source again.
  if (target.is_gpu()) {
    if (s.in_registers || elements <= 8192) return "";
    if (!s.keeps_source) return "the lines are too long to stay on the chip";
    return 4 * blocks * s.cluster < target.processors && elements / s.cluster > 1 << 16
               ? "the lines are too few to fill the device"
               : "";
  }
  const int64_t bytes = elements * real_bytes(s);
  if (bytes > (lanes_cross_lines(s, space) ? target.l2_bytes / 4 : 2 * target.l2_bytes))
    return "the lines are too long to stay in the caches";
  const std::vector<int> axes = space.axes_by_stride(slot::src);
  const int64_t run = space.extent(axes.back());
  if (space[axes.back()].reduced && !space[axes[axes.size() - 2]].reduced && run < 4 * target.lanes &&
      space.volume(s.reduced) >= 16 * run && space.elements() * real_bytes(s) > static_cast<double>(target.l1_bytes))
    return "the lines are interleaved in short runs";
  if (bytes <= target.l1_bytes) return "";
  LineWork nominal = work;
  if (work.deterministic) nominal.thread_limit = nominal_threads;
  return 2 * blocks <= threads_for_lines(space.elements(), space.type(slot::src), nominal)
             ? "the lines are too few for the threads"
             : "";
}

LineSchedule schedule_line_parts(const Space& space, const LineWork& work, const Target& target) {
  LineSchedule s = shape(space, work, target);
  // A part is long beside its statistics, and short enough for its second pass to find it near.
  int64_t length = (target.is_gpu() ? 16384 : target.l1_bytes / 2) / real_bytes(s) / block_lines(s);
  length = std::max<int64_t>(length, 64);
  std::vector<int64_t> lengths(s.steps.begin(), s.steps.end());
  for (const int axis : s.reduced | std::views::reverse) {
    lengths[axis] = even_piece(space.extent(axis), length, s.steps[axis]);
    length /= lengths[axis];
  }
  if (!target.is_gpu() && lanes_cross_lines(s, space)) {
    const int axis = s.spread.lane_axis();
    lengths[axis] = even_piece(space.extent(axis), 1024, s.steps[axis]);
  }
  for (const int axis : space.axes_by_stride(slot::src)) s.cuts.push_back({axis, lengths[axis]});
  if (target.is_gpu()) {
    s.threads = groups_for(space, s.cuts, target);
    return s;
  }
  s.threads = threads_for_lines(space.elements(), space.type(slot::src), work);
  plan_line_traffic(s, space, work, target);
  // The next piece, rather than the next block, so that memory is asked for in order.
  const auto next = std::find_if(s.cuts.rbegin(), s.cuts.rend(),
                                 [&](const tile::Cut& cut) { return cut.length < space.extent(cut.axis); });
  if (s.ahead.length > 0 && next != s.cuts.rend()) s.ahead = *next;
  // The hardware sees rows that share pages as one stream.
  if (lanes_cross_lines(s, space) && row_bytes(s, space) < 4096) s.ahead.length = 0;
  return s;
}

}  // namespace kiln::ops
