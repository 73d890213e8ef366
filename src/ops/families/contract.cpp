#include "ops/families/contract.hpp"

#include <algorithm>
#include <array>
#include <bit>

#include "core/arithmetic.hpp"

#include "kiln/tile/control.hpp"
#include "ops/families/stages.hpp"
#include "runtime/plan_state.hpp"
#include "tile/dot.hpp"

namespace kiln::ops {
namespace {

using namespace tile;
using Finish = std::function<Tile(const Tile&, const Block&)>;

constexpr int64_t word = 4;

// A thread's workspace holds, in this order, a block of `b`, a strip of `a`, and the running totals.
int64_t strip_offset(const ContractSchedule& s) { return s.packs ? s.column_block * s.depth_block * word : 0; }
/// Rows that are a line more than the depth apart do not share cache sets.
int64_t strip_stride(const ContractSchedule& s) { return s.depth_block + 16; }
int64_t totals_offset(const ContractSchedule& s) { return strip_offset(s) + s.row_strip * strip_stride(s) * word; }

/// The work on one block of the result, for one batch and one block of depth.
class Stage {
 public:
  Stage(const Space& space, const ContractSchedule& schedule, const Region& piece, const Block& batch,
        const Index& stage, const Index& stages)
      : space_(space),
        s_(schedule),
        batch_(batch),
        rows_(piece[s_.rows]),
        columns_(piece[s_.columns]),
        depth_(piece[s_.depth].piece(stage, s_.depth_block)),
        stage_(stage),
        stages_(stages),
        a_(space.view(s_.a_slot)),
        b_(space.view(s_.b_slot)) {}

  void run(const Finish& finish) {
    const RunningTotal running{Reducer::sum, totals_memory()};
    if (s_.packs)
      b_ = sums_lanes() ? pack_along_depth(s_.b_slot, columns_, workspace(), s_.depth_block) : pack_panels();
    const int64_t strip = s_.row_strip > 0 ? s_.row_strip : rows_.longest;
    loop(rows_.pieces(strip), [&](const Index& which) {
      const Sweep rows = rows_.piece(which, strip);
      if (s_.row_strip > 0)
        a_ = pack_along_depth(s_.a_slot, rows.with_step(target().lanes), workspace() + strip_offset(s_),
                              strip_stride(s_));
      for_each_block(batch_, std::array{rows, columns_}, [&](const Block& tile) {
        const Block at = tile.with_lane_axis(s_.result_axis);
        add_stage(stage_, stages_, {&running, 1}, at, {multiply(tile)},
                  [&](const std::vector<Tile>& total) { space_.view(slot::dst).store(at, map(total[0], at, finish)); });
      });
    });
  }

 private:
  bool sums_lanes() const { return s_.lane_axis == s_.depth; }

  View totals_memory() const {
    const bool by_rows = s_.result_axis == s_.columns;
    const View view(workspace() + totals_offset(s_), f32,
                    {{s_.rows, 0, by_rows ? s_.column_block : 1}, {s_.columns, 0, by_rows ? 1 : s_.row_block}});
    return view.placed_at(s_.rows, rows_.begin).placed_at(s_.columns, columns_.begin);
  }

  /// Copies this stage's part of an operand to `packed`, in the order of the operand's memory.
  View pack(int slot, const Sweep& across, const Sweep& depth, const View& packed, int lane_axis) const {
    const View source = space_.view(slot);
    const View placed = packed.placed_at(across.axis, across.begin).placed_at(s_.depth, depth.begin);
    for_each_block(batch_.without_padding().with_lane_axis(lane_axis),
                   space_.is_contiguous(slot, s_.depth) ? std::array{across, depth} : std::array{depth, across},
                   [&](const Block& block) { placed.store(block, source.load(block)); });
    return placed;
  }

  View pack_along_depth(int slot, Sweep across, const Index& address, int64_t stride) const {
    across.padded = across.extent;
    const View packed(address, f32, {{s_.depth, 0, 1}, {across.axis, 0, stride}});
    return pack(slot, across, depth_.with_step(target().lanes), packed, s_.depth);
  }

  /// Panels as wide as a tile, with the last vector filled with zeros.
  View pack_panels() const {
    const int lanes = target().lanes;
    const bool transposes = space_.is_contiguous(s_.b_slot, s_.depth);
    Sweep columns = columns_.with_step(transposes ? lanes : s_.tile_columns);
    columns.padded = ceil_div(columns.extent, lanes) * lanes;
    const int64_t width = s_.tile_columns;
    const View panels(workspace(), f32,
                      {{s_.columns, width, 1}, {s_.depth, 0, width}, {s_.columns, 0, width * s_.depth_block}});
    return pack(s_.b_slot, columns, depth_.with_step(transposes ? lanes : 4), panels, s_.columns);
  }

  /// The tiles down one panel share out the same panel of the block that this thread will most likely need next, so
  /// that its lines are asked for at an even rate.
  void prefetch_columns(const Block& tile, const Index& turn, int step) const {
    const Index next_columns = b_.offset(s_.columns, s_.column_block) - b_.offset(s_.depth, depth_.begin);
    const Index next = select(stage_ == stages_ - 1, next_columns, b_.offset(s_.depth, s_.depth_block));
    const Index shares = rows_.extent.constant() ? ceil_div(std::min(s_.row_block, rows_.longest), s_.tile_rows)
                                                 : rows_.pieces(s_.tile_rows);
    const Index share = (tile[s_.rows].origin - rows_.begin) / s_.tile_rows;
    const Index bytes_per_turn = ceil_div(b_.offset(s_.depth, step), shares);
    // Only as many lines as a turn's share can span: a few rows of the panel, or the start of one.
    const int64_t elements = ceil_div(int64_t{step} * s_.tile_columns, shares.constant().value_or(2));
    const Block lines =
        tile.with(s_.depth, Range::whole(depth_.begin, static_cast<int>(ceil_div(elements, s_.tile_columns))))
            .slice(s_.columns, 0, static_cast<int>(ceil_div(elements, target().lanes)));
    b_.shifted(next + share * (b_.offset(s_.depth, s_.depth_block) / shares) + turn * bytes_per_turn)
        .prefetch(lines, ir::Hint::distant);
  }

  /// The tiles along one row share out the rows of `a` that the next row of tiles will need.
  void prefetch_rows(const Block& tile) const {
    const int64_t each = ceil_div(s_.tile_rows, ceil_div(std::min(s_.column_block, columns_.longest), s_.tile_columns));
    const Index first = min((tile[s_.columns].origin - columns_.begin) / s_.tile_columns * each, s_.tile_rows - each);
    const Range rows = Range::whole(tile[s_.rows].origin + s_.tile_rows + first, static_cast<int>(each));
    a_.prefetch(tile.with(s_.rows, rows), ir::Hint::distant);
  }

  /// The tile with its last vector filled, where `b` has padding to be read.
  Block unmasked(const Block& tile) const {
    if (sums_lanes() || !(s_.packs || s_.reads_panels)) return tile;
    const int lanes = target().lanes;
    Range range = tile[s_.columns];
    range.count = round_up(range.count.constant().value_or(lanes), lanes);
    range.size = tile.registers(s_.columns) * lanes;
    return tile.with(s_.columns, range);
  }

  /// One tile's sums.
  Tile multiply(const Block& tile) const {
    // A small tile gets several sets of accumulators, so that there are always enough to hide the latency.
    const int unit = tile.unit(s_.depth);
    const int wanted = find_dot(target(), a_.type(), b_.type())->chains / tile.layout().registers();
    const int chains = static_cast<int>(std::bit_floor<unsigned>(std::clamp(wanted, 1, s_.depth_step / unit)));
    // Tiles at the edges take little of the time, and are not worth the code of a longer turn.
    const bool is_edge = !tile[s_.rows].count.is(s_.tile_rows) || !tile[s_.columns].count.is(s_.tile_columns);
    const Sweep depth = depth_.with_step(is_edge ? std::min(s_.depth_step, std::max(chains, 2) * unit) : s_.depth_step);

    const Tile sums =
        accumulate({.chains = chains}, unmasked(tile), {&depth, 1}, [&](const Tile& total, const Block& at) {
          const Index done = at[s_.depth].origin - depth.begin;
          if ((done % depth.step).is(0)) {
            if (s_.prefetches_columns) prefetch_columns(at, done / depth.step, depth.step);
            if (s_.prefetches_rows && !is_edge) prefetch_rows(at);
          }
          return dot(total, a_, b_, at, {s_.rows, s_.columns, s_.depth});
        });
    return sums_lanes() ? reduce_lanes_into(Reducer::sum, sums, s_.result_axis) : sums;
  }

  const Space& space_;
  const ContractSchedule& s_;
  const Block& batch_;
  const Sweep& rows_;
  const Sweep& columns_;
  Sweep depth_;
  Index stage_, stages_;
  View a_, b_;  // Where the tiles read them.
};

}  // namespace

void contract_program(const Space& space, const ContractSchedule& schedule, const Finish& finish) {
  std::vector<int> steps(space.rank(), 1);
  steps[schedule.rows] = schedule.tile_rows;
  steps[schedule.columns] = schedule.tile_columns;
  steps[schedule.depth] = schedule.depth_step;
  const int shared = schedule.threads > 1 ? static_cast<int>(schedule.cuts.size()) : 0;
  for_each_piece(space.region(steps), schedule.cuts, shared, [&](const Region& piece) {
    for_each_block(Block(space.rank(), schedule.lane_axis), pick(piece, schedule.batches), [&](const Block& batch) {
      const Index stages = piece[schedule.depth].pieces(schedule.depth_block);
      loop(stages, [&](const Index& stage) { Stage(space, schedule, piece, batch, stage, stages).run(finish); });
    });
  });
}

int64_t contract_workspace(const Space& space, const ContractSchedule& schedule) {
  const bool one_stage =
      space[schedule.depth].extent.known().value_or(schedule.depth_block + 1) <= schedule.depth_block;
  return totals_offset(schedule) + (one_stage ? 0 : schedule.row_block * schedule.column_block * word);
}

}  // namespace kiln::ops
