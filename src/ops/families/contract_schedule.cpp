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

constexpr int64_t word = 4;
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

int64_t extent(const Space& space, int axis) { return std::max<int64_t>(1, space.extent(axis)); }

ContractSchedule with_roles(const Space& space, bool weights_are_columns) {
  ContractSchedule schedule{.a_slot = slot::src,
                            .b_slot = slot::weights,
                            .rows = space.axis_named('m'),
                            .columns = space.axis_named('n'),
                            .depth = space.axis_named('k'),
                            .batches = space.axes_by_stride(slot::dst)};
  std::erase_if(schedule.batches, [&](int axis) { return space[axis].name != 0; });
  if (!weights_are_columns) {
    std::swap(schedule.a_slot, schedule.b_slot);
    std::swap(schedule.rows, schedule.columns);
  }
  schedule.lane_axis = schedule.result_axis = schedule.columns;
  return schedule;
}

/// The width of the panels that an operand is stored in along `axis`; 0 unless they are whole vectors.
int64_t stored_panel(const Space& space, int slot, int axis, const Target& target) {
  const int64_t width = space.is_contiguous(slot, axis) ? space.digits(slot, axis).front().extent : 0;
  return width % target.lanes == 0 ? width : 0;
}

ContractSchedule choose_roles(const Space& space, ContractForm form, const Target& target) {
  const int m = space.axis_named('m');
  const int n = space.axis_named('n');
  // A dot keeps the thin operand in the cache, and streams the other past it.
  if (form == ContractForm::dot) return with_roles(space, extent(space, n) <= extent(space, m));
  const bool lanes_suit_m = space.is_contiguous(slot::src, m) &&
                            extent(space, m) > std::min<int64_t>(target.lanes, extent(space, n)) &&
                            (space.is_contiguous(slot::dst, m) || extent(space, n) < target.lanes);
  return with_roles(space, !lanes_suit_m || stored_panel(space, slot::weights, n, target) > 0);
}

void shape_dot(ContractSchedule& s, const Space& space, const Target& target) {
  s.lane_axis = s.depth;
  s.tile_columns = static_cast<int>(even_piece(extent(space, s.columns), target.vector_registers / 4));
  // A wide tile holds its rows, which are then its shorter side.
  const int fitting = std::max(longest_side(target, s.tile_columns),
                               std::min(s.tile_columns - 1, (target.vector_registers - 1) / (s.tile_columns + 1)));
  s.tile_rows = static_cast<int>(std::min<int64_t>({fitting, most_streams, extent(space, s.rows)}));
  s.depth_step = static_cast<int>(target.cache_line / word);
  if (extent(space, s.rows) > s.tile_columns &&
      (s.tile_rows > s.tile_columns || space.is_contiguous(slot::dst, s.rows))) {
    s.result_axis = s.rows;
  }
  s.packs = !space.is_contiguous(s.b_slot, s.depth);
  s.column_block = round_up(extent(space, s.columns), s.tile_columns);
  s.depth_block = even_piece(extent(space, s.depth), target.l2_bytes / 2 / word / s.column_block, s.depth_step);
}

void shape_tile(ContractSchedule& s, const Space& space, const Target& target) {
  const int64_t rows = extent(space, s.rows);
  const int64_t vectors = ceil_div(extent(space, s.columns), target.lanes);
  int width = static_cast<int>(std::min<int64_t>(panel_vectors(target), vectors));
  const int tallest = std::min(longest_side(target, width), most_rows);
  s.tile_rows = static_cast<int>(even_piece(rows, tallest));
  if (rows < tallest && !s.packs) {
    // Few rows leave room for several panels, and each is one more stream from memory.
    const int widest = static_cast<int>(std::min<int64_t>({longest_side(target, s.tile_rows), most_streams, vectors}));
    width = std::max(width, widest / width * width);
  }
  s.tile_columns = width * target.lanes;
  s.depth_step = 4;
}

bool has_few_row_tiles(const ContractSchedule& s, const Space& space, int tiles) {
  return extent(space, s.rows) <= int64_t{tiles} * s.tile_rows;
}

bool stays_in_cache(double elements, const Target& target) {
  return elements * word <= static_cast<double>(target.l2_bytes) / 2;
}

double area(const Space& space, int axis, int other) {
  return static_cast<double>(extent(space, axis)) * static_cast<double>(extent(space, other));
}

void block_for_caches(ContractSchedule& s, const Space& space, const Target& target) {
  const int64_t rows = extent(space, s.rows);
  const int64_t depth = extent(space, s.depth);
  const bool b_stays = stays_in_cache(area(space, s.depth, s.columns), target);
  const bool is_wide = extent(space, s.columns) > s.tile_columns;
  s.reads_panels = !s.packs && stored_panel(space, s.b_slot, s.columns, target) > 0;
  if (!s.packs && !s.reads_panels && !b_stays && is_wide) {
    // Long rows are read a few at a time from end to end, in the order of memory.
    s.depth_block = round_up(ceil_div(depth, most_stages), most_streams);
    s.column_block = target.l2_bytes / 8 / word / rows;
    return;
  }
  // A block of `b` shares L2 with the next, and with the rows of `a` and the totals that pass through.
  int64_t block_bytes = target.l2_bytes / 4;
  int64_t deepest = std::clamp<int64_t>(target.l2_bytes / 2048, 256, 1024);
  if (!s.packs && has_few_row_tiles(s, space, 1)) {
    deepest = 2048;  // Nothing is read twice, so only the length of a float sum limits it.
  } else if (s.reads_panels && !b_stays && has_few_row_tiles(s, space, 4)) {
    // Memory is the limit. Small blocks keep the prefetches just ahead, and the later tiles in L1.
    block_bytes = target.l1_bytes * 2 / 3;
    deepest = 128;
  } else if (s.packs && !b_stays && is_wide && space.is_contiguous(s.b_slot, s.columns)) {
    // The fewer the rows, the more of the time is packing, which is fastest from long runs: so wide, shallow blocks.
    deepest = std::clamp<int64_t>(rows, 32, deepest);
  }
  if (!space.is_contiguous(s.a_slot, s.depth) && is_wide &&
      area(space, s.rows, s.depth) * word > static_cast<double>(target.l1_bytes)) {
    // Each column block packs `a` again, so those are made wide.
    s.row_strip = std::lcm<int64_t>(s.tile_rows, target.cache_line / word);
    deepest /= 2;
  }
  // A copy's depth is bounded by the scratch memory.
  const int64_t shallowest =
      s.packs || s.row_strip > 0 ? std::min<int64_t>(ceil_div(depth, most_stages), 1024) : ceil_div(depth, most_stages);
  s.depth_block = even_piece(depth, std::max(deepest, shallowest), target.lanes);
  s.column_block = block_bytes / word / s.depth_block;
}

void choose_prefetches(ContractSchedule& s, const Space& space, const Target& target) {
  s.prefetches_columns = s.reads_panels && space.stride(s.b_slot, s.depth) == s.tile_columns &&
                         !stays_in_cache(area(space, s.depth, s.columns), target) && !has_few_row_tiles(s, space, 1);
  const double a_elements = static_cast<double>(space.volume(s.batches)) * area(space, s.rows, s.depth);
  const bool streams_rows = s.row_strip == 0 && !stays_in_cache(a_elements, target) &&
                            !has_few_row_tiles(s, space, 4) && extent(space, s.depth) * word >= 4 * target.cache_line;
  // Where L3 is near, the hardware keeps up with the rows of `a`, unless little is done with each.
  s.prefetches_rows = streams_rows && (target.l3_is_far || extent(space, s.columns) <= int64_t{4} * s.tile_columns);
}

/// Chooses the blocks of the result, no larger than the caches allow, that finish soonest on these threads.
void divide(ContractSchedule& s, const Space& space, const Target& target, int thread_limit) {
  const int64_t rows = extent(space, s.rows);
  const int64_t columns = extent(space, s.columns);
  const int64_t depth = extent(space, s.depth);
  const int64_t batches = space.volume(s.batches);
  const auto real = [](int64_t size) { return static_cast<double>(size); };
  const double cycles = contract_cycles(real(batches), real(rows), real(columns), real(depth), target);
  s.threads = space.is_known() ? threads_for(cycles, thread_limit) : thread_limit;

  const int64_t widest = even_piece(columns, s.column_block, s.tile_columns);
  // The running totals of a block are scratch memory. Without them, its rows of `a` should still stay in L3.
  const int64_t tallest = depth > s.depth_block || !space[s.depth].extent.known()
                              ? target.l2_bytes / 4 / word / widest * (s.packs ? 2 : 1)
                              : std::max<int64_t>(target.l2_bytes, target.l3_bytes / 8) / word / depth;
  // A run-time extent may turn out to be short, so it is not counted on to supply pieces.
  const bool counts_on_rows = space[s.rows].extent.known().has_value();
  // Fetching or packing an element of `b` costs as much as this many rows of products; fetching one of `a`, columns.
  const double b_cost = (s.packs ? 3 : 1) * target.lanes;
  const double a_cost = target.lanes;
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
      const double pieces =
          real(batches) * real(counts_on_rows ? ceil_div(rows, height) : 1) * real(ceil_div(columns, width));
      const double time = std::ceil(pieces / s.threads) * (real(height) + b_cost) * (real(width) + a_cost);
      if (time < best) std::tie(best, s.row_block, s.column_block) = std::tuple(time, height, width);
    }
  }
  const double pieces = real(batches) * real(ceil_div(rows, s.row_block)) * real(ceil_div(columns, s.column_block));
  s.groups_per_thread = groups_per_thread(cycles, pieces, s.threads);
  for (const int axis : s.batches) s.cuts.push_back({axis, 1});
  s.cuts.insert(s.cuts.end(), {{s.rows, s.row_block}, {s.columns, s.column_block}});
  // The last block of run-time rows may be a runt, which must not be one thread's whole share.
  if (!counts_on_rows) std::swap(s.cuts.back(), s.cuts[s.cuts.size() - 2]);
}

}  // namespace

Layout packed_weights_layout(int rank, int64_t n, DataType type, const Target& target) {
  std::vector<int> order = first_axes(rank);
  std::swap(order[rank - 2], order[rank - 1]);
  // Tensor cores take runs along k, and a GPU's other products runs along n.
  if (target.is_gpu()) return tile::find_dot(target, type, type)->depth > 1 ? Layout::blocked(order) : Layout();
  // So few columns are best summed along k.
  if (n != run_time && 2 * n <= target.lanes) return Layout::blocked(order);
  const int64_t vectors =
      n == run_time ? panel_vectors(target) : std::min<int64_t>(panel_vectors(target), ceil_div(n, target.lanes));
  return Layout::blocked(order, {{rank - 1, vectors * target.lanes}});
}

double contract_cycles(double batches, double m, double n, double k, const Target& target) {
  return batches * std::max(m * n * k / (2 * target.lanes), cycles_to_move(word * (m * k + k * n + m * n)));
}

std::string why_not_contract(const Space& space, ContractForm form, const Target& target) {
  ContractSchedule s = choose_roles(space, form, target);
  if (form == ContractForm::dot) {
    if (extent(space, s.columns) > widest_dot) return "neither M nor N is thin";
    if (!space.is_contiguous(s.a_slot, s.depth)) return "the larger operand is not contiguous along K";
    // Summing the lanes is paid for by full lanes, or by not transposing the weights.
    const bool fills_lanes = s.b_slot == slot::weights && 2 * extent(space, s.columns) > target.lanes;
    if (fills_lanes && space.is_contiguous(s.b_slot, s.columns)) return "N fills the lanes";
    return extent(space, s.depth) < target.lanes ? "K does not fill a vector" : "";
  }
  if (form == ContractForm::packed) return "";
  if (!space.is_contiguous(s.b_slot, s.columns) && extent(space, s.columns) > 1) {
    return "the columns are not contiguous";
  }
  shape_tile(s, space, target);
  const double span = static_cast<double>(std::max(space.stride(s.b_slot, s.depth), extent(space, s.columns))) *
                      static_cast<double>(extent(space, s.depth));
  const bool reads_well = stored_panel(space, s.b_slot, s.columns, target) > 0 || has_few_row_tiles(s, space, 2) ||
                          stays_in_cache(2 * span, target);
  return reads_well ? "" : "the columns are reused enough to be worth packing";
}

ContractSchedule schedule_contract(const Space& space, ContractForm form, const Target& target, int thread_limit,
                                   int fewer_rows) {
  ContractSchedule schedule = choose_roles(space, form, target);
  if (form == ContractForm::dot) {
    shape_dot(schedule, space, target);
  } else {
    schedule.packs = form == ContractForm::packed;
    shape_tile(schedule, space, target);
  }
  schedule.tile_rows = std::max(1, schedule.tile_rows - fewer_rows);
  if (form != ContractForm::dot) {
    block_for_caches(schedule, space, target);
    choose_prefetches(schedule, space, target);
  }
  divide(schedule, space, target, thread_limit);
  return schedule;
}

}  // namespace kiln::ops
