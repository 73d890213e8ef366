// The contract family on a GPU with an asynchronous pipeline. One thread block stays on each processor, and takes
// tiles of the result in turn; its producer runs ahead into the next tile while its consumers finish this one.
#pragma once

#include <string>

#include "ops/families/contract.hpp"
#include "ops/families/gpu_feed.hpp"
#include "tile/pipeline.hpp"

namespace kiln::ops {

struct PipelineSchedule {
  tile::PipelineShape shape;
  int band = 1;  ///< Tiles are taken down bands of this many rows of them, so that those in flight share L2.
  int blocks = 1;
  double cycles = 0;  ///< An estimate, if memory keeps up.
};

/// Whether the copy engine can address the tensor in `slot`: src, weights or dst.
bool suits_copy_engine(const Space& space, int slot);

/// Apart from operands that do not suit the copy engine, or are not stored as they are multiplied.
std::string why_not_pipeline(const Space& space, const GpuArithmetic& arithmetic, const Target& target);
/// `finishing` is about how many instructions the post-ops spend on each result.
PipelineSchedule schedule_pipeline(const Space& space, const GpuArithmetic& arithmetic, const Target& target,
                                   int finishing);

/// As `contract_program`. Both operands must suit the copy engine, and every buffer be aligned to 16 bytes.
void pipeline_program(const Space& space, const PipelineSchedule& schedule, const Finish& finish);

}  // namespace kiln::ops
