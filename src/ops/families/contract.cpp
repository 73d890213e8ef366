#include "ops/families/contract.hpp"

#include "ops/families/contract_stage.hpp"

namespace kiln::ops {

using namespace tile;

namespace {

/// Each thread has the same blocks at every turn.
void walk_to_and_fro(const Region& all, const ContractSchedule& s, const Index& turn,
                     const std::function<void(const Region&)>& body) {
  const Index down = all[s.rows].pieces(s.row_block);
  const Index total = down * all[s.columns].pieces(s.column_block);
  const Index first = total * group() / groups();
  const Index end = total * (group() + 1) / groups();
  loop(end - first, [&](const Index& done) {
    const Index which = select(turn % 2 == 0, first + done, end - 1 - done);
    Region piece = all;
    piece[s.rows] = all[s.rows].piece(which % down, s.row_block);
    piece[s.columns] = all[s.columns].piece(which / down, s.column_block);
    body(piece);
  });
}

}  // namespace

void contract_program(const Space& space, const ContractSchedule& schedule, const Finish& finish,
                      const std::function<void(const Region&)>& afterwards, const Index& turn) {
  const ContractSchedule& s = schedule;
  Region all = space.region(std::vector(space.rank(), 1));
  all.push_back(Sweep::whole(space.rank(), 1, 1));
  all[s.rows].step = s.tile_rows;
  all[s.columns].step = s.tile_columns;
  const auto run_batch = [&](const Region& piece, const Block& batch) {
    const Band band(s.band, piece, batch);
    band.with_outputs([&](const Region& outputs) {
      const Index stages = piece[s.depth].pieces(s.depth_block * s.arithmetic.depth());
      loop(stages, [&](const Index& stage) { Stage(space, s, finish, outputs, batch, band, stage, stages).run(); });
    });
  };
  const auto run_piece = [&](const Region& piece) {
    for_each_block(Block(space.rank() + 1, s.lane_axis), pick(piece, s.batches),
                   [&](const Block& batch) { run_batch(piece, batch); });
    if (afterwards) afterwards(piece);
  };
  const auto program = [&] {
    // Prefetching supposes that the next block is the next in memory.
    if (!turn.is(0) && s.joins_batches && !s.prefetches_columns) return walk_to_and_fro(all, s, turn, run_piece);
    for_each_piece(all, s.cuts, s.threads > 1 ? static_cast<int>(s.cuts.size()) : 0, run_piece);
  };
  s.arithmetic.on_matrices ? with_matrices(program, s.tile_rows / most_squares, s.depth_step * s.band.taps_per_turn)
                           : program();
}

int64_t contract_workspace(const Space& space, const ContractSchedule& schedule) {
  const ContractSchedule& s = schedule;
  const int64_t deepest = s.depth_block * s.arithmetic.depth();
  const bool one_stage = space[s.depth].extent.known().value_or(deepest + 1) <= deepest;
  // Matrix registers keep whole tiles there.
  const int64_t rows = s.count_tiles() * (s.arithmetic.on_matrices ? most_squares * ir::matrix_side : s.tile_rows);
  return Workspace(s).totals + (one_stage ? 0 : rows * s.column_block * step_bytes * s.arithmetic.words());
}

}  // namespace kiln::ops
