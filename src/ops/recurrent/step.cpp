#include "ops/recurrent/step.hpp"

#include <numeric>

#include "ops/families/contract.hpp"
#include "ops/families/spread.hpp"
#include "tile/fold.hpp"

namespace kiln::ops::recurrent {
namespace {

using namespace tile;

enum StepAxis : uint8_t { gate_axis, sample_axis, unit_axis, depth_axis };

/// Whether a GPU's step is bound by reading the weights and by launches, so that a product's usual kernels gain
/// nothing.
bool is_thin(const Target& target, int64_t batch, DataType type) {
  const bool has_tensor_cores = type != f32 && !target.dots.empty();
  return target.is_gpu() && batch <= (has_tensor_cores ? 8 : 32);
}

struct StepKernels {
  /// A thread runs the cells on each block that it has just made, while that is in its cache.
  void add_on_cpu(const Size& turn) {
    const Target& target = s.target();
    const Placed sums = reserve_sums();
    space.add_tensor(slot::dst, sums.tensor, std::array<int, 3>{gate_axis, sample_axis, unit_axis});
    space.move_tensors({{slot::src, rows.home}, {slot::weights, weights.home}, {slot::dst, sums.home}});
    const ContractForm form =
        why_not_contract(space, {}, ContractForm::direct, target).empty() ? ContractForm::direct : ContractForm::packed;
    const ContractSchedule schedule = schedule_contract(space, {}, form, target, s.thread_limit(), 0, true);
    // A cell is one long chain of latencies, so several vectors go through it together. Blocks are whole tiles.
    const int width =
        std::gcd(schedule.columns == unit_axis ? schedule.tile_columns : 0, target.lanes * target.vector_registers / 8);
    const auto program = [&] {
      contract_program(
          space, schedule, [](const Tile& sum, const Block&) { return sum; },
          [&](const Region& piece) { run_cells(piece, sums, width); }, turn.index());
    };
    // Stealing would move weights from one core's cache to another's.
    s.launch({"step", schedule.threads, program}, contract_workspace(space, schedule),
             schedule.prefetches_columns ? schedule.groups_per_thread : 1);
  }

  /// A warp takes one unit of a few samples. Its lanes lie along the depth, and the sums never leave its registers.
  void add_thin() {
    const Target& target = s.target();
    Spread lanes(target);
    lanes.add(depth_axis, space[depth_axis].extent, 4);
    const int gates = static_cast<int>(weights.dims()[0]);
    const int unit = lanes.layout().unit(depth_axis);
    const std::vector steps{gates, at_most(gates > 2 ? 4 : 8, rows.dims()[0]), 1, units_of(space, depth_axis, unit, 4)};
    const std::vector<Cut> cuts = cut_into_blocks(std::array<int, 2>{unit_axis, sample_axis}, steps);
    const auto run_piece = [&](const Region& piece) {
      const Block at =
          masked_block(Block(space.rank(), TileLayout()), std::array{piece[sample_axis], piece[unit_axis]});
      const auto add_products = [&](const Tile& total, const Block& part) {
        return fma(view_of(rows, {sample_axis, depth_axis}).load(part),
                   view_of(weights, {gate_axis, depth_axis, unit_axis}).load(part), total);
      };
      const Block all_gates = at.with(gate_axis, Range::whole(0, gates)).with_spread(lanes.layout());
      const Tile sums =
          reduce(Reducer::sum, accumulate({}, all_gates, {&piece[depth_axis], 1}, add_products), depth_axis);
      cell(Cells(at, [&](int gate) { return sums.slice(gate_axis, gate); }));
    };
    s.launch(
        {"step", groups_for(space, cuts, target), [&] { for_each_piece(space.region(steps), cuts, 2, run_piece); }});
  }

  void add_product_and_cells() {
    const Target& target = s.target();
    const Placed sums = reserve_sums();
    s.multiply(rows.with_axes(0), weights, sums);
    const std::vector steps{1, 1, target.lanes, 1};
    const std::vector<Cut> cuts = cut_into_blocks(std::array<int, 2>{sample_axis, unit_axis}, steps);
    const auto run_piece = [&](const Region& piece) { run_cells(piece, sums, target.lanes); };
    s.launch(
        {"cells", groups_for(space, cuts, target), [&] { for_each_piece(space.region(steps), cuts, 2, run_piece); }});
  }

  Placed reserve_sums() { return s.reserve({f32, {weights.dims()[0], rows.dims()[0], weights.dims()[2]}}); }

  void run_cells(const Region& piece, const Placed& sums, int width) const {
    const std::array sweeps{piece[sample_axis].with_step(1), piece[unit_axis].with_step(width)};
    for_each_block(Block(space.rank(), unit_axis), sweeps, [&](const Block& at) {
      cell(Cells(at, [&](int gate) { return view_of(sums[gate], {sample_axis, unit_axis}).load(at); }));
    });
  }

  Sequence& s;
  const Placed& rows;
  const Placed& weights;
  const std::function<void(const Cells&)>& cell;
  Space space;
};

}  // namespace

Tile Cells::operator()(const Placed& tensor) const {
  const auto if_it_varies = [&](int dim, int axis) { return tensor.dims()[dim] > 1 ? axis : no_axis; };
  return view_of(tensor, {if_it_varies(0, sample_axis), if_it_varies(1, unit_axis)}).load(at_);
}

void Cells::store(const Placed& tensor, const Tile& value) const {
  view_of(tensor, {sample_axis, unit_axis}).store(at_, value);
}

void add_step(Sequence sequence, const Placed& rows, const Placed& weights, const Size& turn,
              const std::function<void(const Cells&)>& cell) {
  StepKernels step{sequence, rows, weights, cell};
  Space& space = step.space;
  space.add_axis(weights.dims()[0]);
  space.add_axis(rows.dims()[0], false, 'm');
  space.add_axis(weights.dims()[2], false, 'n');
  space.add_axis(rows.dims()[1], true, 'k');
  space.add_tensor(slot::src, rows.tensor, std::array<int, 2>{sample_axis, depth_axis});
  space.add_tensor(slot::weights, weights.tensor, std::array<int, 3>{gate_axis, depth_axis, unit_axis});
  if (!sequence.target().is_gpu()) return step.add_on_cpu(turn);
  is_thin(sequence.target(), rows.dims()[0], rows.tensor.type) ? step.add_thin() : step.add_product_and_cells();
}

Layout layout_for_steps(const Sequence& sequence, const Tensor& weights, const Tensor& src) {
  if (!is_thin(sequence.target(), src.dims[1], src.type)) return sequence.packed_layout(src.type, weights);
  return Layout::blocked(swapped_axes(weights.rank(), weights.rank() - 2, weights.rank() - 1));
}

Placed packed_for_steps(Sequence& sequence, const Placed& weights, const Tensor& src) {
  const Tensor wanted{weights.tensor.type, weights.dims(), layout_for_steps(sequence, weights.tensor, src)};
  const bool has_it = wanted.layout.blocks().empty()
                          ? !weights.has_blocks() && weights.strides() == Placed{wanted}.strides()
                          : weights.tensor == wanted;
  return sequence.copy_unless(has_it, weights, wanted.layout);
}

}  // namespace kiln::ops::recurrent
