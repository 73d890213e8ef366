#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>

namespace kiln::tile {

inline constexpr int no_axis = -1;

/// Where the positions along part of an axis are held.
enum class Place : uint8_t { reg, lane };

struct Factor {
  int axis = no_axis;
  int extent = 1;
  Place place = Place::reg;
  bool operator==(const Factor&) const = default;
};

/// How a tile's elements are spread over registers and lanes. Axes are numbers of the program's choosing. A tile is
/// constant along, and broadcasts over, any axis that has no factor. One axis at most lies along the lanes; its
/// register factor counts whole vectors.
class TileLayout {
 public:
  /// Slowest first: the registers by axis, then the lane axis's registers, then its lanes.
  std::span<const Factor> factors() const { return std::span(factors_).first(count_); }

  int lane_axis() const;
  int registers() const;
  int registers_along(int axis) const;
  /// How far apart, in the list of registers, neighbours along `axis` are.
  int stride(int axis) const;
  /// Where along `axis` entry `reg` of that list is, in registers.
  int position(int reg, int axis) const { return reg / stride(axis) % registers_along(axis); }

  TileLayout with_registers(int axis, int count) const;
  /// `no_axis` makes every lane alike.
  TileLayout with_lanes(int axis, int lanes) const;

  /// The layout that both broadcast to, if there is one.
  static std::optional<TileLayout> common(const TileLayout& a, const TileLayout& b);

  bool operator==(const TileLayout&) const = default;

 private:
  TileLayout with(Place place, int replaced_axis, Factor factor) const;

  std::array<Factor, 6> factors_{};
  int count_ = 0;
};

/// "[axis 0: 6 registers, axis 1: 8 lanes]"
std::string to_string(const TileLayout& layout);

}  // namespace kiln::tile
