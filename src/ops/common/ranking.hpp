// The one ranked list that every primitive has.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "runtime/plan_state.hpp"

namespace kiln::ops {

/// One of a primitive's kernels, as it stands to one problem on one target.
struct Offer {
  std::string why_not;  ///< Empty if it applies.
  std::function<void(Plan::State&)> add_kernels;
};

struct Offers {
  Plan::State plan;  ///< With no kernels yet. It gets none if there is nothing to write.
  std::vector<Offer> kernels;
};

/// Each kernel on each target of the device's kind, best target first, then `simple:any`: the first kernel that
/// applies, interpreted on the CPU. `offers` gives an offer for each kernel, in the same order, and is asked only about
/// targets that the device can run.
std::vector<Candidate> rank(std::span<const std::string_view> kernels, const Device& device,
                            const std::function<Offers(const Target&)>& offers);

/// A kernel before it is traced.
struct Program {
  std::string_view name;
  int threads = 0;  ///< As in `Launch`.
  std::function<void()> body;
};

/// Traces a kernel for the plan's device, and compiles it or finds it in the cache. Where wide accesses must be aligned
/// and buffers need not be, it makes a second for those that are not: from `unaligned`, if there is one.
Launch make_launch(const Plan::State& plan, const Target& target, const Program& program,
                   const Program& unaligned = {});

}  // namespace kiln::ops
