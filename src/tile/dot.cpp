#include "tile/dot.hpp"

#include "tile/convert.hpp"
#include "tile/shuffles.hpp"

namespace kiln::tile {
namespace {

Tile multiply_add(const Tile& a, const Tile& b, const Tile& sum, const DotInstruction* instruction) {
  if (instruction == nullptr || instruction->depth == 1)
    return is_integer(storage_type(sum.type())) ? a * b + sum : fma(a, b, sum);
  return for_each_register(
      {.op = ir::Op::dot, .type = sum.type(), .storage = instruction->a, .immediate = static_cast<int>(instruction->b)},
      {a, b, sum});
}

}  // namespace

const DotInstruction* find_dot(const Target& target, DataType a, DataType b) {
  for (const DotInstruction& instruction : target.dots) {
    if (instruction.a == a && instruction.b == b) return &instruction;
  }
  return nullptr;
}

Tile dot(const Tile& accumulator, const DotOperand& a, const DotOperand& b, const Block& block, const DotAxes& axes,
         const DotInstruction* instruction) {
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

}  // namespace kiln::tile
