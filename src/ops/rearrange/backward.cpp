// A shuffle is undone by the one whose groups are as long as its own are many.
#include "ops/sequence/backward.hpp"
#include "ops/common/candidates.hpp"

#include <algorithm>

#include "core/check.hpp"
#include "core/tensor_checks.hpp"

namespace kiln {

std::vector<Candidate> ranked(const Backward<Shuffle>& backward, const Device& device, const PlanOptions& options) {
  using namespace ops;
  const Shuffle& shuffle = backward.forward;
  ranked(shuffle, device, options);
  BackwardPass pass("shuffle backward", backward, device);
  if (!shuffle.post_ops.empty()) pass.refuse("post-ops");
  pass.differentiates(Role::src_gradient, shuffle.src);
  const int axis = check_axis("shuffle", shuffle.axis, "src", shuffle.src);
  const int64_t groups = std::max<int64_t>(1, shuffle.src.dims[axis] / shuffle.group_size);
  return std::move(pass).rank(options, [=](Sequence& s) {
    choose_alike(s, {Role::dst_gradient, Role::src_gradient});
    const Placed from = s[Role::dst_gradient];
    const Placed to = s[Role::src_gradient];
    s.add(Shuffle{from.tensor, to.tensor, axis, groups}, {{slot::src, from.home}, {slot::dst, to.home}});
  });
}

}  // namespace kiln
