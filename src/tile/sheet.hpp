#pragma once

#include "tile/view.hpp"

namespace kiln::tile {

/// A matrix in the member's own scratch memory. Writing tiles to it and reading others back is how elements change
/// lanes: any change takes one trip, where shuffles would take many. A new sheet overwrites the last.
class Sheet {
 public:
  Sheet(Shape shape, Type type, Where where);
  Sheet(const Tile& tile, Where where);

  void write(int row, int column, const Tile& tile) const;
  Tile read(int row, int column, Shape shape, int dilation = 1) const;
  /// The same memory.
  Sheet transposed() const;

 private:
  View view() const;

  Type type_;
  Index address_;
  int row_stride_, column_stride_ = 1;
};

/// The block that a tile of this shape fills.
Block block_of(const Index& row, const Index& column, Shape shape, int row_dilation = 1, int column_dilation = 1);
/// What a view loaded for such a block, with its shape.
Tile with_shape(const Tile& loaded, const Block& block);

/// Rejects a shape that no tile has.
void check_shape(Shape shape, Where where);

}  // namespace kiln::tile
