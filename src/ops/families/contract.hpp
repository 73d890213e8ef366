// The contract family: each element of the destination is a sum of products of the source and the weights.
#pragma once

#include <functional>

#include "ops/families/contract_schedule.hpp"

namespace kiln::ops {

/// Stores `finish(sums, where they lie)`, which is given a few registers at a time.
void contract_program(const Space& space, const ContractSchedule& schedule,
                      const std::function<tile::Tile(const tile::Tile&, const tile::Block&)>& finish);

/// The scratch memory that each thread needs: a block of `b`, a strip of `a` and a block of running totals, at most.
int64_t contract_workspace(const Space& space, const ContractSchedule& schedule);

}  // namespace kiln::ops
