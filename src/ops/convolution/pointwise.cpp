// A convolution with one tap, no stride and no padding is a matmul, whose rows are the pixels.

#include <algorithm>

#include "ops/convolution/problem.hpp"
#include "ops/matmul/composition.hpp"
#include "ops/matmul/scratch_operands.hpp"

namespace kiln::ops::convolution {
namespace {

/// Whether a GPU's matmul could put a copy of the source, or the sums of its rows, in scratch memory.
bool may_copy_src(Space space, const Numerics& numerics, const Target& target) {
  space.simplify();
  const GpuArithmetic arithmetic = choose_gpu_arithmetic(space, numerics, target);
  const matmul::Product product = matmul::with_zero_points_apart(nullptr, {{.space = space}, arithmetic}, target);
  if (product.arithmetic.tensor_cores == nullptr) return false;
  return (arithmetic.tensor_cores == nullptr && space.has(slot::weights_zero_points)) ||
         (target.has_pipeline && matmul::needs_copy(product, slot::src));
}

std::string why_not_pointwise(const Problem& problem, const Target& target) {
  if (problem.taps() > 1) return "the kernel has several taps";
  const auto moves = [](const Slide& s) {
    return s.before != 0 || s.output != s.input || (s.stride > 1 && s.input > 1);
  };
  if (std::ranges::any_of(problem.slides, moves)) return "there is a stride or padding";
  Problem plain = problem;
  plain.convolution.weights.layout = {};
  const Space space = plain.space();
  if (space.has_ties()) return "the groups cut a tensor's blocks";
  return target.is_gpu() && may_copy_src(space, problem.convolution.numerics, target)
             ? "its scratch memory would grow with the batch"
             : "";
}

bool has_pixels_in_order(const Tensor& image) { return image.layout.blocks().empty() && fastest_dimension(image) > 1; }

Layout layout_for_pointwise(const Problem& problem, const Target& target) {
  const Convolution& c = problem.convolution;
  // Where the pixels are neighbours they take the lanes, and the weights are the rows of the product. A few words are
  // cheaper to transpose than the lanes that they would leave empty.
  const int64_t enough = std::max<int64_t>(target.lanes, size_in_bits(c.src.type) < 32 ? 0 : problem.outputs);
  if (!target.is_gpu() && problem.pixels() >= enough && has_pixels_in_order(c.src) && has_pixels_in_order(c.dst))
    return problem.weights_layout();
  Matmul product{.src = {c.src.type, {problem.pixels(), problem.inputs}},
                 .weights = {c.weights.type, {problem.inputs, problem.outputs}},
                 .numerics = c.numerics};
  std::vector<Layout::Block> blocks = matmul::weights_layout(product, target).blocks();
  if (target.is_gpu() && blocks.empty()) return staged.weights_layout(problem, target);
  for (Layout::Block& block : blocks) block.axis = 1 - block.axis;
  return problem.weights_layout(std::move(blocks));
}

void add_pointwise(Plan::State& plan, const Problem& problem, const Target& target) {
  const Convolution& c = problem.convolution;
  matmul::Problem product{{.post_ops = c.post_ops, .numerics = c.numerics}, problem.thread_limit, problem.space()};
  product.space.simplify();
  const std::vector<Offer> offers = matmul::main_loop_offers(std::move(product), target);
  std::ranges::find_if(offers, [](const Offer& offer) { return offer.why_not.empty(); })->add_kernels(plan);
}

}  // namespace

const Kernel pointwise{"pointwise", why_not_pointwise, layout_for_pointwise, add_pointwise};

}  // namespace kiln::ops::convolution
