#include "ops/families/contract_gpu.hpp"

#include <algorithm>

#include "core/arithmetic.hpp"
#include "core/check.hpp"
#include "ops/families/spread.hpp"
#include "runtime/plan_state.hpp"
#include "tile/fold.hpp"

namespace kiln::ops {

using namespace tile;

std::string why_not_tensor_cores(const Space& space, const Target& target) {
  const DataType type = space.type(slot::src);
  if (find_dot(target, type, space.type(slot::weights))->depth > 1) return "";
  return fmt::format("{} has no tensor-core instruction for {}", target.name, name_of(type));
}

WarpContractSchedule schedule_warp_contract(const Space& space, bool on_tensor_cores, const Target& target) {
  WarpContractSchedule s{.axes = {space.axis_named('m'), space.axis_named('n'), space.axis_named('k')},
                         .order = space.axes_by_stride(slot::dst, false)};
  const auto [m, n, k] = s.axes;
  std::erase_if(s.order, [&](int axis) { return space[axis].name != 0; });
  s.order.insert(s.order.end(), {m, n});

  Spread lanes(target);
  const int run = std::min(4, widest_run(space, slot::weights, n));
  lanes.add(n, space[n].padded, run, space.length(m) >= 4 ? 8 : target.lanes);
  lanes.add(m, space[m].padded, std::min(4, widest_run(space, slot::src, m)));
  s.spread = on_tensor_cores ? tensor_core_spread(s.axes) : lanes.layout();

  // The largest tile takes half of each lane's registers. It shrinks until there is a warp for every scheduler.
  constexpr int longest_side = 64;
  s.steps.assign(space.rank(), 1);
  for (const int axis : {m, n}) {
    const int most = s.spread.factor(axis, Place::lane).extent * 16;
    s.steps[axis] =
        units_of(space, axis, s.spread.unit(axis), std::max(1, std::min(longest_side, most) / s.spread.unit(axis)));
  }
  const auto groups = [&] { return groups_for(space, cut_into_blocks(s.order, s.steps), target); };
  const auto can_halve = [&](int axis) { return s.steps[axis] > 16 && s.steps[axis] % (2 * s.spread.unit(axis)) == 0; };
  while (groups() < 4 * target.processors && (can_halve(m) || can_halve(n))) {
    s.steps[can_halve(n) && (s.steps[n] >= s.steps[m] || !can_halve(m)) ? n : m] /= 2;
  }
  s.groups = groups();
  // The registers that a small tile leaves free hold more of the depth, which keeps more loads in flight.
  s.steps[k] =
      on_tensor_cores ? 32 * std::clamp(192 / (s.steps[m] + s.steps[n]), 1, 8) : widest_run(space, slot::src, k);
  s.steps[k] = std::max(s.steps[k], 4);
  return s;
}

void warp_contract_program(const Space& space, const WarpContractSchedule& schedule,
                           const std::function<Tile(const Tile&, const Block&)>& finish) {
  const View src = space.view(slot::src);
  const View weights = space.view(slot::weights);
  const std::vector<Cut> cuts = cut_into_blocks(schedule.order, schedule.steps);
  for_each_piece(space.region(schedule.steps), cuts, static_cast<int>(cuts.size()), [&](const Region& piece) {
    const Sweep& depth = piece[schedule.axes.depth];
    for_each_block(Block(space.rank(), schedule.spread), pick(piece, schedule.order), [&](const Block& tile) {
      const Tile sums = accumulate({.grain = depth.step}, tile, {&depth, 1}, [&](const Tile& total, const Block& at) {
        return dot(total, src, weights, at, schedule.axes);
      });
      space.view(slot::dst).store(tile, map(sums, tile, finish));
    });
  });
}

}  // namespace kiln::ops
