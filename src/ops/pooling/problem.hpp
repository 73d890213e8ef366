// What pooling, resampling and local response normalisation share: one image in, one out, and one kernel.
#pragma once

#include <functional>
#include <vector>

#include "kiln/post_ops.hpp"
#include "ops/common/images.hpp"
#include "ops/common/space.hpp"

namespace kiln::ops::pooling {

inline constexpr int channel_axis = 1;

struct Problem {
  /// The images have been checked. It chooses their layouts, and checks the post-ops.
  Problem(std::string_view operation, Tensor src, Tensor dst, PostOps chain, const Device& device,
          const PlanOptions& options);

  /// What results are computed in, unless they are only moved.
  tile::Type floats() const;

  /// The space, for a kernel that leaves the destination's padding to others, which this adds to `state`.
  Space without_padding(Plan::State& state, const Target& target) const;

  Plan::State plan;
  PostOps post_ops;
  int thread_limit;
  /// An axis for each of the destination's dimensions. A position along one is each tensor's own.
  Space space;
};

using AddKernel = std::function<void(Plan::State&, const Problem&, const Target&)>;

/// The ranked list. Each result takes about `cycles`.
std::vector<Candidate> rank(Problem problem, std::string_view kernel, double cycles, const AddKernel& add_kernel);

}  // namespace kiln::ops::pooling
