// The contract family on a GPU, for thin products. Each warp sums one tile of the result over the whole depth, and
// loads its operands straight into registers; the warps of a thread block share rows through L1.
#pragma once

#include <vector>

#include "ops/families/contract.hpp"
#include "ops/families/gpu_feed.hpp"

namespace kiln::ops {

struct WarpContractSchedule {
  GpuArithmetic arithmetic;
  tile::DotAxes axes;
  tile::TileLayout spread;
  std::vector<int> steps;  ///< The tile, and one turn of the loop over the depth.
  std::vector<int> order;  ///< The axes of the result, slowest first.
  int groups = 1;
  double cycles = 0;  ///< An estimate, if memory keeps up.
};

WarpContractSchedule schedule_warp_contract(const Space& space, const GpuArithmetic& arithmetic, const Target& target);

/// As `contract_program`.
void warp_contract_program(const Space& space, const WarpContractSchedule& schedule, const Finish& finish);

}  // namespace kiln::ops
