// The parts of Hopper's asynchronous machinery, from which pipelines are built: operands that the copy engine brings
// into shared memory, sums that teams of groups multiply into, and boxes through which results leave.
#pragma once

#include <array>

#include "tile/dot.hpp"

namespace kiln::tile {

/// The groups that issue one asynchronous product together. It has a slab of rows, and each group a strip of that.
inline constexpr int team_groups = 4;
inline constexpr int slab_rows = 64;
inline constexpr int strip_rows = slab_rows / team_groups;
/// The width of a box. Shared memory holds such rows, swizzled in patterns of a few.
inline constexpr int box_bytes = 128;
inline constexpr int pattern_rows = 8;
inline constexpr int64_t pattern_bytes = int64_t{pattern_rows} * box_bytes;
/// The depth of one product.
inline constexpr int instruction_bytes = 32;

/// Where a box starts, along each axis of its map.
using Coordinates = std::array<Index, 4>;

/// The same, for a map of images: one tap of each window from this one on. Spatial axes are listed fastest first.
struct Taps {
  Index channel, image;
  std::array<Index, 3> window;  ///< Where it starts.
  std::array<Index, 3> tap;     ///< How far from there.
};

/// Which of its thread block's groups this is.
Index block_member();
void wait_for(const Index& barrier, const Index& parity);
/// Starts to copy a box of that map to an address in shared memory.
void load_box(int map, const Coordinates& from, const Index& to, const Index& barrier);
void load_taps(int map, const Taps& from, const Index& to, const Index& barrier);
/// How the tensor cores find an operand that is `offset` bytes into shared memory. If its rows lie along its lines,
/// each row's worth of lines is `panel_bytes` after the last.
ir::Id descriptor(const Index& offset, int64_t panel_bytes);

/// The sums of a slab. They must not be touched while a product that adds to them is in flight.
class TeamSums {
 public:
  /// Zeros.
  TeamSums(const DotAxes& axes, int columns, DataType factors);

  /// The node that adds one product. `left` is a descriptor or a `left_fragment`.
  ir::Node product(ir::Id left, ir::Id right, const ir::TeamProduct& how) const;
  /// This group's strip, spread as `tensor_core_spread` says.
  Tile get() const;
  void set(const Tile& strip) const;
  TileLayout layout() const;

 private:
  int place_of(int reg) const;

  DotAxes axes_;
  int columns_;
  DataType factors_;
  ir::Id id_;
};

/// Starts the products, as one batch.
void start_batch(std::span<const ir::Node> products);

/// Each group's boxes in shared memory. A call takes the results for one, which is `box_bytes` wide and a strip high,
/// and converts them to `type`.
class ResultBoxes {
 public:
  static constexpr int64_t bytes_each = int64_t{strip_rows} * box_bytes;

  ResultBoxes(const DotAxes& axes, int64_t offset, int count) : axes_(axes), offset_(offset), count_(count) {}

  /// Comes before the stores of each tile.
  void start_tile() { stored_ = 0; }
  /// Has the copy engine store them. Boxes are used in turn, so no loop or branch within a tile may hold this call.
  void store(int map, const Coordinates& to, const Tile& results, DataType type);
  /// Their bits, with all the lanes along the columns, so that the group can store whole runs of a row.
  Tile regroup(const Tile& results, DataType type) const;
  /// Comes after the last tile.
  void drain() const;

 private:
  Index box(int number) const;
  void fill(const Index& box, const Tile& results, DataType type) const;

  DotAxes axes_;
  int64_t offset_;
  int count_;
  int stored_ = 0;
};

/// Hands out the thread block's shared memory.
class SharedSpace {
 public:
  /// What the barriers take, however many there are.
  static constexpr int64_t barrier_bytes = pattern_bytes;

  explicit SharedSpace(int groups);

  /// The offset of some whole patterns.
  static int64_t take(int64_t bytes);
  /// The address of the first.
  Index take_barriers(int count, int arrivals);
  /// Every group must reach this, before it uses a barrier or loads from a buffer.
  void synchronise();

 private:
  int barriers_ = 0;
};

/// An operand in shared memory: panels of rows as wide as a box, which lie along the depth unless it is transposed.
struct Panels {
  DataType type;
  int lines, depth;
  bool is_transposed;

  int row_length() const { return box_bytes / size_of(type); }
  int rows() const { return is_transposed ? depth : lines; }
  int count() const { return ((is_transposed ? lines : depth) + row_length() - 1) / row_length(); }
  int64_t panel_bytes() const { return int64_t{rows()} * box_bytes; }
  int64_t bytes() const { return count() * panel_bytes(); }
  /// For one product's depth, and the lines from that slab on.
  ir::Id descriptor_at(const Index& offset, const Index& slab, int first_depth) const;
};

/// Stages that one group has the copy engine fill, and that other groups read. Both number the items alike, from 0.
class Ring {
 public:
  Ring(SharedSpace& space, const Panels& panels, int stages, int readers);

  const Panels& panels() const { return panels_; }
  /// In shared memory.
  Index offset(const Index& item) const { return offset_ + item % stages_ * panels_.bytes(); }

  /// Waits until the item's stage is free. Gives the barrier for its boxes, which must fill it.
  Index claim(const Index& item) const;
  void await(const Index& item) const;
  /// Zeros the rows of each panel from `first` on. Each reader does all of it, so that none waits for another.
  void clear_rows(const Index& item, const Index& first) const;
  void release(const Index& item) const;

 private:
  Panels panels_;
  int stages_;
  int64_t offset_;
  Index full_, empty_;
};

}  // namespace kiln::tile
