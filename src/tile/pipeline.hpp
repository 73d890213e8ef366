// Hopper's asynchronous machinery. The groups of one thread block take roles: a producer has the copy engine fill a
// ring of stages in shared memory, and teams of four consumers multiply what it holds on the tensor cores.
#pragma once

#include <array>

#include "tile/dot.hpp"

namespace kiln::tile {

/// The groups that issue one asynchronous product together, and the rows that they share out.
inline constexpr int team_groups = 4;
inline constexpr int team_rows = 64;
/// The depth of one stage: 128 bytes of a 16-bit type.
inline constexpr int stage_depth = 64;

/// A batch of matrices of a 16-bit type in a buffer, and how much of one a stage holds. Strides are in elements. That
/// along the lines or the depth is 1, and the others are multiples of 8.
struct StagedOperand {
  int slot;
  DataType type;
  int64_t lines, depth, batches;  ///< Lines are rows of `a` or columns of `b`. Beyond the extents are zeros.
  int64_t line_stride, depth_stride, batch_stride;
  int staged_lines;  ///< A multiple of 8, or of 64 unless the depth is contiguous; 256 at most.

  int64_t staged_bytes() const { return int64_t{staged_lines} * stage_depth * size_of(type); }
};

/// Both roles number their steps alike, from 0, through all of a block's work.
class Pipeline {
 public:
  /// Makes the thread block `teams` teams and one producer. Every group must reach this.
  Pipeline(const StagedOperand& a, const StagedOperand& b, int teams);

  Index block() const { return group() / groups_; }
  Index blocks() const { return groups() / groups_; }
  /// A consumer's number in its block. It holds 16 rows, from 16 times that.
  Index member() const { return group() % groups_; }
  Condition is_producer() const { return member() == groups_ - 1; }

  struct Position {
    Index line, batch;
  };
  /// Fills `count` stages from step `first`, with the depth from its start.
  void produce(const Index& first, int64_t count, const Position& a, const Position& b) const;
  /// The products of those stages, summed. A lane holds runs of 8 columns, so that it can store them whole.
  Tile consume(const Index& first, int64_t count, const DotAxes& axes) const;
  /// The lanes and runs of that tile.
  static TileLayout spread(const DotAxes& axes);

 private:
  Index stage(const Index& step) const;
  Index full(const Index& step) const;
  Index empty(const Index& step) const;

  std::array<StagedOperand, 2> operands_;
  int groups_;
  int64_t stage_bytes_;
  int64_t stages_;
  int64_t first_map_;
};

}  // namespace kiln::tile
