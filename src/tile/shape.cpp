#include "kiln/tile/shape.hpp"

#include <algorithm>

#include "kiln/tile/cast.hpp"
#include "kiln/tile/group.hpp"
#include "tile/fold.hpp"
#include "tile/sheet.hpp"
#include "tile/shuffles.hpp"

namespace kiln::tile {
namespace {

using ir::Id;

TileLayout layout_of(Shape shape, Where where = Where::current()) {
  check_shape(shape, where);
  return TileLayout::of(shape, lanes());
}

void require_inside(const Tile& tile, int row, int column, Shape part, Where where) {
  const Shape whole = tile.shape(where);
  check_shape(part, where);
  if (row < 0 || column < 0 || row > whole.rows - part.rows || column > whole.columns - part.columns) {
    misuse(where, "a {}x{} part at row {}, column {} is not inside a {}x{} tile", part.rows, part.columns, row, column,
           whole.rows, whole.columns);
  }
}

Tile reduce_along(std::string_view name, Reducer reducer, const Tile& tile, Along along, Where where) {
  const Shape shape = tile.shape(where);
  if (tile.type() == Type::mask) misuse(where, "{} does not take mask tiles; use any or all, or cast it", name);
  if (along == Along::rows) return reduce(reducer, tile, row_axis);
  if (shape.columns == 1) return tile;
  const Block block = block_of(0, 0, shape);
  return reduce(reducer, select(block.inside(), tile.as(block.layout()), identity(reducer, tile.type())), column_axis);
}

}  // namespace

Shape Tile::shape(Where where) const {
  require_in_scope(*this, where);
  const std::optional<Shape> found = layout_.shape();
  if (!found) misuse(where, "a post-op works element by element, so its tile has no rows or columns");
  return *found;
}

Tile Tile::part(int row, int column, Shape shape, Where where) const {
  require_inside(*this, row, column, shape, where);
  const Tile rows = slice(row_axis, row, shape.rows);
  const bool keeps_lanes = column % lanes() == 0 && (shape.columns > 1 || columns() == 1);
  if (!keeps_lanes) return Sheet(rows, where).read(0, column, shape);
  const TileLayout layout = layout_of(shape);
  return rows.slice(column_axis, column / lanes(), layout.registers_along(column_axis)).as(layout);
}

Tile Tile::with(int row, int column, const Tile& part, Where where) const {
  const Shape shape = part.shape(where);
  require_inside(*this, row, column, shape, where);
  if (part.type() != type())
    misuse(where, "a tile of {} cannot hold a part of {}", name_of(type()), name_of(part.type()));
  Tile rows = part;
  if (shape.columns < columns()) {
    const Sheet sheet(slice(row_axis, row, shape.rows), where);
    sheet.write(0, column, part);
    rows = sheet.read(0, 0, {shape.rows, columns()});
  }
  std::vector<Id> values = values_;
  std::ranges::copy(rows.values(), values.begin() + std::ptrdiff_t{row} * layout_.registers_along(column_axis));
  return {layout_, std::move(values)};
}

Tile full(Shape shape, double value, Type type, Where where) {
  return Tile::constant(type, value, where).broadcast(layout_of(shape, where));
}

Tile constant(const std::vector<std::vector<double>>& rows, Type type, Where where) {
  const Shape shape{static_cast<int>(rows.size()), rows.empty() ? 0 : static_cast<int>(rows[0].size())};
  const TileLayout layout = layout_of(shape, where);
  ir::Builder& ir = builder();
  std::vector<Id> values;
  for (const std::vector<double>& row : rows) {
    if (std::ssize(row) != shape.columns) {
      misuse(where, "a constant has rows of {} and of {} numbers; all must be as long", shape.columns, row.size());
    }
    for (int column = 0; column < shape.columns; ++column) {
      const Id number = Tile::constant(type == Type::mask ? Type::s32 : type, row[column], where).values()[0];
      if (column % lanes() == 0) values.push_back(number);
      const Id own_lane = ir.constant(Type::mask, int64_t{1} << column % lanes());
      values.back() = ir.apply(ir::Op::select, own_lane, number, values.back());
    }
  }
  const Tile numbers(layout, std::move(values));
  return type == Type::mask ? numbers != 0 : numbers;
}

Tile iota(Along along, int count, Where where) {
  const TileLayout layout = layout_of(along == Along::rows ? Shape{count, 1} : Shape{1, count}, where);
  const bool has_lanes = layout.lane_axis() != no_axis;
  const Tile first = has_lanes ? lane_numbers() : Tile::constant(Type::s32, 0);
  std::vector<Id> values(layout.registers());
  for (int reg = 0; reg < layout.registers(); ++reg)
    values[reg] = (first + reg * (has_lanes ? lanes() : 1)).values()[0];
  return {layout, std::move(values)};
}

Tile broadcast(const Tile& tile, Shape shape, Where where) {
  tile.shape(where);
  return tile.broadcast(layout_of(shape, where), where);
}

Tile transpose(const Tile& tile, Where where) {
  const Shape shape = tile.shape(where);
  return shape == Shape{} ? tile : Sheet(tile, where).transposed().read(0, 0, {shape.columns, shape.rows});
}

Tile concat(Along along, const std::vector<Tile>& tiles, Where where) {
  if (tiles.empty()) misuse(where, "concat needs at least one tile");
  const auto length = along == Along::rows ? &Shape::rows : &Shape::columns;
  const auto breadth = along == Along::rows ? &Shape::columns : &Shape::rows;
  Shape whole = tiles[0].shape(where);
  whole.*length = 0;
  bool fills_lanes = true;
  for (const Tile& tile : tiles) {
    if (tile.shape(where).*breadth != whole.*breadth || tile.type() != tiles[0].type()) {
      misuse(where, "concat along the {} cannot join {} of {} and {} of {}", along == Along::rows ? "rows" : "columns",
             to_string(tiles[0].layout()), name_of(tiles[0].type()), to_string(tile.layout()), name_of(tile.type()));
    }
    whole.*length += tile.shape().*length;
    check_shape(whole, where);
    fills_lanes = fills_lanes && tile.columns() % lanes() == 0;
  }
  if (along == Along::rows || fills_lanes) return concat(along == Along::rows ? row_axis : column_axis, tiles);
  const Sheet sheet(whole, tiles[0].type(), where);
  int column = 0;
  for (const Tile& tile : tiles) sheet.write(0, std::exchange(column, column + tile.columns()), tile);
  return sheet.read(0, 0, whole);
}

Tile sum(const Tile& tile, Along along, Where where) { return reduce_along("sum", Reducer::sum, tile, along, where); }
Tile product(const Tile& tile, Along along, Where where) {
  return reduce_along("product", Reducer::product, tile, along, where);
}
Tile maximum(const Tile& tile, Along along, Where where) {
  return reduce_along("maximum", Reducer::maximum, tile, along, where);
}
Tile minimum(const Tile& tile, Along along, Where where) {
  return reduce_along("minimum", Reducer::minimum, tile, along, where);
}

Condition any(const Tile& mask, Where where) {
  const Tile ones = cast(tile_of("any", Type::mask, {mask, where}), s32);
  return to_index(sum(sum(ones, Along::rows, where), Along::columns)) != 0;
}

Condition all(const Tile& mask, Where where) { return !any(!tile_of("all", Type::mask, {mask, where}), where); }

Tile dot(const Tile& a, const Tile& b, Operand addend, Transposed transposed, Where where) {
  const bool turns_a = transposed == Transposed::a || transposed == Transposed::both;
  const Shape given = a.shape(where);
  const Shape left = turns_a ? Shape{given.columns, given.rows} : given;
  const Tile right = transposed >= Transposed::b ? transpose(b, where) : b;
  if (left.columns != right.rows(where)) {
    misuse(where, "dot cannot multiply {}x{} by {}, as they are once transposed; the inner extents must be equal",
           left.rows, left.columns, to_string(right.layout()));
  }
  const Type type = a.type();
  if (type == Type::mask || b.type() != type)
    misuse(where, "dot takes two tiles of one numeric type, not {} and {}", name_of(type), name_of(b.type()));
  Tile total = broadcast(tile_of("dot", type, addend), {left.rows, right.columns()}, where);
  const Sheet sheet = turns_a ? Sheet(a, where).transposed() : Sheet(a, where);
  for (int depth = 0; depth < left.columns; ++depth) {
    std::vector<Tile> rows;
    for (int row = 0; row < left.rows; ++row) {
      const Tile factor = sheet.read(row, depth, {});
      rows.push_back(ir::is_float(type) ? fma(factor, right.row(depth), total.row(row))
                                        : factor * right.row(depth) + total.row(row));
    }
    total = concat(row_axis, rows);
  }
  return total;
}

}  // namespace kiln::tile
