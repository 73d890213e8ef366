// One access of a user's kernel to a tensor: where its tile lies, and which of that the border rules leave out.
#pragma once

#include <string>
#include <vector>

#include "kiln/tile/memory.hpp"
#include "tile/view.hpp"

namespace kiln::tile {

struct TensorView::State {
  enum class Kind : uint8_t { input, output, input_image, output_image };

  std::string name;
  Kind kind;
  Scope scope;
  View memory;  ///< Over the tensor's own axes. An image has no address.
  int slot = 0;
  std::vector<Index> extents;
  std::vector<Border> borders;
  double fill = 0;

  bool is_image() const { return kind >= Kind::input_image; }
};

class Window {
 public:
  Window(const TensorView::State& tensor, const TensorView::Positions& at, Shape shape, Where where);

  Tile load() const;
  void store(const Tile& value) const;
  /// Returns the old elements. It leaves those outside the mask `wanted` alone, and gives 0 for them.
  Tile update(ir::Atomic operation, const Tile& value, const Tile& wanted) const;

 private:
  /// One row of the tile.
  struct Line {
    std::vector<Index> at;  // Its first position.
    Condition is_inside;    // Along all but its own columns.
  };

  bool has_columns() const { return shape_.columns > 1; }
  int last_axis() const { return static_cast<int>(tensor_.extents.size()) - 1; }
  Condition covers(int axis, const Index& first, const Index& last) const;
  Condition is_wholly_inside() const;
  Line line(int row, bool clamps) const;
  /// The mask of the columns whose position is below `limit`.
  Tile columns_below(const Index& limit) const;
  Tile columns_inside() const;
  Tile inside(const Line& line) const { return to_tile(line.is_inside) && columns_inside(); }

  /// The tensor from a line's start, but for the axes that a block moves along: rows and columns.
  View view(const Line& line, bool moves_along_rows) const;
  Block block(const Line& line, int rows) const;
  Tile read(const Line& line, const Tile& mask) const;
  Tile load_inside() const;
  Tile load_at_border(int row, const Tile& fill) const;
  void store_inside(const Tile& value) const;

  const TensorView::State& tensor_;
  Shape shape_;
  Where where_;
  std::vector<Index> first_;
  std::vector<Index> rows_;
  std::optional<int> row_dilation_;  // Unless the rows are indirect.
  int dilation_ = 1;
};

}  // namespace kiln::tile
