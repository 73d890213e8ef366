#include "ops/matmul/steps.hpp"

#include <algorithm>
#include <cfloat>
#include <climits>
#include <cmath>
#include <limits>
#include <utility>

#include "core/arithmetic.hpp"
#include "kiln/tile/cast.hpp"
#include "kiln/tile/control.hpp"
#include "ops/common/coefficients.hpp"
#include "ops/common/run_time_dims.hpp"
#include "ops/common/threads.hpp"
#include "ops/families/map.hpp"
#include "ops/families/reduce.hpp"
#include "ops/families/spread.hpp"

namespace kiln::ops::matmul {
namespace {

using namespace tile;

void add_placed(Space& space, int slot, const Placed& placed, const Dims& groups = {}) {
  space.add_tensor(slot, placed.tensor, first_axes(placed.tensor.rank()), {}, groups);
  space.move_tensor(slot, placed.home);
}

Space space_over(const Tensor& tensor, Role role) {
  Space space;
  for (const Size& extent : extents_of(tensor, role)) space.add_axis(extent);
  return space;
}

/// A call's threads are chosen for its product. With run-time dimensions the last launch may have far less to do, so
/// this gives it a twin that stays on the calling thread.
void keep_small_calls_serial(Plan::State& plan, const Tensor& tensor, Role role) {
  constexpr int64_t few = 1 << 15;
  const ir::Product size = count_of(tensor, role);
  if (plan.device.kind() != Device::Kind::cpu || size.slots.empty() || plan.launches.back().threads == 1) return;
  Launch serial = plan.launches.back();
  plan.launches.back().only_for = {size, few + 1, std::numeric_limits<int64_t>::max()};
  serial.threads = 1;
  serial.only_for = {size, 0, few};
  plan.launches.push_back(std::move(serial));
}

/// With no `element`, it moves bits between tensors of one type.
void add_map(Plan::State& plan, std::string_view name, const Space& space, const Finish& element, const Steps& steps) {
  const auto schedule_for = why_not_transpose(space).empty() ? schedule_transpose : schedule_copy;
  const MapSchedule schedule = schedule_for(space, *steps.target, steps.thread_limit);
  const auto program = [&] {
    const View src = space.view(slot::src);
    const View dst = space.view(slot::dst);
    if (element) return map_program(space, schedule, src, dst, element);
    map_program(space, schedule, src.bits(), dst.bits(), [](const Tile& x, const Block&) { return x; });
  };
  plan.launches.push_back(make_launch(plan, *steps.target, {name, schedule.threads, program}));
}

void simplify_for_map(Space& space, const Steps& steps) {
  if (steps.rows) space.narrow(0, 0, *steps.rows);
  space.simplify();
  if (space.rank() == 0) space.add_axis(1);
}

// As integers, magnitudes keep their order, and NaN is above them all.
Tile magnitude_bits(const Tile& x) { return bitcast(to_float(x)) & 0x7fffffff; }
Tile from_magnitude_bits(const Tile& bits) { return bitcast(max(bits, 0)); }

/// Each group takes a row at a time, so the second pass finds it in the cache. If the depth is cut too, each piece
/// finds the whole row's scale for itself.
void quantize_rows_program(const Space& space, std::span<const Cut> cuts, const TileLayout& spread, int step) {
  const int depth = space.axis_named('k');
  std::vector<int> steps(space.rank(), 1);
  steps[depth] = step;
  const Region all = space.region(steps);
  const View src = space.view(slot::src);
  const View dst = space.view(slot::dst);
  for_each_piece(all, cuts, static_cast<int>(cuts.size()), [&](const Region& piece) {
    Block row(space.rank(), spread);
    for (const int axis : space.axes_by_stride(slot::dst, false)) row = row.with(axis, {.origin = piece[axis].begin});
    const Tile lanes = fold({Reducer::maximum, Type::s32}, row, {&all[depth], 1},
                            [&](const Block& at) { return magnitude_bits(src.load(at)); });
    const Tile largest = from_magnitude_bits(reduce(Reducer::maximum, lanes, depth));
    // The bound keeps a row of zeros from being divided by 0.
    const Tile scale = max(largest / largest_value(dst.type()), FLT_MIN);
    if_(piece[depth].begin == 0,
        [&] { space.view(slot::src_scales).store(row.with_spread(spread.without(depth)), scale); });
    for_each_block(row, piece[depth], [&](const Block& at) { dst.store(at, to_float(src.load(at)) / scale); });
  });
}

/// Enough loads in flight for a lane, or registers for a core.
constexpr int row_units = 4;

std::vector<Cut> cut_into_rows(const Space& space) {
  return cut_into_blocks(space.axes_by_stride(slot::dst, false), std::vector(space.rank(), 1));
}

Launch quantize_on_cpu(const Plan::State& plan, const Space& space, const Target& target, int thread_limit) {
  const int depth = space.axis_named('k');
  const int64_t rows = space.volume(space.axes_by_stride(slot::dst, false));
  // A vector division is the limit, at under a cycle for each element.
  const int worth = threads_for(static_cast<double>(rows) * static_cast<double>(space.extent(depth)) / 2, thread_limit);
  const int threads = space.is_known() ? static_cast<int>(std::min<int64_t>(worth, rows)) : thread_limit;
  const TileLayout spread = TileLayout().with_lanes(depth, target.lanes);
  const auto program = [&] { quantize_rows_program(space, cut_into_rows(space), spread, row_units * target.lanes); };
  return make_launch(plan, target, {"quantize_rows", threads, program});
}

/// One warp would take longer over a row than a GPU takes to multiply it. So where rows are few, several share each.
void add_quantize_on_gpu(Plan::State& plan, const Space& space, const ir::Product& rows, const Target& target) {
  const int depth = space.axis_named('k');
  Spread lanes(target);
  lanes.add(depth, space[depth].extent, widest_aligned_run(space, slot::src, depth));
  const int step = row_units * lanes.layout().unit(depth);
  const auto add = [&](int64_t sharing, int64_t least, int64_t most) {
    if (rows.slots.empty() && (rows.factor < least || rows.factor > most)) return;
    std::vector<Cut> cuts = cut_into_rows(space);
    if (sharing > 1) cuts.push_back({depth, round_up(ceil_div(space.extent(depth), sharing), step)});
    const int64_t groups = std::min<int64_t>(groups_for(space, cuts, target), sharing > 1 ? sharing * most : INT_MAX);
    const auto program = [&] { quantize_rows_program(space, cuts, lanes.layout(), step); };
    plan.launches.push_back(make_launch(plan, target, {"quantize_rows", static_cast<int>(groups), program}));
    plan.launches.back().only_for = {rows, least, most};
  };
  const int64_t few = space.extent(depth) > step ? target.processors : 0;
  if (few > 0) add(8, 1, few);
  add(1, few + 1, std::numeric_limits<int64_t>::max());
}

/// The distance from 1 to the next value of a float type.
double epsilon_of(DataType type) {
  switch (type) {
    case f64: return DBL_EPSILON;
    case f16: return 0x1p-10;
    case bf16: return 0x1p-7;
    case f8_e4m3: return 0x1p-3;
    case f8_e5m2: return 0x1p-2;
    case e8m0: return 1;
    default: return FLT_EPSILON;
  }
}

/// The value that a scale of this type holds for `x`, which is not negative.
Tile as_scale(const Tile& x, DataType type) {
  if (type != e8m0) return saturating_cast(x, type == f64 ? f32 : type);
  const Tile power_of_two = bitcast(bitcast(min(x, FLT_MAX)) & 0x7f800000);
  return select(is_nan(x), x, max(power_of_two, 0x1p-127));
}

Tile scale_for(const Tile& largest, ScaleRule rule, DataType type, DataType dst_type) {
  const double top = largest_value(dst_type);
  if (rule == ScaleRule::dynamic) return as_scale(max(largest / top, epsilon_of(type)), type);
  // As an f32, the largest s32 would already be the next power of two.
  const Tile divisor = Tile::constant(Type::f32, type == e8m0 ? std::ldexp(1, std::ilogb(top)) : top);
  return as_scale(as_scale(largest, type) / as_scale(divisor, type), type);
}

/// Each dimension of the results is two axes: the scales' own, and a reduced one for what shares a scale.
Space space_of_groups(const Placed& results, const Coefficients& scales, const std::optional<Size>& rows) {
  const int rank = results.tensor.rank();
  const std::vector<Size> extents = extents_of(results.tensor, Role::dst);
  const Dims groups = groups_at_rank(scales, rank);
  Space space;
  Space::Operand values{slot::src, results.tensor.type, {}, results.home};
  std::vector<int> kept(rank);
  const auto varies = [&](int dim) { return scales.tensor.rank() > 0 && scales.tensor.dims[dim] != 1; };
  for (const Space::Digit& digit : digits_of<Size>(results.tensor.layout, extents)) {
    const int dim = digit.axis;
    const Size sharing = varies(dim) ? groups[dim] : extents[dim];
    // A name keeps a run-time axis from merging into a known one, whose results can then be finished a vector at a
    // time.
    const bool is_known = extents[dim].known() && !(rows && dim == 0);
    kept[dim] = varies(dim) ? space.add_axis(extents[dim].blocks(groups[dim]), false, is_known ? '\0' : 'r')
                            : space.add_axis(1);
    if (varies(dim)) values.digits.push_back({kept[dim], 0, digit.stride * sharing});
    values.digits.push_back({space.add_axis(sharing, true), 0, digit.stride});
  }
  space.add(std::move(values));
  space.add_tensor(slot::dst, scales.tensor, kept);
  space.move_tensor(slot::dst, {slot::computed_scales, 0});
  if (rows) space.narrow(varies(0) ? kept[0] : kept[0] + 1, 0, rows->blocks(varies(0) ? groups[0] : 1));
  return space;
}

/// The reduce family's schedule, less what it can do only with known extents.
ReduceSchedule schedule_groups(const Space& space, const Target& target, int thread_limit) {
  const ReduceLanes lanes = why_not_rows(space, target).empty() ? ReduceLanes::rows : ReduceLanes::columns;
  ReduceSchedule schedule = schedule_reduce(space, lanes, target, thread_limit, false);
  // The memory for parts is laid out in advance.
  if (!space.is_known() && std::exchange(schedule.parts, 1) > 1) schedule.cuts.erase(schedule.cuts.begin());
  if (target.is_gpu()) return schedule;
  if (schedule.cuts.empty()) schedule.threads = 1;
  // Rows are in registers while they are folded, and those cannot be masked.
  if (lanes == ReduceLanes::rows && !space[schedule.kept.back()].extent.known()) schedule.results = {};
  return schedule;
}

}  // namespace

Step Steps::clear(const Placed& results) const {
  return [results, steps = *this](Plan::State& plan) {
    Space space = space_over(results.tensor, Role::dst);
    for (const int slot : {slot::src, slot::dst}) add_placed(space, slot, results);
    simplify_for_map(space, steps);
    add_map(plan, "clear", space, [](const Tile&, const Block&) { return Tile::constant(Type::f32, 0); }, steps);
  };
}

Step Steps::copy(const Placed& from, const Placed& to, Role role, const Dims& groups) const {
  return [=, steps = *this](Plan::State& plan) {
    Space space = space_over(to.tensor, role);
    add_placed(space, slot::src, from, groups);
    add_placed(space, slot::dst, to);
    simplify_for_map(space, steps);
    const Finish converted = [](const Tile& x, const Block&) { return x; };
    add_map(plan, "copy", space, from.tensor.type == to.tensor.type ? nullptr : converted, steps);
    keep_small_calls_serial(plan, to.tensor, role);
  };
}

Step Steps::quantize_rows(const Placed& src, const Placed& quantized, const Placed& scales) const {
  return [=, steps = *this](Plan::State& plan) {
    const Target& chip = *steps.target;
    const std::vector<Size> extents = extents_of(src.tensor, Role::src);
    Space space;
    for (size_t dim = 0; dim + 1 < extents.size(); ++dim) space.add_axis(extents[dim]);
    space.add_axis(extents.back(), true, 'k');
    add_placed(space, slot::src, src);
    add_placed(space, slot::dst, quantized);
    add_placed(space, slot::src_scales, scales);
    space.simplify();
    if (space.rank() == 1) space.add_axis(1);

    if (chip.is_gpu()) return add_quantize_on_gpu(plan, space, count_of(scales.tensor, Role::src), chip);
    plan.launches.push_back(quantize_on_cpu(plan, space, chip, steps.thread_limit));
    keep_small_calls_serial(plan, src.tensor, Role::src);
  };
}

Step Steps::compute_scales(const Placed& results, const Matmul& matmul) const {
  return [results, scales = matmul.quantization.dst_scales.value(), rule = matmul.quantization.dst_scale_rule,
          dst_type = matmul.dst.type, steps = *this](Plan::State& plan) {
    const Target& chip = *steps.target;
    Space space = space_of_groups(results, scales, steps.rows);
    simplify_reduction(space, !chip.is_gpu() && space.is_known());
    const ReduceSchedule schedule = schedule_groups(space, chip, steps.thread_limit);
    const Reduce largest{{{Reducer::maximum, Type::s32, magnitude_bits}},
                         [&](std::span<const Tile> totals, const Block&) {
                           return scale_for(from_magnitude_bits(totals[0]), rule, scales.tensor.type, dst_type);
                         }};
    add_reduce(plan, "scales", largest, space, schedule, chip);
    keep_small_calls_serial(plan, results.tensor, Role::dst);
  };
}

Step Steps::store_results(const Placed& results, const Matmul& matmul, const Space::Homes& homes) const {
  return [results, homes, dst = matmul.dst, quantization = matmul.quantization, rounding = matmul.numerics.rounding,
          steps = *this](Plan::State& plan) {
    const std::vector<int> axes = first_axes(dst.rank());
    Space space = space_over(dst, Role::dst);
    space.add_tensor(slot::dst, dst, axes);
    Quantized::of(slot::dst, quantization).add_to(space, axes);
    add_rounding(space, rounding, axes);
    space.move_tensors(homes);
    add_placed(space, slot::src, results);
    simplify_for_map(space, steps);
    const auto element = [&](const Tile& result, const Block& at) {
      Tile quantized = quantize(space, result, at);
      if (quantization.dst_scale_rule != ScaleRule::mx || space.type(slot::dst_scales) == e8m0) return quantized;
      // A scale that has become 0 makes its group 0.
      return select(to_float(space.view(slot::dst_scales).load(at)) == 0, 0, to_float(quantized));
    };
    add_map(plan, "store", space, element, steps);
    keep_small_calls_serial(plan, dst, Role::dst);
  };
}

Step Steps::store_empty_sums(const Problem& problem) const {
  Matmul matmul = problem.matmul;
  const int last = matmul.src.rank() - 1;
  // A depth of 1 makes a space that visits each result once.
  matmul.src.dims[last] = matmul.weights.dims[last - 1] = 1;
  matmul.src = {f32, matmul.src.dims};
  matmul.weights = {f32, matmul.weights.dims};
  Quantization& quantization = matmul.quantization;
  quantization.src_scales = quantization.src_zero_points = std::nullopt;
  quantization.weights_scales = quantization.weights_zero_points = std::nullopt;
  return [matmul, home = problem.space.home(slot::dst), steps = *this](Plan::State& plan) {
    Problem empty = analyse(matmul, plan.device, *steps.target, steps.thread_limit);
    empty.space.move_tensor(slot::dst, home);
    const Space& space = empty.space;
    const MapSchedule schedule = schedule_copy(space, *steps.target, steps.thread_limit);
    const auto program = [&] {
      const View dst = space.view(slot::dst);
      map_program(space, schedule, dst, dst,
                  [&](const Tile&, const Block& at) { return empty.finish()(Tile::constant(Type::s32, 0), at); });
    };
    plan.launches.push_back(make_launch(plan, *steps.target, {"empty_sums", schedule.threads, program}));
  };
}

}  // namespace kiln::ops::matmul
