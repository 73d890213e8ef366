#include "ops/families/contract_prefetch.hpp"

#include <cmath>

#include "core/arithmetic.hpp"

namespace kiln::ops {
namespace {

using namespace tile;

int64_t bytes_of(const Feed& feed, int64_t lines, int64_t steps) {
  return std::llround(feed.step_bytes() * static_cast<double>(lines * steps));
}

}  // namespace

void prefetch(const Index& address, int64_t bytes, ir::Hint hint) {
  for (int64_t done = 0; done < bytes; done += target().cache_line)
    View(address + done, u8, {}).prefetch(Block(0, no_axis), hint);
}

void Prefetcher::turn(const Block& tile, const Index& number, int length, bool is_edge) const {
  if (s.prefetches_columns && !s.prefetches_in_copy) next_columns(tile, number, length);
  if (s.lookahead > 0) same_columns(tile, length);
  if (s.prefetches_rows && !is_edge) next_rows(tile);
}

void Prefetcher::copying(const Block& at) const {
  if (!s.prefetches_in_copy) return;
  const int64_t steps_in_unit = b.steps_per_word();
  prefetch(
      next_panel(at) + (at[s.depth].origin - steps.begin) / steps_in_unit * bytes_of(b, s.tile_columns, steps_in_unit),
      bytes_of(b, s.tile_columns, at[s.depth].size));
}

/// The start of the panel that this thread will most likely need in place of the block's.
Index Prefetcher::next_panel(const Block& tile) const {
  const auto start = [&](const Index& column, const Index& step) {
    return b.address(tile.with(s.columns, {.origin = column}).with(s.depth, {.origin = step}));
  };
  const Index& column = tile[s.columns].origin;
  const Index back = s.by_panels ? columns.begin : column;
  Index afresh = start(back + s.column_block, 0);
  if (joined_batches > 1) {
    const Index& batch = tile[s.batches[0]].origin;
    const Index stride = b.address(tile.with(s.batches[0], {.origin = batch + 1})) - b.address(tile);
    afresh = select(batch + 1 < joined_batches, start(back, 0) + stride, afresh - batch * stride);
  }
  const Index next = select(steps.end == steps.extent, afresh, start(back, steps.begin + s.depth_block));
  return s.by_panels ? select(column + s.tile_columns < columns.end, start(column + s.tile_columns, steps.begin), next)
                     : next;
}

/// The tiles down one panel share out the next.
void Prefetcher::next_columns(const Block& tile, const Index& number, int length) const {
  const Index shares = s.has_band()             ? s.count_tiles()
                       : rows.extent.constant() ? ceil_div(std::min(s.row_block, rows.longest), s.tile_rows)
                                                : rows.pieces(s.tile_rows);
  const Index share =
      ((tile[s.tiers].origin - tiers.begin) * s.tier_pitch + tile[s.rows].origin - rows.begin) / s.tile_rows;
  const int64_t panel = std::min<int64_t>(b.panel(target()), s.tile_columns);
  const int64_t for_turn = bytes_of(b, panel, length);
  const Index first =
      next_panel(tile) + share * (bytes_of(b, panel, s.depth_block) / shares) + number * ceil_div(for_turn, shares);
  const auto start = [&](int64_t column) { return b.address(tile.with(s.columns, {.origin = column})); };
  for (int64_t column = 0; column < s.tile_columns; column += panel)
    prefetch(first + start(column) - start(0), ceil_div(for_turn, shares.constant().value_or(2)));
}

/// Where nothing is read twice, each panel is one stream.
void Prefetcher::same_columns(const Block& tile, int length) const {
  const int64_t panel = b.panel(target());
  for (int64_t first = 0; first < tile[s.columns].size; first += panel) {
    const Block part = tile.with(s.columns, {.origin = tile[s.columns].origin + first});
    prefetch(b.address(part) + s.lookahead, bytes_of(b, panel, length),
             s.looks_ahead_into_l2 ? ir::Hint::distant : ir::Hint::normal);
  }
}

/// The tiles along one row share out the rows of `a` that come next.
void Prefetcher::next_rows(const Block& tile) const {
  const int64_t each = ceil_div(s.tile_rows, ceil_div(std::min(s.column_block, columns.longest), s.tile_columns));
  const Index first =
      tile[s.rows].origin + min((tile[s.columns].origin - columns.begin) / s.tile_columns * each, s.tile_rows - each);
  const Index& step = tile[s.depth].origin;
  const Block next =
      s.by_panels
          ? tile.with(s.depth, {.origin = step + select(steps.end == steps.extent, -steps.begin, s.depth_block)})
          : tile;
  for (int64_t row = 0; row < each; ++row)
    prefetch(a.address(next.with(s.rows, {.origin = first + row + (s.by_panels ? 0 : s.tile_rows)})),
             bytes_of(a, 1, s.depth_step));
}

}  // namespace kiln::ops
