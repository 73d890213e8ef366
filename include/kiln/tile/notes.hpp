// For whoever reads or debugs a kernel. Any text is safe: it is escaped before it goes into source.
#pragma once

#include <string>
#include <string_view>

#include "kiln/tile/tile.hpp"

#pragma GCC visibility push(default)
namespace kiln::tile {

/// The same value, under this name in the emitted source.
Tile named(std::string_view name, const Tile& tile, Where where = Where::current());
Index named(std::string_view name, const Index& index, Where where = Where::current());

/// Each of its lines becomes a comment in the emitted source.
void comment(std::string_view text);

/// Writes to standard output, up to eight elements to a line: "label[row,column]: 1 2.5 3". On a CPU it makes the
/// whole kernel run in the interpreter.
void print(std::string_view label, const Tile& tile, Where where = Where::current());

}  // namespace kiln::tile
#pragma GCC visibility pop
