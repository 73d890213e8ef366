// Instruction selection for words that hold several numbers, and for matrix registers.

#include <algorithm>
#include <bit>

#include "codegen/x64/selector.hpp"
#include "core/check.hpp"
#include "ir/products.hpp"

namespace kiln::codegen::x64 {
namespace {

using enum Opcode;
using ir::Id;
using ir::Node;
using ir::Op;
using ir::Type;

Operand dot(Selector& s, const Node& node) {
  auto [a, b, sum] = node.arguments;
  DataType a_type = node.storage;
  auto b_type = static_cast<DataType>(node.immediate);
  // Unsigned bytes come first, and only the second source may be memory.
  if (a_type != b_type ? a_type != u8 : s.prefers_memory(a) && !s.prefers_memory(b)) {
    std::swap(a, b);
    std::swap(a_type, b_type);
  }
  const Operand first = as(s.reg(a), a_type);
  if (std::ranges::find(s.target().dots, u8, &DotInstruction::a) == s.target().dots.end()) {
    expect(a_type == s16, "only halves are multiplied without VNNI");
    const Operand second = s[b].op == Op::load_splat ? s.reg(b) : s.reg_or_memory(b);
    return s.compute(vpaddd, node.type, {s.reg(sum), s.compute(vpmaddwd, node.type, {first, as(second, b_type)})});
  }
  const Opcode opcode = a_type == bf16 ? vdpbf16ps : a_type == s16 ? vpdpwssd : vpdpbusd;
  return s.update(opcode, node.type, {s.reg(sum), first, as(s.reg_or_memory(b), b_type)});
}

Operand to_bf16(Selector& s, const Node& node) {
  const int lanes = s.target().lanes;
  const Operand apart =
      s.compute(vcvtne2ps2bf16, Type::s32, {s.reg(node.arguments[1]), s.reg_or_memory(node.arguments[0])});
  std::vector<int32_t> sources(lanes);
  for (int lane = 0; lane < lanes; ++lane) sources[lane] = lane | (lanes + lane) << 16;
  return s.compute(vpermw, Type::s32, {as(s.constant(sources), u16), as(apart, bf16)});
}

/// Each half looks up its low five bits, so the table holds its 16 values twice.
Operand widen_nibbles(Selector& s, const Node& node) {
  std::array<int32_t, 16> table{};
  for (int entry = 0; entry < 32; ++entry)
    table[entry / 2] |=
        static_cast<int32_t>(uint32_t{ir::nibble_as_bf16(node.storage, entry % 16)} << (entry % 2 * 16));
  Operand word = s.reg(node.arguments[0]);
  if (node.immediate > 0) word = s.compute_as_given(vpsrld, Type::s32, {word, immediate(4 * node.immediate)});
  return s.compute(vpermw, Type::s32, {as(word, node.storage), as(s.constant(table), bf16)});
}

Operand widen_bytes(Selector& s, const Node& node) {
  const auto shift = [&](Opcode opcode, const Operand& halves) {
    return s.compute_as_given(opcode, Type::s32, {as(halves, s16), immediate(8)});
  };
  const Operand word = s.reg(node.arguments[0]);
  if (node.storage == s8) return shift(vpsraw, node.immediate == 0 ? shift(vpsllw, word) : word);
  return node.immediate == 0 ? s.compute(vandps, Type::s32, {word, s.constant(Type::s32, 0x00ff00ff)})
                             : shift(vpsrlw, word);
}

Operand matrix(int64_t number, DataType type) {
  return {.kind = Operand::Kind::matrix, .element = type, .number = number};
}

/// Palette 1, then each register's bytes to a row, then its rows.
Operand matrix_configuration(Selector& s, int64_t shapes) {
  std::array<int32_t, 16> words{1};
  for (int number = 0; number < ir::matrix_registers; ++number) {
    const ir::MatrixShape shape = ir::MatrixShape::of(shapes, number);
    words[4 + number / 2] |= 4 * shape.words << number % 2 * 16;
    words[12 + number / 4] |= shape.rows << number % 4 * 8;
  }
  const Value pooled = s.constant(words).id;
  return s.code().values[pooled].constant;
}

void select_matrix_operation(Selector& s, const Node& node) {
  const Operand own = matrix(node.immediate, node.storage);
  const auto rows = [&] {
    Operand memory = s.memory(node, 4 * ir::matrix_side);
    memory.number = 0;
    return memory;
  };
  switch (node.op) {
    case Op::matrix_begin: return s.perform(ldtilecfg, {matrix_configuration(s, node.immediate)});
    case Op::matrix_zero: return s.perform(tilezero, {own});
    case Op::matrix_load:
      return s.perform(node.hint == ir::Hint::distant ? tileloaddt1 : tileloadd,
                       {own, rows(), s.reg(node.arguments[1])});
    case Op::matrix_store: return s.perform(tilestored, {rows(), s.reg(node.arguments[1]), own});
    case Op::matrix_end: return s.perform(tilerelease, {});
    default: break;
  }
  const auto [sums, a, b, a_type, b_type] = std::bit_cast<ir::MatrixDot>(node.immediate);
  const Opcode opcode = a_type == bf16 ? tdpbf16ps
                        : a_type == s8 ? (b_type == s8 ? tdpbssd : tdpbsud)
                                       : (b_type == s8 ? tdpbusd : tdpbuud);
  s.perform(opcode, {matrix(sums, a_type == bf16 ? f32 : s32), matrix(a, a_type), matrix(b, b_type)});
}

}  // namespace

Operand select_product(Selector& s, const Node& node) {
  switch (node.op) {
    case Op::to_bf16: return to_bf16(s, node);
    case Op::dot: return dot(s, node);
    case Op::top: return s.compute(vmaxps, node.type, {s.reg(node.arguments[1]), s.reg_or_memory(node.arguments[0])});
    case Op::widen_fields: return (size_in_bits(node.storage) == 4 ? widen_nibbles : widen_bytes)(s, node);
    case Op::lookup:
      return s.compute(vpermps, node.type, {s.reg(node.arguments[1]), s.reg_or_memory(node.arguments[0])});
    default: select_matrix_operation(s, node); return {};
  }
}

}  // namespace kiln::codegen::x64
