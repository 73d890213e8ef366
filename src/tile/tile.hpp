// Tiles and their element-wise operations. Operands broadcast against each other, and a C++ number takes the type
// of the tile beside it. Nothing is reassociated or fused: `fma` is the only multiply-add.
#pragma once

#include <span>
#include <vector>

#include "tile/index.hpp"
#include "tile/layout.hpp"

namespace kiln::tile {

/// A tile holds `Type::f32`, `Type::s32` or `Type::mask`.
using ir::Type;

/// An immutable, register-sized piece of a tensor: a layout, and an IR value for each of its registers.
class Tile {
 public:
  Tile(TileLayout layout, std::vector<ir::Id> values);
  /// The same number everywhere.
  static Tile constant(Type type, double value);
  static Tile splat(const Index& value);

  Type type() const { return builder()[values_[0]].type; }
  const TileLayout& layout() const { return layout_; }
  std::span<const ir::Id> values() const { return values_; }

  /// `count` registers along `axis`, from `first`. Along an axis that the tile is constant on, it is the tile itself.
  Tile slice(int axis, int first, int count = 1, Where where = Where::current()) const;
  Tile broadcast(const TileLayout& layout, Where where = Where::current()) const;

 private:
  TileLayout layout_;
  std::vector<ir::Id> values_;
};

/// Joins tiles whose layouts differ at most in their registers along `axis`.
Tile concat(int axis, std::span<const Tile> tiles, Where where = Where::current());

/// A tile or a number, with the line that passed it. It is for parameters only: it does not own the tile.
struct Operand {
  // NOLINTBEGIN(google-explicit-constructor)
  Operand(const Tile& tile, Where where = Where::current()) : tile(&tile), where(where) {}
  Operand(double number, Where where = Where::current()) : number(number), where(where) {}
  // NOLINTEND(google-explicit-constructor)

  const Tile* tile = nullptr;
  double number = 0;
  Where where;
};

// On f32 and s32, which wraps. Division is for f32 alone.
Tile operator+(Operand a, Operand b);
Tile operator-(Operand a, Operand b);
Tile operator*(Operand a, Operand b);
Tile operator/(Operand a, Operand b);
Tile operator-(Operand a);
Tile abs(Operand a);
/// NaN in, NaN out. They are cheapest with a constant on one side.
Tile min(Operand a, Operand b);
Tile max(Operand a, Operand b);
Tile clamp(Operand a, Operand low, Operand high);

// On f32.
Tile fma(Operand a, Operand b, Operand c);
Tile sqrt(Operand a);
/// To the nearest integer; ties go to even.
Tile round(Operand a);

// On s32 and masks. `>>` keeps the sign.
Tile operator&(Operand a, Operand b);
Tile operator|(Operand a, Operand b);
Tile operator^(Operand a, Operand b);
Tile operator~(Operand a);
Tile operator<<(Operand a, int bits);
Tile operator>>(Operand a, int bits);
Tile shift_right_unsigned(Operand a, int bits);

// These give masks. Only `!=` holds for NaN.
Tile operator==(Operand a, Operand b);
Tile operator!=(Operand a, Operand b);
Tile operator<(Operand a, Operand b);
Tile operator<=(Operand a, Operand b);
Tile operator>(Operand a, Operand b);
Tile operator>=(Operand a, Operand b);
Tile is_nan(Operand a);
/// Two numbers are taken as f32.
Tile select(Operand mask, Operand if_true, Operand if_false);

/// An f32 tile stays as it is.
Tile to_float(Operand a);
/// Rounds to nearest even. NaN and values above the range give any result; `encode` defines them.
Tile to_int(Operand a);
/// f32 as s32, or s32 as f32.
Tile bitcast(Operand a);

}  // namespace kiln::tile
