#include "ops/families/contract.hpp"

#include <algorithm>
#include <array>
#include <bit>

#include "core/arithmetic.hpp"
#include "ops/common/tune.hpp"
#include "ops/families/stages.hpp"
#include "runtime/plan_state.hpp"
#include "tile/control.hpp"
#include "tile/dot.hpp"

namespace kiln::ops {
namespace {

using namespace tile;
using Finish = std::function<Tile(const Tile&, const Block&)>;

constexpr int64_t word = 4;

int64_t packed_bytes(const ContractSchedule& s) { return s.packs ? s.column_block * s.depth_block * word : 0; }

/// The work on one block of the result, for one batch.
class BlockProgram {
 public:
  BlockProgram(const Space& space, const ContractSchedule& schedule, const Region& piece, const Block& batch)
      : space_(space),
        s_(schedule),
        batch_(batch),
        rows_(piece[s_.rows]),
        columns_(piece[s_.columns]),
        depth_(piece[s_.depth]),
        a_(space.view(s_.a_slot)),
        b_(space.view(s_.b_slot)) {}

  void run(const Finish& finish) const {
    const RunningTotal running{Reducer::sum, totals_memory()};
    const Index stages = depth_.pieces(s_.depth_block);
    loop(stages, [&](const Index& stage) {
      const Sweep depth = depth_.piece(stage, s_.depth_block);
      const View b = s_.packs ? pack(depth) : b_;
      const View next = next_block(stage == stages - 1, depth);
      for_each_block(batch_, std::array{rows_, columns_}, [&](const Block& tile) {
        const Block at = tile.with_lane_axis(s_.result_axis);
        const Tile sums = multiply(tile, depth, b, next);
        add_stage(stage, stages, {&running, 1}, at, {sums},
                  [&](const std::vector<Tile>& total) { space_.view(slot::dst).store(at, map(total[0], at, finish)); });
      });
    });
  }

 private:
  bool sums_lanes() const { return s_.lane_axis == s_.depth; }

  View totals_memory() const {
    const bool by_rows = s_.result_axis == s_.columns;
    const View view(workspace() + packed_bytes(s_), f32,
                    {{s_.rows, 0, by_rows ? s_.column_block : 1}, {s_.columns, 0, by_rows ? 1 : s_.row_block}});
    return view.placed_at(s_.rows, rows_.begin).placed_at(s_.columns, columns_.begin);
  }

  /// Copies a block of `b` to the workspace, in panels as wide as a tile or, for a dot, column by column.
  View pack(const Sweep& depth) const {
    std::vector<Digit> digits{{s_.columns, s_.tile_columns, 1},
                              {s_.depth, 0, s_.tile_columns},
                              {s_.columns, 0, s_.tile_columns * s_.depth_block}};
    if (sums_lanes()) digits = {{s_.depth, 0, 1}, {s_.columns, 0, s_.depth_block}};
    const View packed =
        View(workspace(), f32, digits).placed_at(s_.columns, columns_.begin).placed_at(s_.depth, depth.begin);

    const int lanes = target().lanes;
    Sweep columns = columns_;
    columns.padded = sums_lanes() ? columns.extent : ceil_div(columns.extent, lanes) * lanes;
    std::array sweeps{depth.with_step(sums_lanes() ? lanes : 4), columns};
    if (!sums_lanes() && space_.is_contiguous(s_.b_slot, s_.depth))
      sweeps = {columns.with_step(lanes), depth.with_step(lanes)};
    for_each_block(batch_.without_padding(), sweeps, [&](const Block& block) { packed.store(block, b_.load(block)); });
    return packed;
  }

  /// `b`, moved so that this stage's block stands for the one that this thread will most likely need next.
  View next_block(Condition is_last, const Sweep& depth) const {
    if (!s_.prefetches) return b_;
    const Index next_columns = b_.offset(s_.columns, s_.column_block) - b_.offset(s_.depth, depth.begin);
    return b_.shifted(select(is_last, next_columns, b_.offset(s_.depth, s_.depth_block)));
  }

  /// The first few rows of tiles share out the depth of the next block, so that its lines are asked for evenly.
  void prefetch(const View& next, const Block& tile, const Sweep& depth, const Index& position) const {
    const int64_t row_tiles = ceil_div(std::min(s_.row_block, rows_.longest), s_.tile_rows);
    const int64_t shares = std::bit_floor<uint64_t>(std::min<int64_t>(row_tiles, s_.depth_step));
    const Index within = position - depth.begin;
    if (!(within % shares).is(0)) return;
    const Index share = min((tile[s_.rows].origin - rows_.begin) / s_.tile_rows, shares - 1);
    const Index ahead = depth.begin + share * (s_.depth_block / shares) + within / shares;
    next.prefetch(tile.with(s_.depth, {.origin = ahead}), ir::Hint::distant);
  }

  /// The tile with its last vector filled, where `b` has padding to be read.
  Block unmasked(const Block& tile) const {
    const int lanes = target().lanes;
    const std::vector<Space::Digit> digits = space_.digits(s_.b_slot, s_.columns);
    const bool has_padding = s_.packs || (digits.size() > 1 && digits[0].extent % lanes == 0 && digits[0].stride == 1);
    if (sums_lanes() || !has_padding) return tile;
    Range range = tile[s_.columns];
    range.count = round_up(range.count.constant().value_or(lanes), lanes);
    range.size = tile.registers(s_.columns) * lanes;
    return tile.with(s_.columns, range);
  }

  /// One tile's sums over one block of depth.
  Tile multiply(const Block& tile, const Sweep& depth, const View& b, const View& next) const {
    // A small tile gets several sets of accumulators, so that there are always enough to hide the latency.
    const int accumulators = tile.layout().registers();
    const int wanted = find_dot(target(), a_.type(), b.type())->chains;
    const Folding folding{.chains = std::clamp(wanted / accumulators, 1, s_.depth_step / tile.unit(s_.depth))};
    const Tile sums = accumulate(folding, unmasked(tile), {&depth, 1}, [&](const Tile& total, const Block& at) {
      if (s_.prefetches) prefetch(next, at, depth, at[s_.depth].origin);
      return dot(total, a_, b, at, s_.rows, s_.columns);
    });
    return sums_lanes() ? reduce_lanes_into(Reducer::sum, sums, s_.result_axis) : sums;
  }

  const Space& space_;
  const ContractSchedule& s_;
  const Block& batch_;
  const Sweep& rows_;
  const Sweep& columns_;
  const Sweep& depth_;
  View a_;
  View b_;
};

}  // namespace

void contract_program(const Space& space, const ContractSchedule& schedule, const Finish& finish) {
  std::vector<int> steps(space.rank(), 1);
  steps[schedule.rows] = schedule.tile_rows;
  steps[schedule.columns] = schedule.tile_columns;
  steps[schedule.depth] = schedule.depth_step;
  const int shared = schedule.threads > 1 ? static_cast<int>(schedule.cuts.size()) : 0;
  for_each_piece(space.region(steps), schedule.cuts, shared, [&](const Region& piece) {
    for_each_block(Block(space.rank(), schedule.lane_axis), pick(piece, schedule.batches),
                   [&](const Block& batch) { BlockProgram(space, schedule, piece, batch).run(finish); });
  });
}

int64_t contract_workspace(const Space& space, const ContractSchedule& schedule) {
  const bool one_stage =
      space[schedule.depth].extent.known().value_or(schedule.depth_block + 1) <= schedule.depth_block;
  return packed_bytes(schedule) + (one_stage ? 0 : schedule.row_block * schedule.column_block * word);
}

}  // namespace kiln::ops
