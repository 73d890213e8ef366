#include "kiln/reorder.hpp"

#include <algorithm>

#include "core/check.hpp"
#include "core/tensor_checks.hpp"
#include "ops/common/candidates.hpp"
#include "ops/common/coefficients.hpp"
#include "ops/common/post_ops.hpp"
#include "ops/families/map_plan.hpp"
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

  Quantized::of(slot::src, reorder.src_scales, reorder.src_zero_points).check(operation, reorder.src);
  Quantized::of(slot::dst, reorder.dst_scales, reorder.dst_zero_points).check(operation, reorder.dst);

  check_compensations(reorder);
}

Tile convert(const PostOps& post_ops, const Elements& elements) {
  const Space& space = elements.space();
  const Block& at = elements.at();
  const Tile x = elements[slot::src];
  const auto load = [&](int slot, const Tile& absent) { return space.has(slot) ? elements[slot] : absent; };
  const Tile zero = Tile::constant(Type::s32, 0);
  const Tile one = Tile::constant(Type::f32, 1);
  const Tile src_zero_point = load(slot::src_zero_points, zero);
  const Tile dst_zero_point = load(slot::dst_zero_points, zero);

  // Integers that are only shifted stay exact, though f32 cannot hold them all.
  const bool scaled = space.has(slot::src_scales) || space.has(slot::dst_scales) || !post_ops.empty();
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
  return quantize(space, apply_post_ops(post_ops, space, v, at, [&](int slot) { return elements[slot]; }), at);
}

MapPart move_bits(const Reorder& reorder) {
  const auto [src, dst] = as_carriers(reorder.src, reorder.dst);
  Space space = space_of(dst);
  space.add_tensor(slot::src, src, first_axes(src.rank()));
  return {std::move(space), [](const Elements& x) { return x[slot::src]; }, {slot::src, slot::dst}};
}

}  // namespace

std::vector<Candidate> ranked(const Reorder& reorder, const Device& device, const PlanOptions& options) {
  check(reorder);
  MapProblem problem(operation, reorder.dst, reorder.post_ops, device, options);
  Plan::State& state = problem.state;
  const std::vector<int> axes = first_axes(reorder.src.rank());
  problem.add_input(Role::src, slot::src, reorder.src);
  state.buffers |= Quantized::of(slot::src, reorder.src_scales, reorder.src_zero_points).add_to(problem.space, axes);
  state.buffers |= Quantized::of(slot::dst, reorder.dst_scales, reorder.dst_zero_points).add_to(problem.space, axes);
  state.buffers |= add_rounding(problem.space, reorder.rounding, axes);
  if (reorder.src.type == reorder.dst.type && only_converts(reorder)) {
    problem.parts = {move_bits(reorder)};
  } else {
    problem.parts = {
        {problem.space, [post_ops = reorder.post_ops](const Elements& x) { return convert(post_ops, x); }}};
  }
  problem.bind_dims_of(reorder.src, [reorder](std::span<const int64_t> dims) {
    Quantized::of(slot::src, reorder.src_scales, reorder.src_zero_points).check_groups(operation, dims);
    Quantized::of(slot::dst, reorder.dst_scales, reorder.dst_zero_points).check_groups(operation, dims);
  });

  // Even an empty tensor has sums.
  if (const slot::Set sums = compensation_buffers(reorder); sums != 0) {
    state.workload = {problem.thread_limit, state.buffers};
    state.buffers |= sums;
  }
  problem.add_later_kernels = [reorder, limit = problem.thread_limit](Plan::State& plan, const Target& target) {
    add_compensations(plan, reorder, target, limit);
  };
  return rank_map(std::move(problem));
}

}  // namespace kiln
