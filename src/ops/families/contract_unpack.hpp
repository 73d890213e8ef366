// The contract family on tensor cores, for a few rows of 16-bit factors by weights of 8 bits or fewer. The weights'
// trip from memory is all that should cost, so they are loaded as words and unpacked in registers, and their scales
// are applied to sums. The groups of a thread block share a tile's depth, which keeps enough loads in flight.
#pragma once

#include <vector>

#include "ops/families/contract.hpp"
#include "ops/families/gpu_feed.hpp"

namespace kiln::ops {

/// The width of a tile. Weights are fastest with a word for each of that many columns in a row.
inline constexpr int unpacked_columns = 32;

struct UnpackSchedule {
  const DotInstruction* tensor_cores = nullptr;
  int rows = 0;    ///< Of a tile.
  int run = 1;     ///< The words in a row along the depth that a lane takes.
  int depth = 0;   ///< Of one group's turn.
  int groups = 1;  ///< In a block.
  std::vector<tile::Cut> cuts;
  int blocks = 1;
  double cycles = 0;  ///< An estimate, if memory keeps up.
};

/// Whether the weights lie along the depth in whole words, and their groups are whole products.
bool suits_unpacking(const Space& space, const GpuArithmetic& arithmetic);
UnpackSchedule schedule_unpack(const Space& space, const GpuArithmetic& arithmetic, const Target& target);

/// As `contract_program`. The weights must be aligned to a word.
void unpack_program(const Space& space, const UnpackSchedule& schedule, const Finish& finish);

}  // namespace kiln::ops
