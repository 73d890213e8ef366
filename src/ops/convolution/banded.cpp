// Any convolution on a CPU, as a contraction whose depth is repeated for each tap.

#include <algorithm>

#include "core/arithmetic.hpp"
#include "kiln/tile/control.hpp"
#include "ops/common/run_time_dims.hpp"
#include "ops/convolution/problem.hpp"
#include "ops/families/band_schedule.hpp"
#include "ops/families/contract.hpp"
#include "ops/matmul/steps.hpp"

namespace kiln::ops::convolution {
namespace {

using namespace tile;

/// Fewer leave a tile too few sums to hide the latency of its products.
constexpr int64_t usual_tile_rows = 6;

/// The last is for the rows, and the one before for their tiers: the fastest that have several outputs, unless rows
/// would be too short for a tile. Where an image has too few of those, the batch stands in.
std::vector<BandAxis> band_axes(const Problem& problem) {
  std::vector<BandAxis> axes;
  for (int which = 0; which < problem.spatial_axes(); ++which)
    axes.push_back({problem.slides[which], Problem::output_axis(which), problem.tap_axis(which)});
  const auto length = [&](const BandAxis& a) {
    return ceil_div(a.slide.output, problem.convolution.transposed ? a.slide.stride : 1);
  };
  const auto others = std::ranges::stable_partition(axes, [&](const BandAxis& a) { return length(a) <= 1; });
  const auto longest = std::ranges::max_element(axes, {}, length);
  if (length(axes.back()) < usual_tile_rows && length(*longest) >= 2 * length(axes.back()))
    std::rotate(longest, longest + 1, axes.end());
  if (others.empty() || (others.size() == 1 && axes.back().slide.output < 64))
    axes.insert(others.begin(), {.axis = axis::batch});
  return axes;
}

/// Each phase of a deconvolution's outputs is a convolution with a stride of 1, over some of the taps.
void add_phases(Space& space, std::span<BandAxis> axes) {
  for (BandAxis& a : axes) {
    if (a.tap_axis == no_axis) continue;
    const int64_t stride = a.slide.stride;
    a.phase_axis = space.add_axis(std::min(stride, a.slide.output));
    space.narrow(a.axis, 0, ceil_div(a.slide.output, stride));
    if (stride == 1) continue;
    for (const int slot : Problem::result_slots(space)) space.tie(slot, {a.axis, stride, a.phase_axis, 1});
  }
}

/// The padding of a band of narrow integers holds their zero point, so that must be one number of their type.
enum class ZeroPoint : uint8_t { fits, may_fit, varies };

ZeroPoint zero_point_of(const Problem& problem, const Space& space) {
  const bool pads = problem.convolution.transposed || std::ranges::any_of(problem.slides, &Slide::leaves_input);
  if (!pads || !space.has(slot::src_zero_points)) return ZeroPoint::fits;
  if (!space.operand(slot::src_zero_points).digits.empty()) return ZeroPoint::varies;
  return space.type(slot::src_zero_points) == space.type(slot::src) ? ZeroPoint::fits : ZeroPoint::may_fit;
}

void add_contraction(Plan::State& plan, const Problem& problem, const Target& target) {
  const Convolution& c = problem.convolution;
  std::vector<BandAxis> axes = band_axes(problem);
  Space space = problem.space(axes.back().axis);
  if (c.transposed) add_phases(space, axes);

  const std::vector<Arithmetic> ranked = band_arithmetics(space, axes, c.numerics, target);
  const ZeroPoint zero_point = ranked.front().corrects_sums() ? zero_point_of(problem, space) : ZeroPoint::fits;
  const ContractSchedule best =
      schedule_band(space, axes, zero_point == ZeroPoint::varies ? ranked.back() : ranked.front(), target,
                    problem.thread_limit, problem.deterministic);
  const Finish finish = finish_of(space, c.post_ops);
  const auto trace_with = [&](const ContractSchedule& schedule) {
    plan.workspace_bytes = std::max(plan.workspace_bytes, contract_workspace(space, schedule));
    contract_program(space, schedule, finish);
  };
  const auto program = [&] {
    if (zero_point != ZeroPoint::may_fit) return trace_with(best);
    // This branch is seldom taken, so its code is kept short.
    Target small = target;
    small.vector_registers = 8;
    ContractSchedule wide = schedule_band(space, axes, ranked.back(), small, best.threads, true);
    wide.threads = best.threads;
    wide.band.copies_by_lanes = false;
    const Tile number = Multiplicand(space, slot::src).zero_points(Block(space.rank(), no_axis));
    if_(saturate(number, c.src.type) == number, [&] { trace_with(best); }, [&] { trace_with(wide); });
  };
  plan.launches.push_back(make_launch(plan, target, {"banded", best.threads, program}));
  plan.launches.back().groups_per_thread = best.groups_per_thread;
}

Layout layout_for_banded(const Problem& problem, const Target& target) {
  const Convolution& c = problem.convolution;
  return problem.weights_layout(
      band_weights_blocks(c.src.type, c.weights.type, problem.outputs, problem.inputs, target));
}

/// Where a filter's taps are neighbours, a panel of one tap would be gathered number by number. A reorder of all the
/// taps at once is several times faster.
void add_banded(Plan::State& plan, const Problem& problem, const Target& target) {
  Problem own = problem;
  Tensor& weights = own.convolution.weights;
  const bool has_taps_in_order = problem.taps() > 1 && weights.layout.blocks().empty() &&
                                 fastest_dimension(weights) >= weights.rank() - problem.spatial_axes();
  if (has_taps_in_order && problem.inputs > 0) {
    const Placed given{weights, own.homes.try_emplace(slot::weights, Space::Home{slot::weights}).first->second};
    weights.layout = layout_for_banded(problem, target);
    own.homes[slot::weights] = reserve_scratch(plan, weights, Role::weights);
    matmul::Steps{&target, problem.thread_limit}.copy(given, {weights, own.homes[slot::weights]}, Role::weights)(plan);
  }
  add_contraction(plan, own, target);
}

}  // namespace

const Kernel banded{"banded", [](const Problem&, const Target&) { return std::string(); }, layout_for_banded,
                    add_banded};

}  // namespace kiln::ops::convolution
