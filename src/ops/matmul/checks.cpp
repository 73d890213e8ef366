#include "ops/matmul/checks.hpp"

#include <array>

#include "core/check.hpp"
#include "core/tensor_checks.hpp"
#include "ops/common/coefficients.hpp"
#include "ops/common/post_ops.hpp"
#include "runtime/plan_state.hpp"

namespace kiln::ops::matmul {
namespace {

void check_scale_rule(std::string_view name, const Matmul& product) {
  const ScaleRule rule = product.quantization.dst_scale_rule;
  const std::optional<Coefficients>& scales = product.quantization.dst_scales;
  if (rule == ScaleRule::given) return;
  if (rule > ScaleRule::dynamic)
    reject("{}: dst_scale_rule is {}; it must be one of ScaleRule", name, static_cast<int>(rule));
  if (!scales) {
    reject(
        "{}: dst_scale_rule is {}, but there are no dst_scales; they give the type and the groups of those to compute",
        name, rule == ScaleRule::mx ? "mx" : "dynamic");
  }
  if (is_integer(scales->tensor.type) || size_in_bits(scales->tensor.type) < 8) {
    reject("{}: dst_scales are {}; computed scales must be of a float type of 8 bits or more", name,
           name_of(scales->tensor.type));
  }
  if (product.dst.type == f64)
    reject("{}: dst is f64, whose largest value no computed scale can hold; give dst_scales, or a narrower dst", name);
  check_no_self_overlap(name, "dst_scales", scales->tensor);
}

void check_quantize_src(std::string_view name, const Matmul& product) {
  const Quantization& quantization = product.quantization;
  if (!quantization.quantize_src) return;
  const DataType type = *quantization.quantize_src;
  check_tensor(name, "quantize_src", {type});
  if (type != s8 && type != f8_e4m3 && type != f8_e5m2)
    reject("{}: quantize_src is {}; it must be s8, f8_e4m3 or f8_e5m2", name, name_of(type));
  if (is_integer(product.src.type))
    reject("{}: quantize_src is set, but src is {}; it needs a float source", name, name_of(product.src.type));
  if (quantization.src_scales || quantization.src_zero_points) {
    reject("{}: quantize_src is set, and so is {}; give one or the other", name,
           quantization.src_scales ? "src_scales" : "src_zero_points");
  }
}

/// Rejects scales that cannot wait until an s32 sum is complete.
void check_outer(std::string_view name, std::string_view which, const std::optional<Coefficients>& scales,
                 std::span<const int> summed) {
  if (!scales || scales->tensor.rank() == 0) return;
  for (const int axis : summed) {
    if (scales->tensor.dims[axis] == 1) continue;
    reject("{}: the accumulation is s32, but {} is {}, and so varies along the sum; its dimension {} must be 1", name,
           which, to_string(scales->tensor.dims), axis);
  }
}

}  // namespace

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
  check_attributes(operation, matmul, src.rank() - 1, std::array{src.rank() - 2});
}

void check_attributes(std::string_view name, const Matmul& product, int first_summed,
                      std::span<const int> weights_summed) {
  const Quantization& quantization = product.quantization;
  check_post_ops(name, product.post_ops, product.dst);
  Quantized::of(slot::src, quantization).check(name, product.src);
  Quantized::of(slot::weights, quantization).check(name, product.weights);
  Quantized::of(slot::dst, quantization).check(name, product.dst);
  check_scale_rule(name, product);
  check_quantize_src(name, product);
  if (product.numerics.accumulation != Accumulation::s32) return;

  const DataType src_type = quantization.quantize_src.value_or(product.src.type);
  if (!is_integer(src_type) || !is_integer(product.weights.type)) {
    reject("{}: the accumulation is s32, but the product is of {} and {}; s32 sums need two integer types", name,
           name_of(src_type), name_of(product.weights.type));
  }
  const std::vector<int> axes = first_axes(product.src.rank());
  check_outer(name, "src_scales", quantization.src_scales, std::span(axes).subspan(first_summed));
  check_outer(name, "weights_scales", quantization.weights_scales, weights_summed);
}

}  // namespace kiln::ops::matmul
