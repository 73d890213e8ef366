// Tiles and their element-wise operations. Operands broadcast against each other, and a C++ number takes the type
// of the tile beside it. Nothing is reassociated or fused: `fma` is the only multiply-add.
#pragma once

#include <span>
#include <vector>

#include "kiln/tile/index.hpp"
#include "kiln/tile/layout.hpp"

#pragma GCC visibility push(default)
namespace kiln::tile {

/// An immutable, register-sized matrix of floats (f32, f64), integers (s32, s64, u64) or truth values (mask).
class Tile {
 public:
  /// A 1x1 tile, which broadcasts to any other.
  static Tile constant(Type type, double value, Where where = Where::current());

  Type type(Where where = Where::current()) const;
  /// The tile that a post-op is given has none.
  Shape shape(Where where = Where::current()) const;
  int rows(Where where = Where::current()) const { return shape(where).rows; }
  int columns(Where where = Where::current()) const { return shape(where).columns; }

  /// The rectangle whose first element is at that row and column.
  Tile part(int row, int column, Shape shape, Where where = Where::current()) const;
  Tile row(int row, Where where = Where::current()) const { return part(row, 0, {1, columns(where)}, where); }
  Tile column(int column, Where where = Where::current()) const { return part(0, column, {rows(where), 1}, where); }
  Tile at(int row, int column, Where where = Where::current()) const { return part(row, column, {}, where); }
  /// This tile, with that rectangle replaced.
  Tile with(int row, int column, const Tile& part, Where where = Where::current()) const;

  // For Kiln's own use: a tile is a layout, and an IR value for each of its registers.
  Tile(TileLayout layout, std::vector<ir::Id> values);
  const TileLayout& layout() const { return layout_; }
  std::span<const ir::Id> values() const { return values_; }
  Scope scope() const { return scope_; }
  /// `count` registers along `axis`, from `first`. Along an axis that the tile is constant on, it is the tile itself.
  Tile slice(int axis, int first, int count = 1, Where where = Where::current()) const;
  Tile broadcast(const TileLayout& layout, Where where = Where::current()) const;
  /// The same registers, under a layout that has as many.
  Tile as(const TileLayout& layout) const { return {layout, values_}; }

 private:
  TileLayout layout_;
  std::vector<ir::Id> values_;
  Scope scope_;
};

/// For Kiln's own use. Joins tiles whose layouts differ at most in their registers along `axis`.
Tile concat(int axis, std::span<const Tile> tiles, Where where = Where::current());

// Between what a group shares and 1x1 tiles.
/// The low 32 bits, as s32.
Tile to_tile(const Index& index, Where where = Where::current());
/// A mask.
Tile to_tile(Condition condition, Where where = Where::current());
Index to_index(const Tile& integer, Where where = Where::current());
Condition to_condition(const Tile& mask, Where where = Where::current());

class Var;

/// A tile or a number, with the line that passed it. It is for parameters only: it does not own the tile.
struct Operand {
  // NOLINTBEGIN(google-explicit-constructor)
  Operand(const Tile& tile, Where where = Where::current()) : tile(&tile), where(where) {}
  Operand(const Var& variable, Where where = Where::current());
  Operand(double number, Where where = Where::current()) : number(number), where(where) {}
  // NOLINTEND(google-explicit-constructor)

  const Tile* tile = nullptr;
  double number = 0;
  Where where;
};

// On floats, and on integers, which wrap.
Tile operator+(Operand a, Operand b);
Tile operator-(Operand a, Operand b);
Tile operator*(Operand a, Operand b);
/// An s32 quotient is rounded towards zero, and is 0 if the divisor is. 64-bit integers have none.
Tile operator/(Operand a, Operand b);
Tile operator-(Operand a);
Tile abs(Operand a);
/// NaN in, NaN out; of -0 and +0, either. They are cheapest with a constant on one side.
Tile min(Operand a, Operand b);
Tile max(Operand a, Operand b);
Tile clamp(Operand a, Operand low, Operand high);

// On floats.
Tile fma(Operand a, Operand b, Operand c);
Tile sqrt(Operand a);
/// To the nearest integer; ties go to even.
Tile round(Operand a);
Tile floor(Operand a);
Tile ceil(Operand a);
Tile trunc(Operand a);

// On integers and masks.
Tile operator&(Operand a, Operand b);
Tile operator|(Operand a, Operand b);
Tile operator^(Operand a, Operand b);
Tile operator~(Operand a);

// On integers. `>>` keeps the sign, if the type has one. A count is a number below the type's width, or an s32 tile,
// which counts modulo the width.
/// a - a / b * b, on s32.
Tile operator%(Operand a, Operand b);
Tile operator<<(Operand a, Operand bits);
Tile operator>>(Operand a, Operand bits);
Tile shift_right_unsigned(Operand a, Operand bits);

// On masks. Both sides are always evaluated.
Tile operator&&(Operand a, Operand b);
Tile operator||(Operand a, Operand b);
Tile operator!(Operand a);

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

/// The nearest f32.
Tile to_float(Operand a);
/// f32 to s32, or f64 to s64. Rounds to nearest even. NaN and values above the range give any result;
/// `saturating_cast` defines them.
Tile to_int(Operand a);
/// A float as the signed integer of its width, or an integer as the float.
Tile bitcast(Operand a);

}  // namespace kiln::tile
#pragma GCC visibility pop
