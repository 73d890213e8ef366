// Both gradients are products of matrices, once the summed axes are one.
#include "ops/sequence/backward.hpp"
#include "ops/common/candidates.hpp"

#include <algorithm>

#include "ops/common/coefficients.hpp"
#include "ops/inner_product/flattening.hpp"

namespace kiln {
namespace {

using namespace ops;
using namespace ops::inner_product;

/// Multiplies `rows` by `factor` into `to`. Those two have the summed axes, and the result's order serves both.
void multiply_flat(Sequence s, const Placed& rows, const Placed& factor, const Placed& to, MathMode math) {
  if (to.tensor.elements() == 0) return;
  if (factor.dims()[0] == 0) return s.clear(to);
  const Order order = order_of(to.tensor).value_or(plain_order(to.dims(), to.tensor.rank() - 1));
  const auto in_order = [&](const Placed& x) { return unflattened({}, x.dims(), order).value(); };
  const auto suits = [&](const Placed& x) { return flattened(x.tensor, order).has_value(); };
  const auto matrix = [&](const Placed& x) { return Placed{flattened(x.tensor, order).value(), x.home}; };
  const Placed columns = matrix(s.copy_unless(suits(factor), factor, in_order(factor)));
  s.write_unless(suits(to), to, in_order(to),
                 [&](const Placed& own) { s.multiply(rows, columns, matrix(own), {}, {}, math); });
}

}  // namespace

std::vector<Candidate> ranked(const Backward<InnerProduct>& backward, const Device& device,
                              const PlanOptions& options) {
  const InnerProduct& layer = backward.forward;
  ranked(layer, device, options);
  BackwardPass pass("inner product backward", backward, device);
  if (!layer.post_ops.empty() || is_quantized(layer.quantization) || layer.numerics.rounding != Rounding::nearest_even)
    pass.refuse("post-ops, quantisation or stochastic rounding");
  if (pass.differentiates(Role::src_gradient, layer.src)) pass.reads(Role::weights, layer.weights);
  if (pass.differentiates(Role::weights_gradient, layer.weights)) pass.reads(Role::src, layer.src);
  pass.differentiates(Role::bias_gradient, layer.bias);
  return std::move(pass).rank(options, [math = layer.numerics.math](Sequence& s) {
    choose_alike(s, {Role::weights, Role::src_gradient});
    choose_alike(s, {Role::src, Role::weights_gradient});
    for (const Role role : {Role::dst_gradient, Role::bias_gradient}) s.choose_layout(role, {});
    const Placed given = s[Role::dst_gradient];
    if (s.has(Role::src_gradient)) multiply_flat(s, given, s[Role::weights], s[Role::src_gradient], math);
    if (s.has(Role::weights_gradient))
      multiply_flat(s, given.swapped(0, 1), s[Role::src], s[Role::weights_gradient], math);
    if (!s.has(Role::bias_gradient)) return;
    const Placed to = s[Role::bias_gradient];
    s.copy(s.sum({1, to.dims()[0]}, {given}, {[](const Terms& x) { return x(0); }})[0][0], to);
  });
}

}  // namespace kiln
