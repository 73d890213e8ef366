// The source's gradient is a deconvolution of the result's, and a deconvolution's is a convolution. The weights' is a
// correlation of the two images.
#include "ops/sequence/backward.hpp"
#include "ops/common/candidates.hpp"

#include <algorithm>

#include "ops/common/coefficients.hpp"
#include "ops/common/post_ops.hpp"
#include "ops/convolution/checks.hpp"
#include "ops/correlation/correlation.hpp"

namespace kiln {
namespace {

using namespace ops;
using convolution::Problem;

/// With one tap and a stride, most pixels' gradient is 0, and the rest are one product with no edges between its rows.
bool skips_pixels(const Problem& problem) {
  const auto is_pointwise = [](const Slide& slide) {
    return slide.taps == 1 && !slide.leaves_input() && slide.before == 0;
  };
  return !problem.convolution.transposed && std::ranges::all_of(problem.slides, is_pointwise) &&
         std::ranges::any_of(problem.slides, [](const Slide& slide) { return slide.stride > 1; });
}

void add_src_gradient(Sequence s, const Problem& problem) {
  const Convolution& c = problem.convolution;
  const Placed given = s[Role::dst_gradient];
  const Placed to = s[Role::src_gradient];
  const int first = problem.names_groups() ? 1 : 0;
  if (given.tensor.elements() == 0 || to.tensor.elements() == 0) {
    s.choose_layout(Role::weights, {});
    return s.clear(to);
  }
  const Placed weights = s[Role::weights].swapped(first, first + 1);
  Convolution reverse{.src = given.tensor,
                      .weights = weights.tensor,
                      .transposed = !c.transposed,
                      .algorithm = c.algorithm,
                      .numerics = c.numerics};
  const auto add = [&](const Placed& result) {
    reverse.dst = result.tensor;
    Plan::State part =
        s.add(reverse, {{slot::src, given.home}, {slot::weights, weights.home}, {slot::dst, result.home}});
    s.choose_layout(Role::weights, Placed{part.tensor(Role::weights).value()}.swapped(first, first + 1).tensor.layout);
  };
  if (skips_pixels(problem) && !to.has_blocks()) {
    Dims dims = given.dims();
    Dims strides = to.strides();
    dims[1] = to.dims()[1];
    for (size_t axis = 2; axis < dims.size(); ++axis) strides[axis] *= problem.slides[axis - 2].stride;
    const Placed dense = s.reserve(laid_out_like({to.tensor.type, dims, Layout::any()}, to.tensor));
    reverse.transposed = false;
    add(dense);
    s.clear(to);
    return s.copy(dense, to.strided(dims, strides));
  }
  for (const Slide& slide : problem.slides) {
    reverse.geometry.strides.push_back(slide.stride);
    reverse.geometry.dilations.push_back(slide.dilation);
    reverse.geometry.padding.push_back(slide.before);
    // The end of the source that no window reaches has a gradient too.
    reverse.geometry.padding_after.push_back(
        c.transposed ? slide.after : (slide.output - 1) * slide.stride + slide.span() - slide.before - slide.input);
  }
  add(to);
}

/// For weights that leave it to Kiln.
Layout layout_of_gradient(const Problem& problem, const Correlation& correlation) {
  const int first = problem.names_groups() ? 1 : 0;
  std::vector<int> order = problem.weights_layout().order();
  if (problem.convolution.transposed) std::swap(order[first], order.back());
  if (is_depthwise(correlation)) std::ranges::rotate(order, order.begin() + first);
  return Layout::blocked(order);
}

void add_bias_gradient(Sequence s) {
  const Placed given = s[Role::dst_gradient];
  Dims channels(given.tensor.rank(), 1);
  channels[1] = given.dims()[1];
  const Placed total = s.sum(channels, {given}, {[](const Terms& x) { return x(0); }})[0];
  s.copy(total.strided({channels[1]}, {total.strides()[1]}), s[Role::bias_gradient]);
}

/// Returns whether it has made the bias's too.
bool add_weights_gradient(Sequence s, const Problem& problem) {
  const bool transposed = problem.convolution.transposed;
  if (s[Role::src].tensor.elements() == 0 || s[Role::dst_gradient].tensor.elements() == 0) {
    s.choose_layout(Role::weights_gradient, {});
    s.clear(s[Role::weights_gradient]);
    return false;
  }
  const int missing = 3 - problem.spatial_axes();
  const auto grouped = [&](Role role) {
    const Placed image = s[role];
    return s.copy_unless(!image.has_blocks(), image, channels_last(image.tensor.rank()))
        .split(1, problem.groups)
        .with_axes(3, missing);
  };
  Correlation c{
      .image = grouped(Role::src), .outputs = grouped(Role::dst_gradient), .math = problem.convolution.numerics.math};
  std::ranges::copy(problem.slides, c.slides.begin() + missing);
  if (transposed) {
    std::swap(c.image, c.outputs);
    for (Slide& slide : c.slides) std::swap(slide.input, slide.output);
  }
  if (!transposed && s.has(Role::bias_gradient) && !s[Role::bias_gradient].has_blocks())
    c.bias = s[Role::bias_gradient].split(0, problem.groups);

  s.choose_layout(Role::weights_gradient, layout_of_gradient(problem, c));
  const Placed to = s[Role::weights_gradient];
  s.write_unless(!to.has_blocks(), to, problem.weights_layout(), [&](const Placed& result) {
    c.result =
        (problem.names_groups() ? result : result.with_axes(0)).with_axes(3, missing).swapped(1, transposed ? 2 : 1);
    add_correlation(s, c);
  });
  return c.bias.has_value();
}

}  // namespace

std::vector<Candidate> ranked(const Backward<Convolution>& backward, const Device& device, const PlanOptions& options) {
  const Convolution& c = backward.forward;
  const Problem problem = convolution::analyse(convolution::operation_of(c), c, 1);
  BackwardPass pass(c.transposed ? "deconvolution backward" : "convolution backward", backward, device);
  if (!c.post_ops.empty() || c.depthwise || is_quantized(c.quantization) ||
      c.numerics.rounding != Rounding::nearest_even)
    pass.refuse("post-ops, a depthwise convolution, quantisation or stochastic rounding");
  if (pass.differentiates(Role::src_gradient, c.src)) pass.reads(Role::weights, c.weights);
  if (pass.differentiates(Role::weights_gradient, c.weights)) pass.reads(Role::src, c.src);
  pass.differentiates(Role::bias_gradient, c.bias);
  return std::move(pass).rank(options, [problem](Sequence& s) {
    choose_alike(s, {Role::src, Role::dst_gradient, Role::src_gradient}, channels_last(problem.convolution.src.rank()));
    s.choose_layout(Role::bias_gradient, {});
    if (s.has(Role::src_gradient)) add_src_gradient(s, problem);
    const bool has_bias = s.has(Role::weights_gradient) && add_weights_gradient(s, problem);
    if (s.has(Role::bias_gradient) && !has_bias) add_bias_gradient(s);
  });
}

}  // namespace kiln
