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
  return space.is_contiguous(slot::dst, s.rows) && !space.is_contiguous(slot::dst, s.columns);
}

}  // namespace

/// Both operands can be read in whole squares, whatever their tails. Each takes `length` of the lines.
Squares Stage::squares(const Side& side, const Block& corner, const Sweep& lines, int64_t length) const {
  const View view = side.copy ? *side.copy : side.feed.view();
  const auto first = [&](int64_t which) {
    return Index::of(view.address_of(corner.with(lines.axis, {.origin = lines.begin + which * length})).value());
  };
  const bool is_a = &side == &a_;
  return {{first(0), first(1)},
          lines.end - lines.begin > length && Index(lines.longest) > length,
          view.offset(is_a ? s_.rows : s_.depth, 1),
          view.offset(s_.depth, s_.depth_step),
          arithmetic().type(side.feed.operand().slot()),
          is_a ? s_.keeps_rows : s_.keeps_columns};
}

/// The turns go through the steps of each tap.
void Stage::multiply_turn(const MatrixProduct& product, const Block& corner, const Index& turn) const {
  const Index for_tap = max((depth_.steps.end - depth_.steps.begin) / s_.depth_step, 1);
  const Index number = s_.has_band() ? turn % for_tap : turn;
  const Block tap = band_.at_turn(corner, s_.has_band() ? turn / for_tap : 0);
  const auto view_of = [](const Side& side) { return side.copy ? *side.copy : side.feed.view(); };
  const auto offset = [&](const Side& side, const Squares& own) {
    return view_of(side).address_of(tap) - view_of(side).address_of(corner) + number * own.depth_stride;
  };
  const Index b_offset = offset(b_, product.b);
  product.add(offset(a_, product.a), b_offset);
  const int length = s_.depth_step * s_.band.taps_per_turn;
  prefetcher().turn(tap.with(s_.depth, {.origin = depth_.steps.begin + number * s_.depth_step}), number, length, false);
  if (!s_.prefetches_squares) return;

  const Index after = b_offset + product.b.depth_stride;
  const Index next =
      s_.has_band() ? after : select(turn + 1 < for_tap, after, view_of(b_).offset(s_.columns, s_.tile_columns));
  // The rows of the two squares may alternate.
  const int64_t row_bytes = product.b.row_stride.constant().value();
  for (int which = 0; which < tile_side * step_bytes / row_bytes; ++which)
    prefetch(Index::of((product.b.first[which] + next).value()), row_bytes * length, ir::Hint::normal);
}

/// How many rows of a tier are finished in each turn: few enough to spread the work, and a divisor of the tile's.
int64_t Stage::finishing_height() const {
  if (transposes_results(space_, s_)) return std::min(s_.tile_rows, target().lanes);
  const int64_t turns = depth_.steps.longest / s_.depth_step * s_.band.most_taps() / s_.band.taps_per_turn;
  int64_t height =
      std::min<int64_t>(s_.tile_rows, ceil_div(s_.tile_rows * s_.tile_tiers, std::clamp<int64_t>(turns, 2, 16)));
  while (s_.tile_rows % height != 0) ++height;
  return height;
}

void Stage::finish_rows(const Place& place, const Index& number) const {
  std::vector<Digit> digits{{s_.rows, 0, tile_side}, {s_.columns, 0, 1}};
  if (s_.tile_tiers > 2) digits.push_back({s_.tiers, s_.tile_tiers / 2, s_.tier_pitch * tile_side});
  digits.push_back({s_.tiers, 0, ir::matrix_side * tile_side});
  const View sums = View(workspace() + memory_.tile, arithmetic().instruction.accumulator, std::move(digits))
                        .placed_at(s_.rows, place.rows.begin)
                        .placed_at(s_.columns, place.columns.begin);

  const auto height = static_cast<int>(finishing_height());
  const bool transposes = transposes_results(space_, s_);
  int step = transposes ? height : std::min(height, 7);
  while (height % step != 0) --step;
  const Index in_tier = place.rows.pieces(height);
  const Index tier = s_.tile_tiers > 1 ? number / in_tier : 0;
  const std::array sweeps{place.rows.piece(s_.tile_tiers > 1 ? number % in_tier : number, height).with_step(step),
                          place.columns.with_step(transposes ? target().lanes : s_.tile_columns)};
  for_each_block(batch_.with(s_.tiers, {.origin = place.tiers.begin + tier}), sweeps, [&](const Block& at) {
    if (s_.prefetches_results) {
      const int axis = s_.tile_tiers > 1 ? s_.tiers : s_.by_panels ? s_.rows : s_.columns;
      Range ahead = at[axis];
      ahead.origin += s_.tile_tiers > 1 ? s_.tile_tiers : s_.tile_rows;
      space_.view(slot::dst).prefetch(at.with(axis, ahead), ir::Hint::distant);
    }
    const Tile own = sums.load(at.with(s_.tiers, {.origin = tier})).broadcast(at.layout());
    are_sums_final() ? store(at, own) : conclude(at, own);
  });
}

void Stage::run_on_matrices(const Sweep& rows) {
  const Index in_tier = rows.pieces(s_.tile_rows);
  const Index down = in_tier * tiers_.pieces(s_.tile_tiers);
  const Index tiles = down * columns_.pieces(s_.tile_columns);
  const auto place_of = [&](const Index& number) -> Place {
    const Index in_panel = number % down;
    return {tiers_.piece(in_panel / in_tier, s_.tile_tiers),
            rows.piece(s_.tile_tiers > 1 ? in_panel % in_tier : in_panel, s_.tile_rows),
            columns_.piece(number / down, s_.tile_columns)};
  };
  const Index depth =
      (depth_.steps.end - depth_.steps.begin) / s_.depth_step * (band_.tap_count() / s_.band.taps_per_turn);
  const Index buffer = workspace() + memory_.tile;
  // Sums that need no correction stay as the registers hold them, a tile at a time, until the last stage.
  const bool stay = are_sums_final();
  const Condition concludes = (stay ? stages_ - 1 - stage_ : 0) == 0;

  loop(tiles + 1, [&](const Index& number) {
    const Condition multiplies = number < tiles;
    const Place own = place_of(min(number, tiles - 1));
    const Place before = place_of(max(number, 1) - 1);
    if (s_.by_panels) prepare_columns(own.columns, multiplies && number % down == 0);

    const Block corner = batch_.with(s_.tiers, {.origin = own.tiers.begin})
                             .with(s_.rows, {.origin = own.rows.begin})
                             .with(s_.columns, Range::whole(own.columns.begin, s_.tile_columns))
                             .with(s_.depth, {.origin = depth_.steps.begin});
    const Block first = band_.at_turn(corner, 0);
    const MatrixProduct product{s_.tile_tiers > 1 ? squares(a_, first, own.tiers, s_.tile_tiers / 2)
                                                  : squares(a_, first, own.rows, ir::matrix_side),
                                squares(b_, first, own.columns, ir::matrix_side)};
    const Index totals = workspace() + memory_.totals +
                         ((rows.begin - rows_.begin) * s_.column_block + number * (tile_side * tile_side)) * step_bytes;
    if_(multiplies && (stay ? stage_ : 0) != 0, [&] { product.load(totals); }, [&] { product.zero(); });

    const Index products = select(multiplies, depth, 0);
    const Index finishings = select(
        concludes && number > 0, before.rows.pieces(finishing_height()) * (before.tiers.end - before.tiers.begin), 0);
    loop(max(products, finishings), [&](const Index& turn) {
      if_(turn < products, [&] { multiply_turn(product, first, turn); });
      if_(turn < finishings, [&] { finish_rows(before, turn); });
    });
    if_(multiplies, [&] { product.store(select(concludes, buffer, totals)); });
  });
}

}  // namespace kiln::ops
