#include "ops/families/band_schedule.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <ranges>

#include "core/arithmetic.hpp"
#include "ops/common/threads.hpp"
#include "ops/families/spread.hpp"
#include "runtime/plan_state.hpp"

namespace kiln::ops {
namespace {

constexpr int side = ir::matrix_side;

double real(int64_t number) { return static_cast<double>(number); }

/// What one step of a tile takes, by whichever binds: its products, their latency, its loads, or the panel's way from
/// L2.
double cycles_of_step(int64_t rows, int64_t vectors, const DotInstruction& instruction, const Target& target) {
  // Squares take two steps at once, and one more instruction to join each pair of rows.
  const int64_t at_once = instruction.side;
  const double instructions =
      real(round_up(rows, at_once) * vectors + (at_once - 1) * ceil_div(rows, 2)) / real(at_once);
  return std::max({instructions / instruction.rate, 0.9 * instruction.chains / instruction.rate / real(at_once),
                   0.6 * real(rows + at_once * vectors) / real(at_once),
                   real(vectors * target.lanes * step_bytes) / 20}) +
         0.02 * real(rows + 3 * vectors);
}

/// Returns the cycles for one step of a whole row of results.
double shape_vector_tile(ContractSchedule& s, const Space& space, const Target& target, int widest) {
  const DotInstruction& instruction = s.arithmetic.instruction;
  const int64_t rows = extent(space, s.rows);
  const int64_t vectors = ceil_div(extent(space, s.columns), target.lanes);
  // An instruction that does not add needs a register for its products.
  const int room = target.vector_registers - (instruction.accumulator == s32 && instruction.rate < 2 ? 2 : 1) -
                   2 * (instruction.side - 1);
  double best = std::numeric_limits<double>::infinity();
  for (int64_t width = 1; width <= std::min<int64_t>(vectors, std::min(room / 3, widest)); ++width) {
    const int64_t fitting = std::max((room - width) / width, std::min(width - 1, room / (width + 1)));
    const int64_t height = std::min(rows, even_piece(rows, std::min<int64_t>(fitting, 16), instruction.side));
    const auto across = [&](int64_t own) {
      return real(vectors / width) * cycles_of_step(own, width, instruction, target) +
             (vectors % width != 0 ? 1.02 * cycles_of_step(own, vectors % width, instruction, target) : 0);
    };
    const double cycles =
        real(rows / height) * across(height) + (rows % height != 0 ? 1.02 * across(rows % height) : 0);
    if (cycles >= best) continue;
    best = cycles;
    s.tile_rows = static_cast<int>(height);
    s.tile_columns = static_cast<int>(width) * target.lanes;
  }
  const int64_t steps = steps_of(s, space);
  s.depth_step = static_cast<int>(steps <= 4 ? steps : s.tile_rows * s.tile_columns > 16 * target.lanes ? 2 : 4);
  return best;
}

/// The same with the lanes along the depth, so that a tile has all of a few columns and sums its lanes at the end.
double shape_dot_tile(ContractSchedule& s, const Space& space, const Target& target) {
  const DotInstruction& instruction = s.arithmetic.instruction;
  const int64_t rows = extent(space, s.rows);
  const int64_t columns = extent(space, s.columns);
  const int64_t steps = steps_of(s, space);
  const int64_t vectors = ceil_div(steps, target.lanes);
  const int64_t room = target.vector_registers - 2;
  const int64_t fitting = std::max({room / columns - 1, std::min(columns - 1, room / (columns + 1)), int64_t{1}});
  const int64_t height = even_piece(rows, std::min<int64_t>(fitting, target.lanes));
  s.lane_axis = s.depth;
  s.result_axis = height > columns ? s.rows : s.columns;
  s.tile_rows = static_cast<int>(height);
  s.tile_columns = static_cast<int>(columns);
  // A small tile needs several sets of sums to hide the latency.
  s.depth_step = (height * columns <= 2 && vectors >= 4 ? 4 : at_most(2, vectors)) * target.lanes;
  const double of_vector = std::max(real(height * columns) / instruction.rate, 0.6 * real(height + columns));
  const double summing = (2 * real(height * columns) + 8) / real(s.band.most_taps());
  return real(ceil_div(rows, height)) * (real(vectors) * (of_vector + 0.5) + summing) / real(steps);
}

/// How many rows the tiles count for each tier of a block that is `rows` wide.
int64_t tier_pitch(const ContractSchedule& s, int64_t rows) {
  if (!s.arithmetic.on_matrices) return round_up(rows, s.tile_rows);
  const BandAxis& last = s.band.axes.back();
  return std::min(round_up(rows, s.tile_rows / 2), ceil_div(last.slots(rows), last.spacing()));
}

/// Squares are as tall as they can be, or else as divides the rows evenly. Returns the same.
double shape_matrix_tile(ContractSchedule& s, const Space& space) {
  const BandAxis& last = s.band.axes.back();
  const int64_t rows = extent(space, s.rows);
  const int64_t tiers = extent(space, s.tiers);
  s.tile_columns = 2 * side;
  // A square's loads and its instructions take as long however few rows it has.
  const auto cycles_with = [&](int64_t square) {
    s.tile_rows = static_cast<int>(2 * square);
    return real(ceil_div((tiers - 1) * tier_pitch(s, rows) + rows, square)) * real(square + side) * 0.625;
  };
  const int64_t even = even_piece(rows, side);
  const double cycles = cycles_with(cycles_with(even) <= cycles_with(side) ? even : side);
  s.depth_step = s.depth_unit = static_cast<int>(std::min<int64_t>(steps_of(s, space), side));
  if (!last.is_transposed() && last.planes == 1 && last.slide.dilation == last.step) {
    for (int taps = 2; taps * s.depth_step <= side; ++taps)
      s.band.taps_per_turn = last.slide.taps % taps == 0 ? taps : s.band.taps_per_turn;
  }
  return cycles / real(tiers) * real(ceil_div(extent(space, s.columns), side)) / s.depth_step / s.band.taps_per_turn;
}

bool are_columns_few(int64_t columns, const Target& target) { return 2 * columns <= target.lanes; }

double count_slots(const BandAxis& a, int64_t outputs) { return real(a.planes) * real(a.slots(outputs)); }

/// The axis with the planes that make the fewest slots for so many outputs.
BandAxis with_planes(const BandAxis& a, int64_t outputs) {
  const auto with = [&](int64_t planes, int64_t step) {
    BandAxis own = a;
    std::tie(own.planes, own.step) = std::pair(planes, step);
    return own;
  };
  const Slide& s = a.slide;
  const BandAxis phases =
      a.is_transposed() ? with(1, 1) : with(std::min(s.taps, s.stride / std::gcd(s.stride, s.dilation)), s.stride);
  const BandAxis taps = with(a.most_taps(), a.is_transposed() ? 1 : s.stride);
  return count_slots(taps, outputs) < count_slots(phases, outputs) ? taps : phases;
}

/// Of a block with that many tiers and rows.
double band_slots(const ContractSchedule& s, int64_t tiers, int64_t rows) {
  double slots = count_slots(s.band.axes.back(), rows);
  for (const BandAxis& a : std::span(s.band.axes).first(s.band.axes.size() - 1)) {
    const int64_t outputs = a.axis == s.tiers ? tiers : 1;
    slots *= count_slots(with_planes(a, outputs), outputs);
  }
  return slots;
}

/// Everything that does not depend on the caches. Returns the cycles for one step and one tap of a row of results.
double shape_band_tile(ContractSchedule& s, const Space& space, const Target& target, int most_vectors) {
  // A plain copy of each row is worth more slots, and many more if the positions are neighbours.
  BandAxis& last = s.band.axes.back();
  const int64_t rows = std::min<int64_t>(extent(space, s.rows), 128);
  const BandAxis parted = with_planes(last, rows);
  if (count_slots(parted, rows) < (space.is_contiguous(slot::src, s.rows) ? 0.2 : 0.6) * count_slots(last, rows))
    last = parted;
  s.depth_unit = std::max(s.arithmetic.side(), s.feed(space, s.b_slot).steps_per_word());
  if (s.arithmetic.on_matrices) return shape_matrix_tile(s, space);
  ContractSchedule dot = s;
  const double cycles = shape_vector_tile(s, space, target, most_vectors);
  if (!are_columns_few(extent(space, s.columns), target) || s.arithmetic.side() > 1) return cycles;
  dot.depth_unit = 1;
  const double of_dot = shape_dot_tile(dot, space, target);
  if (of_dot < cycles) s = std::move(dot);
  return std::min(of_dot, cycles);
}

ContractSchedule band_with_roles(const Space& space, std::vector<BandAxis> axes, const Arithmetic& arithmetic) {
  ContractSchedule s{.arithmetic = arithmetic,
                     .a_slot = slot::src,
                     .b_slot = slot::weights,
                     .rows = space.axis_named('m'),
                     .columns = space.axis_named('n'),
                     .depth = space.axis_named('k'),
                     .tiers = space.rank(),
                     .band = {std::move(axes)},
                     .packs_rows = true,
                     .by_panels = true};
  if (const size_t count = s.band.axes.size(); count > 1 && space[s.band.axes[count - 2].axis].extent != 1)
    s.tiers = s.band.axes[count - 2].axis;
  s.lane_axis = s.result_axis = s.columns;
  s.batches = space.axes_by_stride(slot::dst, false);
  std::erase_if(s.batches, [&](int axis) { return axis == s.rows || axis == s.columns || axis == s.tiers; });
  return s;
}

bool band_can_read_in_place(const ContractSchedule& s, const Space& space, const Target& target) {
  const Feed b = s.feed(space, s.b_slot);
  if (s.lane_axis == s.depth) return b.is_native() && space.is_contiguous(s.b_slot, s.depth);
  if (!b.is_native() || b.panel(target) == 0 || !b.has_even_steps() || !b.suits_side()) return false;
  if (!s.arithmetic.on_matrices) return s.tile_columns % b.panel(target) == 0 || b.panel(target) % s.tile_columns == 0;
  const int tap_axis = s.band.axes.back().tap_axis;
  const bool taps_follow_on = s.band.taps_per_turn == 1 || (space.digits(s.b_slot, tap_axis).size() == 1 &&
                                                            space.stride(s.b_slot, tap_axis) ==
                                                                b.panel(target) * s.depth_step * s.arithmetic.depth());
  return taps_follow_on && b.is_padded_to(int64_t{s.depth_unit} * s.arithmetic.depth()) && b.panel(target) <= 2 * side;
}

int64_t block_along(const ContractSchedule& s, int axis) {
  return axis == s.rows ? s.row_block : axis == s.tiers ? s.tier_block : 1;
}

/// Sets the band's strides, for the schedule's blocks.
void lay_out_band(ContractSchedule& s, const Target& target) {
  int64_t stride = s.depth_block;
  if (2 * stride > target.lanes) stride = round_up(stride, target.lanes);
  // An odd number of lines keeps a tile's rows out of each other's cache sets.
  const int64_t line = target.cache_line / step_bytes;
  if (stride % (4 * line) == 0) stride += line;
  for (BandAxis& a : s.band.axes | std::views::reverse) {
    if (a.axis != s.rows) a = with_planes(a, block_along(s, a.axis));
    const int64_t slots = a.slots(block_along(s, a.axis));
    a.stride = std::exchange(stride, stride * (a.axis == s.rows ? round_up(slots, a.spacing()) : slots));
  }
  for (BandAxis& a : s.band.axes) a.plane_stride = std::exchange(stride, stride * a.planes);
  // Copies may overrun by a vector, and a tile that is the last of its row by all its rows.
  s.band.steps = stride + target.lanes + s.tile_rows * s.band.axes.back().spacing() * s.band.axes.back().stride;
}

/// Chooses the blocks of the result, no larger than the caches allow, that finish soonest on these threads.
class Division {
 public:
  Division(ContractSchedule& s, const Space& space, const Target& target, double cycles_of_row)
      : s_(s), space_(space), target_(target), depth_(real(steps_of(s, space)) * real(s.band.most_taps())) {
    cycles_ = cycles_of_row * depth_ / real(length(s.rows) * length(s.columns)) + 1.0 / target.lanes;
    for (const int axis : s.batches) batches_ *= real(counted(axis));
  }

  /// Returns the cycles that the slowest thread should take.
  double run(int thread_limit) {
    const double results = batches_ * real(length(s_.tiers)) * real(length(s_.rows)) * real(length(s_.columns));
    s_.threads = space_.is_known() ? threads_for(results * cycles_, thread_limit) : thread_limit;
    const int64_t extra = std::min(s_.threads, 32);
    const int64_t tries = s_.threads == 1 ? 1 : std::max<int64_t>(extra, 12);

    // The widest rows that leave room for several tiers, and then as many of those as fit.
    const int64_t few = std::min<int64_t>(length(s_.tiers), 8);
    int64_t widest = round_up(length(s_.rows), s_.tile_rows);
    while (widest > s_.tile_rows && !fits(few, widest)) widest = round_up(widest / 2, s_.tile_rows);
    int64_t tallest = length(s_.tiers);
    while (tallest > 1 && !fits(tallest, widest)) tallest = tallest * 3 / 4;

    const auto for_each_size = [&](int axis, int64_t most, int64_t unit, int64_t tries, const auto& visit) {
      int64_t last = 0;
      for (int64_t count = ceil_div(length(axis), most); tries-- > 0 && last != unit; ++count) {
        const int64_t size = round_up(ceil_div(length(axis), count), unit);
        if (size != std::exchange(last, size)) visit(size);
      }
    };
    const auto try_columns = [&](int64_t tiers, int64_t rows) {
      const auto visit = [&](int64_t columns) { consider(tiers, rows, columns); };
      // The running totals of a block are scratch memory.
      const int64_t most = std::max<int64_t>(s_.tile_columns, steps_of(s_, space_) > s_.depth_block
                                                                  ? target_.l2_bytes / 4 / step_bytes / tiers / rows
                                                                  : length(s_.columns));
      const auto staying = static_cast<int64_t>(real(target_.l2_bytes) / 3 / step_bytes / depth_);
      for_each_size(s_.columns, most, s_.tile_columns, extra, visit);
      if (staying >= s_.tile_columns && staying < most)
        for_each_size(s_.columns, round_down(staying, s_.tile_columns), s_.tile_columns, 2, visit);
    };
    for_each_size(s_.rows, widest, s_.tile_rows, counted(s_.tiers) < 4 * extra ? extra : 1, [&](int64_t rows) {
      for_each_size(s_.tiers, tallest, 1, tries, [&](int64_t tiers) { try_columns(tiers, rows); });
    });

    std::tie(s_.tier_block, s_.row_block, s_.column_block) = best_;
    if (space_[s_.rows].extent.known()) s_.row_block = std::min(s_.row_block, length(s_.rows));
    s_.row_strip = s_.row_block;
    s_.tier_pitch = tier_pitch(s_, s_.row_block);
    const double pieces =
        count_boxes(s_.tier_block, s_.row_block) * real(ceil_div(length(s_.columns), s_.column_block));
    if (space_.is_known()) s_.threads = static_cast<int>(std::clamp<double>(pieces, 1, s_.threads));
    s_.groups_per_thread = groups_per_thread(results * cycles_, pieces, s_.threads);
    return best_time_;
  }

  /// Whether the weights stay in the caches of so many cores.
  bool weights_stay(int64_t cores = 1) const {
    double bytes = real(steps_of(s_, space_) * step_bytes) * real(s_.band.all_taps()) * real(length(s_.columns));
    for (const int axis : s_.batches) bytes *= space_.stride(s_.b_slot, axis) != 0 ? real(length(axis)) : 1;
    return bytes <= real(cores * target_.l2_bytes) / 2;
  }

 private:
  int64_t length(int axis) const { return extent(space_, axis); }
  /// A run-time extent may turn out to be short, so it is not counted on to supply pieces.
  int64_t counted(int axis) const { return axis < space_.rank() && space_[axis].extent.known() ? length(axis) : 1; }
  double count_boxes(int64_t tiers, int64_t rows) const {
    return batches_ * real(ceil_div(counted(s_.tiers), tiers)) * real(ceil_div(counted(s_.rows), rows));
  }

  bool fits(int64_t tiers, int64_t rows) const {
    rows = std::min(rows, length(s_.rows));
    // Each panel of the weights passes over the block's results too.
    const double steps =
        std::max(band_slots(s_, tiers, rows) * real(s_.depth_block), real(tiers * rows * s_.tile_columns));
    return steps * step_bytes <= real(target_.l2_bytes) / 4;
  }

  void consider(int64_t tiers, int64_t rows, int64_t columns) {
    const double boxes = count_boxes(tiers, rows);
    const double turns = std::ceil(boxes * real(ceil_div(length(s_.columns), columns)) / s_.threads);
    const double width = real(std::min(columns, length(s_.columns)));
    const int64_t own = std::min(rows, length(s_.rows));
    // Matrix registers take as long over the last tile, however little of it is used.
    const int64_t counted_rows = (tiers - 1) * tier_pitch(s_, own) + own;
    const int64_t wasted = s_.arithmetic.on_matrices ? round_up(counted_rows, s_.tile_rows) - counted_rows : 0;
    const double products = (real(tiers) * real(own) + real(wasted)) * width * cycles_;
    const double copying =
        band_slots(s_, tiers, own) * real(steps_of(s_, space_)) / target_.lanes * (s_.band.copies_by_lanes ? 10 : 4);
    const double bytes = width * depth_ * step_bytes;
    const double uses = bytes <= real(target_.l2_bytes) / 3 ? std::min(boxes, turns) : 1;
    const double fetching = bytes / (weights_stay() ? 64 : 12) / uses + (s_.packs ? bytes / 16 : 0);
    const double cycles = products + copying + fetching + 500;
    // Cores differ in speed, and the faster can take over pieces, if those are long enough to be worth it.
    const double time = turns * cycles + (s_.threads > 1 ? std::max(cycles, 1e5) / 10 : 0);
    if (time < best_time_) std::tie(best_time_, best_) = std::pair(time, std::tuple(tiers, rows, columns));
  }

  ContractSchedule& s_;
  const Space& space_;
  const Target& target_;
  double depth_;   // The steps of one result,
  double cycles_;  // and what it takes.
  double batches_ = 1;
  double best_time_ = std::numeric_limits<double>::infinity();
  std::tuple<int64_t, int64_t, int64_t> best_;
};

/// What stays in the caches is passed over in the inner loops.
void order_cuts(ContractSchedule& s, const Space& space, bool weights_stay) {
  std::vector<tile::Cut> weights;
  std::vector<tile::Cut> phases;
  for (const int axis : s.batches) {
    const bool is_phase = std::ranges::count(s.band.axes, axis, &BandAxis::phase_axis) > 0;
    (is_phase ? phases : space.stride(s.b_slot, axis) != 0 ? weights : s.cuts).push_back({axis, 1});
  }
  weights.push_back({s.columns, s.column_block});
  s.cuts.insert(s.cuts.end(), {{s.tiers, s.tier_block}, {s.rows, s.row_block}});
  s.cuts.insert(s.cuts.end(), phases.begin(), phases.end());
  s.cuts.insert(weights_stay ? s.cuts.end() : s.cuts.begin(), weights.begin(), weights.end());
  std::erase_if(s.cuts, [&](const tile::Cut& cut) {
    return cut.axis != s.columns && cut.axis < space.rank() && space[cut.axis].extent == 1;
  });
}

/// Everything but the roles. Returns its cycles.
double complete(ContractSchedule& s, const Space& space, const Target& target, int thread_limit, int most_vectors) {
  const double cycles_of_row = shape_band_tile(s, space, target, most_vectors);
  s.packs = !band_can_read_in_place(s, space, target);
  s.reads_panels = !s.packs && s.lane_axis == s.columns;
  s.band.copies_by_lanes = !space.is_contiguous(s.a_slot, s.depth) || extent(space, s.depth) <= 3;

  // A panel shares L2 with the next, and with the band. A float sum must not be too long either.
  const int64_t deepest = std::min<int64_t>(3072, target.l2_bytes / 4 / step_bytes / s.tile_columns);
  const double slots =
      band_slots(s, std::min<int64_t>(extent(space, s.tiers), 4), std::min<int64_t>(extent(space, s.rows), 32));
  const int64_t limit = std::min(deepest / (s.packs ? s.band.all_taps() : s.band.most_taps()),
                                 static_cast<int64_t>(real(target.l2_bytes) / 4 / step_bytes / slots));
  const int64_t steps = steps_of(s, space);
  const int unit = std::max(side, s.depth_step);
  s.depth_block = steps <= std::max<int64_t>(limit, unit) ? steps : even_piece(steps, limit, unit);

  Division division(s, space, target, cycles_of_row);
  const double cycles = division.run(thread_limit);
  order_cuts(s, space, division.weights_stay());
  lay_out_band(s, target);

  const int64_t sharing = std::min<int64_t>(s.threads, ceil_div(extent(space, s.columns), s.column_block));
  s.prefetches_columns = s.reads_panels && !division.weights_stay(sharing);
  return cycles;
}

}  // namespace

std::vector<Arithmetic> band_arithmetics(const Space& space, std::span<const BandAxis> axes, const Numerics& numerics,
                                         const Target& chip) {
  return arithmetics(space, numerics, chip, [&](const Arithmetic& arithmetic) {
    const Target target = in_values_of(arithmetic.words(), chip);
    ContractSchedule s = band_with_roles(space, {axes.begin(), axes.end()}, arithmetic);
    const double of_row = shape_band_tile(s, space, target, target.vector_registers);
    const double steps = real(steps_of(s, space)) * real(s.band.most_taps());
    const double rows = real(extent(space, s.rows));
    const double tiers = real(extent(space, s.tiers));
    const double vectors = real(ceil_div(extent(space, s.columns), target.lanes));
    // Weights in another form are copied, and matrix registers are emptied through memory.
    const Feed b = s.feed(space, s.b_slot);
    const double packing = b.is_native() && b.suits_side() ? 0 : 2 * steps * vectors;
    const bool sums_rows = arithmetic.offset({space, s.b_slot}) != 0;
    const bool sums_columns = arithmetic.offset({space, s.a_slot}) != 0;
    const double correcting =
        (sums_rows ? tiers * rows * real(s.band.most_taps()) * real(ceil_div(steps_of(s, space), target.lanes)) : 0) +
        (sums_columns ? steps * vectors : 0);
    return tiers * of_row * steps + packing + correcting +
           (arithmetic.on_matrices ? 300 + 2 * tiers * rows * vectors : 0);
  });
}

ContractSchedule schedule_band(const Space& space, std::vector<BandAxis> axes, const Arithmetic& arithmetic,
                               const Target& chip, int thread_limit, bool deterministic) {
  const Target target = in_values_of(arithmetic.words(), chip);
  ContractSchedule best = band_with_roles(space, std::move(axes), arithmetic);
  ContractSchedule narrower = best;
  const double cycles = complete(best, space, target, thread_limit, target.vector_registers);
  // A tile that is a little slower may divide better among the threads.
  const int vectors = best.tile_columns / target.lanes;
  if (deterministic || best.threads == 1 || vectors <= 2) return best;
  return complete(narrower, space, target, thread_limit, vectors - 1) < cycles ? narrower : best;
}

std::vector<Layout::Block> band_weights_blocks(DataType src, DataType weights, int64_t columns, int64_t depth,
                                               const Target& target) {
  const int bits = size_in_bits(weights);
  const bool has_instruction = weights == bf16 || (is_integer(weights) && is_integer(src) && bits == 8);
  // With no image to go by, this guesses whether lanes will be summed. A wrong guess only has few weights copied.
  const bool suits_dot = are_columns_few(columns, target) && depth * (has_instruction ? bits : 32) >= 32 * target.lanes;
  if (suits_dot && (!has_instruction || target.matrix_dots.empty())) return {};
  // Panels of one vector serve tiles of any width.
  std::vector<Layout::Block> blocks{{0, target.lanes}};
  if (bits >= 8 && !has_instruction) return blocks;
  blocks.push_back({1, depth > 32 / bits ? run_of_weights(src, weights, target) : 32 / bits});
  if (!target.matrix_dots.empty() && bits >= 8 && ceil_div(depth, 32 / bits) > side)
    blocks.insert(blocks.begin(), {1, side});
  return blocks;
}

}  // namespace kiln::ops
