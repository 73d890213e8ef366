// The backward passes of the activations.
#include "ops/sequence/backward.hpp"
#include "ops/common/candidates.hpp"

#include "core/check.hpp"
#include "ops/common/eltwise.hpp"
#include "ops/common/post_ops.hpp"

namespace kiln {

using ops::BackwardPass;
using ops::Sequence;
using ops::Terms;

std::vector<Candidate> ranked(const Backward<UnaryOp>& backward, const Device& device, const PlanOptions& options) {
  const UnaryOp& forward = backward.forward;
  ranked(forward, device, options);
  BackwardPass pass("eltwise backward", backward, device);
  if (!forward.post_ops.empty()) pass.refuse("post-ops");
  const bool from_dst = backward.from_dst;
  if (from_dst && !ops::has_slope_in_result(forward.function)) {
    reject(
        "eltwise backward: from_dst is set, but dst does not tell this function's slope; it does for clip, exp, "
        "logistic, sqrt and tanh, and for elu and relu unless alpha is negative");
  }
  const Role saved = from_dst ? Role::dst : Role::src;
  pass.reads(saved, from_dst ? forward.dst : forward.src);
  pass.differentiates(Role::src_gradient, forward.src);
  return std::move(pass).rank(options, [=, function = forward.function](Sequence& s) {
    choose_alike(s, {saved, Role::dst_gradient, Role::src_gradient});
    s.map(s[Role::src_gradient], {s[saved], s[Role::dst_gradient]},
          [&](const Terms& x) { return (from_dst ? ops::gradient_from_result : ops::gradient)(function, x(0), x(1)); });
  });
}

std::vector<Candidate> ranked(const Backward<PreluOp>& backward, const Device& device, const PlanOptions& options) {
  const PreluOp& forward = backward.forward;
  ranked(forward, device, options);
  BackwardPass pass("prelu backward", backward, device);
  if (!forward.post_ops.empty()) pass.refuse("post-ops");
  pass.reads(Role::src, forward.src);
  pass.reads(Role::weights, forward.weights);
  pass.differentiates(Role::src_gradient, forward.src);
  pass.differentiates(Role::weights_gradient, forward.weights);
  return std::move(pass).rank(options, [](Sequence& s) {
    choose_alike(s, {Role::src, Role::dst_gradient, Role::src_gradient});
    const Layout order = ops::laid_out_like({f32, s[Role::src].dims(), Layout::any()}, s[Role::src].tensor).layout;
    choose_alike(s, {Role::weights, Role::weights_gradient}, order);
    std::vector<ops::Term> inputs{s[Role::src], s[Role::dst_gradient]};
    if (s.has(Role::weights_gradient)) {
      const ops::Placed to = s[Role::weights_gradient];
      const ops::Formula term = [](const Terms& x) { return select(x(0) > 0, 0, x(0) * x(1)); };
      to.dims() == s[Role::src].dims() ? s.map(to, inputs, term) : s.copy(s.sum(to.dims(), inputs, {term})[0], to);
    }
    if (!s.has(Role::src_gradient)) return;
    inputs.emplace_back(s[Role::weights]);
    s.map(s[Role::src_gradient], inputs, [](const Terms& x) { return select(x(0) > 0, x(1), x(1) * x(2)); });
  });
}

}  // namespace kiln
