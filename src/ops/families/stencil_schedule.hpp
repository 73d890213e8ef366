#pragma once

#include <utility>
#include <vector>

#include "ops/families/stencil.hpp"

namespace kiln::ops {

inline constexpr int64_t most_unrolled_taps = 32;

/// A tile of results is a *strip* of neighbours along one axis, each a few registers. The taps along that axis are
/// unrolled, so that a term is loaded once for all the results that it serves. The other taps are loops.
struct StencilSchedule {
  tile::TileLayout spread;
  int strip = tile::no_axis;
  bool unrolls = true;  ///< If not, the strip's taps are a loop too.
  /// With no weights, the loops can total each position along the strip, and leave its taps until they are done.
  bool separates = false;
  std::vector<int> steps;  ///< The tile's size along each axis.
  std::vector<int> order;  ///< The axes of the results, slowest first.
  int threads = 1;

  // For CPUs.
  std::vector<int64_t> box;  ///< The results of one piece of work, along each axis.
  /// The innermost loop around the strips, or the spare axis. Terms that two of its turns share are staged once.
  int march = tile::no_axis;
  /// Whether terms are first copied to the workspace, which converts each once and gives them a border.
  bool stages = false;
  int staged_vectors = 1;   ///< Along the lanes, in each turn of that copy.
  bool transposes = false;  ///< The source is contiguous along the strip.
  int fields = 1;           ///< How many neighbours along the strip share a word of the stencil's `dot`.

  int lanes() const { return spread.lane_axis(); }
  /// What the source positions that a stage starts at are multiples of, along the strip.
  int strip_unit(const Target& target) const { return transposes ? target.lanes : fields; }
};

/// The first of the whole strips of that length whose taps are all inside the source, and the end of them.
std::pair<int64_t, int64_t> inner_strips(const Window& window, int length);

/// The axes of the destination, by the falling strides of their slowest digits.
std::vector<int> loop_order(const Space& space);

/// For a GPU. Lanes go to the destination's fastest axes, and runs to those that are not `moved`. `kept` gets neither.
tile::TileLayout spread_over_image(const Space& space, const std::function<bool(int axis)>& moved, int kept,
                                   const Target& target);

StencilSchedule schedule_stencil(const Stencil& stencil, const Target& target, int thread_limit);
/// For a CPU: one vector at a time, straight from the source. It suits any problem, and makes the least code.
StencilSchedule schedule_plainly(const Stencil& stencil, const Target& target, int thread_limit);

}  // namespace kiln::ops
