#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>

#pragma GCC visibility push(default)
namespace kiln::tile {

struct Shape {
  int rows = 1, columns = 1;
  bool operator==(const Shape&) const = default;
};

// The rest of this file is for Kiln's own use.

inline constexpr int no_axis = -1;
/// The axes of a tile that has a shape.
inline constexpr int row_axis = 0, column_axis = 1;

/// Where the positions along part of an axis are held. A position is (reg * lanes + lane) * run's extent + run.
enum class Place : uint8_t {
  reg,
  run,  ///< Registers too, but of neighbours that one lane holds. GPUs move them in one access.
  lane,
};

struct Factor {
  int axis = no_axis;
  int extent = 1;
  Place place = Place::reg;
  int spacing = 1;  ///< For lanes: how far apart the lanes of neighbours are.
  int spare = 0;    ///< For lanes: how many, in the last register along the axis, are not part of the tile.
  bool operator==(const Factor&) const = default;
};

/// How a tile's elements are spread over registers and lanes. Axes are numbers of the program's choosing. A tile is
/// constant along, and broadcasts over, any axis that has no factor. On a CPU one axis at most lies along the lanes,
/// and has all of them; on a GPU several may share them.
class TileLayout {
 public:
  /// Rows in registers, and columns along all the lanes. A single column is the same in every lane.
  static TileLayout of(Shape shape, int lanes);
  /// The reverse, if `of` could have made it.
  std::optional<Shape> shape() const;

  /// Slowest first: the registers by axis, with the lane axis's last; then the runs; then the lanes.
  std::span<const Factor> factors() const { return std::span(factors_).first(count_); }
  /// One of extent 1 if there is none.
  Factor factor(int axis, Place place) const;

  /// The axis that neighbouring lanes lie along.
  int lane_axis() const;
  int registers() const { return stride(no_axis); }
  int registers_along(int axis) const { return factor(axis, Place::reg).extent; }
  /// The positions along `axis` that its lanes and its run cover.
  int unit(int axis) const { return factor(axis, Place::lane).extent * factor(axis, Place::run).extent; }
  /// How far apart, in the list of registers, neighbours in that factor are.
  int stride(int axis, Place place = Place::reg) const;
  /// Where in that factor entry `reg` of that list is.
  int position(int reg, int axis, Place place = Place::reg) const {
    return reg / stride(axis, place) % factor(axis, place).extent;
  }
  /// The position along `axis` that the first lane of entry `reg` holds.
  int first_position(int reg, int axis) const {
    return position(reg, axis) * unit(axis) + position(reg, axis, Place::run);
  }

  /// The register that holds what register `reg` of a layout that this broadcasts to does.
  int register_for(const TileLayout& wider, int reg) const;

  /// Replaces the factor of that axis and place.
  TileLayout with(const Factor& factor) const;
  TileLayout with_registers(int axis, int count) const { return with({axis, count, Place::reg}); }
  /// Gives all the lanes to one axis. `no_axis` makes every lane alike.
  TileLayout with_lanes(int axis, int lanes) const;
  TileLayout without(int axis) const;

  /// The layout that both broadcast to, if there is one.
  static std::optional<TileLayout> common(const TileLayout& a, const TileLayout& b);

  bool operator==(const TileLayout& other) const;
  /// "6x8", or without a shape "[axis 0: 6 registers, axis 2: 8 lanes]".
  friend std::string to_string(const TileLayout& layout);

 private:
  /// The factors that `drop` rejects are left out, and `added` put in.
  template <class Drop>
  TileLayout edited(const Drop& drop, const Factor& added) const;

  std::array<Factor, 10> factors_{};
  int count_ = 0;
};

}  // namespace kiln::tile
#pragma GCC visibility pop
