// The contract family on a GPU with an asynchronous pipeline. One thread block stays on each processor, and takes
// tiles of the result in turn; its producer runs ahead into the next tile while its consumers finish this one.
#pragma once

#include <functional>
#include <string>

#include "core/target.hpp"
#include "ops/common/space.hpp"

namespace kiln::ops {

struct PipelineSchedule {
  int tile_rows = 0, tile_columns = 0;
  int band = 1;  ///< Tiles are taken down bands of this many rows of them, so that those in flight share L2.
  int groups = 1;
};

std::string why_not_pipeline(const Space& space, const Target& target);
PipelineSchedule schedule_pipeline(const Space& space, const Target& target);

/// As `contract_program`. Every buffer must be aligned to 16 bytes.
void pipeline_program(const Space& space, const PipelineSchedule& schedule,
                      const std::function<tile::Tile(const tile::Tile&, const tile::Block&)>& finish);

}  // namespace kiln::ops
