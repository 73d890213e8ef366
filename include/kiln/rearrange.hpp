// Primitives that move elements along one axis. A negative axis counts from the last.
#pragma once

#include <cstdint>
#include <vector>

#include "kiln/plan.hpp"
#include "kiln/post_ops.hpp"

#pragma GCC visibility push(default)
namespace kiln {

/// Joins the sources along an axis, each times its scale. The buffers go in `Arguments::sources`.
struct Concat {
  std::vector<Tensor> sources;
  Tensor dst;
  int axis = 0;
  /// One for each source, or none.
  std::vector<float> scales;
  PostOps post_ops;
};

/// Interleaves groups of neighbours. Along an axis of length L, element r of group j moves to r * (L / group_size) + j.
struct Shuffle {
  Tensor src;
  Tensor dst;
  int axis = 1;
  int64_t group_size = 1;
  PostOps post_ops;
};

std::vector<Candidate> implementations(const Concat& concat, const Device& device, const PlanOptions& options = {});
std::vector<Candidate> implementations(const Shuffle& shuffle, const Device& device, const PlanOptions& options = {});

}  // namespace kiln
#pragma GCC visibility pop
