#include "tile/dot.hpp"

#include "tile/convert.hpp"
#include "tile/shuffles.hpp"

namespace kiln::tile {
namespace {

Tile multiply_add(const Tile& a, const Tile& b, const Tile& sum, const DotInstruction* instruction) {
  if (instruction == nullptr || instruction->depth == 1)
    return is_integer(storage_type(sum.type())) ? a * b + sum : fma(a, b, sum);
  const ir::Op op = instruction->accumulator == f16 ? ir::Op::fma_halves : ir::Op::dot;
  const int b_type = op == ir::Op::dot ? static_cast<int>(instruction->b) : 0;
  return for_each_register({.op = op, .type = sum.type(), .storage = instruction->a, .immediate = b_type}, {a, b, sum});
}

/// The accumulators of an instruction that makes squares. Each pair of rows has its two registers for a vector of
/// columns, but they hold the first and the second half of those columns, of both rows.
class SquareSums {
 public:
  SquareSums(const DotAxes& axes, const DotInstruction& instruction) : axes_(axes), instruction_(instruction) {}

  /// From an even number of rows, and back.
  Tile closed(const Tile& sums) const { return rearranged(sums, zip_lanes); }
  Tile opened(const Tile& sums) const { return rearranged(sums, unzip_lanes); }

  /// For two steps of depth.
  Tile added(const Tile& sums, const DotOperand& a, const DotOperand& b, const Block& block) const {
    const int pairs = sums.layout().registers_along(axes_.rows) / 2;
    const int vectors = block.registers(axes_.columns);
    std::vector<ir::Id> rows(pairs, ir::none);
    std::vector<std::optional<std::array<ir::Id, 2>>> columns(vectors);
    const auto load_rows = [&](int pair) {
      if (rows[pair] != ir::none) return;
      // An odd row stands for its partner too.
      const Tile upper = a(block.slice(axes_.rows, 2 * pair));
      const Tile lower = 2 * pair + 1 < block.registers(axes_.rows) ? a(block.slice(axes_.rows, 2 * pair + 1)) : upper;
      rows[pair] = repeat_words({step(upper, 0), step(upper, 1), step(lower, 0), step(lower, 1)});
    };
    const auto load_columns = [&](int vector) {
      if (columns[vector]) return;
      const Tile steps = b(block.slice(axes_.columns, vector));
      columns[vector] = zip_lanes(step(steps, 0), step(steps, 1), 1);
    };

    std::vector<ir::Id> values(sums.values().begin(), sums.values().end());
    const bool holds_rows = pairs <= 2 * vectors;
    for (int held = 0; held < (holds_rows ? pairs : vectors); ++held) holds_rows ? load_rows(held) : load_columns(held);
    for (int turn = 0; turn < pairs * vectors; ++turn) {
      const int pair = holds_rows ? turn % pairs : turn / vectors;
      const int vector = holds_rows ? turn / pairs : turn % vectors;
      load_rows(pair);
      load_columns(vector);
      for (const int half : {0, 1}) {
        ir::Id& sum = values[place(sums, 2 * pair + half, vector)];
        ir::Node node{.op = ir::Op::dot_square,
                      .type = sums.type(),
                      .storage = instruction_.a,
                      .arguments = {rows[pair], (*columns[vector])[half], sum},
                      .immediate = static_cast<int>(instruction_.b)};
        if (is_transposed()) {
          std::swap(node.arguments[0], node.arguments[1]);
          std::tie(node.storage, node.immediate) = std::pair(instruction_.b, static_cast<int>(instruction_.a));
        }
        sum = builder().add(node);
      }
    }
    return {sums.layout(), std::move(values)};
  }

 private:
  /// Of mixed bytes, the operation takes the unsigned ones first.
  bool is_transposed() const { return instruction_.a == s8 && instruction_.b == u8; }
  ir::Id step(const Tile& steps, int which) const { return steps.slice(axes_.depth, which).values()[0]; }
  int place(const Tile& sums, int row, int vector) const {
    return row * sums.layout().stride(axes_.rows) + vector * sums.layout().stride(axes_.columns);
  }

  Tile rearranged(const Tile& sums, std::array<ir::Id, 2> (*exchange)(ir::Id, ir::Id, int)) const {
    std::vector<ir::Id> values(sums.values().begin(), sums.values().end());
    for (int row = 0; row < sums.layout().registers_along(axes_.rows); row += 2) {
      for (int vector = 0; vector < sums.layout().registers_along(axes_.columns); ++vector) {
        ir::Id& first = values[place(sums, row, vector)];
        ir::Id& second = values[place(sums, row + 1, vector)];
        const std::array both = exchange(first, second, is_transposed() ? 1 : 2);
        std::tie(first, second) = std::pair(both[0], both[1]);
      }
    }
    return {sums.layout(), std::move(values)};
  }

  const DotAxes& axes_;
  const DotInstruction& instruction_;
};

}  // namespace

const DotInstruction* find_dot(const Target& target, DataType a, DataType b) {
  for (const DotInstruction& instruction : target.dots) {
    if (instruction.a == a && instruction.b == b && instruction.side == 1) return &instruction;
  }
  return nullptr;
}

Tile dot(const Tile& accumulator, const DotOperand& a, const DotOperand& b, const Block& block, const DotAxes& axes,
         const DotInstruction* instruction) {
  if (instruction != nullptr && instruction->side == 2)
    return SquareSums(axes, *instruction).added(accumulator, a, b, block);
  const bool holds_a = block.registers(axes.rows) < block.registers(axes.columns);
  const int streamed = holds_a ? axes.columns : axes.rows;
  const Tile held = (holds_a ? a : b)(block.slice(streamed, 0));
  std::vector<Tile> sums;
  sums.reserve(block.registers(streamed));
  for (int reg = 0; reg < block.registers(streamed); ++reg) {
    const Tile piece = (holds_a ? b : a)(block.slice(streamed, reg));
    Tile sum = accumulator.slice(streamed, reg);
    for (int k = 0; k < block.registers(axes.depth); ++k) {
      sum = multiply_add((holds_a ? held : piece).slice(axes.depth, k), (holds_a ? piece : held).slice(axes.depth, k),
                         sum, instruction);
    }
    sums.push_back(std::move(sum));
  }
  return concat(streamed, sums);
}

Tile accumulate_products(Folding folding, const Block& block, std::span<const Sweep> sweeps, const DotAxes& axes,
                         const DotInstruction& instruction,
                         const std::function<Tile(const Tile&, const Block&)>& update) {
  if (instruction.accumulator == f16) {
    const Tile words = accumulate({.type = Type::s32, .grain = folding.grain, .is_flat = true}, block, sweeps, update);
    const auto low_half = [](const Tile& word) {
      return for_each_register({.op = ir::Op::from_f16, .type = Type::f32}, {word});
    };
    const Tile sums =
        map(words, block, [&](const Tile& word, const Block&) { return low_half(word) + low_half(word >> 16); });
    return folding.first != nullptr ? *folding.first + sums : sums;
  }
  if (instruction.side == 1) return accumulate(folding, block, sweeps, update);

  const SquareSums squares(axes, instruction);
  const Range& rows = block[axes.rows];
  std::optional<Tile> first;
  if (folding.first != nullptr) {
    first = squares.closed(rows.size % 2 == 0
                               ? *folding.first
                               : concat(axes.rows, std::array{*folding.first, folding.first->slice(axes.rows, 0)}));
    folding.first = &*first;
  }
  const Block even = block.with(axes.rows, Range::whole(rows.origin, rows.size + rows.size % 2));
  const Tile sums = accumulate(folding, even, sweeps, [&](const Tile& total, const Block& at) {
    return update(total, at.with(axes.rows, rows));
  });
  return squares.opened(sums).slice(axes.rows, 0, rows.size);
}

}  // namespace kiln::tile
