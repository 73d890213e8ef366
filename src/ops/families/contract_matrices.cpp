// The main loop whose sums are in matrix registers. They leave through memory, and vector instructions finish each
// tile a few rows at a time during the turns of the next, so that neither unit waits for the other.

#include "core/arithmetic.hpp"
#include "ops/families/contract_stage.hpp"
#include "runtime/plan_state.hpp"

namespace kiln::ops {
namespace {

using namespace tile;

constexpr int tile_side = most_squares * ir::matrix_side;

bool transposes_results(const Space& space, const ContractSchedule& s) {
  return space.stride(slot::dst, s.rows) <= 4 && space.stride(slot::dst, s.columns) > space.stride(slot::dst, s.rows);
}

/// How many rows of a tier are finished in each turn: few enough to spread the work, and a divisor of a square's.
int finishing_height(const Space& space, const ContractSchedule& s, int64_t steps) {
  const int square = s.tile_rows / most_squares;
  if (transposes_results(space, s)) return square;
  const int64_t turns = steps / s.depth_step * s.band.most_taps() / s.band.taps_per_turn;
  auto height = static_cast<int>(ceil_div(s.tile_rows, std::clamp<int64_t>(turns, 2, 16)));
  while (square % height != 0) ++height;
  return height;
}

void prefetch_results(const View& dst, const ContractSchedule& s, const Block& at) {
  const auto fetch_next = [&](int axis, ir::Hint hint) {
    Range ahead = at[axis];
    ahead.origin += s.tile_rows;
    dst.prefetch(at.with(axis, ahead), hint);
  };
  // Where a strip has a few short tiles, the next tile is too soon to come from beyond L2, and the next strip is not
  // too far.
  const bool is_narrow = !s.by_panels && !s.has_band() && s.depth_block <= int64_t{2} * ir::matrix_side &&
                         3 * s.column_block * s.tile_rows * size_of(dst.type()) <= target().l1_bytes;
  fetch_next(s.by_panels || is_narrow ? s.rows : s.columns, ir::Hint::distant);
  if (is_narrow) fetch_next(s.columns, ir::Hint::normal);
}

}  // namespace

/// Where `a` is read in place, a last square that would stick out of it starts this many rows early.
Index Stage::overlap(const Index& row) const {
  const int64_t rest = a_.copy ? 0 : rows_.extent.constant().value_or(0) % ir::matrix_side;
  return rest == 0 ? 0 : select(row >= rows_.extent - rest, ir::matrix_side - rest, 0);
}

/// The block, at that row of those that the tiles count.
Block Stage::at_row(const Block& block, const Sweep& rows, const Index& number) const {
  const Index tier = tiers_.longest > 1 ? number / s_.tier_pitch : 0;
  const Index row = rows.begin + number - tier * s_.tier_pitch;
  return block.with(s_.tiers, {.origin = tiers_.begin + tier}).with(s_.rows, {.origin = row - overlap(row)});
}

/// Both operands can be read in whole squares, whatever their tails.
Squares Stage::squares(const Side& side, const std::array<Block, 2>& corners, Condition has_second) const {
  const View view = side.view();
  const bool is_a = &side == &a_;
  return {{Index::of(view.address_of(corners[0]).value()), Index::of(view.address_of(corners[1]).value())},
          has_second,
          view.offset(is_a ? s_.rows : s_.depth, 1),
          view.offset(s_.depth, s_.depth_step),
          arithmetic().type(side.feed.operand().slot()),
          is_a ? s_.has_band() || !s_.by_panels || s_.row_block <= s_.tile_rows : !s_.prefetches_squares};
}

/// The turns go through the steps of each tap. `corner` is at the first.
void Stage::multiply_turn(const MatrixProduct& product, const Block& corner, const Index& turn) const {
  const Index for_tap = max((depth_.steps.end - depth_.steps.begin) / s_.depth_step, 1);
  const Index number = s_.has_band() ? turn % for_tap : turn;
  const Block tap = band_.at_turn(corner, s_.has_band() ? turn / for_tap : 0);
  const auto offset = [&](const View& view, const Squares& own) {
    return view.address_of(tap) - view.address_of(corner) + number * own.depth_stride;
  };
  product.add(offset(a_.view(), product.a), offset(b_.view(), product.b));
  prefetcher().turn(tap.with(s_.depth, {.origin = depth_.steps.begin + number * s_.depth_step}), number,
                    s_.depth_step * s_.band.taps_per_turn, false);
  if (!s_.prefetches_squares) return;
  const Index next =
      select(turn + 1 < for_tap, (turn + 1) * product.b.depth_stride, b_.view().offset(s_.columns, s_.tile_columns));
  prefetch(Index::of((product.b.first[0] + next).value()), int64_t{s_.tile_columns} * ir::matrix_side * step_bytes,
           ir::Hint::normal);
}

/// Finishes that stretch of a panel's rows. `first_tile` is the number of the panel's first.
void Stage::finish_rows(const Sweep& rows, const Sweep& columns, const Index& first_tile, const Index& number) const {
  const int height = finishing_height(space_, s_, depth_.steps.longest);
  const bool transposes = transposes_results(space_, s_);
  int step = transposes ? height : std::min(height, 7);
  while (height % step != 0) --step;
  const Index tier = tiers_.longest > 1 ? number / rows.pieces(height) : 0;
  const Index within = tiers_.longest > 1 ? number % rows.pieces(height) : number;

  // The last two tiles are kept, since a stretch may begin in one and end in the next.
  const View sums = View(workspace() + memory_.tile + overlap(rows.begin + within * height) * (tile_side * step_bytes),
                         arithmetic().instruction.accumulator,
                         {{s_.rows, s_.tile_rows / most_squares, tile_side},
                          {s_.rows, int64_t{2} * most_squares, ir::matrix_side * tile_side},
                          {s_.rows, 0, 0},
                          {s_.columns, 0, 1}})
                        .placed_at(s_.columns, columns.begin);
  const std::array sweeps{rows.piece(within, height).with_step(step),
                          columns.with_step(transposes ? target().lanes : s_.tile_columns)};
  for_each_block(batch_.with(s_.tiers, {.origin = tiers_.begin + tier}), sweeps, [&](const Block& at) {
    if (s_.prefetches_results) prefetch_results(space_.view(slot::dst), s_, at);
    Range counted = at[s_.rows];
    counted.origin += first_tile * s_.tile_rows + tier * s_.tier_pitch - rows.begin;
    const Tile own = sums.load(at.with(s_.rows, counted)).broadcast(at.layout());
    are_sums_final() ? store(at, own) : conclude(at, own);
  });
}

void Stage::run_on_matrices(const Sweep& rows) {
  const int square = s_.tile_rows / most_squares;
  const Index length = (tiers_.end - tiers_.begin - 1) * s_.tier_pitch + rows.end - rows.begin;
  const Index down = tiers_.longest > 1 ? ceil_div(length, s_.tile_rows) : rows.pieces(s_.tile_rows);
  const Index tiles = down * columns_.pieces(s_.tile_columns);
  const Index depth =
      (depth_.steps.end - depth_.steps.begin) / s_.depth_step * (band_.tap_count() / s_.band.taps_per_turn);
  constexpr int64_t tile_bytes = step_bytes * tile_side * tile_side;
  // Sums that need no correction stay as the registers hold them, a tile at a time, until the last stage.
  const bool stay = are_sums_final();
  const Condition concludes = (stay ? stages_ - 1 - stage_ : 0) == 0;

  // How many of the stretches that are finished at once lie wholly in a panel's first tiles.
  const int height = finishing_height(space_, s_, depth_.steps.longest);
  const auto stretches_in = [&](const Index& count) {
    const Index end = min(count * s_.tile_rows, length);
    const Index tier = tiers_.longest > 1 ? end / s_.tier_pitch : 0;
    const Index rest = end - tier * s_.tier_pitch;
    return tier * rows.pieces(height) + select(rest >= rows.end - rows.begin, rows.pieces(height), rest / height);
  };

  loop(tiles + 1, [&](const Index& number) {
    const Condition multiplies = number < tiles;
    const Index own = min(number, tiles - 1);
    const Index before = max(number, 1) - 1;
    const Sweep columns = columns_.piece(own / down, s_.tile_columns);
    if (s_.by_panels) prepare_columns(columns, multiplies && own % down == 0);

    const Block start = band_.at_turn(batch_, 0)
                            .with(s_.columns, Range::whole(columns.begin, s_.tile_columns))
                            .with(s_.depth, {.origin = depth_.steps.begin});
    const Index row = own % down * s_.tile_rows;
    const Block corner = at_row(start, rows, row);
    const MatrixProduct product{
        squares(a_, {corner, at_row(start, rows, row + square)},
                length - row > square && Index(tiers_.longest > 1 || rows.longest > square ? 1 : 0) != 0),
        squares(b_, {corner, corner.with(s_.columns, {.origin = columns.begin + ir::matrix_side})},
                columns.end - columns.begin > ir::matrix_side && Index(columns.longest) > ir::matrix_side)};
    const Index totals =
        workspace() + memory_.totals + (rows.begin - rows_.begin) * s_.column_block * step_bytes + number * tile_bytes;
    if_(multiplies && (stay ? stage_ : 0) != 0, [&] { product.load(totals); }, [&] { product.zero(); });

    const Index products = select(multiplies, depth, 0);
    const Index finished = stretches_in(before % down);
    const Index finishings = select(concludes && number > 0, stretches_in(before % down + 1) - finished, 0);
    const Sweep earlier_columns = columns_.piece(before / down, s_.tile_columns);
    loop(max(products, finishings), [&](const Index& turn) {
      if_(turn < products, [&] { multiply_turn(product, corner, turn); });
      if_(turn < finishings, [&] { finish_rows(rows, earlier_columns, before / down * down, finished + turn); });
    });
    if_(multiplies,
        [&] { product.store(select(concludes, workspace() + memory_.tile + number % 2 * tile_bytes, totals)); });
  });
}

}  // namespace kiln::ops
