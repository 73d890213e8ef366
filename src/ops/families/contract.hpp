// The contract family: each element of the destination is a sum of products of the source and the weights.
#pragma once

#include "ops/families/contract_schedule.hpp"
#include "ops/families/finish.hpp"
#include "tile/dot.hpp"

namespace kiln::ops {

inline tile::DotAxes dot_axes(const Space& space) {
  return {space.axis_named('m'), space.axis_named('n'), space.axis_named('k')};
}

/// `afterwards` is given each block of the result that a thread has stored, with all its batches if they are joined.
/// Of launches that read the same `b`, those with an odd `turn` may take their blocks in reverse, and so begin with
/// those that are still in the caches.
void contract_program(const Space& space, const ContractSchedule& schedule, const Finish& finish,
                      const std::function<void(const tile::Region&)>& afterwards = {}, const tile::Index& turn = 0);

/// The scratch memory that each thread needs: a block of `b`, a strip of `a` and a block of running totals, at most.
int64_t contract_workspace(const Space& space, const ContractSchedule& schedule);

}  // namespace kiln::ops
