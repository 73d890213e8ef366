// An inner product as a matmul. An operand whose memory cannot be taken as a matrix, with K in the order that the
// other's is, gets copied first.
#include "kiln/inner_product.hpp"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "core/check.hpp"
#include "core/tensor_checks.hpp"
#include "ops/common/candidates.hpp"
#include "ops/common/coefficients.hpp"
#include "ops/common/run_time_dims.hpp"
#include "ops/common/threads.hpp"
#include "ops/inner_product/flattening.hpp"
#include "ops/matmul/checks.hpp"
#include "ops/matmul/composition.hpp"

namespace kiln {
namespace {

using namespace ops;
using namespace ops::inner_product;
using matmul::Composition;

constexpr std::string_view operation = "inner product";

void check(const InnerProduct& product) {
  const auto& [src, weights, bias, dst, post_ops, quantization, numerics] = product;
  check_tensor(operation, "src", src);
  check_tensor(operation, "weights", weights);
  check_tensor(operation, "dst", dst);
  const auto summed = [](const Tensor& tensor) { return std::span(tensor.dims).subspan(1); };
  if (src.rank() < 2 || weights.rank() != src.rank() || !std::ranges::equal(summed(src), summed(weights))) {
    reject(
        "inner product: src is {} and weights is {}; they need the same rank, of 2 or more, and the same dimensions "
        "after the first",
        to_string(src.dims), to_string(weights.dims));
  }
  if (weights.has_run_time_dims()) {
    fail(Error::Kind::unimplemented, "inner product: weights is {}; only the batch may be a run-time dimension",
         to_string(weights.dims));
  }
  if (const Dims expected{src.dims[0], weights.dims[0]}; dst.dims != expected) {
    reject("inner product: dst is {}, but src is {} and weights is {}; it must be {}", to_string(dst.dims),
           to_string(src.dims), to_string(weights.dims), to_string(expected));
  }
  check_no_self_overlap(operation, "dst", dst);
  if (bias) check_tensor(operation, "bias", *bias);
  if (bias && bias->dims != Dims{weights.dims[0]} && bias->dims != Dims{1}) {
    reject("inner product: bias is {}, but weights is {}; it must be {}", to_string(bias->dims),
           to_string(weights.dims), weights.dims[0]);
  }
  const std::vector<int> axes = first_axes(src.rank());
  matmul::check_attributes(operation, {src, weights, {}, dst, post_ops, quantization, numerics}, 1,
                           std::span(axes).subspan(1));
}

Tensor as_row(const Tensor& bias) {
  const Dims& strides = bias.layout.strides();
  return {bias.type, {1, bias.dims[0]}, strides.empty() ? Layout() : Layout::strided({0, strides[0]})};
}

/// The matmul for one order of K, and the copies that it needs.
class Lowering {
 public:
  Lowering(const InnerProduct& product, Order order, const Device& device, const Target& target, int threads)
      : product_(product), order_(std::move(order)), composition_(device, target, threads) {
    const auto& [src, weights, bias, dst, post_ops, quantization, numerics] = product_;
    if (src.layout.is_any()) product_.src = in_order(src, order_);
    matmul_ = {as_matrix(slot::src, src, order_), {}, {}, dst, post_ops, quantization, numerics};
    matmul_.weights = {weights.type, {matmul_.src.dims[1], weights.dims[0]}, Layout::any()};
    if (bias) matmul_.bias = as_row(*bias);
    if (bias && bias->layout.is_any()) product_.bias = {bias->type, bias->dims};
    Quantization& flat = matmul_.quantization;
    flatten(slot::src_scales, flat.src_scales);
    flatten(slot::src_zero_points, flat.src_zero_points);
    flatten(slot::weights_scales, flat.weights_scales);
    flatten(slot::weights_zero_points, flat.weights_zero_points);
    choose_weights(target);
  }

  /// Whether weights that leave the layout to Kiln have got the one that the matmul wants.
  bool is_packed() const { return is_packed_; }

  Offers offers() && {
    Offers offers = std::move(composition_).offers(matmul_);
    Plan::State& plan = offers.plan;
    plan.operation = operation;
    const Tensor dst = plan.tensors[static_cast<int>(Role::dst)].value();
    plan.tensors = {product_.src, product_.weights, product_.bias, dst};
    if (!plan.bind_dims) return offers;
    plan.bind_dims = [src = product_.src, dst, quantization = product_.quantization, depth = matmul_.src.dims[1],
                      bind_matmul = std::move(plan.bind_dims)](const Arguments& call, Parameters& parameters) {
      // These checks come before the matmul's, so that errors name what the caller described.
      const std::span<const int64_t> dims = bind_dims(operation, Role::src, src, call.src_dims, parameters);
      const std::array dst_dims{dims[0], dst.dims[1]};
      Quantized::of(slot::src, quantization).check_groups(operation, dims);
      Quantized::of(slot::dst, quantization).check_groups(operation, dst_dims);
      check_bound_dst(operation, dst, dst_dims);
      const std::array src_dims{dims[0], depth};
      return bind_matmul({.src_dims = src_dims}, parameters);
    };
    return offers;
  }

 private:
  static Tensor in_order(const Tensor& tensor, const Order& order) {
    return {tensor.type, tensor.dims, unflattened({}, tensor.dims, order).value()};
  }

  bool is_empty() const { return std::ranges::count(product_.src.dims | std::views::drop(1), 0) != 0; }

  Tensor as_matrix(int slot, const Tensor& tensor, const Order& order) {
    if (is_empty()) return {tensor.type, {tensor.dims[0], 0}};
    if (std::optional<Tensor> matrix = flattened(tensor, order)) return *std::move(matrix);
    const Tensor copy = in_order(tensor, order);
    composition_.copy_first(slot, tensor, copy);
    return flattened(copy, order).value();
  }

  /// The fastest parts of K that share a value make a group. If any slower ones do, the values are repeated.
  void flatten(int slot, std::optional<Coefficients>& coefficients) {
    if (is_empty()) coefficients.reset();
    if (!coefficients || coefficients->tensor.rank() == 0) {
      if (coefficients) coefficients->groups.clear();
      return;
    }
    const Tensor& given = coefficients->tensor;
    Dims groups = groups_at_rank(*coefficients, given.rank());
    Tensor wanted{given.type, product_.src.dims};
    wanted.dims[0] = given.dims[0];
    for (int axis = 1; axis < given.rank(); ++axis) groups[axis] = wanted.dims[axis] / given.dims[axis];
    Dims flat_groups{groups[0], 1};
    Order order = order_;
    while (!order.empty()) {
      auto& [axis, size] = order.back();
      const int64_t shared = std::gcd(size, groups[axis]);
      groups[axis] /= shared;
      wanted.dims[axis] /= shared;
      flat_groups[1] *= shared;
      size /= shared;
      if (size > 1) break;
      order.pop_back();
    }
    std::optional<Tensor> matrix = wanted.dims == given.dims ? flattened(given, order) : std::nullopt;
    if (!matrix) {
      // A copy's run-time dimension is the whole batch.
      (given.dims[0] == run_time ? flat_groups[0] : groups[0]) = 1;
      wanted = in_order(wanted, order);
      composition_.copy_first(slot, given, wanted, groups);
      matrix = flattened(wanted, order);
    }
    coefficients = slot == slot::src_scales || slot == slot::src_zero_points
                       ? Coefficients{matrix.value(), flat_groups}
                       : Coefficients{transposed(matrix.value()), {flat_groups[1], flat_groups[0]}};
  }

  void choose_weights(const Target& target) {
    Tensor& weights = product_.weights;
    if (is_empty() && weights.layout.is_any()) weights.layout = {};
    if (weights.layout.is_any() || (!is_empty() && !flattened(weights, order_))) {
      const Layout packed = transposed(matmul::weights_layout(matmul_, target));
      const std::optional<Layout> layout = unflattened(packed, weights.dims, order_);
      is_packed_ = layout.has_value();
      const Tensor chosen = layout ? Tensor{weights.type, weights.dims, *layout} : in_order(weights, order_);
      if (weights.layout.is_any()) {
        weights = chosen;
      } else {
        composition_.copy_first(slot::weights, weights, chosen);
      }
      matmul_.weights = transposed(layout ? Tensor{weights.type, {weights.dims[0], matmul_.src.dims[1]}, packed}
                                          : flattened(chosen, order_).value());
      return;
    }
    matmul_.weights = transposed(as_matrix(slot::weights, weights, order_));
  }

  InnerProduct product_;  // With the layouts that are chosen here.
  Order order_;
  Composition composition_;
  Matmul matmul_;
  bool is_packed_ = true;
};

/// The orders of K that are worth trying, best first. The weights are usually the larger operand, so theirs decides.
std::vector<Order> orders_for(const InnerProduct& product) {
  const Dims& dims = product.src.dims;
  if (std::ranges::count(dims | std::views::drop(1), 0) != 0) return {{}};
  const auto given = [](const Tensor& tensor) { return tensor.layout.is_any() ? std::nullopt : order_of(tensor); };
  if (const std::optional<Order> order = given(product.weights)) return {*order};
  std::vector<Order> orders;
  if (const std::optional<Order> order = given(product.src)) orders.push_back(*order);
  // A packed layout has blocks along K, which one axis may divide into where another does not.
  orders.push_back(plain_order(dims, product.src.rank() - 1));
  for (int axis = 1; axis < product.src.rank() - 1; ++axis) orders.push_back(plain_order(dims, axis));
  return orders;
}

}  // namespace

std::vector<Candidate> ranked(const InnerProduct& product, const Device& device, const PlanOptions& options) {
  check(product);
  const int threads = thread_limit(operation, options);
  const std::vector<Order> orders = orders_for(product);
  return rank(matmul::kernels_of(device), device, [&](const Target& target) {
    for (const Order& order : orders) {
      Lowering lowering(product, order, device, target, threads);
      if (lowering.is_packed()) return std::move(lowering).offers();
    }
    return Lowering(product, orders.front(), device, target, threads).offers();
  });
}

}  // namespace kiln
