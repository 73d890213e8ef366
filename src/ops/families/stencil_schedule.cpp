#include "ops/families/stencil_schedule.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <ranges>

#include "core/arithmetic.hpp"
#include "ops/common/threads.hpp"
#include "ops/families/spread.hpp"
#include "ops/families/stencil_stage.hpp"

namespace kiln::ops {
namespace {

constexpr int batch = 0;
constexpr int64_t largest_stage = 8 << 20;
/// Beyond this stride, sorting a row into its phases costs more than a transposition.
constexpr int64_t most_phases = 8;

double share_used(int64_t extent, int64_t unit) {
  return static_cast<double>(extent) / static_cast<double>(round_up(std::max<int64_t>(extent, 1), unit));
}

/// The axes that lanes or a strip may lie along, fastest first.
std::vector<int> image_axes(const Stencil& stencil) {
  std::vector<int> axes = stencil.space.axes_by_stride(slot::dst, false);
  std::erase_if(axes, [&](int axis) {
    return axis == batch || (stencil.space.extent(axis) <= 1 && stencil.window(axis).taps == 1);
  });
  std::ranges::reverse(axes);
  return axes;
}

/// Where the source has a spacing, each result of a strip has taps of its own, so those cannot be a loop.
bool can_be_strip(const Window& window) {
  return window.spacing == 1 || (window.spacing <= 16 && window.taps <= most_unrolled_taps);
}

int choose_strip(const Stencil& stencil, int lanes) {
  std::vector<int> axes = image_axes(stencil);
  std::erase_if(axes, [&](int axis) {
    return axis == lanes || !can_be_strip(stencil.window(axis)) || (stencil.weights && axis == stencil.channels);
  });
  std::ranges::stable_partition(axes, [&](int axis) { return stencil.has_window(axis); });
  return axes.empty() ? stencil.spare : axes.front();
}

bool is_separable(const Stencil& stencil, int strip) {
  const Window along = stencil.window(strip);
  return !stencil.weights && along.stride == 1 && along.dilation == 1 && along.taps > 1 &&
         stencil.taps() > static_cast<double>(along.taps);
}

/// Source elements for each result.
double shrinkage(const Stencil& stencil) {
  double ratio = 1;
  for (const auto& [axis, w] : stencil.windows) ratio *= static_cast<double>(w.input) / static_cast<double>(w.output);
  return ratio;
}

/// About how many operations each result takes, with the lanes along that axis.
double cost_of_lanes(const Stencil& stencil, int lanes, const Target& target) {
  const Space& space = stencil.space;
  const Window across = stencil.window(lanes);
  if (across.spacing > 1 || across.stride > most_phases) return HUGE_VAL;
  const int strip = choose_strip(stencil, lanes);
  const auto to_move = [&](int slot, int64_t run) {
    if (space.is_contiguous(slot, lanes) || space.stride(slot, lanes) == 0) return 2.0;
    if (!space.is_contiguous(slot, strip)) return 2.0 * target.lanes;
    return 6 + 2.0 * target.lanes / static_cast<double>(std::clamp<int64_t>(run, 1, target.lanes));
  };
  const Window along = stencil.window(strip);
  const double staging = to_move(slot::src, along.input) + static_cast<double>(across.stride - 1);
  const auto taps = static_cast<double>(along.taps);
  const double arithmetic =
      is_separable(stencil, strip) ? stencil.taps() / taps + taps : stencil.taps() / (stencil.dot != nullptr ? 2 : 1);
  return (arithmetic + 4 + shrinkage(stencil) * staging + to_move(slot::dst, along.output)) /
         share_used(across.output, target.lanes);
}

int choose_lanes(const Stencil& stencil, const Target& target) {
  int best = stencil.channels;
  for (const int axis : image_axes(stencil)) {
    if (cost_of_lanes(stencil, axis, target) < cost_of_lanes(stencil, best, target)) best = axis;
  }
  return best;
}

/// The most of up to `limit` that divides `count`, unless that would give up more than half.
int even_part(int64_t count, int limit) {
  for (int part = at_most(limit, count); 2 * part > at_most(limit, count); --part) {
    if (count % part == 0) return part;
  }
  return static_cast<int>(even_piece(count, limit));
}

/// The positions of the destination's channels that lie together, if those are fewer than a vector; else 0.
int short_block(const Stencil& stencil, int lanes, const Target& target) {
  const std::vector<Space::Digit> digits = stencil.space.digits(slot::dst, lanes);
  const bool is_short = digits.size() > 1 && digits[0].stride == 1 && digits[0].extent < target.lanes;
  return is_short ? static_cast<int>(digits[0].extent) : 0;
}

/// Makes a CPU's schedule, once the lanes and the strip have their axes.
class Planner {
 public:
  Planner(const Stencil& stencil, const Target& target, int lanes, int strip)
      : stencil_(stencil), space_(stencil.space), target_(target), lanes_(lanes), along_(stencil.window(strip)) {
    s_.spread = tile::TileLayout().with_lanes(lanes, target.lanes);
    s_.strip = strip;
    s_.unrolls = along_.taps <= most_unrolled_taps;
    s_.separates = is_separable(stencil, strip) && along_.taps <= registers() / 2;
    s_.order = loop_order(space_);
    s_.steps.assign(space_.rank(), 1);
    s_.steps[lanes] = target.lanes;
    s_.march = stencil.spare;
    for (const int axis : s_.order) {
      if (axis != lanes && axis != strip && stencil.has_window(axis) && space_.extent(axis) > 1) s_.march = axis;
    }
  }

  /// Returns whether it can, with at most that many strips that meet an edge.
  bool read_directly(int most_vectors, int most_edges) {
    if (stencil_.has_window(lanes_) || (!s_.unrolls && along_.leaves_input())) return false;
    const int block = short_block(stencil_, lanes_, target_);
    shape_tile(block > 0 ? 1 : most_vectors);
    if (block > 0) s_.steps[lanes_] = block;
    // Each strip at an edge is traced apart.
    const auto [first, end] = inner_strips(along_, s_.steps[s_.strip]);
    return first + ceil_div(along_.output, s_.steps[s_.strip]) - end <= most_edges;
  }

  /// Returns the bytes that the smallest box needs.
  int64_t stage() {
    s_.stages = true;
    s_.transposes = !space_.is_contiguous(slot::src, lanes_) && space_.is_contiguous(slot::src, s_.strip) &&
                    stencil_.window(lanes_).stride == 1;
    const bool joins = stencil_.dot != nullptr && s_.unrolls && along_.taps > 1 && along_.dilation == 1;
    s_.fields = joins && along_.spacing == 1 ? stencil_.dot->depth : 1;
    // A stride makes the stage of a long strip too large to hold whole rows.
    shape_tile(stencil_.has_window(lanes_) && along_.stride > 1 && s_.fields == 1 ? 2 : 1);
    const int vectors = s_.steps[lanes_] / target_.lanes;
    const bool is_in_blocks = space_.digits(slot::src, lanes_).size() > 1;
    for (int most = s_.transposes || is_in_blocks ? 1 : 4 / vectors;; --most) {
      s_.staged_vectors = vectors * even_part(ceil_div(all_vectors(), vectors), most);
      start_box();
      if (most <= 1 || 2 * bytes() <= room()) return bytes();
    }
  }

  StencilSchedule finish(int thread_limit) {
    start_box();
    grow_box();
    double results = 1;
    for (const int axis : s_.order) results *= static_cast<double>(space_.extent(axis));
    const double cycles = (stencil_.taps() / 2 + 3 * shrinkage(stencil_) + 3) * results / target_.lanes;
    s_.threads = space_.is_known() ? threads_for(cycles, thread_limit) : thread_limit;
    balance();
    return s_;
  }

 private:
  int registers() const { return target_.vector_registers / (ir::is_wide(stencil_.type) ? 2 : 1); }
  /// The rest of the first cache is for the lines of the tensors that pass through it.
  int64_t room() const { return target_.l1_bytes / 2; }
  int64_t all_vectors() const { return ceil_div(space_.extent(lanes_), target_.lanes); }
  /// The fewest results along the strip whose source positions are a multiple of `unit`.
  int64_t results_to_align(int64_t unit) const { return along_.spacing * unit / std::gcd(unit, along_.stride); }

  /// Results and the weights of one row of taps share the registers. A longer strip would only be more code.
  void shape_tile(int wanted_vectors) {
    const int taps = s_.unrolls ? static_cast<int>(along_.taps) : 1;
    const int held = stencil_.weights ? std::min(taps + s_.fields - 1, registers() / 2) : s_.separates ? taps - 1 : 0;
    const int most = std::clamp(112 / taps, 8, 16);
    const auto longest = [&](int vectors) { return std::min(most, registers() - 2 - (held + 1) * vectors) / vectors; };
    int vectors = even_part(all_vectors(), wanted_vectors);
    while (vectors > 1 && longest(vectors) < std::max(taps, 3)) vectors = even_part(all_vectors(), vectors / 2);
    const int64_t multiple = results_to_align(s_.fields);
    int64_t length =
        along_.output <= longest(vectors) ? along_.output : even_piece(along_.output, longest(vectors), multiple);
    // Strips that divide the axis leave no tail to trace.
    for (int64_t other = length; along_.output % length != 0 && 8 * other * vectors >= 3 * registers();
         other -= multiple) {
      if (along_.output % other == 0) length = other;
    }
    // A short strip needs more vectors, to hide the latency of its sums.
    int most_vectors = vectors;
    while (!s_.transposes && most_vectors < 8 && longest(most_vectors + 1) >= length) ++most_vectors;
    if (length * vectors < 8 && short_block(stencil_, lanes_, target_) == 0)
      vectors = even_part(all_vectors(), most_vectors);
    s_.steps[s_.strip] = static_cast<int>(length);
    s_.steps[lanes_] = vectors * target_.lanes;
  }

  /// What a box is a multiple of, unless it has the whole axis.
  int64_t unit(int axis) const {
    if (s_.stages && axis == lanes_) return int64_t{s_.staged_vectors} * target_.lanes;
    if (s_.stages && axis == s_.strip) return std::lcm(s_.steps[axis], results_to_align(s_.strip_unit(target_)));
    return s_.steps[axis];
  }
  int64_t whole(int axis) const { return round_up(std::max<int64_t>(space_.extent(axis), 1), s_.steps[axis]); }
  void set_box(int axis, int64_t length) { s_.box[axis] = std::min(whole(axis), length); }
  int64_t bytes() const { return Stage::bytes(stencil_, s_, target_) + WeightTable::bytes(stencil_, s_, target_); }

  void start_box() {
    s_.box.assign(space_.rank(), 1);
    for (const int axis : {lanes_, s_.strip}) set_box(axis, unit(axis));
    set_box(s_.march, whole(s_.march));
  }

  /// Makes the box as long as `limit` and the room allow.
  void grow(int axis, int64_t limit) {
    int64_t fitting = ceil_div(s_.box[axis], unit(axis));
    for (int64_t beyond = ceil_div(std::min(limit, whole(axis)), unit(axis)) + 1; fitting + 1 < beyond;) {
      const int64_t middle = (fitting + beyond) / 2;
      set_box(axis, middle * unit(axis));
      (bytes() <= room() ? fitting : beyond) = middle;
    }
    set_box(axis, even_piece(whole(axis), fitting * unit(axis), unit(axis)));
  }

  void grow_box() {
    const bool is_in_blocks = space_.digits(slot::dst, lanes_).size() > 1;
    const bool widens = stencil_.has_window(lanes_) || (!is_in_blocks && !s_.transposes);
    // Each piece should have whole cache lines, and then as little border as it can.
    const int bits = std::min(size_in_bits(space_.type(slot::src)), size_in_bits(space_.type(slot::dst)));
    if (widens) grow(lanes_, stencil_.has_window(lanes_) ? whole(lanes_) : 8 * target_.cache_line / bits);
    grow(s_.strip, whole(s_.strip));
    if (widens) grow(lanes_, whole(lanes_));
    if (s_.box[lanes_] >= space_.extent(lanes_) && s_.box[s_.strip] >= along_.output) return;
    // The pieces of a band share cache lines and pages, so the band should stay in the second cache.
    const double row = static_cast<double>(space_.extent(lanes_)) * static_cast<double>(along_.output) *
                       (shrinkage(stencil_) + 1) * bits / 8;
    const auto rows = static_cast<int64_t>(static_cast<double>(target_.l2_bytes) / 2 / std::max(row, 1.0));
    if (widens) set_box(s_.march, even_piece(whole(s_.march), std::max(rows, 4 * stencil_.window(s_.march).span())));
  }

  /// Cuts the slowest axes finer, until the threads have about equal shares.
  void balance() {
    constexpr double enough = 0.93;
    double pieces = 1;
    double filled = 1;
    for (const int axis : s_.order) {
      if (!space_[axis].extent.known()) continue;
      const int64_t extent = std::max<int64_t>(space_.extent(axis), 1);
      const auto busy = [&](int64_t box) {
        const double turns = std::ceil(pieces * static_cast<double>(ceil_div(extent, box)) / s_.threads);
        return filled * static_cast<double>(extent) / static_cast<double>(std::min(box, extent)) / (turns * s_.threads);
      };
      // Each piece stages its own border.
      const Window window = stencil_.window(axis);
      const int64_t least = s_.stages ? 2 * (window.span() - window.stride) / window.stride : 0;
      const int64_t first = ceil_div(extent, s_.box[axis]);
      for (int64_t count = first + 1; count <= first + 2 * s_.threads && busy(s_.box[axis]) < enough; ++count) {
        const int64_t box = round_up(ceil_div(extent, count), unit(axis));
        if (box >= least && box < s_.box[axis] && busy(box) > 1.1 * busy(s_.box[axis])) s_.box[axis] = box;
      }
      if (busy(s_.box[axis]) >= enough) return;
      pieces *= static_cast<double>(ceil_div(extent, s_.box[axis]));
      filled *= static_cast<double>(extent) / static_cast<double>(std::min(s_.box[axis], extent));
    }
  }

  const Stencil& stencil_;
  const Space& space_;
  const Target& target_;
  int lanes_;
  Window along_;
  StencilSchedule s_;
};

/// Whether the lanes are neighbours in the source.
bool has_vectors(const Space& space, int lanes) {
  return space.is_contiguous(slot::src, lanes) && space.course(slot::src, lanes) == nullptr;
}

/// A stage pays where it saves gathering or converting each element for several rows of taps.
bool prefers_direct(const Stencil& stencil, int lanes, int strip, const Target& target) {
  const Space& space = stencil.space;
  if (short_block(stencil, lanes, target) > 0) return true;
  if (!has_vectors(space, lanes)) return false;
  if (stencil.term_is_element && size_in_bits(space.type(slot::src)) >= 32) return true;
  double uses = 1;
  for (const auto& [axis, w] : stencil.windows) {
    if (axis != strip) uses *= static_cast<double>(w.taps) / static_cast<double>(w.output > 1 ? w.stride : w.taps);
  }
  if (stencil.dot != nullptr) return uses * stencil.dot->depth <= 4;
  return uses <= (stencil.term_is_element ? 3 : 1.5);
}

StencilSchedule schedule_for_gpu(const Stencil& stencil, const Target& target) {
  const Space& space = stencil.space;
  StencilSchedule s{.strip = stencil.spare, .order = loop_order(space)};
  // The strip leaves the lanes the fastest axis, and if it can, enough more to fill the memory's sectors.
  const std::vector<int> axes = image_axes(stencil);
  int64_t bits = size_in_bits(space.type(slot::dst));
  for (const int axis : axes) {
    const Window window = stencil.window(axis);
    const bool is_short = window.spacing > 1 ? window.spacing <= 4 && window.taps <= 16 : window.taps <= 7;
    if (axis != axes.front() && stencil.has_window(axis) && is_short) s.strip = axis;
    if (axis == s.strip && bits >= 256) break;
    bits = std::min<int64_t>(bits * space.extent(axis), 256);
  }
  s.separates = is_separable(stencil, s.strip);
  s.spread = spread_over_image(space, [&](int axis) { return stencil.has_window(axis); }, s.strip, target);
  double tiles = 1;
  for (int axis = 0; axis < space.rank(); ++axis) s.steps.push_back(s.spread.unit(axis));
  for (const int axis : s.order) tiles *= static_cast<double>(ceil_div(space.extent(axis), s.steps[axis]));
  // Long strips load less, but there must be enough of them to hide the memory's latency.
  const double length = std::clamp(tiles / (32.0 * target.processors), 1.0, s.spread.registers() > 1 ? 4.0 : 8.0);
  const Window along = stencil.window(s.strip);
  s.steps[s.strip] = static_cast<int>(even_piece(along.output, static_cast<int64_t>(length), along.spacing));
  s.threads = groups_for(space, cut_into_blocks(s.order, s.steps), target);
  return s;
}

}  // namespace

std::pair<int64_t, int64_t> inner_strips(const Window& window, int length) {
  const int64_t step = length * window.stride;
  const int64_t first = std::min(ceil_div(std::max<int64_t>(window.before, 0), step), ceil_div(window.output, length));
  const int64_t room = window.input * window.spacing + window.before - window.span() - (length - 1) * window.stride;
  return {first, std::max(first, std::min(window.output / length, room < 0 ? 0 : room / step + 1))};
}

std::vector<int> loop_order(const Space& space) {
  std::vector<int> axes = space.axes_by_stride(slot::dst, false);
  std::ranges::stable_sort(axes, std::greater(), [&](int axis) {
    const std::vector<Space::Digit> digits = space.digits(slot::dst, axis);
    return digits.empty() || space[axis].extent == 1 ? INT64_MAX : digits.back().stride.nominal();
  });
  return axes;
}

tile::TileLayout spread_over_image(const Space& space, const std::function<bool(int axis)>& moved, int kept,
                                   const Target& target) {
  Spread spread(target);
  const std::vector<int> axes = space.axes_by_stride(slot::dst, false);
  for (const int axis : std::views::reverse(axes)) {
    if (axis == kept || space[axis].extent == 1) continue;
    int run = 1;
    for (const int slot : {slot::src, slot::dst}) {
      if (!moved(axis) && spread.layout().registers() == 1) run = std::max(run, widest_aligned_run(space, slot, axis));
    }
    const std::vector<Space::Digit> digits = space.digits(slot::dst, axis);
    const int64_t together = digits.size() > 1 ? digits[0].extent : space.extent(axis);
    int lanes = target.lanes;
    while (lanes > 4 && share_used(ceil_div(together, run), lanes) < 0.8) lanes /= 2;
    spread.add(axis, space[axis].extent, run, lanes);
  }
  return spread.layout();
}

StencilSchedule schedule_plainly(const Stencil& stencil, const Target& target, int thread_limit) {
  const int lanes = stencil.has_window(stencil.channels) ? stencil.spare_lanes : stencil.channels;
  return Planner(stencil, target, lanes, stencil.spare).finish(thread_limit);
}

StencilSchedule schedule_stencil(const Stencil& stencil, const Target& target, int thread_limit) {
  if (target.is_gpu()) return schedule_for_gpu(stencil, target);
  const int lanes = choose_lanes(stencil, target);
  const int strip = choose_strip(stencil, lanes);
  Planner direct(stencil, target, lanes, strip);
  Planner staged = direct;
  const int64_t bytes = staged.stage();
  // The gaps of a dilated window can push a stage out of the first cache.
  const bool is_sparse =
      bytes > target.l1_bytes && stencil.window(strip).dilation > 1 && has_vectors(stencil.space, lanes);
  if ((is_sparse || prefers_direct(stencil, lanes, strip, target)) &&
      (direct.read_directly(stencil.weights ? 2 : 4, 3) || direct.read_directly(1, is_sparse ? 8 : 3)))
    return direct.finish(thread_limit);
  return bytes <= largest_stage ? staged.finish(thread_limit) : schedule_plainly(stencil, target, thread_limit);
}

}  // namespace kiln::ops
