#include "tile/dot.hpp"

namespace kiln::tile {

const DotInstruction* find_dot(const Target& target, DataType a, DataType b) {
  for (const DotInstruction& instruction : target.dots) {
    if (instruction.a == a && instruction.b == b) return &instruction;
  }
  return nullptr;
}

Tile dot(const Tile& accumulator, const View& a, const View& b, const Block& block, int rows, int columns,
         Where where) {
  if (find_dot(target(), a.type(), b.type()) == nullptr) {
    misuse(where, "{} has no dot of {} by {}", target().name, name_of(a.type()), name_of(b.type()));
  }
  // Lanes that will be summed must be zero beyond the end.
  const bool sums_lanes = block.lane_axis() != rows && block.lane_axis() != columns;
  const auto load = [&](const View& view, const Block& at) {
    return sums_lanes ? select(at.inside(), view.load(at), 0) : view.load(at);
  };
  const bool holds_a = block.registers(rows) < block.registers(columns);
  const int streamed = holds_a ? columns : rows;
  const Tile held = load(holds_a ? a : b, block.slice(streamed, 0));
  std::vector<Tile> sums;
  sums.reserve(block.registers(streamed));
  for (int reg = 0; reg < block.registers(streamed); ++reg) {
    sums.push_back(fma(held, load(holds_a ? b : a, block.slice(streamed, reg)), accumulator.slice(streamed, reg)));
  }
  return concat(streamed, sums);
}

}  // namespace kiln::tile
