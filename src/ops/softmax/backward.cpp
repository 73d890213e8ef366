#include "ops/sequence/backward.hpp"

#include "core/tensor_checks.hpp"
#include "tile/math_internal.hpp"

namespace kiln {

std::vector<Candidate> ranked(const Backward<Softmax>& backward, const Device& device, const PlanOptions& options) {
  using namespace ops;
  const Softmax& forward = backward.forward;
  ranked(forward, device, options);
  BackwardPass pass("softmax backward", backward, device);
  if (!forward.post_ops.empty() || forward.src_scales || forward.dst_scales) pass.refuse("post-ops or scales");
  pass.reads(Role::dst, forward.dst);
  pass.differentiates(Role::src_gradient, forward.src);
  const int axis = check_axis("softmax", forward.axis, "src", forward.src);
  const bool is_log = forward.algorithm == Softmax::Algorithm::log_softmax;
  return std::move(pass).rank(options, [=](Sequence& s) {
    choose_alike(s, {Role::dst, Role::dst_gradient, Role::src_gradient});
    enum : uint8_t { y, given, total };
    s.map_with_sums(s[Role::src_gradient], axis, {s[Role::dst], s[Role::dst_gradient]},
                    {[=](const Terms& x) { return is_log ? x(given) : x(given) * x(y); }}, [=](const Terms& x) {
                      return is_log ? fma(quick_exp(x(y)), -x(total), x(given)) : x(y) * (x(given) - x(total));
                    });
  });
}

}  // namespace kiln
