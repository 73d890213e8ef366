#include "ops/families/contract_gpu.hpp"

#include <algorithm>
#include <bit>

#include "core/arithmetic.hpp"

#include "ops/families/spread.hpp"
#include "runtime/plan_state.hpp"
#include "tile/convert.hpp"
#include "tile/fold.hpp"
#include "tile/tensor_cores.hpp"

namespace kiln::ops {

using namespace tile;

namespace {

int groups_of(const WarpContractSchedule& s, const Space& space, const Target& target) {
  return groups_for(space, cut_into_blocks(s.order, s.steps), target);
}

/// One operand is thin, and the other is long and contiguous along the depth.
bool suits_lanes_along_depth(const Space& space, const Target& target) {
  const auto [m, n, k] = dot_axes(space);
  const int large = space.length(m) < space.length(n) ? slot::weights : slot::src;
  return std::min(space.length(m), space.length(n)) <= 16 && space.is_contiguous(large, k) && !space.has_padding() &&
         space.extent(k) >= 4 * int64_t{target.lanes};
}

/// Each element of a run has a sum of its own, so the more lines the thin operand has, the shorter the runs.
void shape_along_depth(WarpContractSchedule& s, const Space& space, const Target& target) {
  const auto [m, n, k] = s.axes;
  const bool has_few_rows = space.length(m) < space.length(n);
  const int thin = has_few_rows ? m : n;
  const int wide = has_few_rows ? n : m;
  constexpr int most_sums = 128;
  s.steps[thin] = units_of(space, thin, 1, 16);
  s.steps[wide] = units_of(space, wide, 1, s.steps[thin] <= 2 ? 4 : 8);
  const int run = std::min<int>(widest_aligned_run(space, has_few_rows ? slot::weights : slot::src, k),
                                std::bit_floor<unsigned>(most_sums / s.steps[m] / s.steps[n]));
  Spread lanes(target);
  lanes.add(k, space[k].extent, run);
  s.spread = lanes.layout();
  s.steps[k] = units_of(space, k, s.spread.unit(k), std::clamp(96 / (s.steps[m] + s.steps[n]) / run, 1, 4));
}

void shape_along_results(WarpContractSchedule& s, const Space& space, const Target& target) {
  const bool on_tensor_cores = s.arithmetic.tensor_cores != nullptr;
  const auto [m, n, k] = s.axes;
  Spread lanes(target);
  const int run = std::min(4, widest_run(space, slot::weights, n));
  lanes.add(n, space[n].padded, run, space.length(m) >= 4 ? 8 : target.lanes);
  lanes.add(m, space[m].padded, std::min(4, widest_run(space, slot::src, m)));
  s.spread = on_tensor_cores ? tensor_core_spread(s.axes) : lanes.layout();

  // The largest tile takes half of each lane's registers. It shrinks until there is a warp for every scheduler.
  const int longest_side = s.arithmetic.scales_sums || s.arithmetic.words() > 1 ? 32 : 64;
  for (const int axis : {m, n}) {
    const int most = s.spread.factor(axis, Place::lane).extent * 16;
    s.steps[axis] =
        units_of(space, axis, s.spread.unit(axis), std::max(1, std::min(longest_side, most) / s.spread.unit(axis)));
  }
  const auto can_halve = [&](int axis) { return s.steps[axis] > 16 && s.steps[axis] % (2 * s.spread.unit(axis)) == 0; };
  while (groups_of(s, space, target) < 4 * target.processors && (can_halve(m) || can_halve(n))) {
    s.steps[can_halve(n) && (s.steps[n] >= s.steps[m] || !can_halve(m)) ? n : m] /= 2;
  }
  // The registers that a small tile leaves free hold more of the depth, which keeps more loads in flight.
  const int held =
      s.steps[m] / s.spread.factor(m, Place::lane).extent + s.steps[n] / s.spread.factor(n, Place::lane).extent;
  const bool converts = !GpuFeed(space, slot::src, s.arithmetic).is_stored_as_factors() ||
                        !GpuFeed(space, slot::weights, s.arithmetic).is_stored_as_factors();
  s.steps[k] = on_tensor_cores ? fragment_depth(*s.arithmetic.tensor_cores) *
                                     std::clamp((converts ? 64 : 192) / (s.steps[m] + s.steps[n]), 1, 8)
                               : std::max(widest_run(space, slot::src, k), held <= 8 ? 8 : 4);
  if (s.arithmetic.scales_sums) s.steps[k] = scaled_depth;
}

}  // namespace

WarpContractSchedule schedule_warp_contract(const Space& space, const GpuArithmetic& arithmetic, const Target& target) {
  WarpContractSchedule s{.arithmetic = arithmetic,
                         .axes = dot_axes(space),
                         .steps = std::vector(space.rank(), 1),
                         .order = space.axes_by_stride(slot::dst, false)};
  std::erase_if(s.order, [&](int axis) { return space[axis].name != 0; });
  s.order.insert(s.order.end(), {s.axes.rows, s.axes.columns});
  if (arithmetic.tensor_cores == nullptr && suits_lanes_along_depth(space, target)) {
    shape_along_depth(s, space, target);
  } else {
    shape_along_results(s, space, target);
  }
  s.groups = groups_of(s, space, target);
  // Each turn waits for its loads, and a processor holds about 16 such warps.
  const int64_t turns = ceil_div(space.extent(s.axes.depth), s.steps[s.axes.depth]);
  s.cycles = 1500.0 * static_cast<double>(turns) * std::max(1.0, s.groups / (16.0 * target.processors));
  return s;
}

void warp_contract_program(const Space& space, const WarpContractSchedule& schedule, const Finish& finish) {
  const GpuArithmetic& arithmetic = schedule.arithmetic;
  const DotOperand src = [feed = GpuFeed(space, slot::src, arithmetic)](const Block& at) { return feed.load(at); };
  const DotOperand weights = [feed = GpuFeed(space, slot::weights, arithmetic)](const Block& at) {
    return feed.load(at);
  };
  // Each tail of a run-time depth would be another copy of a large body, so there masks serve all tails.
  const Index length = space[schedule.axes.depth].extent.index();
  const bool is_masked = arithmetic.tensor_cores != nullptr && !length.constant() && !space.has_padding();
  const auto add_products = [&](const Tile& total, Block at) {
    if (const Range range = at[schedule.axes.depth]; is_masked)
      at = at.with(schedule.axes.depth, Range::clipped(range.origin, range.size, length, 0));
    if (arithmetic.tensor_cores == nullptr) return dot(total, src, weights, at, schedule.axes);
    return add_stretch(space, arithmetic, total, at, [&](const Tile& sums) {
      return dot_on_tensor_cores(sums, src, weights, at, schedule.axes, *arithmetic.tensor_cores);
    });
  };
  const std::vector<Cut> cuts = cut_into_blocks(schedule.order, schedule.steps);
  for_each_piece(space.region(schedule.steps), cuts, static_cast<int>(cuts.size()), [&](const Region& piece) {
    Sweep depth = piece[schedule.axes.depth];
    if (is_masked) {
      depth.end = depth.extent = depth.padded = ceil_div(length, depth.step) * depth.step;
      depth.multiple = depth.step;
    }
    const auto multiply = [&](const Block& tile) {
      const Tile sums = accumulate({.type = arithmetic.sums, .grain = depth.step}, tile.with_spread(schedule.spread),
                                   {&depth, 1}, add_products);
      space.view(slot::dst).store(tile, map(reduce(Reducer::sum, sums, depth.axis), tile, finish));
    };
    const Block first(space.rank(), schedule.spread.without(depth.axis));
    const std::vector<Sweep> results = pick(piece, schedule.order);
    is_masked || schedule.spread.unit(depth.axis) > 1 ? multiply(masked_block(first, results))
                                                      : for_each_block(first, results, multiply);
  });
}

}  // namespace kiln::ops
