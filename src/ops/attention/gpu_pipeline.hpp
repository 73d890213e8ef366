// Attention for many queries, on a GPU with an asynchronous pipeline. One thread block stays on each processor, and
// takes tiles of queries in turn. Three of its groups have the copy engine fetch queries, keys and values. Each team
// takes a slab of the tile, and works out one step's softmax while the tensor cores are on the last step's values and
// on the other teams' products. The weights never leave its registers.
#pragma once

#include <string>

#include "ops/attention/gpu_steps.hpp"
#include "tile/teams.hpp"

namespace kiln::ops::attention {

struct PipelineSchedule {
  int teams = 2;
  int keys = 128;  ///< In a step.
  int query_stages = 1, cache_stages = 2;
  int64_t parts = 1;
  int64_t section = 1;  ///< The tiles of this many heads, or parts of heads, are taken together.
  int blocks = 1;

  int queries() const { return teams * tile::slab_rows; }
  int groups() const { return (teams + 1) * tile::team_groups; }
};

std::string why_not_pipeline(const Problem& problem, const Target& target);
PipelineSchedule schedule_pipeline(const Problem& problem, const Target& target);

/// As `warp_program`. Every buffer must be aligned to 16 bytes.
void pipeline_program(const Problem& problem, const PipelineSchedule& schedule, const Parts* parts);

}  // namespace kiln::ops::attention
