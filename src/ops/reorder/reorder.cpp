#include "kiln/reorder.hpp"

#include <algorithm>

#include "core/check.hpp"
#include "core/tensor_checks.hpp"
#include "ops/common/coefficients.hpp"
#include "ops/common/post_ops.hpp"
#include "ops/common/ranking.hpp"
#include "ops/common/run_time_dims.hpp"
#include "ops/common/threads.hpp"
#include "ops/families/map.hpp"
#include "ops/reorder/carriers.hpp"
#include "ops/reorder/compensation.hpp"
#include "tile/convert.hpp"
#include "tile/math_internal.hpp"
#include "tile/wide_numbers.hpp"

namespace kiln {
namespace {

using namespace ops;
using namespace tile;

constexpr std::string_view operation = "reorder";

struct Problem {
  Reorder reorder;
  int thread_limit;
  Space space;
  Plan::State state;
  bool only_moves = false;  // No arithmetic is done, so even a NaN keeps its bits.
};

bool only_converts(const Reorder& reorder) {
  return !reorder.src_scales && !reorder.dst_scales && !reorder.src_zero_points && !reorder.dst_zero_points &&
         reorder.post_ops.empty() && reorder.rounding == Rounding::nearest_even;
}

void check(const Reorder& reorder) {
  for (const auto& [name, tensor] : {std::pair("src", &reorder.src), std::pair("dst", &reorder.dst)}) {
    check_tensor(operation, name, *tensor);
    if (tensor->layout.is_any())
      reject("reorder: {}'s layout is any; name one, or take a plan's from Plan::tensor", name);
  }
  check_same_dims(operation, reorder.src, reorder.dst);
  check_no_self_overlap(operation, "dst", reorder.dst);
  Quantized::of(slot::src, reorder.src_scales, reorder.src_zero_points).check(operation, reorder.src);
  Quantized::of(slot::dst, reorder.dst_scales, reorder.dst_zero_points).check(operation, reorder.dst);
  check_post_ops(operation, reorder.post_ops, reorder.dst);
  check_compensations(reorder);
}

Workload workload(const Reorder& reorder, std::span<const int64_t> dims, int limit) {
  Quantized::of(slot::src, reorder.src_scales, reorder.src_zero_points).check_groups(operation, dims);
  Quantized::of(slot::dst, reorder.dst_scales, reorder.dst_zero_points).check_groups(operation, dims);
  const auto elements = static_cast<double>(check_bound_dst(operation, reorder.dst, dims));
  const double bytes = elements * (size_in_bits(reorder.src.type) + size_in_bits(reorder.dst.type)) / 8;
  return {elements == 0 ? 0 : threads_for(cycles_to_move(bytes), limit)};
}

Problem analyse(const Reorder& reorder, const Device& device, int thread_limit) {
  Problem problem{.reorder = reorder, .thread_limit = thread_limit};
  problem.only_moves = reorder.src.type == reorder.dst.type && only_converts(reorder);
  const auto [src, dst] =
      problem.only_moves ? as_carriers(reorder.src, reorder.dst) : std::pair(reorder.src, reorder.dst);
  Space& space = problem.space;
  Plan::State& state = problem.state;
  state = {.operation = operation,
           .tensors = {reorder.src, {}, {}, reorder.dst},
           .device = device,
           .buffers = 1U << slot::src | 1U << slot::dst};

  const std::vector<int> axes = first_axes(src.rank());
  for (const int axis : axes) space.add_axis(Size::of(src.dims[axis], slot::dim(Role::src, axis)));
  space.add_tensor(slot::src, src, axes);
  space.add_tensor(slot::dst, dst, axes);
  state.buffers |= Quantized::of(slot::src, reorder.src_scales, reorder.src_zero_points).add_to(space, axes);
  state.buffers |= Quantized::of(slot::dst, reorder.dst_scales, reorder.dst_zero_points).add_to(space, axes);
  state.buffers |= add_rounding(space, reorder.rounding, axes);
  state.post_op_inputs = add_post_op_inputs(space, reorder.post_ops, dst, axes);
  space.simplify();
  if (problem.only_moves && space.rank() > 0 && size_in_bits(src.type) >= 8 && size_in_bits(src.type) < 32) {
    space.join_into_words();
    space.simplify();
  }
  if (space.rank() == 0) space.add_axis(1);

  const uint32_t sums = compensation_buffers(reorder);
  if (src.has_run_time_dims()) {
    state.bind_dims = [reorder, thread_limit](const Arguments& call, Parameters& parameters) {
      return workload(reorder, bind_dims(operation, Role::src, reorder.src, call.src_dims, parameters), thread_limit);
    };
  } else if (src.elements() > 0) {
    state.workload = {thread_limit};
  } else if (sums != 0) {
    state.workload = {thread_limit, state.buffers};
  }
  state.buffers |= sums;
  return problem;
}

Tile convert(const Problem& problem, const Tile& x, const Block& at) {
  const Space& space = problem.space;
  const auto load = [&](int slot, const Tile& absent) {
    return space.has(slot) ? space.view(slot).unchanging().load(at) : absent;
  };
  const Tile zero = Tile::constant(Type::s32, 0);
  const Tile one = Tile::constant(Type::f32, 1);
  const Tile src_zero_point = load(slot::src_zero_points, zero);
  const Tile dst_zero_point = load(slot::dst_zero_points, zero);

  // Integers that are only shifted stay exact, though f32 cannot hold them all.
  const bool scaled = space.has(slot::src_scales) || space.has(slot::dst_scales) || !problem.reorder.post_ops.empty();
  const bool shifted = space.has(slot::src_zero_points) || space.has(slot::dst_zero_points);
  const Type wanted = register_type(space.type(slot::dst));
  const bool is_long = ir::is_wide(x.type()) || ir::is_wide(wanted);
  const bool is_wide = space.type(slot::src) == s32;
  if ((is_wide || is_long) && !scaled && !shifted) return quantize(space, x, at);
  if (is_long && !ir::is_float(x.type()) && !ir::is_float(wanted) && !scaled) {
    const Tile shift = wrapped_to(Type::s64, dst_zero_point) - wrapped_to(Type::s64, src_zero_point);
    const LongInteger sum{wrapped_to(Type::s64, x) + shift, convert_to(x, Type::f64) + convert_to(shift, Type::f64)};
    return sum.as(wanted == Type::u64 ? wanted : Type::s64);
  }
  const Type real = is_long ? Type::f64 : Type::f32;
  Tile v = convert_to(x, real) - convert_to(src_zero_point, real);
  if (x.type() == Type::s32 && wanted == Type::s32 && !scaled) {
    return shifted ? WideInteger{x - src_zero_point + dst_zero_point, v + to_float(dst_zero_point)}.saturated() : x;
  }
  if (is_wide && !is_long && space.has(slot::src_zero_points)) v = WideInteger{x - src_zero_point, v}.to_float();
  v = v * convert_to(load(slot::src_scales, one), real);
  return quantize(space, apply_post_ops(problem.reorder.post_ops, space, v, at), at);
}

void reorder_program(const Problem& problem, const MapSchedule& schedule) {
  const Space& space = problem.space;
  const View src = space.view(slot::src);
  const View dst = space.view(slot::dst);
  if (problem.only_moves) {
    map_program(space, schedule, src.bits(), dst.bits(), [](const Tile& x, const Block&) { return x; });
  } else {
    map_program(space, schedule, src, dst, [&](const Tile& x, const Block& at) { return convert(problem, x, at); });
  }
}

void add_kernels(Plan::State& state, const Problem& problem, std::string_view kernel, const MapSchedule& schedule,
                 const Target& target) {
  if (state.bind_dims || problem.reorder.dst.elements() > 0) {
    state.launches = {
        make_launch(state, target, {kernel, schedule.threads, [&] { reorder_program(problem, schedule); }})};
  }
  add_compensations(state, problem.reorder, target, problem.thread_limit);
}

}  // namespace

std::vector<Candidate> implementations(const Reorder& reorder, const Device& device, const PlanOptions& options) {
  static constexpr std::array<std::string_view, 2> kernels{"transpose", "copy"};
  check(reorder);
  const auto problem = std::make_shared<const Problem>(analyse(reorder, device, thread_limit(operation, options)));
  return rank(kernels, device, [&](const Target& target) -> Offers {
    const auto adder = [&](std::string_view kernel, auto* schedule) {
      return [=, &target](Plan::State& plan) {
        add_kernels(plan, *problem, kernel, schedule(problem->space, target, problem->thread_limit), target);
      };
    };
    return {problem->state,
            {{why_not_transpose(problem->space), adder(kernels[0], schedule_transpose)},
             {"", adder(kernels[1], schedule_copy)}}};
  });
}

}  // namespace kiln
