#include "ops/convolution/checks.hpp"

#include <algorithm>

#include "core/check.hpp"
#include "core/tensor_checks.hpp"
#include "ops/matmul/checks.hpp"

namespace kiln::ops::convolution {
namespace {

/// All but the destination and what depends on it.
Problem shape_of(std::string_view operation, Convolution c) {
  check_image(operation, "src", c.src);
  check_tensor(operation, "weights", c.weights);
  const int first = c.weights.rank() - c.src.rank();
  if (first != 0 && first != 1) {
    reject("{}: src is {} and weights is {}; weights needs src's rank, or one more for the groups", operation,
           to_string(c.src.dims), to_string(c.weights.dims));
  }
  if (c.weights.has_run_time_dims()) {
    fail(Error::Kind::unimplemented, "{}: weights is {}; only the batch may be a run-time dimension", operation,
         to_string(c.weights.dims));
  }
  const std::span<const int64_t> dims = std::span(c.weights.dims).subspan(first);
  const int64_t groups = first == 1 ? c.weights.dims[0] : 1;
  if (groups == 0) reject("{}: weights is {}; there must be a group", operation, to_string(c.weights.dims));
  if (c.src.dims[1] % groups != 0)
    reject("{}: src has {} channels, which the weights' {} groups do not divide", operation, c.src.dims[1], groups);
  if (c.src.dims[1] != groups * dims[1]) {
    reject("{}: src has {} channels, but weights is {}, and so takes {}", operation, c.src.dims[1],
           to_string(c.weights.dims), groups * dims[1]);
  }
  std::vector<Slide> slides =
      slides_of(operation, c.src, dims.subspan(2), c.geometry, c.transposed ? Fit::transposed : Fit::floor);
  const int64_t inputs = dims[1];
  const int64_t outputs = dims[0];
  return {std::move(c), std::move(slides), groups, inputs, outputs};
}

Dims dims_of_result(const Problem& problem) {
  return image_dims(problem.convolution.src.dims[0], problem.groups * problem.outputs, problem.slides);
}

/// A window's taps must share their scale and their zero point.
void check_coefficients(std::string_view operation, std::string_view name,
                        const std::optional<Coefficients>& coefficients, size_t spatial_axes) {
  if (!coefficients) return;
  const Dims& dims = coefficients->tensor.dims;
  const auto is_many = [](int64_t count) { return count != 1; };
  if (std::ranges::any_of(coefficients->groups, is_many) ||
      (!dims.empty() && std::ranges::any_of(std::span(dims).last(spatial_axes), is_many))) {
    fail(Error::Kind::unimplemented, "{}: {} is {}{}; it can have no groups, and cannot vary along a spatial axis",
         operation, name, to_string(dims),
         coefficients->groups.empty() ? "" : " in groups of " + to_string(coefficients->groups));
  }
}

void check_quantization(std::string_view operation, const Convolution& c, size_t spatial_axes) {
  const int first_summed = c.weights.rank() - c.src.rank() + 1;
  const std::vector<int> axes = first_axes(c.weights.rank());
  matmul::check_attributes(operation, {c.src, c.weights, {}, c.dst, c.post_ops, c.quantization, c.numerics}, 1,
                           std::span(axes).subspan(first_summed));
  const Quantization& q = c.quantization;
  if (q.quantize_src || q.dst_scale_rule != ScaleRule::given) {
    fail(Error::Kind::unimplemented, "{}: {} is set, but scales are not computed here; give them", operation,
         q.quantize_src ? "quantize_src" : "dst_scale_rule");
  }
  check_coefficients(operation, "src_scales", q.src_scales, spatial_axes);
  check_coefficients(operation, "src_zero_points", q.src_zero_points, spatial_axes);
  check_coefficients(operation, "weights_scales", q.weights_scales, spatial_axes);
  check_coefficients(operation, "weights_zero_points", q.weights_zero_points, spatial_axes);
  check_coefficients(operation, "dst_scales", q.dst_scales, 0);
  check_coefficients(operation, "dst_zero_points", q.dst_zero_points, 0);
}

}  // namespace

std::string_view operation_of(const Convolution& convolution) {
  return convolution.transposed ? "deconvolution" : "convolution";
}

Problem analyse(std::string_view operation, Convolution convolution, int thread_limit) {
  Problem problem = shape_of(operation, std::move(convolution));
  problem.thread_limit = thread_limit;
  Convolution& c = problem.convolution;
  if (c.algorithm > Convolution::Algorithm::automatic)
    reject("{}: algorithm is {}; it must be one of Convolution::Algorithm", operation, static_cast<int>(c.algorithm));
  if (c.dst.rank() > 1 && c.dst.dims[1] > 0 && c.dst.dims[1] % problem.groups != 0) {
    reject("{}: dst has {} channels, which the weights' {} groups do not divide", operation, c.dst.dims[1],
           problem.groups);
  }
  check_image_dst(operation, c.dst, dims_of_result(problem));
  if (c.bias) {
    check_tensor(operation, "bias", *c.bias);
    if (c.bias->dims != Dims{c.dst.dims[1]})
      reject("{}: bias is {}, but dst has {} channels; give one for each", operation, to_string(c.bias->dims),
             c.dst.dims[1]);
    if (c.bias->layout.is_any()) c.bias->layout = {};
  }
  check_quantization(operation, c, problem.slides.size());
  choose_image_layouts(c.src, c.dst);
  return problem;
}

}  // namespace kiln::ops::convolution

kiln::Dims kiln::dst_dims(const Convolution& convolution) {
  using namespace ops::convolution;
  return dims_of_result(shape_of(operation_of(convolution), convolution));
}
