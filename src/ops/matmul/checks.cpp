#include "ops/matmul/checks.hpp"

#include "core/check.hpp"
#include "core/tensor_checks.hpp"
#include "ops/common/coefficients.hpp"
#include "ops/common/post_ops.hpp"
#include "runtime/plan_state.hpp"

namespace kiln::ops::matmul {

void product_dims(std::span<const int64_t> src, std::span<const int64_t> weights, std::span<int64_t> dst) {
  const size_t m = src.size() - 2;
  const size_t n = src.size() - 1;
  if (src[n] != weights[m]) {
    reject("matmul: src is {} but weights is {}; src's last dimension must equal weights' {}", to_string(src),
           to_string(weights), m == 0 ? "first" : "second to last");
  }
  for (size_t axis = 0; axis < m; ++axis) {
    if (src[axis] != weights[axis] && src[axis] != 1 && weights[axis] != 1) {
      reject("matmul: src is {} but weights is {}; batch dimension {} must be equal in both, or 1 in one",
             to_string(src), to_string(weights), axis);
    }
    dst[axis] = src[axis] == 1 ? weights[axis] : src[axis];
  }
  dst[m] = src[m];
  dst[n] = weights[n];
}

void check(const Matmul& matmul) {
  const auto& [src, weights, bias, dst, post_ops, quantization, numerics] = matmul;
  check_tensor(operation, "src", src);
  check_tensor(operation, "weights", weights);
  check_tensor(operation, "dst", dst);
  if (src.rank() < 2 || weights.rank() != src.rank()) {
    reject("matmul: src is {} and weights is {}; they need the same rank, of 2 or more", to_string(src.dims),
           to_string(weights.dims));
  }
  Dims expected(src.dims.size());
  product_dims(src.dims, weights.dims, expected);
  if (dst.dims != expected) {
    reject("matmul: dst is {}, but the product of {} and {} is {}", to_string(dst.dims), to_string(src.dims),
           to_string(weights.dims), to_string(expected));
  }
  check_no_self_overlap(operation, "dst", dst);
  if (bias) check_broadcast(operation, "bias", *bias, dst);
  check_post_ops(operation, post_ops, dst);
  Quantized::of(slot::src, quantization).check(operation, src);
  Quantized::of(slot::weights, quantization).check(operation, weights);
  Quantized::of(slot::dst, quantization).check(operation, dst);
}

}  // namespace kiln::ops::matmul
