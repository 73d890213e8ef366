#include "ops/families/contract_schedule.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "core/arithmetic.hpp"
#include "ops/common/threads.hpp"
#include "runtime/plan_state.hpp"
#include "tile/dot.hpp"

namespace kiln::ops {
namespace {

/// More rows than this, each a stream of its own, would fight over a cache set when their stride is a power of two.
constexpr int most_streams = 8;
/// A narrow tile may have more, to have enough accumulators.
constexpr int most_rows = 12;
/// Up to here, summing lanes costs less than transposing the other operand would.
constexpr int64_t widest_dot = 16;
/// Adding more blocks of depth than this into one running total would cost accuracy.
constexpr int64_t most_stages = 4096;

/// The width of a full tile: it leaves room for about six rows, which balances the loads of the two operands.
int panel_vectors(const Target& target) { return target.vector_registers / 8; }

/// The longest side that a tile can have when its other side, which is held in registers, is `held`.
int longest_side(const Target& target, int held) { return (target.vector_registers - held - 1) / held; }

ContractSchedule with_roles(const Space& space, const Arithmetic& arithmetic, bool weights_are_columns) {
  ContractSchedule schedule{.arithmetic = arithmetic,
                            .a_slot = slot::src,
                            .b_slot = slot::weights,
                            .rows = space.axis_named('m'),
                            .columns = space.axis_named('n'),
                            .depth = space.axis_named('k'),
                            .tiers = space.rank(),
                            .batches = space.axes_by_stride(slot::dst)};
  std::erase_if(schedule.batches, [&](int axis) { return space[axis].name != 0; });
  if (!weights_are_columns) {
    std::swap(schedule.a_slot, schedule.b_slot);
    std::swap(schedule.rows, schedule.columns);
  }
  schedule.lane_axis = schedule.result_axis = schedule.columns;
  return schedule;
}

ContractSchedule choose_roles(const Space& space, const Arithmetic& arithmetic, const Target& target) {
  const int m = space.axis_named('m');
  const int n = space.axis_named('n');
  const Feed weights(space, {space, slot::weights}, arithmetic, true);
  if (weights.panel(target) > 0) return with_roles(space, arithmetic, true);
  // Matrix registers take rows that are contiguous in depth as they are, and the smaller operand is the one to
  // transpose.
  const bool weights_suit_rows = arithmetic.on_matrices && weights.is_native() && extent(space, m) < extent(space, n);
  const bool lanes_suit_m = space.is_contiguous(slot::src, m) &&
                            extent(space, m) > std::min<int64_t>(target.lanes, extent(space, n)) &&
                            (space.is_contiguous(slot::dst, m) || extent(space, n) < target.lanes);
  // Transposing the source costs less than storing and finishing vectors that are nearly empty.
  const bool is_narrow = !arithmetic.on_matrices && 4 * extent(space, n) <= target.lanes &&
                         extent(space, m) >= target.lanes && space.extent(space.axis_named('k')) < 2 * target.lanes;
  return with_roles(space, arithmetic, !lanes_suit_m && !weights_suit_rows && !is_narrow);
}

/// The roles, with the fastest arithmetic that the form can feed.
ContractSchedule start(const Space& space, const Numerics& numerics, ContractForm form, const Target& target) {
  ContractSchedule s;
  const std::vector<Arithmetic> ranked = arithmetics(space, numerics, target);
  const auto has_other_side = [&](const Arithmetic& own) {
    return std::any_of(&own + 1, ranked.data() + ranked.size(),
                       [&](const Arithmetic& later) { return later.side() != own.side(); });
  };
  for (const Arithmetic& arithmetic : ranked) {
    if (form != ContractForm::dot) {
      s = choose_roles(space, arithmetic, target);
      s.packs = form == ContractForm::packed;
      const Feed b = s.feed(space, s.b_slot);
      s.depth_unit = arithmetic.on_matrices ? ir::matrix_side : std::max(arithmetic.side(), b.steps_per_word());
      if (!s.packs && !b.suits_side() && has_other_side(arithmetic)) continue;
      // With so few rows, a copy of the columns costs more than a deeper instruction saves.
      if (s.packs || s.feed(space, s.b_slot).is_readable() || extent(space, s.rows) > 2) break;
      continue;
    }
    // A dot keeps the thin operand in the cache, and streams the other past it.
    s = with_roles(space, arithmetic, extent(space, space.axis_named('n')) <= extent(space, space.axis_named('m')));
    s.lane_axis = s.depth;
    const bool groups_fit =
        !arithmetic.corrects_sums() || common_group(space) % (int64_t{16} * arithmetic.depth()) == 0;
    if (!arithmetic.on_matrices && arithmetic.side() == 1 && s.feed(space, s.a_slot).is_readable() && groups_fit) break;
  }
  return s;
}

/// The most steps that a stage may have, so that it lies within one group; 0 if any number will do.
int64_t group_steps(const ContractSchedule& s, const Space& space) {
  if (s.arithmetic.corrects_sums()) return common_group(space) / s.arithmetic.depth();
  return s.scales_sums ? Multiplicand(space, s.b_slot).group() / s.arithmetic.depth() : 0;
}

/// The deepest even block, no deeper than `limit`, that keeps to the groups.
int64_t depth_block_for(const ContractSchedule& s, const Space& space, int64_t limit, int64_t unit) {
  const int64_t group = group_steps(s, space);
  if (group == 0) return even_piece(steps_of(s, space), limit, unit);
  int64_t block = group;
  while (block > limit && block % (2 * unit) == 0) block /= 2;
  return block;
}

/// Whether whole vectors of steps are contiguous.
bool lies_along_depth(const ContractSchedule& s, const Space& space, int slot, const Target& target) {
  if (!space.is_contiguous(slot, s.depth)) return false;
  const int64_t run = space.digits(slot, s.depth).front().extent;
  return run % (int64_t{target.lanes} * s.arithmetic.depth()) == 0 &&
         (run == 0 || run * size_in_bits(space.type(slot)) > 32);
}

void shape_dot(ContractSchedule& s, const Space& space, const Target& target) {
  s.tile_columns = static_cast<int>(even_piece(extent(space, s.columns), target.vector_registers / 4));
  // A wide tile holds its rows, which are then its shorter side.
  const int fitting = std::max(longest_side(target, s.tile_columns),
                               std::min(s.tile_columns - 1, (target.vector_registers - 1) / (s.tile_columns + 1)));
  s.tile_rows = static_cast<int>(std::min<int64_t>({fitting, most_streams, extent(space, s.rows)}));
  s.depth_step = static_cast<int>(target.cache_line / step_bytes);
  if (extent(space, s.rows) > s.tile_columns &&
      (s.tile_rows > s.tile_columns || space.is_contiguous(slot::dst, s.rows))) {
    s.result_axis = s.rows;
  }
  s.packs = !lies_along_depth(s, space, s.b_slot, target) || !s.feed(space, s.b_slot).is_native();

  s.column_block = round_up(extent(space, s.columns), s.tile_columns);
  s.depth_block = depth_block_for(s, space, target.l2_bytes / 2 / step_bytes / s.column_block, s.depth_step);
}

void shape_tile(ContractSchedule& s, const Space& space, const Target& target) {
  if (s.arithmetic.on_matrices) {
    s.tile_rows = s.tile_columns = 2 * ir::matrix_side;
    s.depth_step = ir::matrix_side;
    return;
  }
  const Feed b = s.feed(space, s.b_slot);
  const bool converts = !s.packs && !b.is_native();
  const bool takes_steps =
      s.arithmetic.depth() == 1 || s.arithmetic.widens_in_place(b.operand().without_inner_scales());
  s.scales_sums = converts && takes_steps && s.arithmetic.accumulator() == tile::Type::f32 && !b.operand().is_plain() &&
                  b.operand().group() % (int64_t{16} * s.arithmetic.depth()) == 0;
  // Beside the sums and the operand that is held, there may be stored words, zero points, and a conversion's own.
  const int for_vector =
      (converts && b.steps_per_word() > 1 ? 1 : 0) + (s.scales_sums && b.operand().has_zero_points() ? 1 : 0);
  const int spare = !converts || b.operand().type() == f16                                   ? 1
                    : is_integer(b.operand().type()) || size_in_bits(b.operand().type()) > 8 ? 3
                                                                                             : 5;
  const int side = s.arithmetic.side();
  const auto fits = [&](int rows, int vectors) {
    return (round_up(rows, side) + for_vector) * vectors + std::min(rows, vectors) + spare + 2 * (side - 1) <=
           target.vector_registers;
  };

  const int64_t rows = extent(space, s.rows);
  const int64_t vectors = ceil_div(extent(space, s.columns), target.lanes);
  const int panel = static_cast<int>(std::min<int64_t>(panel_vectors(target), vectors));
  int tallest = most_rows;
  while (tallest > 1 && !fits(tallest, panel)) --tallest;
  s.tile_rows = static_cast<int>(std::min(rows, even_piece(rows, tallest, side)));
  // Few rows leave room for several panels, and each is one more stream from memory.
  int width = panel;
  const bool are_panels_narrow =
      b.panel(target) > 0 && b.panel(target) < int64_t{panel} * target.lanes && b.is_native();
  const int64_t widest = s.packs || are_panels_narrow ? panel : std::min<int64_t>(most_streams, vectors);
  while (rows < tallest && width + panel <= widest && fits(s.tile_rows, width + panel)) width += panel;
  s.tile_columns = width * target.lanes;
  s.depth_step = !s.packs && b.steps_per_word() > 1 ? b.steps_per_word() : 4;
}

/// Whether the tiles can read `b` where it is.
bool can_read_in_place(const ContractSchedule& s, const Space& space, const Target& target) {
  const Feed b = s.feed(space, s.b_slot);
  if (!b.suits_side()) return false;
  if (s.arithmetic.on_matrices) {
    return b.is_native() && b.panel(target) > 0 && b.panel(target) % s.tile_columns == 0 && b.has_even_steps() &&
           b.is_padded_to(s.arithmetic.instruction.depth);
  }
  const bool waits = b.operand().is_plain() || s.scales_sums || s.arithmetic.corrects_sums();
  return b.access() == Feed::Access::elements
             ? b.is_readable()
             : b.access() == Feed::Access::words || (waits && (b.interleaves() || s.arithmetic.depth() == 1));
}

bool has_few_row_tiles(const ContractSchedule& s, const Space& space, int tiles) {
  return extent(space, s.rows) <= int64_t{tiles} * s.tile_rows;
}

bool stays_in_cache(double elements, const Target& target) {
  return elements * step_bytes <= static_cast<double>(target.l2_bytes) / 2;
}

/// In steps, of the operand that has this axis.
double area(const ContractSchedule& s, const Space& space, int axis) {
  return static_cast<double>(extent(space, axis)) * static_cast<double>(steps_of(s, space));
}

/// Whether `a` must be copied before its words can be broadcast, or its squares loaded.
bool must_copy_rows(const ContractSchedule& s, const Space& space) {
  const Feed a = s.feed(space, s.a_slot);
  const bool whole_squares =
      (space[s.rows].extent.is_multiple_of(ir::matrix_side) || space[s.rows].extent.known() > ir::matrix_side) &&
      space.digits(s.a_slot, s.rows).size() == 1 && space.digits(s.a_slot, s.depth).size() == 1;
  return !a.is_native() || s.feed(space, s.b_slot).interleaves() ||
         !a.is_padded_to(int64_t{s.depth_unit} * s.arithmetic.depth()) || (s.arithmetic.on_matrices && !whole_squares);
}

/// Whether a copy of `b` should leave its scales for the sums, which few rows have fewer of than it has elements.
bool copy_leaves_scales(const ContractSchedule& s, const Space& space) {
  const Multiplicand b(space, s.b_slot);
  const bool is_exact = s.arithmetic.depth() == 1 || b.without_inner_scales().fits(bf16);
  return s.packs && !s.arithmetic.corrects_sums() && b.has_inner_scales() && is_exact && b.group() % 32 == 0 &&
         extent(space, s.rows) <= b.group();
}

/// Emptying and refilling the sums stalls the matrix unit, so stages are deep and both operands stream from L2. A panel
/// stays in L1 only if all of it fits, or it has to be converted.
void block_for_matrices(ContractSchedule& s, const Space& space, const Target& target) {
  const int64_t in_l1 = target.l1_bytes * 2 / 3 / step_bytes / s.tile_columns;
  // A shallow product is mostly stores, which are fastest along the rows.
  const bool is_worth_keeping = steps_of(s, space) <= in_l1 && 2 * steps_of(s, space) >= in_l1 &&
                                !has_few_row_tiles(s, space, 2) && !stays_in_cache(area(s, space, s.columns), target);
  s.by_panels = s.feed(space, s.b_slot).panel(target) > 0 && (s.packs || is_worth_keeping);
  s.scales_sums = copy_leaves_scales(s, space);
  s.packs_rows = (s.by_panels && s.packs) || must_copy_rows(s, space);
  s.row_strip = s.tile_rows;
  s.depth_block = depth_block_for(s, space, s.by_panels ? in_l1 : target.l2_bytes / 16 / step_bytes / s.tile_columns,
                                  ir::matrix_side);
  s.column_block = std::min<int64_t>(1024, target.l2_bytes / (s.packs_rows ? 4 : 6) / step_bytes / s.depth_block);
}

void block_for_caches(ContractSchedule& s, const Space& space, const Target& target) {
  const int64_t rows = extent(space, s.rows);
  const int64_t depth = steps_of(s, space);
  const Feed b = s.feed(space, s.b_slot);
  const bool b_stays = stays_in_cache(area(s, space, s.columns), target);
  const bool is_wide = extent(space, s.columns) > s.tile_columns;
  const bool is_in_panels = b.panel(target) > 0;
  s.reads_panels = !s.packs && is_in_panels;
  if (s.arithmetic.on_matrices) return block_for_matrices(s, space, target);
  // With few rows, converting `b` takes much of the time. So its copy stays in L1, and `a` is copied seldom.
  s.by_panels = s.packs && is_in_panels && rows <= 128;
  if (s.by_panels) s.scales_sums = copy_leaves_scales(s, space);
  s.packs_rows = must_copy_rows(s, space);
  // Joining two rows in registers takes a turn of the multipliers for each tile. Their sums need them apart.
  s.pairs_rows = s.arithmetic.side() == 2 && rows > 1 && extent(space, s.columns) >= int64_t{4} * s.tile_columns &&
                 s.feed(space, s.a_slot).access() == Feed::Access::words && !s.feed(space, s.b_slot).interleaves() &&
                 !s.arithmetic.needs_correction(b.operand());
  s.packs_rows = s.packs_rows || s.pairs_rows;
  if (s.packs_rows || s.arithmetic.corrects_sums()) s.row_strip = s.tile_rows;
  const int64_t unit = std::max(target.lanes, s.depth_unit);
  if (!s.packs && !s.reads_panels && !b_stays && is_wide) {
    // Long rows are read a few at a time from end to end, in the order of memory.
    const int64_t few = s.row_strip > 0 || s.scales_sums ? unit : most_streams;
    s.depth_block = depth_block_for(s, space, round_up(ceil_div(depth, most_stages), few), few);
    s.column_block = target.l2_bytes / 8 / step_bytes / rows;
    return;
  }

  // A block of `b` shares L2 with the next, and with the rows of `a` and the totals that pass through.
  int64_t block_bytes = target.l2_bytes / 4;
  int64_t deepest = std::clamp<int64_t>(target.l2_bytes / 2048, 256, 1024);
  if (!s.packs && has_few_row_tiles(s, space, 1)) {
    deepest = int64_t{512} * s.depth_step;  // Nothing is read twice, so only the length of a float sum limits it.
    if (s.row_strip > 0) deepest = std::min(deepest, target.l1_bytes / 2 / step_bytes / s.tile_rows);
    // Short stages must follow a panel down, or they would cut its stream.
    if (group_steps(s, space) > 0) block_bytes = 0;
  } else if (s.reads_panels && !b_stays && has_few_row_tiles(s, space, 4)) {
    // Memory is the limit. Small blocks keep the prefetches just ahead, and the later tiles in L1.
    block_bytes = target.l1_bytes * 2 / 3;
    deepest = 128;
  } else if (s.by_panels) {
    deepest = std::min<int64_t>(128, target.l1_bytes * 2 / 3 / step_bytes / s.tile_columns);
  } else if (s.packs && !b_stays && is_wide && !is_in_panels && space.is_contiguous(s.b_slot, s.columns)) {
    // The fewer the rows, the more of the time is packing, which is fastest from long runs: so wide, shallow blocks.
    deepest = std::clamp<int64_t>(rows, 32, deepest);
  }
  if (!space.is_contiguous(s.a_slot, s.depth) &&
      (s.row_strip > 0 || (is_wide && area(s, space, s.rows) * step_bytes > static_cast<double>(target.l1_bytes)))) {
    // Each column block packs `a` again, so those are made wide.
    s.row_strip = std::lcm<int64_t>(s.tile_rows, target.cache_line / step_bytes);
    s.packs_rows = true;
    deepest /= 2;
  }
  // A copy's depth is bounded by the scratch memory.
  const int64_t shallowest =
      s.packs || s.row_strip > 0 ? std::min<int64_t>(ceil_div(depth, most_stages), 1024) : ceil_div(depth, most_stages);
  s.depth_block = depth_block_for(s, space, std::max(deepest, shallowest), unit);
  s.column_block = block_bytes / step_bytes / s.depth_block;
  if (group_steps(s, space) > 0) s.column_block = std::min<int64_t>(s.column_block, 256);
  // Each block of columns copies `a` again, and of its panels nothing stays but their totals.
  if (s.by_panels) s.column_block = std::min<int64_t>(1024, block_bytes / step_bytes / rows);
}

void choose_prefetches(ContractSchedule& s, const Space& space, const Target& target) {
  const Feed b = s.feed(space, s.b_slot);
  const bool has_address = b.access() != Feed::Access::elements || size_in_bits(b.operand().type()) >= 8;
  // Joined batches are the gates of a recurrent step, which reads the same `b` as the step before.
  const double b_steps =
      area(s, space, s.columns) * (s.joins_batches ? static_cast<double>(space.volume(s.batches)) / s.threads : 1);
  const bool streams_columns = b.panel(target) > 0 && b.has_even_steps() && has_address &&
                               !stays_in_cache(b_steps * b.step_bytes() / step_bytes, target);
  const bool reads_once = !s.packs && has_few_row_tiles(s, space, 1);
  s.prefetches_columns = streams_columns && b.panel(target) == s.tile_columns && !reads_once;
  s.prefetches_in_copy = s.prefetches_columns && s.by_panels && s.packs && has_few_row_tiles(s, space, 4);
  // Conversions fill the core's window, so that its own loads do not run far enough ahead.
  if (streams_columns && reads_once &&
      (!b.is_native() || s.scales_sums || (target.l3_is_far && s.arithmetic.depth() > 1)))
    s.lookahead = 2048;

  // Several narrow panels at once are more streams than L1 has buffers for.
  s.looks_ahead_into_l2 = s.lookahead > 0 && b.is_native() && !target.matrix_dots.empty();
  if (s.looks_ahead_into_l2) s.lookahead *= 2;

  const int bits = size_in_bits(space.type(slot::dst));
  const double results =
      static_cast<double>(space.volume(space.axes_by_stride(slot::dst, false))) * bits / 32 / s.threads;
  const bool results_leave = space.is_contiguous(slot::dst, s.columns) && !stays_in_cache(results, target);
  // Deep instructions make results faster than a far cache can hand over their old lines.
  s.streams_results = results_leave && target.l3_is_far && s.arithmetic.depth() > 1 && bits == 32 && space.is_known() &&
                      s.tile_columns * step_bytes % target.cache_line == 0 &&
                      space.rows_start_on(target.cache_line, slot::dst, s.columns);
  if (s.arithmetic.on_matrices) {
    // Asking for lines that are in L2 already slows the matrix registers' own loads.
    const int64_t sharing = std::min<int64_t>(s.threads, ceil_div(extent(space, s.columns), s.column_block));
    if (!s.packs && !s.joins_batches &&
        stays_in_cache(area(s, space, s.columns) / static_cast<double>(sharing), target))
      s.prefetches_columns = false;
    const bool is_dense = s.packs || b.panel(target) == s.tile_columns;
    s.prefetches_squares =
        is_dense && !s.by_panels && area(s, space, s.columns) * step_bytes > static_cast<double>(target.l1_bytes);
    s.prefetches_results = results_leave && bits >= 8 && !s.streams_results;
  }

  const double a_steps = static_cast<double>(space.volume(s.batches)) * area(s, space, s.rows);
  const bool streams_rows = (!s.packs_rows || space.is_contiguous(s.a_slot, s.depth)) &&
                            size_in_bits(space.type(s.a_slot)) >= 8 && !stays_in_cache(a_steps, target) &&
                            !has_few_row_tiles(s, space, s.arithmetic.on_matrices ? 1 : 4) &&
                            steps_of(s, space) * step_bytes >= (s.arithmetic.on_matrices ? 2 : 4) * target.cache_line;
  // Where L3 is near, the hardware keeps up with the rows of `a`, unless little is done with each.
  s.prefetches_rows = streams_rows && (target.l3_is_far || extent(space, s.columns) <= int64_t{4} * s.tile_columns);
}

/// What one thread takes for one product. A tile's turns wait for L2, and its sums take long to reach memory.
double matrix_cycles(const ContractSchedule& s, const Space& space) {
  const auto tiles = [&](int axis, int side) { return static_cast<double>(ceil_div(extent(space, axis), side)); };
  const auto turns = static_cast<double>(ceil_div(steps_of(s, space), ir::matrix_side));
  return tiles(s.rows, s.tile_rows) * tiles(s.columns, s.tile_columns) * (120 * turns + 1200);
}

/// Chooses the blocks of the result, no larger than the caches allow, that finish soonest on these threads.
void divide_result(ContractSchedule& s, const Space& space, const Target& target, int thread_limit) {
  const int64_t rows = extent(space, s.rows);
  const int64_t columns = extent(space, s.columns);
  const int64_t depth = steps_of(s, space);
  const int64_t batches = space.volume(s.batches);
  const auto real = [](int64_t size) { return static_cast<double>(size); };
  const double apart = s.joins_batches ? 1 : real(batches);
  const double cycles = s.arithmetic.on_matrices
                            ? real(batches) * matrix_cycles(s, space)
                            : contract_cycles(real(batches), real(rows), real(columns), real(depth), target);
  s.threads = space.is_known() ? threads_for(cycles, thread_limit) : thread_limit;

  const int64_t widest = even_piece(columns, s.column_block, s.tile_columns);
  // The running totals of a block are scratch memory. Without them, its rows of `a` should still stay in L3.
  int64_t tallest = depth > s.depth_block || !space[s.depth].extent.known()
                        ? target.l2_bytes / 4 / step_bytes / widest * (s.packs ? 2 : 1)
                        : std::max<int64_t>(target.l2_bytes, target.l3_bytes / 8) / step_bytes / depth;

  if (s.by_panels) tallest = std::min(tallest, target.l2_bytes / 4 / step_bytes / s.depth_block);
  // A run-time extent may turn out to be short, so it is not counted on to supply pieces.
  const bool counts_on_rows = space[s.rows].extent.known().has_value();
  // Fetching or packing an element of `b` costs as much as this many rows of products; fetching one of `a`, columns.
  const double b_cost = (s.packs ? 3 : 1) * target.lanes;
  const double a_cost = target.lanes;
  // Blocks side by side may share a line in each row, which a far cache takes hundreds of cycles to pass between them.
  const bool shares_lines = target.l3_is_far && s.threads > 1 && space.is_contiguous(slot::dst, s.columns) &&
                            !space.rows_start_on(target.cache_line, slot::dst, s.columns);
  const double seam_cost = shares_lines && cycles > 0 ? 500 * real(batches) * real(rows) * real(columns) / cycles : 0;
  double best = std::numeric_limits<double>::infinity();
  const int64_t fewest_across = ceil_div(columns, widest);
  const bool needs_short_blocks = !counts_on_rows && ceil_div(columns, s.tile_columns) < int64_t{4} * s.threads;
  const int64_t fewest_down =
      ceil_div(rows, even_piece(rows, needs_short_blocks ? std::min<int64_t>(tallest, 96) : tallest, s.tile_rows));
  const int extra = std::min(s.threads, 64);
  for (int64_t down = fewest_down; down < fewest_down + (counts_on_rows ? extra : 1); ++down) {
    for (int64_t across = fewest_across; across < fewest_across + extra; ++across) {
      const int64_t height = round_up(ceil_div(rows, down), std::max<int64_t>(s.tile_rows, s.row_strip));
      const int64_t width = round_up(ceil_div(columns, across), s.tile_columns);
      const double pieces = apart * real(counts_on_rows ? ceil_div(rows, height) : 1) * real(ceil_div(columns, width));
      const double time = std::ceil(pieces / s.threads) * (real(height) + b_cost) *
                          (real(width) + a_cost + (width < columns ? seam_cost : 0));
      if (time < best) std::tie(best, s.row_block, s.column_block) = std::tuple(time, height, width);
    }
  }
  const double pieces = apart * real(ceil_div(rows, s.row_block)) * real(ceil_div(columns, s.column_block));
  if (space.is_known()) s.threads = static_cast<int>(std::clamp<double>(pieces, 1, s.threads));
  s.groups_per_thread = groups_per_thread(cycles, pieces, s.threads);
  if (s.by_panels) s.row_strip = s.row_block;
  for (const int axis : s.batches) {
    if (!s.joins_batches) s.cuts.push_back({axis, 1});
  }
  s.cuts.insert(s.cuts.end(), {{s.rows, s.row_block}, {s.columns, s.column_block}});
  // The last block of run-time rows may be a runt, which must not be one thread's whole share.
  if (!counts_on_rows) std::swap(s.cuts.back(), s.cuts[s.cuts.size() - 2]);
}

}  // namespace

Target in_values_of(int words, Target target) {
  target.vector_registers /= words;
  for (int64_t* bytes : {&target.l1_bytes, &target.l2_bytes, &target.l3_bytes}) *bytes /= words;
  return target;
}

Feed ContractSchedule::feed(const Space& space, int slot) const {
  const Multiplicand operand(space, slot);
  const bool is_b = slot == b_slot;
  return {space, is_b && scales_sums ? operand.without_inner_scales() : operand, arithmetic,
          is_b && lane_axis == columns};
}

int64_t run_of_weights(DataType src, DataType weights, const Target& target) {
  const bool are_squares = std::ranges::any_of(
      target.dots, [&](const DotInstruction& dot) { return dot.side == 2 && dot.a == src && dot.b == weights; });
  return (are_squares ? 64 : 32) / size_in_bits(weights);
}

Layout packed_weights_layout(const Tensor& weights, DataType src, const Target& chip) {
  const Target target = in_values_of(std::max({32, size_in_bits(src), size_in_bits(weights.type)}) / 32, chip);
  const int columns = weights.rank() - 1;
  const int depth = columns - 1;
  const int64_t n = weights.dims.back();
  std::vector<int> order = first_axes(weights.rank());
  std::swap(order[depth], order[columns]);
  // So few columns are best summed along k.
  if (n != run_time && 2 * n <= target.lanes) return Layout::blocked(order);

  // Elements share a word where an instruction takes them so, or where that is the cheapest way to part them.
  const int bits = size_in_bits(weights.type);
  const bool has_instruction = weights.type == bf16 || (is_integer(weights.type) && is_integer(src) && bits == 8);
  const int64_t vectors =
      n == run_time ? panel_vectors(target) : std::min<int64_t>(panel_vectors(target), ceil_div(n, target.lanes));
  if (bits >= 8 && !has_instruction) {
    const bool suits_matrices = !target.matrix_dots.empty() && bits == 8 && src != f32 && src != f16;
    return Layout::blocked(order, {{columns, (suits_matrices ? 2 : vectors) * target.lanes}});
  }
  if (target.matrix_dots.empty() || src == f32 || src == f16)
    return Layout::blocked(order,
                           {{columns, vectors * target.lanes}, {depth, run_of_weights(src, weights.type, target)}});
  return Layout::blocked(
      order, {{depth, bits >= 8 ? ir::matrix_side : 1}, {columns, 2 * ir::matrix_side}, {depth, 32 / bits}});
}

double contract_cycles(double batches, double m, double n, double k, const Target& target) {
  return batches * std::max(m * n * k / (2 * target.lanes), cycles_to_move(step_bytes * (m * k + k * n + m * n)));
}

std::string why_not_contract(const Space& space, const Numerics& numerics, ContractForm form, const Target& chip) {
  if (form == ContractForm::packed) return "";
  ContractSchedule s = start(space, numerics, form, chip);
  const Target target = in_values_of(s.arithmetic.words(), chip);
  if (form == ContractForm::dot) {
    if (extent(space, s.columns) > widest_dot) return "neither M nor N is thin";
    if (!lies_along_depth(s, space, s.a_slot, target)) return "the larger operand is not contiguous along K";
    const ContractSchedule other = start(space, numerics, ContractForm::packed, target);
    const bool is_slower = s.arithmetic.products_per_cycle() < other.arithmetic.products_per_cycle();
    if (is_slower && extent(space, s.columns) > (s.arithmetic.instruction.a == s32 ? 2 : 4))
      return "a copy would allow a faster instruction";
    // Each tile of columns converts the larger operand again.
    const Multiplicand larger(space, s.a_slot);
    const bool is_costly =
        s.arithmetic.depth() == 1 &&
        (!larger.is_plain() || (size_in_bits(larger.type()) <= 8 && larger.type() != s8 && larger.type() != u8));
    if (is_costly && extent(space, s.columns) > target.vector_registers / 4)
      return "the larger operand is reused enough to be worth converting once";
    // Summing the lanes is paid for by full lanes, or by not transposing the weights.
    const bool fills_lanes = s.b_slot == slot::weights && 2 * extent(space, s.columns) > target.lanes;
    const bool lies_along_columns = space.is_contiguous(s.b_slot, s.columns) && !space.is_contiguous(s.b_slot, s.depth);
    if (fills_lanes && (lies_along_columns || other.feed(space, s.b_slot).panel(target) > 0))
      return "N fills the lanes";
    return steps_of(s, space) < target.lanes ? "K does not fill a vector" : "";
  }
  const Feed b = s.feed(space, s.b_slot);
  if (space.stride(s.b_slot, s.columns) != b.run() && extent(space, s.columns) > 1)
    return "the columns are not contiguous";
  shape_tile(s, space, target);
  if (!can_read_in_place(s, space, target)) return "the columns are not stored as the instruction takes them";
  // One conversion in registers costs less than a copy, and a cheap one still does when it is repeated a few times.
  const int repeats =
      b.operand().type() == f16 || b.operand().type() == bf16 || b.access() == Feed::Access::words ? 3 : 2;
  if (!b.is_native() && !has_few_row_tiles(s, space, repeats))
    return "the columns are reused enough to be worth converting once";
  const double span = static_cast<double>(std::max(space.stride(s.b_slot, s.depth), extent(space, s.columns))) *
                      static_cast<double>(steps_of(s, space));
  const bool reads_well = b.panel(target) > 0 || has_few_row_tiles(s, space, 2) || stays_in_cache(2 * span, target);
  return reads_well ? "" : "the columns are reused enough to be worth packing";
}

ContractSchedule schedule_contract(const Space& space, const Numerics& numerics, ContractForm form, const Target& chip,
                                   int thread_limit, int fewer_rows, bool joins_batches) {
  ContractSchedule schedule = start(space, numerics, form, chip);
  const Target target = in_values_of(schedule.arithmetic.words(), chip);
  (form == ContractForm::dot ? shape_dot : shape_tile)(schedule, space, target);
  const int side = schedule.arithmetic.side();
  if (!schedule.arithmetic.on_matrices && schedule.tile_rows > side)
    schedule.tile_rows = std::max(side, schedule.tile_rows - fewer_rows * side);
  if (form == ContractForm::dot && schedule.arithmetic.corrects_sums()) schedule.row_strip = schedule.tile_rows;
  if (form != ContractForm::dot) block_for_caches(schedule, space, target);
  // Blocks are the unit in which a walk is reversed, so several should fit in L2.
  if (joins_batches && has_few_row_tiles(schedule, space, 1))
    schedule.column_block =
        std::max<int64_t>(schedule.tile_columns, schedule.column_block / space.volume(schedule.batches));
  schedule.joins_batches = joins_batches;
  divide_result(schedule, space, target, thread_limit);
  if (form != ContractForm::dot) choose_prefetches(schedule, space, target);
  return schedule;
}

}  // namespace kiln::ops
