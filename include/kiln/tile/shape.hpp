// Making tiles, and the operations that see their rows and columns.
#pragma once

#include <cstdint>
#include <vector>

#include "kiln/tile/tile.hpp"

#pragma GCC visibility push(default)
namespace kiln::tile {

/// The axis that an operation runs along. A sum along the columns leaves one column.
enum class Along : uint8_t { rows, columns };

/// The same number everywhere.
Tile full(Shape shape, double value, Type type = Type::f32, Where where = Where::current());
/// These numbers, row by row.
Tile constant(const std::vector<std::vector<double>>& rows, Type type = Type::f32, Where where = Where::current());
/// 0, 1, 2... as s32: one column of `count` rows, or one row of `count` columns.
Tile iota(Along along, int count, Where where = Where::current());

/// Repeats a single row or column, as operators do.
Tile broadcast(const Tile& tile, Shape shape, Where where = Where::current());
Tile transpose(const Tile& tile, Where where = Where::current());
Tile concat(Along along, const std::vector<Tile>& tiles, Where where = Where::current());

// The order of a float sum depends on the device.
Tile sum(const Tile& tile, Along along, Where where = Where::current());
Tile product(const Tile& tile, Along along, Where where = Where::current());
Tile maximum(const Tile& tile, Along along, Where where = Where::current());
Tile minimum(const Tile& tile, Along along, Where where = Where::current());
/// Over a whole mask.
Condition any(const Tile& mask, Where where = Where::current());
Condition all(const Tile& mask, Where where = Where::current());

/// The sides of a product that are given transposed.
enum class Transposed : uint8_t { neither, a, b, both };

/// `addend` plus the matrix product, in f32 or s32. Each term is added in turn, with one rounding.
Tile dot(const Tile& a, const Tile& b, Operand addend, Transposed transposed = Transposed::neither,
         Where where = Where::current());
inline Tile dot(const Tile& a, const Tile& b, Transposed transposed = Transposed::neither,
                Where where = Where::current()) {
  return dot(a, b, 0, transposed, where);
}

}  // namespace kiln::tile
#pragma GCC visibility pop
