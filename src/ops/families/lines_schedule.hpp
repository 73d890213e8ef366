#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/target.hpp"
#include "ops/common/space.hpp"

namespace kiln::ops {

/// A team has memory to exchange the statistics of this many.
inline constexpr int most_folds = 2;

/// How to pass several times over each line of the source: the elements that differ only along the reduced axes.
struct LineSchedule {
  tile::Type real = tile::Type::f32;  ///< What is computed in.
  tile::TileLayout spread;            ///< The block's lanes and runs.
  std::vector<int> steps;             ///< Its size along each axis.
  std::vector<int> kept, reduced;     ///< The loops, slowest first.
  std::vector<tile::Cut> cuts;        ///< Among the threads. Any along reduced axes cut the lines into parts.
  int threads = 1;

  /// On a GPU: this many groups work on the same lines, each on its share of one axis.
  int members = 1;
  tile::Cut share{tile::no_axis, 0};  ///< The longest.
  int cluster = 1;                    ///< The thread blocks that they are spread over.
  int64_t scratch_offset = 0;         ///< Where in the plan's memory those exchange statistics.
  /// A group's share is one block, which stays in its registers.
  bool in_registers = false;
  /// Otherwise what one pass leaves for the next waits in near memory, which has this much room along each axis,
  std::vector<int64_t> room;
  DataType room_type = f32;
  int64_t left_out = 0;  ///< but none for this much at the start of each share.
  bool keeps_source = false, keeps_results = false;

  /// On a CPU: how far away the lines to prefetch are, along which axis.
  tile::Cut ahead{tile::no_axis, 0};
  bool prefetches_dst = false;
  bool streams = false;  ///< Stores go around the caches, if the destination starts on a line.

  // For one group: its room, and the statistics of one fold.
  int64_t room_bytes() const;
  int64_t exchange_bytes() const;
  /// For the whole launch.
  int64_t scratch_bytes() const { return cluster > 1 ? int64_t{threads} * most_folds * exchange_bytes() : 0; }
  int64_t parts(const Space& space) const;
};

/// What the lines are passed over for.
struct LineWork {
  tile::Type real = tile::Type::f32;
  double cycles = 0;  ///< For each element, on a CPU.
  int thread_limit = 1;
  bool deterministic = false;  ///< Where lines are cut does not depend on `thread_limit`.
};

/// The threads that are worth waking for that many elements.
int threads_for_lines(double elements, DataType src, const LineWork& work);

// The space has a reduced axis and a kept one.
/// A thread, or a GPU's block, takes whole lines, and reads them from memory once.
LineSchedule schedule_whole_lines(const Space& space, const LineWork& work, const Target& target);
/// If a CPU's lanes would lie along a run-time axis: the space for the calls in which that is so short that they are
/// better laid along another.
std::optional<Space> with_short_lanes(const Space& space, const Target& target);
std::string why_not_whole_lines(const Space& space, const LineWork& work, const Target& target);
/// It takes parts of them, which stay in its caches. The space has no run-time extent.
LineSchedule schedule_line_parts(const Space& space, const LineWork& work, const Target& target);

}  // namespace kiln::ops
