// The main loop whose sums are in matrix registers. They leave through memory, and vector instructions finish each
// tile a few rows at a time during the turns of the next, so that neither unit waits for the other.

#include <bit>

#include "core/arithmetic.hpp"
#include "ops/families/contract_stage.hpp"
#include "runtime/plan_state.hpp"

namespace kiln::ops {

using namespace tile;

/// Both operands can be read in whole squares, whatever their tails.
Squares Stage::squares(const Side& side, const Block& corner, const Sweep& lines, bool is_reused) const {
  const View view = side.copy ? *side.copy : side.feed.view();
  const auto first = [&](int64_t which) {
    const Block square = corner.with(lines.axis, {.origin = lines.begin + which * ir::matrix_side});
    return Index::of(view.address_of(square).value());
  };
  return {{first(0), first(1)},
          lines.end - lines.begin > ir::matrix_side && Index(lines.longest) > ir::matrix_side,
          view.offset(lines.axis == s_.rows ? s_.rows : s_.depth, 1),
          view.offset(s_.depth, ir::matrix_side),
          arithmetic().type(side.feed.operand().slot()),
          is_reused};
}

void Stage::run_on_matrices(const Sweep& rows) {
  const Index down = rows.pieces(s_.tile_rows);
  const Index tiles = down * columns_.pieces(s_.tile_columns);
  const auto tile_at = [&](const Index& number) {
    return std::pair(rows.piece(number % down, s_.tile_rows), columns_.piece(number / down, s_.tile_columns));
  };
  const Index depth = (depth_.steps.end - depth_.steps.begin) / ir::matrix_side;
  const Index buffer = workspace() + memory_.tile;
  // Sums that need no correction stay as the registers hold them, a tile at a time, until the last stage.
  const bool stay = are_sums_final();
  const Condition concludes = (stay ? stages_ - 1 - stage_ : 0) == 0;

  const bool transposes = space_.is_contiguous(slot::dst, s_.rows) && !space_.is_contiguous(slot::dst, s_.columns);
  const int64_t turns = std::clamp<int64_t>(depth_.steps.longest / ir::matrix_side, 2, 16);
  const int height = transposes ? target().lanes : s_.tile_rows / static_cast<int>(std::bit_floor<uint64_t>(turns));
  const auto finish_rows = [&](const Sweep& own_rows, const Sweep& columns, const Index& turn) {
    const View sums =
        View(buffer, arithmetic().instruction.accumulator, {{s_.rows, 0, s_.tile_columns}, {s_.columns, 0, 1}})
            .placed_at(s_.rows, own_rows.begin)
            .placed_at(s_.columns, columns.begin);
    const std::array sweeps{own_rows.piece(turn, height).with_step(transposes ? height : std::min(height, 4)),
                            columns.with_step(transposes ? target().lanes : s_.tile_columns)};
    for_each_block(batch_, sweeps, [&](const Block& at) {
      if (s_.prefetches_results) {
        const int axis = s_.by_panels ? s_.rows : s_.columns;
        Range ahead = at[axis];
        ahead.origin += s_.tile_rows;
        space_.view(slot::dst).prefetch(at.with(axis, ahead), ir::Hint::distant);
      }
      const Tile own = sums.load(at).broadcast(at.layout());
      stay ? store(at, own) : conclude(at, own);
    });
  };

  loop(tiles + 1, [&](const Index& number) {
    const Condition multiplies = number < tiles;
    const auto [own_rows, columns] = tile_at(min(number, tiles - 1));
    const std::pair before = tile_at(max(number, 1) - 1);
    if (s_.by_panels) prepare_columns(columns, multiplies && own_rows.begin == rows.begin);

    const Block corner = batch_.with(s_.rows, {.origin = own_rows.begin})
                             .with(s_.columns, Range::whole(columns.begin, s_.tile_columns))
                             .with(s_.depth, {.origin = depth_.steps.begin});

    const MatrixProduct product{squares(a_, corner, own_rows, !s_.by_panels || s_.row_block <= s_.tile_rows),
                                squares(b_, corner, columns, !s_.prefetches_squares)};
    const Index totals = workspace() + memory_.totals +
                         ((own_rows.begin - rows_.begin) * (s_.by_panels ? s_.tile_columns : s_.column_block) +
                          (columns.begin - columns_.begin) * (s_.by_panels ? s_.row_block : s_.tile_rows)) *
                             step_bytes;
    if_(multiplies && (stay ? stage_ : 0) != 0, [&] { product.load(totals); }, [&] { product.zero(); });

    const Index products = select(multiplies, depth, 0);
    const Index finishings = select(concludes && number > 0, before.first.pieces(height), 0);
    loop(max(products, finishings), [&](const Index& turn) {
      if_(turn < products, [&] {
        product.add(turn);
        prefetcher().turn(corner.with(s_.depth, {.origin = depth_.steps.begin + turn * ir::matrix_side}), turn,
                          ir::matrix_side, false);
        if (s_.prefetches_squares) {
          const Index next_panel = (b_.copy ? *b_.copy : b_.feed.view()).offset(s_.columns, s_.tile_columns);
          const Index& stride = product.b.depth_stride;
          prefetch(Index::of((product.b.first[0] + select(turn + 1 < depth, (turn + 1) * stride, next_panel)).value()),
                   int64_t{s_.tile_columns} * ir::matrix_side * step_bytes, ir::Hint::normal);
        }
      });
      if_(turn < finishings, [&] { finish_rows(before.first, before.second, turn); });
    });
    if_(multiplies, [&] { product.store(select(concludes, buffer, totals)); });
  });
}

}  // namespace kiln::ops
