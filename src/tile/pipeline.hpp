// A matrix product on Hopper's asynchronous machinery. The groups of one thread block take roles: a producer has the
// copy engine fill a ring of stages in shared memory, and teams of four consumers multiply what it holds on the tensor
// cores, and hand their results back to the copy engine.
#pragma once

#include <array>
#include <functional>
#include <optional>
#include <variant>

#include "tile/teams.hpp"

namespace kiln::tile {

/// A batch of matrices as the copy engine needs them. A matrix is lines of some length: an operand's length is the
/// depth, and a result's lines are its rows.
struct Matrices {
  ir::TensorMap map;  ///< But for its boxes. The strides are multiples of 16 bytes.
  DataType type;
  bool is_transposed;  ///< The contiguous axis is not the length, but the lines. Only for 16-bit types.
  bool is_batched;     ///< Otherwise one matrix serves every batch.
  int64_t most_lines;  ///< It may have more, if this is no less than a tile's.
  int64_t length;
  /// Only for the left operand. With more than one, each slab is a patch of pixels, a pattern wide. Its box is higher
  /// than that, and serves this many taps, which lie `tap_lines` apart in it.
  int shared_taps = 1, tap_lines = 0;

  int lines_for_slab() const { return slab_rows + (shared_taps - 1) * tap_lines; }
};

/// Where a box starts in an operand's matrices, which lie along the last two axes of its map.
struct Lines {
  Index first;
  std::array<Index, 2> matrix;
};
/// The same for the patch of each slab.
using Patches = std::vector<Coordinates>;
/// Has the whole length of these multiplied: `a` by a `b` for each tap that shares it. A matmul's tile has one such
/// pass.
using Pass = std::function<void(const std::variant<Lines, Taps, Patches>& a, const std::vector<Lines>& b)>;

struct PipelineShape {
  /// The tile. A team has one or two slabs of it. Columns are a multiple of 8, of 16 for integers, or of 64 unless
  /// `b`'s depth is contiguous; a team has at most 128 sums in each lane.
  int rows = 0, columns = 0;
  int teams = 1;
  /// Teams take whole tiles in turn, so that one finishes its tile while the other multiplies. Otherwise they share
  /// each tile's rows, which fetches less.
  bool take_turns = false;
  /// Pairs of blocks work on tiles of the same columns, and each fetches half of `b` for both.
  bool is_paired = false;
  int boxes = 0;  ///< For each group's results, on their way out.

  /// The sums of each stage are added into others, in f32. That takes twice the registers.
  bool promotes = false;

  int cluster() const { return is_paired ? 2 : 1; }
  int slabs() const { return rows / slab_rows / (take_turns ? 1 : teams); }
  int groups() const { return teams * team_groups + 1; }
  /// What a stage holds of the left operand, and of both.
  int left_lines(const Matrices& a) const;
  int64_t stage_bytes(const Matrices& a) const { return int64_t{left_lines(a) + a.shared_taps * columns} * box_bytes; }
  int64_t bytes_after_stages(const Matrices& a) const;
  int64_t stages(const Matrices& a, const Target& target) const;
};

class Pipeline {
 public:
  /// Sets up the thread block. Every group must reach this. `store` needs the `result`.
  Pipeline(const PipelineShape& shape, const DotAxes& axes, const Matrices& a, const Matrices& b,
           const std::optional<Matrices>& result);

  /// Where a tile, or a strip of it, starts.
  struct Corner {
    Index batch, row, column;
  };
  /// The sums for one of a group's strips, spread as `tensor_core_spread` says.
  struct Strip {
    Corner corner;
    Tile sums;
  };
  using Scales = std::array<Tile, 2>;
  struct Work {
    Index tiles;  ///< This block's. Both of a pair must have as many.
    std::function<Corner(const Index&)> corner_of;
    std::function<Index(const Corner&)> passes;  ///< At least one.
    std::function<void(const Corner&, const Pass&)> for_each_pass;
    std::function<void(const Corner&)> prepare;  ///< For each strip, before its products.
    std::function<void(const Strip&)> finish;
    /// For a shape that promotes: two things to multiply a strip's sums by, for the stage that starts at that depth.
    std::function<Scales(const Corner&, const Index&)> scales;
  };
  void run(const Work& work);

  // For `Work::finish`, as `ResultBoxes` has them.
  void store(const Coordinates& to, const Tile& results, DataType type);
  Tile regroup(const Tile& results, DataType type) const { return boxes_.regroup(results, type); }

 private:
  class Cursor;

  static Index team() { return block_member() / team_groups; }
  Index barrier(const Index& number) const { return shared_memory() + barriers_ + number * 8; }
  Index full(const Index& stage) const { return barrier(stage); }
  Index empty(const Index& stage) const { return barrier(stages_ + stage); }
  Index turn(const Index& team) const { return barrier(2 * stages_ + team); }

  void produce(const Work& work) const;
  // Each starts to fill shared memory at `to`, from that depth on.
  void fetch(int which, const Lines& lines, const Index& depth, const Index& to, const Index& barrier) const;
  static void fetch(int which, Taps taps, const Index& depth, const Index& to, const Index& barrier);
  void fetch(int which, const Patches& patches, const Index& depth, const Index& to, const Index& barrier) const;
  /// In shared memory.
  Index right_offset(const Index& stage, int tap) const {
    return stage * stage_bytes_ + int64_t{staged_lines_[0] + tap * staged_lines_[1]} * box_bytes;
  }
  void consume(const Work& work);
  // For the tile whose steps are those from `first`.
  std::vector<Tile> multiply(const Index& first, const Index& steps) const;
  Tile multiply_by_stages(const Index& first, const Index& steps,
                          const std::function<Scales(const Index&)>& scales) const;
  TeamSums new_sums() const { return {axes_, shape_.columns, operands_[0].type}; }
  void start_products(std::span<const TeamSums> sums, const Cursor& at) const;

  PipelineShape shape_;
  DotAxes axes_;
  std::array<Matrices, 2> operands_;

  std::array<int, 2> staged_lines_;
  int stage_depth_;
  int64_t steps_;  // For each pass.
  // Shared memory holds the stages, then the boxes, then the barriers.
  int64_t stage_bytes_, stages_, barriers_;
  ResultBoxes boxes_{axes_, 0, 0};
};

}  // namespace kiln::tile
