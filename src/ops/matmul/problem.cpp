#include "ops/matmul/problem.hpp"

#include <utility>

#include "ops/common/coefficients.hpp"
#include "ops/common/post_ops.hpp"
#include "ops/common/run_time_dims.hpp"
#include "ops/common/threads.hpp"
#include "ops/matmul/checks.hpp"

namespace kiln::ops::matmul {
namespace {

/// Returns a bit for each slot of scales or zero points.
slot::Set add_tensors(Space& space, const Matmul& matmul) {
  const int rank = matmul.src.rank();
  const std::vector<Size> dst = extents_of(matmul.dst, Role::dst);
  for (int dim = 0; dim < rank; ++dim)
    space.add_axis(dst[dim], false, dim == rank - 2 ? 'm' : dim == rank - 1 ? 'n' : '\0');
  std::vector<Size> src = extents_of(matmul.src, Role::src);
  const int k = space.add_axis(src.back(), true, 'k');

  // A run-time batch dimension of an input is its own only if the other input's could be what decides dst's.
  std::vector<Size> weights = extents_of(matmul.weights, Role::weights);
  for (int dim = 0; dim < rank - 2; ++dim) {
    if (weights[dim] == 1) src[dim] = dst[dim];
    if (src[dim] == 1) weights[dim] = dst[dim];
  }
  src[rank - 2] = dst[rank - 2];
  weights[rank - 2] = src.back();
  weights.back() = dst.back();

  const std::vector<int> axes = first_axes(rank);
  std::vector<int> src_axes = axes;
  std::vector<int> weights_axes = axes;
  src_axes[rank - 1] = weights_axes[rank - 2] = k;
  space.add_tensor(slot::src, matmul.src, src_axes, src);
  space.add_tensor(slot::weights, matmul.weights, weights_axes, weights);
  space.add_tensor(slot::dst, matmul.dst, axes);
  if (matmul.bias) space.add_tensor(slot::bias, *matmul.bias, axes);
  slot::Set slots = 0;
  if (src.back() != 0) {
    slots |= Quantized::of(slot::src, matmul.quantization).add_to(space, src_axes, src);
    slots |= Quantized::of(slot::weights, matmul.quantization).add_to(space, weights_axes, weights);
  }
  slots |= Quantized::of(slot::dst, matmul.quantization).add_to(space, axes);
  return slots | add_rounding(space, matmul.numerics.rounding, axes);
}

}  // namespace

Workload workload(std::span<const int64_t> src, std::span<const int64_t> dst, int64_t results, const Target& target,
                  int thread_limit) {
  if (results == 0) return {};
  constexpr slot::Set operands = slot::bit(slot::src) | slot::bit(slot::src_scales) | slot::bit(slot::src_zero_points) |
                                 slot::bit(slot::weights) | slot::bit(slot::weights_scales) |
                                 slot::bit(slot::weights_zero_points);
  const auto m = static_cast<double>(dst[dst.size() - 2]);
  const auto n = static_cast<double>(dst.back());
  const auto k = static_cast<double>(src.back());
  return {threads_for(contract_cycles(static_cast<double>(results) / m / n, m, n, k, target), thread_limit),
          k == 0 ? operands : 0};
}

Matmul with_quantized_src(Matmul matmul) {
  Quantization& quantization = matmul.quantization;
  if (!quantization.quantize_src) return matmul;
  matmul.src = {*std::exchange(quantization.quantize_src, std::nullopt), matmul.src.dims};
  Tensor scales{f32, matmul.src.dims};
  scales.dims.back() = 1;
  quantization.src_scales = {std::move(scales)};
  return matmul;
}

Layout weights_layout(const Matmul& matmul, const Target& target) {
  return (target.is_gpu() ? gpu_weights_layout : cpu_weights_layout)(with_quantized_src(matmul), target);
}

Problem analyse(Matmul matmul, const Device& device, const Target& target, int thread_limit) {
  auto& [src, weights, bias, dst, post_ops, quantization, numerics] = matmul;
  if (src.layout.is_any()) src.layout = {};
  if (weights.layout.is_any()) weights.layout = weights_layout(matmul, target);
  if (dst.layout.is_any()) dst.layout = {};
  if (bias) bias = laid_out_like(*bias, dst);

  Space space;
  const slot::Set coefficients = add_tensors(space, matmul);
  Plan::State state{.operation = operation,
                    .tensors = {src, weights, bias, dst},
                    .post_op_inputs = add_post_op_inputs(space, post_ops, dst, first_axes(dst.rank())),
                    .device = device,
                    .buffers = slot::bit(slot::src) | slot::bit(slot::weights) | slot::bit(slot::dst) |
                               (bias ? slot::bit(slot::bias) : 0)};
  state.buffers |= coefficients;
  space.simplify();
  if (src.has_run_time_dims() || weights.has_run_time_dims()) {
    state.bind_dims = [matmul, &target, thread_limit](const Arguments& call, Parameters& parameters) {
      const std::span<const int64_t> left = bind_dims(operation, Role::src, matmul.src, call.src_dims, parameters);
      const std::span<const int64_t> right =
          bind_dims(operation, Role::weights, matmul.weights, call.weights_dims, parameters);
      const std::span<int64_t> result = std::span(parameters).subspan(slot::dim(Role::dst, 0), left.size());
      product_dims(left, right, result);
      Quantized::of(slot::src, matmul.quantization).check_groups(operation, left);
      Quantized::of(slot::weights, matmul.quantization).check_groups(operation, right);
      Quantized::of(slot::dst, matmul.quantization).check_groups(operation, result);
      return workload(left, result, check_bound_dst(operation, matmul.dst, result), target, thread_limit);
    };
  } else {
    state.workload = workload(src.dims, dst.dims, dst.elements(), target, thread_limit);
  }
  return {std::move(matmul), thread_limit, std::move(space), std::move(state)};
}

}  // namespace kiln::ops::matmul
