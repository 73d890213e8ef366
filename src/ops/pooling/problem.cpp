#include "ops/pooling/problem.hpp"

#include "ops/common/post_ops.hpp"
#include "ops/common/ranking.hpp"
#include "ops/common/threads.hpp"
#include "ops/families/padding.hpp"
#include "tile/convert.hpp"

namespace kiln::ops::pooling {

Problem::Problem(std::string_view operation, Tensor src, Tensor dst, PostOps chain, const Device& device,
                 const PlanOptions& options)
    : post_ops(std::move(chain)), thread_limit(ops::thread_limit(operation, options)) {
  check_post_ops(operation, post_ops, dst);
  choose_image_layouts(src, dst);
  const std::vector<int> axes = first_axes(dst.rank());
  for (const int64_t dim : dst.dims) space.add_axis(Size::of(dim, slot::dim(Role::src, 0)));
  space.add_tensor(slot::src, src, axes);
  space.add_tensor(slot::dst, dst, axes);
  plan = {.operation = operation,
          .tensors = {src, {}, {}, dst},
          .post_op_inputs = add_post_op_inputs(space, post_ops, dst, axes),
          .device = device,
          .buffers = 1U << slot::src | 1U << slot::dst};
  for (const int axis : axes) space.narrow(axis, 0, Size(space[axis].extent));
}

tile::Type Problem::floats() const {
  const auto is_wide = [&](int slot) { return ir::is_wide(tile::register_type(space.type(slot))); };
  return is_wide(slot::src) || is_wide(slot::dst) ? tile::Type::f64 : tile::Type::f32;
}

std::vector<Candidate> rank(Problem problem, std::string_view kernel, double cycles, const AddKernel& add_kernel) {
  bind_batch(problem.plan,
             [cycles, limit = problem.thread_limit](double results) { return threads_for(results * cycles, limit); });
  const auto shared = std::make_shared<const Problem>(std::move(problem));
  return ops::rank({&kernel, 1}, shared->plan.device, [&](const Target& target) -> Offers {
    const auto add = [shared, add_kernel, &target](Plan::State& plan) {
      add_kernel(plan, *shared, target);
      clear_padding(plan, plan.tensor(Role::dst).value(), {}, target, shared->thread_limit);
    };
    return {shared->plan, {{"", add}}};
  });
}

}  // namespace kiln::ops::pooling
