#include "tile/window.hpp"

#include <algorithm>

#include "kiln/tile/group.hpp"
#include "kiln/tile/shape.hpp"
#include "tile/atomics.hpp"
#include "tile/convert.hpp"
#include "tile/sheet.hpp"
#include "tile/signature.hpp"
#include "tile/texels.hpp"

namespace kiln::tile {
namespace {

std::vector<Index> positions_in(const Tile& each, int count, Where where) {
  const Shape shape = each.shape(where);
  if (each.type() != Type::s32 || (shape != Shape{count, 1} && shape != Shape{1, count})) {
    misuse(where, "the positions of {0} rows are {1} of {2}; they must be {0}x1 or 1x{0} of s32", count,
           to_string(each.layout()), name_of(each.type()));
  }
  const Tile column = shape.columns == 1 ? each : transpose(each, where);
  std::vector<Index> positions;
  positions.reserve(count);
  for (int row = 0; row < count; ++row) positions.push_back(to_index(column.row(row)));
  return positions;
}

}  // namespace

Window::Window(const TensorView::State& tensor, const TensorView::Positions& at, Shape shape, Where where)
    : tensor_(tensor), shape_(shape), where_(where) {
  require_in_scope(tensor.scope, {}, where);
  check_shape(shape, where);
  const int rank = last_axis() + 1;
  if (std::ssize(at) != rank)
    misuse(where, "{} has {} axes, but the access gives {} positions", tensor.name, rank, at.size());
  if ((rank < 2 && shape.rows > 1) || (rank < 1 && shape.columns > 1)) {
    misuse(where, "{} has {} axes, too few for a {}x{} tile", tensor.name, rank, shape.rows, shape.columns);
  }
  for (int axis = 0; axis < rank; ++axis) {
    const Position& position = at[axis];
    require_in_scope(position.first, where);
    first_.push_back(position.first);
    if (position.each && axis != rank - 2) {
      misuse(where, "a tile gives the positions along axis {} of {}; only the rows, along axis {}, can be indirect",
             axis, tensor.name, rank - 2);
    }
    if (position.dilation < 1 || (position.dilation > 1 && axis < rank - 2)) {
      misuse(where, "axis {} of {} has a dilation of {}; it must be 1, or more for rows and columns", axis, tensor.name,
             position.dilation);
    }
  }
  if (rank > 0) dilation_ = at.back().dilation;
  if (rank < 2) return;
  const Position& rows = at[rank - 2];
  if (rows.each) {
    rows_ = positions_in(*rows.each, shape.rows, where);
    return;
  }
  row_dilation_ = rows.dilation;
  for (int64_t row = 0; row < shape.rows; ++row) rows_.push_back(rows.first + row * rows.dilation);
}

Condition Window::covers(int axis, const Index& first, const Index& last) const {
  if (tensor_.borders[axis] == Border::trusted) return Index(0) == 0;
  const Condition ends_inside = first < tensor_.extents[axis] - (last - first);  // `last` may have wrapped.
  return is_natural(first) ? ends_inside : first >= 0 && ends_inside;
}

Condition Window::is_wholly_inside() const {
  Condition holds = line(0, false).is_inside;
  for (int row = row_dilation_ ? shape_.rows - 1 : 1; row < std::ssize(rows_); ++row) {
    holds = holds && covers(last_axis() - 1, rows_[row], rows_[row]);
  }
  if (!has_columns()) return holds;
  return holds && covers(last_axis(), first_.back(), first_.back() + int64_t{shape_.columns - 1} * dilation_);
}

Window::Line Window::line(int row, bool clamps) const {
  Line line{first_, Index(0) == 0};
  if (!rows_.empty()) line.at[last_axis() - 1] = rows_[row];
  for (int axis = 0; axis <= last_axis() - (has_columns() ? 1 : 0); ++axis) {
    Index& position = line.at[axis];
    const Index& extent = tensor_.extents[axis];
    const bool is_clamped = clamps && tensor_.borders[axis] == Border::clamp;
    line.is_inside = line.is_inside && (is_clamped ? extent > 0 : covers(axis, position, position));
    if (is_clamped) position = max(min(position, extent - 1), 0);
  }
  return line;
}

Tile Window::columns_below(const Index& limit) const {
  const Index count = ceil_div(min(max(limit - first_.back(), 0), int64_t{shape_.columns} * dilation_), dilation_);
  const TileLayout layout = TileLayout::of({1, shape_.columns}, lanes());
  if (!count.constant()) return iota(Along::columns, shape_.columns) < to_tile(count);
  std::vector<ir::Id> masks(layout.registers());
  for (int reg = 0; reg < layout.registers(); ++reg) masks[reg] = first_lanes(count - int64_t{reg} * lanes());
  return {layout, std::move(masks)};
}

Tile Window::columns_inside() const {
  if (!has_columns() || tensor_.borders.back() == Border::trusted) return full({1, shape_.columns}, 1, Type::mask);
  const Tile below_end = columns_below(tensor_.extents.back());
  return is_natural(first_.back()) ? below_end : below_end && !columns_below(0);
}

View Window::view(const Line& line, bool moves_along_rows) const {
  std::vector<int> axes(line.at.size(), no_axis);
  if (!axes.empty()) axes.back() = column_axis;
  if (moves_along_rows) axes[last_axis() - 1] = row_axis;
  View view = tensor_.memory;
  for (int axis = 0; axis <= last_axis(); ++axis) {
    if (axes[axis] == no_axis) view = view.from(axis, line.at[axis]);
  }
  return view.with_axes(axes);
}

Block Window::block(const Line& line, int rows) const {
  const Index row = rows > 1 ? line.at[last_axis() - 1] : 0;
  return block_of(row, line.at.empty() ? 0 : line.at.back(), {rows, shape_.columns}, row_dilation_.value_or(1),
                  dilation_);
}

/// As many columns as the mask has, and zero outside it.
Tile Window::read(const Line& line, const Tile& mask) const {
  if (tensor_.is_image()) {
    const Tile columns = to_tile(line.at[1]) + iota(Along::columns, mask.columns()) * dilation_;
    return select(mask, load_from_image(tensor_.slot, tensor_.memory.type(), line.at[0], columns), 0);
  }
  const Block at = block_of(0, line.at.empty() ? 0 : line.at.back(), mask.shape(), 1, dilation_);
  return with_shape(view(line, false).only_where(mask.as(at.layout())).load(at), at);
}

Tile Window::load_inside() const {
  const int together = row_dilation_ ? shape_.rows : 1;
  std::vector<Tile> parts;
  for (int row = 0; row < shape_.rows; row += together) {
    const Line first = line(row, false);
    const Block at = block(first, together);
    parts.push_back(with_shape(view(first, together > 1).load(at), at));
  }
  return concat(row_axis, parts);
}

Tile Window::load_at_border(int row, const Tile& fill) const {
  Line own = line(row, true);
  Tile is_loaded = inside(own);
  Tile value = read(own, is_loaded);
  if (has_columns() && tensor_.borders.back() == Border::clamp) {
    const Index& extent = tensor_.extents.back();
    is_loaded = to_tile(own.is_inside && extent > 0);
    const auto element = [&](const Index& column) {
      own.at.back() = column;
      return read(own, is_loaded);
    };
    value = select(columns_below(extent), value, element(extent - 1));
    if (!is_natural(first_.back())) value = select(columns_below(0), element(0), value);
  }
  return builder().constant_value(fill.values()[0]) == 0 ? value : select(is_loaded, value, fill);
}

// Masks cost a GPU little. A CPU's may be emulated, and rule out a transposition, so it tests the whole tile first.
Tile Window::load() const {
  const Tile fill = Tile::constant(register_type(tensor_.memory.type()), tensor_.fill, where_);
  const auto at_border = [&] {
    std::vector<Tile> rows;
    rows.reserve(shape_.rows);
    for (int row = 0; row < shape_.rows; ++row) rows.push_back(load_at_border(row, fill));
    return concat(row_axis, rows);
  };
  order_loads();
  if (target().is_gpu()) return at_border();
  return as_expression([&] {
    Var tile(full(shape_, 0, fill.type()));
    if_(is_wholly_inside(), [&] { tile = load_inside(); }, [&] { tile = at_border(); });
    return tile.get();
  });
}

void Window::store_inside(const Tile& value) const {
  const int together = row_dilation_ ? shape_.rows : 1;
  for (int row = 0; row < shape_.rows; row += together) {
    const Line first = line(row, false);
    const Block at = block(first, together);
    view(first, together > 1).store(at, value.slice(row_axis, row, together).as(at.layout()));
  }
}

void Window::store(const Tile& value) const {
  if (tensor_.is_image()) {
    if (!first_[1].is_multiple_of(4) || shape_.columns % 4 != 0 || dilation_ != 1) {
      misuse(where_,
             "a store to the image {} must cover whole texels: its first column and its count of columns must be "
             "visibly multiples of 4, with no dilation",
             tensor_.name);
    }
    for (int row = 0; row < shape_.rows; ++row) {
      const Line own = line(row, false);
      store_to_image(tensor_.slot, tensor_.memory.type(), own.at[0], own.at[1], value.row(row), inside(own), where_);
    }
    return;
  }
  const auto at_border = [&] {
    for (int row = 0; row < shape_.rows; ++row) {
      const Line own = line(row, false);
      const Block at = block(own, 1);
      view(own, false).only_where(inside(own).as(at.layout())).store(at, value.row(row).as(at.layout()));
    }
  };
  order_stores();
  target().is_gpu() ? at_border() : if_(is_wholly_inside(), [&] { store_inside(value); }, at_border);
}

Tile Window::update(ir::Atomic operation, const Tile& value, const Tile& wanted) const {
  std::vector<Tile> old;
  for (int row = 0; row < shape_.rows; ++row) {
    const Line own = line(row, false);
    const Block at = block(own, 1);
    const View masked = view(own, false).only_where((inside(own) && wanted.row(row)).as(at.layout()));
    order_stores();
    old.push_back(with_shape(update_atomically(operation, masked, at, value.row(row).as(at.layout())), at));
  }
  return concat(row_axis, old);
}

}  // namespace kiln::tile
