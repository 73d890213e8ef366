#include "ops/matmul/scratch_operands.hpp"

#include <algorithm>
#include <ranges>
#include <utility>

#include "core/arithmetic.hpp"
#include "ops/common/post_ops.hpp"
#include "ops/families/contract_pipeline.hpp"
#include "ops/families/map.hpp"
#include "ops/families/reduce.hpp"

namespace kiln::ops::matmul {
namespace {

using namespace tile;

Space::Home reserve_scratch(Plan::State& plan, int64_t bytes, const Target& target) {
  const Space::Home home{slot::shared_scratch, plan.shared_bytes};
  plan.shared_bytes = round_up(home.offset + bytes, target.cache_line);
  return home;
}

Dims strides_of(const Tensor& tensor) {
  Dims strides(tensor.rank());
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    Dims index(tensor.rank());
    index[axis] = tensor.dims[axis] > 1 ? 1 : 0;
    strides[axis] = tensor.offset(index);
  }
  return strides;
}

/// The same matrices, by rows or by columns. Long lines start at multiples of a cache line, and short ones of 16 bytes.
/// A batch axis that repeats one matrix still does.
Tensor with_aligned_lines(const Tensor& tensor, bool by_columns, const Target& target) {
  std::vector<int> order = first_axes(tensor.rank());
  if (by_columns) std::swap(order[order.size() - 2], order.back());
  const int64_t size = size_of(tensor.type);
  const int64_t unit =
      (tensor.dims[order.back()] * size > 2 * target.cache_line ? target.cache_line : wide_alignment) / size;
  Dims strides = strides_of(tensor);
  int64_t stride = 1;
  for (const int axis : std::views::reverse(order)) {
    if (axis < tensor.rank() - 2 && strides[axis] == 0) continue;
    strides[axis] = std::exchange(stride, round_up(stride * tensor.dims[axis], unit));
  }
  return {tensor.type, tensor.dims, Layout::strided(strides)};
}

/// Returns where the copy is.
Space::Home add_copy(Plan::State& plan, Space::Home from, Tensor operand, Tensor copy, const Target& target) {
  Space space;
  for (int axis = 0; axis < copy.rank(); ++axis) {
    if (copy.layout.strides()[axis] == 0) operand.dims[axis] = copy.dims[axis] = 1;
    space.add_axis(copy.dims[axis]);
  }
  space.add_tensor(slot::src, operand, first_axes(operand.rank()));
  space.add_tensor(slot::dst, copy, first_axes(operand.rank()));
  space.move_tensor(slot::src, from);
  space.move_tensor(slot::dst, reserve_scratch(plan, copy.bytes(), target));
  const MapSchedule schedule = schedule_copy(space, target, 1);
  const auto program = [&] {
    map_program(space, schedule, space.view(slot::src).bits(), space.view(slot::dst).bits(),
                [](const Tile& x, const Block&) { return x; });
  };
  plan.launches.push_back(make_launch(plan, target, {"align", schedule.threads, program}));
  return space.home(slot::dst);
}

/// The tensor with a new first axis for the parts of its axis `depth`.
Tensor cut_up(const Tensor& tensor, int depth, int64_t parts, int64_t length) {
  Dims dims = tensor.dims;
  Dims strides = strides_of(tensor);
  dims[depth] = length;
  dims.insert(dims.begin(), parts);
  strides.insert(strides.begin(), length * strides[depth]);
  return {tensor.type, dims, Layout::strided(strides)};
}

Tensor partial_sums(const Tensor& dst, int64_t parts) {
  Tensor sums{f32, dst.dims};
  sums.dims.insert(sums.dims.begin(), parts);
  return sums;
}

}  // namespace

Problem with_aligned_operands(const Problem& problem, const Target& target) {
  const Space& space = problem.space;
  const DotAxes axes = dot_axes(space);
  Matmul matmul = problem.matmul;
  if (!suits_copy_engine(space, slot::src)) {
    matmul.src = with_aligned_lines(matmul.src, space.is_contiguous(slot::src, axes.rows), target);
  }
  if (!suits_copy_engine(space, slot::weights)) {
    matmul.weights = with_aligned_lines(matmul.weights, space.is_contiguous(slot::weights, axes.depth), target);
  }
  return analyse(std::move(matmul), problem.state.device, target, problem.thread_limit);
}

Problem add_aligned_copies(Plan::State& plan, const Problem& problem, const Target& target) {
  Problem aligned = with_aligned_operands(problem, target);
  for (const auto& [slot, operand] : {std::pair(slot::src, &Matmul::src), std::pair(slot::weights, &Matmul::weights)}) {
    if (suits_copy_engine(problem.space, slot)) continue;
    aligned.space.move_tensor(
        slot, add_copy(plan, problem.space.home(slot), problem.matmul.*operand, aligned.matmul.*operand, target));
  }
  return aligned;
}

bool has_plain_operands(const Problem& problem) {
  const auto is_plain = [](const Tensor& tensor) {
    return tensor.rank() < max_rank && !tensor.has_run_time_dims() && tensor.layout.blocks().empty() &&
           tensor.elements() > 0;
  };
  return is_plain(problem.matmul.src) && is_plain(problem.matmul.weights);
}

Problem parts_of(const Problem& problem, int64_t first, int64_t parts, int64_t length, const Target& target) {
  const Matmul& whole = problem.matmul;
  const int last = whole.src.rank() - 1;
  Problem cut = analyse({.src = cut_up(whole.src, last, parts, length),
                         .weights = cut_up(whole.weights, last - 1, parts, length),
                         .dst = partial_sums(whole.dst, parts)},
                        problem.state.device, target, problem.thread_limit);
  for (const int slot : {slot::src, slot::weights}) {
    Space::Home home = problem.space.home(slot);
    home.offset +=
        first * problem.space.stride(slot, dot_axes(problem.space).depth) * size_of(problem.space.type(slot));
    cut.space.move_tensor(slot, home);
  }
  return cut;
}

void add_in_parts(Plan::State& plan, const Problem& problem, int64_t length, const Target& target,
                  const std::function<void(const Problem&)>& add_product) {
  const Matmul& whole = problem.matmul;
  const int64_t depth = whole.src.dims.back();
  const Tensor sums = partial_sums(whole.dst, ceil_div(depth, length));
  const Space::Home home = reserve_scratch(plan, sums.bytes(), target);
  const auto add_parts = [&](int64_t first, int64_t count, int64_t own_length) {
    Problem parts = parts_of(problem, first * length, count, own_length, target);
    parts.space.move_tensor(slot::dst, {home.slot, home.offset + first * whole.dst.elements() * size_of(f32)});
    add_product(parts);
  };
  add_parts(0, depth / length, length);
  if (depth % length != 0) add_parts(depth / length, 1, depth % length);

  Problem last{.matmul = whole};
  Space& space = last.space;
  for (int axis = 0; axis < sums.rank(); ++axis) space.add_axis(sums.dims[axis], axis == 0);
  const std::vector<int> axes = first_axes(sums.rank());
  const std::span<const int> kept = std::span(axes).subspan(1);
  space.add_tensor(slot::src, sums, axes);
  space.add_tensor(slot::dst, whole.dst, kept);
  if (whole.bias) space.add_tensor(slot::bias, *whole.bias, kept);
  add_post_op_inputs(space, whole.post_ops, whole.dst, kept);
  space.move_tensor(slot::src, home);
  space.simplify();
  if (space.rank() == 1) space.add_axis(1);
  const Reduce sum{{{Reducer::sum, Type::f32, [](const Tile& part) { return part; }}},
                   [&](std::span<const Tile> totals, const Block& at) { return last.finish()(totals[0], at); }};
  add_reduce(plan, "sum_parts", sum, space, schedule_reduce(space, ReduceLanes::columns, target, 1, true), target);
}

}  // namespace kiln::ops::matmul
