#include "ops/families/contract.hpp"

#include "ops/families/contract_stage.hpp"

namespace kiln::ops {

using namespace tile;

void contract_program(const Space& space, const ContractSchedule& schedule, const Finish& finish) {
  std::vector<int> steps(space.rank(), 1);
  steps[schedule.rows] = schedule.tile_rows;
  steps[schedule.columns] = schedule.tile_columns;
  const int shared = schedule.threads > 1 ? static_cast<int>(schedule.cuts.size()) : 0;
  const auto program = [&] {
    for_each_piece(space.region(steps), schedule.cuts, shared, [&](const Region& piece) {
      for_each_block(Block(space.rank(), schedule.lane_axis), pick(piece, schedule.batches), [&](const Block& batch) {
        const Index stages = piece[schedule.depth].pieces(schedule.depth_block * schedule.arithmetic.depth());
        loop(stages, [&](const Index& stage) { Stage(space, schedule, finish, piece, batch, stage, stages).run(); });
      });
    });
  };
  schedule.arithmetic.on_matrices ? with_matrices(program) : program();
}

int64_t contract_workspace(const Space& space, const ContractSchedule& schedule) {
  const int64_t deepest = schedule.depth_block * schedule.arithmetic.depth();
  const bool one_stage = space[schedule.depth].extent.known().value_or(deepest + 1) <= deepest;
  return Workspace(schedule).totals +
         (one_stage ? 0 : schedule.row_block * schedule.column_block * step_bytes * schedule.arithmetic.words());
}

}  // namespace kiln::ops
