#include "kiln/tile/notes.hpp"

#include <algorithm>
#include <sstream>

#include "kiln/tile/cast.hpp"
#include "tile/sheet.hpp"
#include "tile/trace.hpp"

namespace kiln::tile {

Tile named(std::string_view name, const Tile& tile, Where where) {
  require_in_scope(tile, where);
  for (const ir::Id value : tile.values()) builder().name_value(value, name);
  return tile;
}

Index named(std::string_view name, const Index& index, Where where) {
  const ir::Id value = index.value(where);
  builder().name_value(value, name);
  return Index::of(value);
}

void comment(std::string_view text) {
  std::istringstream lines{std::string(text)};
  lines.exceptions(std::ios::badbit);  // Or a failed allocation would pass for the end.
  for (std::string line; std::getline(lines, line);) perform(ir::Op::comment, builder().add_text(line));
}

void print(std::string_view label, const Tile& tile, Where where) {
  if (label.find('\0') != std::string_view::npos) misuse(where, "the label of a print holds a null character");
  const Shape shape = tile.shape(where);
  const Sheet sheet(tile.type() == Type::mask ? cast(tile, s32) : tile, where);
  const int width = std::min(8, target().lanes);
  for (int row = 0; row < shape.rows; ++row) {
    for (int column = 0; column < shape.columns; column += width) {
      const int count = std::min(width, shape.columns - column);
      const ir::Id values = sheet.read(row, column, {1, count}).values()[0];
      perform(ir::Op::print, builder().add_text(fmt::format("{}[{},{}]:", label, row, column)), values,
              builder().index(count));
    }
  }
  end_statement();
}

}  // namespace kiln::tile
