// Instruction selection for words that hold several numbers, and for tables.
#include "codegen/a64/selector.hpp"
#include "core/check.hpp"
#include "ir/products.hpp"

namespace kiln::codegen::a64 {
namespace {

using enum Opcode;
using ir::Op;
using ir::Type;

/// The instruction for factors of these types: bf16; signed or unsigned bytes; or unsigned by signed ones.
Opcode for_types(DataType a, DataType b, const std::array<Opcode, 4>& opcodes) {
  return opcodes[a == bf16 ? 0 : a != b ? 3 : a == s8 ? 1 : 2];
}

Operand dot(Selector& s, const ir::Node& node) {
  auto [a, b, sum] = node.arguments;
  DataType a_type = node.storage;
  auto b_type = static_cast<DataType>(node.immediate);
  const bool by_element = s.element(a) || s.element(b);
  Opcode opcode = for_types(a_type, b_type, {bfmmla, smmla, ummla, usmmla});
  if (node.op == Op::dot_square) {
    expect(a_type == b_type || a_type == u8, "squares of mixed bytes have the unsigned ones first");
  } else {
    if (by_element ? !s.element(b) : a_type == s8) {
      std::swap(a, b);
      std::swap(a_type, b_type);
    }
    opcode = by_element ? for_types(a_type, b_type, {bfdot_by, sdot_by, udot_by, a_type == u8 ? usdot_by : sudot_by})
                        : for_types(a_type, b_type, {bfdot, sdot, udot, usdot});
  }
  const Operand second = node.op == Op::dot && by_element ? *s.element(b) : s.reg(b);
  return s.vector(opcode, storage_type(node.type), {s.reg(sum), as(s.reg(a), a_type), as(second, b_type)});
}

Operand to_bf16(Selector& s, const Operand& low, const Operand& high) {
  if (s.has_mask_registers()) return s.vector(z_bfcvtnt, bf16, {s.vector(z_bfcvt, bf16, {low}), high});
  return s.vector(zip1, bf16, {s.vector(bfcvtn, bf16, {low}), s.vector(bfcvtn, bf16, {high})});
}

/// NEON's table has bytes, so the low and the high byte of each number are looked up apart.
Operand widen_nibbles(Selector& s, const ir::Node& node) {
  const auto table = [&](int bits, int shift) {
    std::vector<int32_t> words(s.target().lanes);
    for (int entry = 0; entry < 16; ++entry) {
      const uint32_t value = ir::nibble_as_bf16(node.storage, entry) >> shift & ((1U << bits) - 1);
      words[entry * bits / 32] |= static_cast<int32_t>(value << entry * bits % 32);
    }
    return s.constant(words);
  };
  Operand word = s.reg(node.arguments[0]);
  if (node.immediate > 0) word = s.vector(ushr, u16, {word, immediate(4 * node.immediate)});
  if (node.immediate < 3) word = s.vector(and_, u16, {word, s.constant(Type::s32, 0x000f000f)});
  if (s.is_long()) return s.vector(tbl, bf16, {table(16, 0), word});
  return s.vector(trn1, u8, {s.vector(tbl, u8, {table(8, 0), word}), s.vector(tbl, u8, {table(8, 8), word})});
}

Operand widen_bytes(Selector& s, const ir::Node& node) {
  const auto shift = [&](Opcode opcode, const Operand& halves) {
    return s.vector(opcode, s16, {halves, immediate(8)});
  };
  const Operand word = s.reg(node.arguments[0]);
  if (node.storage == s8) return shift(sshr, node.immediate == 0 ? shift(shl, word) : word);
  return node.immediate == 0 ? s.vector(and_, s16, {word, s.constant(Type::s32, 0x00ff00ff)}) : shift(ushr, word);
}

Operand lookup(Selector& s, const Operand& table, const Operand& which) {
  const auto number = [&](int64_t bits) { return s.constant(Type::s32, bits); };
  Operand places = s.vector(and_, s32, {which, number(s.target().lanes - 1)});
  if (!s.is_long()) places = s.vector(orr, u8, {s.vector(mul, s32, {places, number(0x04040404)}), number(0x03020100)});
  return s.vector(tbl, table.element, {table, places});
}

}  // namespace

Operand select_product(Selector& s, const ir::Node& node) {
  const auto in = [&](int which) { return s.reg(node.arguments[which]); };
  switch (node.op) {
    case Op::to_bf16: return to_bf16(s, in(0), in(1));
    case Op::dot:
    case Op::dot_square: return dot(s, node);
    case Op::fma_halves: return s.vector(fmla_h, f16, {in(2), as(in(0), f16), as(in(1), f16)});
    case Op::from_f16:
      return s.has_mask_registers() ? s.vector(z_fcvt_sh, f32, {as(in(0), f16)})
                                    : s.vector(fcvtl_h, f32, {s.vector(xtn_s, f16, {in(0)})});
    case Op::top: return s.vector(fmax, f32, {in(0), in(1)});
    case Op::widen_fields: return (size_in_bits(node.storage) == 4 ? widen_nibbles : widen_bytes)(s, node);
    default: expect(node.op == Op::lookup, "AArch64 has no matrix registers"); return lookup(s, in(0), in(1));
  }
}

}  // namespace kiln::codegen::a64
