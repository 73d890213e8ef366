#include "tile/tensor_cores.hpp"

#include "tile/thread_transfer.hpp"

namespace kiln::tile {
namespace {

using ir::Id;

// A tensor-core instruction sees a warp as 8 teams of 4 neighbouring lanes.
constexpr int teams = 8;
constexpr int team = 4;

/// An operand as words, by register of `axis`. A lane holds a run of 8 along the depth, where the instruction expects
/// two runs of 2 for each of two issues. The order of a sum is free, so it is enough that both operands agree.
std::vector<std::vector<Id>> fragments(const View& view, const Block& block, int axis, int depth) {
  constexpr int run = 8;
  const TileLayout spread = TileLayout()
                                .with({axis, teams, Place::lane, team})
                                .with({depth, team, Place::lane})
                                .with({depth, run, Place::run});
  Block own = block.with_spread(spread);
  for (int other = 0; other < block.axes(); ++other) {
    if (other != axis && other != depth) own = own.slice(other, 0);
  }
  const Tile bits = select(own.inside(), view.bits().load(own), 0).broadcast(own.layout());
  std::vector<std::vector<Id>> words(own.registers(axis));
  for (int reg = 0; reg < own.registers(axis); ++reg) {
    const Tile line = bits.slice(axis, reg);
    for (size_t first = 0; first < line.values().size(); first += 2)
      words[reg].push_back(pack_word(line.values().subspan(first, 2)));
  }
  return words;
}

}  // namespace

TileLayout tensor_core_spread(const DotAxes& axes) {
  return TileLayout()
      .with({axes.rows, teams, Place::lane, team})
      .with({axes.columns, team, Place::lane})
      .with({axes.columns, 2, Place::run});
}

Tile dot_on_tensor_cores(const Tile& accumulator, const View& a, const View& b, const Block& block,
                         const DotAxes& axes) {
  ir::Builder& ir = builder();
  std::vector<std::vector<Id>> rows = fragments(a, block, axes.rows, axes.depth);
  const std::vector<std::vector<Id>> columns = fragments(b, block, axes.columns, axes.depth);
  const size_t used_rows = rows.size();
  const Id zero = ir.constant(Type::s32, 0);
  if (used_rows % 2 != 0) rows.emplace_back(rows[0].size(), zero);

  const TileLayout& layout = accumulator.layout();
  std::vector<Id> sums(accumulator.values().begin(), accumulator.values().end());
  for (size_t word = 0; word < rows[0].size(); word += 2) {
    for (size_t row = 0; row < rows.size(); row += 2) {
      const Id left =
          join_words(std::array{rows[row][word], rows[row + 1][word], rows[row][word + 1], rows[row + 1][word + 1]});
      const int held = row + 1 < used_rows ? 4 : 2;
      for (size_t column = 0; column < columns.size(); ++column) {
        const auto sum = [&](int which) -> Id& {
          return sums[(row + which / 2) * layout.stride(axes.rows) + column * layout.stride(axes.columns) + which % 2];
        };
        std::array<Id, 4> before{zero, zero, zero, zero};
        for (int which = 0; which < held; ++which) before[which] = ir.apply(ir::Op::bitcast, sum(which));
        const Id right = join_words(std::span(columns[column]).subspan(word, 2));
        const Id after = ir.add({.op = ir::Op::mma,
                                 .type = Type::quad,
                                 .storage = a.type(),
                                 .arguments = {left, right, join_words(before)},
                                 .immediate = static_cast<int>(b.type())});
        for (int which = 0; which < held; ++which) sum(which) = ir.apply(ir::Op::bitcast, word_of(after, which));
      }
    }
  }
  return {layout, std::move(sums)};
}

}  // namespace kiln::tile
