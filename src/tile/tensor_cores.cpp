#include "tile/tensor_cores.hpp"

#include "core/check.hpp"
#include "tile/thread_transfer.hpp"

namespace kiln::tile {
namespace {

using ir::Id;
using ir::Op;

Fragments fragments(const DotOperand& operand, DataType type, const Block& block, int axis, int depth) {
  const int per_word = 4 / size_of(type);
  Block own = block.with_spread(fragment_spread(axis, depth, 4 * per_word));
  for (int other = 0; other < block.axes(); ++other) {
    if (other != axis && other != depth) own = own.slice(other, 0);
  }
  return fragments_of(operand(own).broadcast(own.layout()), axis, depth, type);
}

/// Adds the products of `count` words of each line, from `first`.
Tile add_products(const Tile& accumulator, const Fragments& rows, const Fragments& columns, size_t first, size_t count,
                  const DotAxes& axes, const DotInstruction& instruction) {
  ir::Builder& ir = builder();
  const TileLayout& layout = accumulator.layout();
  const int run = layout.factor(axes.columns, Place::run).extent / 2;
  const Id zero = ir.constant(Type::s32, 0);
  const auto as = [&](Type type, Id value) { return ir[value].type == type ? value : ir.apply(Op::bitcast, value); };
  std::vector<Id> sums(accumulator.values().begin(), accumulator.values().end());
  for (size_t word = first; word < first + count; word += 2) {
    for (size_t row = 0; row < rows.size(); row += 2) {
      const Id left = left_fragment(rows, row, word);
      const int held = static_cast<int>(row) + 1 < layout.registers_along(axes.rows) ? 4 : 2;
      for (size_t column = 0; column < columns.size(); ++column) {
        const auto sum = [&](int which) -> Id& {
          return sums[(row + which / 2) * layout.stride(axes.rows) + column / run * layout.stride(axes.columns) +
                      which % 2 * run + column % run];
        };
        std::array<Id, 4> before{zero, zero, zero, zero};
        for (int which = 0; which < held; ++which) before[which] = as(Type::s32, sum(which));
        const Id right = join_words(std::span(columns[column]).subspan(word, 2));
        const Id after = ir.add({.op = Op::mma,
                                 .type = Type::quad,
                                 .storage = instruction.a,
                                 .arguments = {left, right, join_words(before)},
                                 .immediate = static_cast<int>(instruction.b)});
        for (int which = 0; which < held; ++which) sum(which) = as(accumulator.type(), word_at(after, which));
      }
    }
  }
  return {layout, std::move(sums)};
}

}  // namespace

TileLayout tensor_core_spread(const DotAxes& axes) { return fragment_spread(axes.rows, axes.columns, 2); }

TileLayout fragment_spread(int lines, int depth, int run) {
  return TileLayout()
      .with({lines, fragment_lines, Place::lane, lanes_for_line})
      .with({depth, lanes_for_line, Place::lane})
      .with({depth, run, Place::run});
}

Id pack_factors(std::span<const Id> elements, DataType type) {
  ir::Builder& ir = builder();
  if (ir[elements[0]].type == Type::s32) return pack_word(elements);
  if (type == f32) return ir.apply(Op::bitcast, elements[0]);
  return ir.apply(type == bf16 ? Op::to_bf16 : Op::pack_f16, elements[0], elements[1]);
}

Tile twice(uint32_t half) { return Tile::constant(Type::s32, half << 16 | half); }

Tile fma_halves(const Tile& a, const Tile& b, const Tile& c, DataType type) {
  const Tile addends = c.broadcast(a.layout());
  std::vector<ir::Id> values(a.values().size());
  for (size_t reg = 0; reg < values.size(); ++reg) {
    values[reg] = builder().add({.op = ir::Op::fma_halves,
                                 .type = Type::s32,
                                 .storage = type,
                                 .arguments = {a.values()[reg], b.values()[0], addends.values()[reg]}});
  }
  return {a.layout(), std::move(values)};
}

// Their bits are put where the wider type has them, and a product makes up for its larger bias.
Tile widen_floats(const Tile& words, DataType narrow, DataType wide) {
  const int bits = size_in_bits(narrow);
  const int fraction = narrow == f8_e4m3 ? 3 : narrow == f8_e5m2 ? 2 : 1;
  const int bias = (1 << (bits - 2 - fraction)) - 1;
  const auto [wide_fraction, wide_bias] = wide == bf16 ? std::pair(7, 127) : std::pair(10, 15);
  const int place = wide_fraction - fraction;
  const Tile magnitude = words & twice((1 << (bits - 1)) - 1);
  Tile tiny = ((words << (16 - bits)) & twice(0x8000)) | (magnitude << place);
  if (narrow != f4_e2m1) {
    // The codes that are no number carry into the sign's place, and get an exponent of all ones.
    const Tile carried = (magnitude + twice(narrow == f8_e4m3 ? 1 : 4)) & twice(0x80);
    tiny = tiny | (carried * ((2 * wide_bias + 1) << (wide_fraction - 7)));
  }
  return fma_halves(tiny, twice((2 * wide_bias - bias) << wide_fraction), twice(0), wide);
}

Fragments fragments_of(const Tile& elements, int lines, int depth, DataType type) {
  const size_t per_word = 4 / size_of(type);
  Fragments words;
  for (const Tile& line : unstack(elements, lines)) {
    expect(line.layout().without(depth).registers() == 1, "an operand has registers along two axes at most");
    std::vector<Id>& own = words.emplace_back();
    for (size_t first = 0; first < line.values().size(); first += per_word)
      own.push_back(pack_factors(line.values().subspan(first, per_word), type));
  }
  return words;
}

Tile to_words(const Fragments& fragments) {
  std::vector<Id> words;
  for (const std::vector<Id>& line : fragments) words.insert(words.end(), line.begin(), line.end());
  return {TileLayout()
              .with_registers(0, static_cast<int>(fragments.size()))
              .with_registers(1, static_cast<int>(fragments[0].size())),
          std::move(words)};
}

Fragments to_fragments(const Tile& words) {
  Fragments fragments;
  for (const Tile& line : unstack(words, 0)) fragments.emplace_back(line.values().begin(), line.values().end());
  return fragments;
}

Id left_fragment(const Fragments& rows, size_t row, size_t word) {
  return join_words(std::array{rows[row][word], rows[row + 1][word], rows[row][word + 1], rows[row + 1][word + 1]});
}

Tile dot_fragments(const Tile& accumulator, Fragments rows, const Fragments& columns, const DotAxes& axes,
                   const DotInstruction& instruction) {
  const size_t words = rows[0].size();
  if (rows.size() % 2 != 0) rows.emplace_back(words, builder().constant(Type::s32, 0));
  if (!has_short_sums(instruction)) return add_products(accumulator, rows, columns, 0, words, axes, instruction);
  constexpr size_t most_words = longest_short_sum / lanes_for_line / 4;
  const Tile zeros = Tile::constant(Type::f32, 0).broadcast(accumulator.layout());
  Tile total = accumulator;
  for (size_t first = 0; first < words; first += most_words)
    total = total + add_products(zeros, rows, columns, first, std::min(most_words, words - first), axes, instruction);
  return total;
}

Tile dot_on_tensor_cores(const Tile& accumulator, const DotOperand& a, const DotOperand& b, const Block& block,
                         const DotAxes& axes, const DotInstruction& instruction) {
  Fragments rows = fragments(a, instruction.a, block, axes.rows, axes.depth);
  return dot_fragments(accumulator, std::move(rows), fragments(b, instruction.b, block, axes.columns, axes.depth), axes,
                       instruction);
}

}  // namespace kiln::tile
