#include "tile/sheet.hpp"

#include <utility>

#include "core/arithmetic.hpp"
#include "kiln/tile/cast.hpp"
#include "kiln/tile/group.hpp"
#include "tile/convert.hpp"
#include "tile/signature.hpp"

namespace kiln::tile {

// A CPU wants each row to start a vector; a GPU wants a column to lie in many banks.
Sheet::Sheet(Shape shape, Type type, Where where)
    : type_(type),
      row_stride_(target().is_gpu() || shape.columns == 1 ? shape.columns | 1
                                                          : static_cast<int>(round_up(shape.columns, lanes()))) {
  Signature& signature = signature_for("rows and columns", where);
  const Index own = member(where);
  const int64_t bytes = round_up(int64_t{shape.rows} * row_stride_ * size_of(storage_type(type)), 64);
  if (bytes > signature.exchange_bytes) {
    // Another member may still be using the old area, so only a lone member's can grow where it is.
    const bool is_last =
        signature.members == 1 && signature.exchange_offset + signature.exchange_bytes == signature.group_bytes;
    if (is_last) signature.group_bytes = signature.exchange_offset;
    signature.exchange_offset = reserve_group_memory(bytes * signature.members, where);
    signature.exchange_bytes = bytes;
  }
  address_ = group_memory() + signature.exchange_offset + own * signature.exchange_bytes;
}

Sheet::Sheet(const Tile& tile, Where where) : Sheet(tile.shape(where), tile.type(where), where) { write(0, 0, tile); }

View Sheet::view() const {
  return {address_, storage_type(type_), {{row_axis, 0, row_stride_}, {column_axis, 0, column_stride_}}};
}

void Sheet::write(int row, int column, const Tile& tile) const {
  const Block block = block_of(row, column, tile.shape());
  order_stores();
  view().store(block, (type_ == Type::mask ? cast(tile, s32) : tile).as(block.layout()));
}

Tile Sheet::read(int row, int column, Shape shape, int dilation) const {
  const Block block = block_of(row, column, shape, 1, dilation);
  order_loads();
  const Tile tile = with_shape(view().load(block), block);
  return type_ == Type::mask ? tile != 0 : tile;
}

Sheet Sheet::transposed() const {
  Sheet sheet = *this;
  std::swap(sheet.row_stride_, sheet.column_stride_);
  return sheet;
}

Block block_of(const Index& row, const Index& column, Shape shape, int row_dilation, int column_dilation) {
  const auto range = [](const Index& origin, int size, int dilation) {
    return Range{origin, size, size, size, dilation};
  };
  return Block(2, shape.columns > 1 ? column_axis : no_axis)
      .with(row_axis, range(row, shape.rows, row_dilation))
      .with(column_axis, range(column, shape.columns, column_dilation));
}

Tile with_shape(const Tile& loaded, const Block& block) {
  return loaded.broadcast(block.layout()).as(TileLayout::of({block[row_axis].size, block[column_axis].size}, lanes()));
}

void check_shape(Shape shape, Where where) {
  constexpr int most_elements = 1 << 16;
  if (shape.rows < 1 || shape.columns < 1 || shape.rows > most_elements / shape.columns) {
    misuse(where, "a tile cannot be {}x{}; it has from 1 to {} elements, so loop over more", shape.rows, shape.columns,
           most_elements);
  }
}

}  // namespace kiln::tile
