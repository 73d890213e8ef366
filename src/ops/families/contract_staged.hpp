// The contract family on any GPU, for products that reuse what they load. The groups of a thread block fetch a slice
// of both operands into shared memory together, while they multiply the slice before.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "ops/families/contract.hpp"
#include "ops/families/gpu_feed.hpp"

namespace kiln::ops {

/// How an operand lies in memory, which the lanes that fetch it follow.
struct Grain {
  bool along_depth;  ///< Or else along its lines.
  int run;           ///< The neighbours that one lane takes.
};
Grain grain_of(const Space& space, int slot);

struct StagedSchedule {
  GpuArithmetic arithmetic;
  std::array<Grain, 2> grains;             ///< The source's and the weights'.
  int rows = 0, columns = 0;               ///< A block's tile,
  int groups_down = 1, groups_across = 1;  ///< and how its groups share that.
  int depth = 0;                           ///< Of one slice.
  std::vector<int> batch_axes;
  int blocks = 1;
  double cycles = 0;  ///< An estimate, if memory keeps up.

  int groups() const { return groups_down * groups_across; }
};

std::string why_not_staged(const Space& space);
StagedSchedule schedule_staged(const Space& space, const GpuArithmetic& arithmetic, const std::array<Grain, 2>& grains,
                               const Target& target);

/// As `contract_program`.
void staged_program(const Space& space, const StagedSchedule& schedule, const GpuAccess& access);

}  // namespace kiln::ops
