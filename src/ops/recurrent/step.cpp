// One step's product, and the cells that follow it.
#include "ops/families/contract.hpp"
#include "ops/families/spread.hpp"
#include "ops/recurrent/problem.hpp"

namespace kiln::ops::recurrent {
namespace {

using namespace tile;

enum StepAxis : uint8_t { gate_axis, sample_axis, unit_axis, depth_axis };

View cells_of(const Placed& tensor) {
  return view_of(tensor,
                 {tensor.dims()[0] > 1 ? int{sample_axis} : no_axis, tensor.dims()[1] > 1 ? int{unit_axis} : no_axis});
}

}  // namespace

Tile Cells::operator()(const Placed& tensor) const { return cells_of(tensor).load(at_); }

void Cells::store(const Placed& tensor, const Tile& value) const {
  view_of(tensor, {sample_axis, unit_axis}).store(at_, value);
}

void add_step(Sequence s, const Placed& rows, const Placed& weights,
              const std::function<void(const Cells&, const Placed& sums)>& cell) {
  const Target& target = s.target();
  const Placed sums = s.reserve({f32, {weights.dims()[0], rows.dims()[0], weights.dims()[2]}});
  Space space;
  space.add_axis(sums.dims()[0]);
  space.add_axis(sums.dims()[1], false, 'm');
  space.add_axis(sums.dims()[2], false, 'n');
  space.add_axis(rows.dims()[1], true, 'k');
  const auto run_cells = [&](const Region& piece) {
    const std::array sweeps{piece[sample_axis].with_step(1), piece[unit_axis].with_step(target.lanes)};
    for_each_block(Block(space.rank(), unit_axis), sweeps, [&](const Block& at) { cell(Cells(at), sums); });
  };

  if (target.is_gpu()) {
    s.multiply(rows.with_axes(0), weights, sums);
    const std::vector steps{1, 1, target.lanes, 1};
    const std::vector<Cut> cuts = cut_into_blocks(std::array<int, 2>{sample_axis, unit_axis}, steps);
    return s.launch(
        {"cells", groups_for(space, cuts, target), [&] { for_each_piece(space.region(steps), cuts, 2, run_cells); }});
  }
  space.add_tensor(slot::src, rows.tensor, std::array<int, 2>{sample_axis, depth_axis});
  space.add_tensor(slot::weights, weights.tensor, std::array<int, 3>{gate_axis, depth_axis, unit_axis});
  space.add_tensor(slot::dst, sums.tensor, std::array<int, 3>{gate_axis, sample_axis, unit_axis});
  space.move_tensors({{slot::src, rows.home}, {slot::weights, weights.home}, {slot::dst, sums.home}});
  const ContractForm form =
      why_not_contract(space, {}, ContractForm::direct, target).empty() ? ContractForm::direct : ContractForm::packed;
  const ContractSchedule schedule = schedule_contract(space, {}, form, target, s.thread_limit(), 0, true);
  s.launch({"step", schedule.threads,
            [&] { contract_program(space, schedule, [](const Tile& sum, const Block&) { return sum; }, run_cells); }},
           contract_workspace(space, schedule), schedule.groups_per_thread);
}

Placed packed_for_steps(Sequence& s, const Placed& weights, DataType rows) {
  return s.copy_unless(false, weights, s.packed_layout(rows, weights.tensor));
}

}  // namespace kiln::ops::recurrent
