#include "ops/pooling/problem.hpp"

#include "ops/common/post_ops.hpp"
#include "ops/common/ranking.hpp"
#include "ops/common/threads.hpp"
#include "ops/families/padding.hpp"
#include "tile/convert.hpp"

namespace kiln::ops::pooling {

std::vector<Slide> slides_of(const Pooling& pooling) {
  check_image("pooling", "src", pooling.src);
  return ops::slides_of("pooling", pooling.src, pooling.kernel, pooling.geometry,
                        pooling.ceil_mode ? Fit::ceil : Fit::floor);
}

Slide cropped(Slide slide) {
  slide.input = std::clamp<int64_t>(slide.input + slide.after, 0, slide.input);
  return slide;
}

std::vector<Window> counted_windows(std::span<const Slide> slides, Pooling::Algorithm algorithm) {
  std::vector<Window> windows;
  for (const Slide& slide : slides) {
    Window& window = windows.emplace_back(Window{slide});
    if (algorithm == Pooling::Algorithm::average) continue;
    window.input += std::exchange(window.before, 0) + std::max<int64_t>(slide.after, 0);
  }
  return windows;
}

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
          .buffers = slot::bit(slot::src) | slot::bit(slot::dst)};
}

Space Problem::without_padding(Plan::State& state, const Target& target) const {
  const Placed dst{state.tensor(Role::dst).value(), {slot::dst}};
  clear_padding(state, dst, Role::src, target, thread_limit, post_ops);
  Space bare = space;
  for (int axis = 0; axis < space.rank(); ++axis) bare.narrow(axis, 0, space[axis].extent);
  return bare;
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
    return {shared->plan, {{"", [=, &target](Plan::State& plan) { add_kernel(plan, *shared, target); }}}};
  });
}

}  // namespace kiln::ops::pooling
