// The ranked list of a convolution, and what all its kernels leave to others: the destination's padding, and a
// depthwise convolution that follows.
#include "kiln/convolution.hpp"

#include <algorithm>

#include "core/check.hpp"
#include "ops/common/candidates.hpp"
#include "ops/common/post_ops.hpp"
#include "ops/common/run_time_dims.hpp"
#include "ops/common/threads.hpp"
#include "ops/convolution/checks.hpp"
#include "ops/convolution/winograd_schedule.hpp"
#include "ops/families/padding.hpp"

namespace kiln {
namespace {

using namespace ops;
using namespace ops::convolution;

/// Best first.
std::vector<const Kernel*> kernels_of(const Device& device) {
  if (device.kind() == Device::Kind::cpu) return {&winograd, &depthwise, &pointwise, &banded};
  return {&depthwise, &pointwise, &pipeline, &staged};
}

/// Chooses the weights' layout too.
void add_kernels(Plan::State& plan, Problem problem, Role role, const Kernel& kernel, const Target& target) {
  Tensor& weights = problem.convolution.weights;
  if (weights.layout.is_any()) weights.layout = kernel.weights_layout(problem, target);
  plan.tensor(role) = weights;
  const Placed dst{problem.convolution.dst, problem.homes.try_emplace(slot::dst, Space::Home{slot::dst}).first->second};
  clear_padding(plan, dst, Role::src, target, problem.thread_limit, problem.convolution.post_ops);
  kernel.add(plan, problem, target);
}

void add_buffers(Plan::State& plan, Problem problem) {
  Convolution& c = problem.convolution;
  if (c.weights.layout.is_any()) c.weights.layout = {};
  const Space space = problem.space();
  for (const Space::Operand& operand : space.operands()) {
    if (operand.home.slot < slot::shared_scratch) plan.buffers |= slot::bit(operand.home.slot);
  }
  for (const Tensor* input : post_op_inputs(c.post_ops)) plan.post_op_inputs.push_back(laid_out_like(*input, c.dst));
}

Tensor with_a_layout(const Tensor& tensor) { return laid_out_like(tensor, {tensor.type, tensor.dims}); }

/// The depthwise convolution that reads what `first` writes, which this moves to the plan's scratch memory.
Problem analyse_depthwise(Plan::State& plan, Problem& first) {
  constexpr std::string_view operation = "the depthwise convolution";
  const Convolution& c = first.convolution;
  const Depthwise& d = c.depthwise.value();
  if (std::ranges::any_of(c.post_ops, [](const PostOp& op) { return std::holds_alternative<Accumulate>(op); }))
    reject("{}: a post-op adds the old dst, but a depthwise convolution follows; move it to that", plan.operation);
  const auto is_dropout = [](const PostOp& op) { return std::holds_alternative<Dropout>(op); };
  if (std::ranges::any_of(c.post_ops, is_dropout) || std::ranges::any_of(d.post_ops, is_dropout))
    fail(Error::Kind::unimplemented, "{}: a dropout and a depthwise convolution cannot be in one plan", plan.operation);
  if (d.weights.rank() != c.dst.rank() + 1 || d.weights.dims[1] != 1 || d.weights.dims[2] != 1)
    reject("{}: weights is {}; it must be channels x 1 x 1 x kernel", operation, to_string(d.weights.dims));
  Problem second = analyse(operation,
                           {.src = c.dst,
                            .weights = d.weights,
                            .bias = d.bias,
                            .dst = d.dst,
                            .geometry = d.geometry,
                            .post_ops = d.post_ops,
                            .quantization = {.src_scales = c.quantization.dst_scales,
                                             .weights_scales = d.weights_scales,
                                             .dst_scales = d.dst_scales,
                                             .src_zero_points = c.quantization.dst_zero_points},
                            .numerics = c.numerics},
                           first.thread_limit);
  if (!c.dst.layout.strides().empty())
    reject("{}: dst has strides, but it only passes to the depthwise convolution; leave them out", plan.operation);
  second.deterministic = first.deterministic;
  second.homes = {{slot::src, reserve_scratch(plan, c.dst, Role::src)},
                  {slot::weights, {slot::depthwise_weights}},
                  {slot::bias, {slot::depthwise_bias}},
                  {slot::src_scales, {slot::dst_scales}},
                  {slot::src_zero_points, {slot::dst_zero_points}},
                  {slot::weights_scales, {slot::depthwise_weights_scales}},
                  {slot::dst_scales, {slot::depthwise_dst_scales}}};
  first.homes[slot::dst] = second.homes[slot::src];
  const auto earlier = static_cast<int>(post_op_inputs(c.post_ops).size());
  const auto all = earlier + static_cast<int>(post_op_inputs(d.post_ops).size());
  if (all > slot::most_post_op_inputs)
    reject("{}: the post-ops name {} tensors; the most is {}", plan.operation, all, slot::most_post_op_inputs);
  for (int which = earlier; which < all; ++which)
    second.homes[slot::first_post_op_input + which - earlier] = {slot::first_post_op_input + which};

  plan.tensor(Role::depthwise_weights) = with_a_layout(d.weights);
  plan.tensor(Role::depthwise_bias) = second.convolution.bias;
  plan.tensor(Role::dst) = second.convolution.dst;
  return second;
}

std::string why_not(const Kernel& kernel, const Problem& problem, const Target& target) {
  if (problem.convolution.algorithm == Convolution::Algorithm::winograd && kernel.name != "winograd" &&
      (target.is_gpu() || !is_too_thin_for_winograd(problem)))
    return "the algorithm is winograd, which needs f32, a 3x3 kernel, strides and dilations of 1, and a CPU";
  return kernel.why_not(problem, target);
}

}  // namespace

std::vector<Candidate> ranked(const Convolution& convolution, const Device& device, const PlanOptions& options) {
  Plan::State blank{.operation = operation_of(convolution), .device = device};
  const auto first =
      std::make_shared<Problem>(analyse(blank.operation, convolution, thread_limit(blank.operation, options)));
  first->deterministic = options.deterministic;
  const Convolution& c = first->convolution;
  blank.tensors = {c.src, with_a_layout(c.weights), c.bias, c.dst};
  const auto second = c.depthwise ? std::make_shared<const Problem>(analyse_depthwise(blank, *first)) : nullptr;
  add_buffers(blank, *first);
  if (second) add_buffers(blank, *second);
  // Each launch has its own limit, so this need only be no lower than a run-time batch deserves.
  const double products = static_cast<double>(first->inputs) * static_cast<double>(first->taps());
  bind_batch(blank, [products, limit = first->thread_limit](double results) {
    return threads_for(results * (1 + products / 16), limit);
  });

  const std::vector<const Kernel*> kernels = kernels_of(device);
  std::vector<std::string_view> names;
  for (const Kernel* kernel : kernels) names.push_back(kernel->name);
  return rank(names, device, [&](const Target& target) {
    Offers offers{blank};
    for (const Kernel* kernel : kernels) {
      offers.kernels.push_back({why_not(*kernel, *first, target), [=, &target](Plan::State& plan) {
                                  add_kernels(plan, *first, Role::weights, *kernel, target);
                                  if (!second) return;
                                  const Kernel* best = *std::ranges::find_if(kernels, [&](const Kernel* own) {
                                    return why_not(*own, *second, target).empty();
                                  });
                                  add_kernels(plan, *second, Role::depthwise_weights, *best, target);
                                }});
    }
    return offers;
  });
}

}  // namespace kiln
