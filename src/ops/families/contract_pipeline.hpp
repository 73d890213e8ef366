// The contract family on a GPU with an asynchronous pipeline. One thread block stays on each processor, and takes
// tiles of the result in turn; its producer runs ahead into the next tile while its consumers finish this one.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "ops/families/contract.hpp"
#include "ops/families/gpu_feed.hpp"
#include "tile/pipeline.hpp"

namespace kiln::ops {

/// A product's tensors, as the copy engine moves them.
struct PipelineFeed {
  tile::Matrices src, weights;
  std::optional<tile::Matrices> dst;
  double mean_passes = 1;
  // These two are given the corner of a tile, with its count of rows, and are as `Pipeline::Work` has them.
  std::function<tile::Index(const tile::Block&)> passes;
  std::function<void(const tile::Block&, const tile::Pass&)> for_each_pass;
  /// Where a block starts in dst's map.
  std::function<tile::Coordinates(const tile::Block&)> place_in_dst;
};

struct PipelineSchedule {
  PipelineFeed feed;
  tile::PipelineShape shape;
  int band = 1;  ///< Tiles are taken down bands of this many rows of them, so that those in flight share L2.
  int blocks = 1;
  double cycles = 0;  ///< An estimate, if memory keeps up. It is infinite if no tile fits.
};

/// The tensor in `slot`, which is src, weights or dst, along the named axes and the first of the others; unless the
/// copy engine cannot address it.
std::optional<tile::Matrices> matrices_in(const Space& space, int slot);
/// Gives the map one more axis, unless the copy engine cannot step along that.
bool add_axis(ir::TensorMap& map, const Size& extent, const Size& stride);
/// One pass over those operands, which lie as `matrices_in` has them. It refers to the space.
PipelineFeed plain_feed(const Space& space, const tile::Matrices& src, const tile::Matrices& weights);

/// Apart from operands that do not suit the copy engine, or are not stored as they are multiplied.
std::string why_not_pipeline(const Space& space, const GpuArithmetic& arithmetic, const Target& target);
PipelineSchedule schedule_pipeline(const Space& space, const GpuArithmetic& arithmetic, const PipelineFeed& feed,
                                   const Finish& finish, const Target& target);

/// As `contract_program`. Every buffer must be aligned to 16 bytes.
void pipeline_program(const Space& space, const PipelineSchedule& schedule, const GpuAccess& access);

}  // namespace kiln::ops
