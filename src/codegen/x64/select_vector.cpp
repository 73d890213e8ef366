// Instruction selection for the operations that work lane by lane.
#include <bit>
#include <cmath>

#include "codegen/x64/selector.hpp"
#include "core/check.hpp"

namespace kiln::codegen::x64 {
namespace {

using ir::Id;
using ir::Node;
using ir::Op;
using ir::Type;
using enum Opcode;

// Predicates of vcmpps. None of them signals.
constexpr int unordered = 3;
constexpr int ordered = 7;

Operand binary(Selector& s, Opcode opcode, Type type, Id a, Id b, bool commutes) {
  if (commutes && s.prefers_memory(a) && !s.prefers_memory(b)) std::swap(a, b);
  return s.compute(opcode, type, {s.reg(a), s.reg_or_memory(b)});
}

Operand negation(Selector& s, const Operand& mask) {
  return s.compute(vxorps, Type::mask, {mask, s.constant(Type::s32, -1)});
}

// The instructions return their second source if either is NaN, so only a NaN in the first needs help.
Operand float_extreme(Selector& s, Opcode opcode, Id a, Id b) {
  const std::optional<int64_t> bits = s.constant_in(a);
  if (bits && !std::isnan(std::bit_cast<float>(static_cast<int32_t>(*bits)))) {
    return binary(s, opcode, Type::f32, a, b, false);
  }
  const Operand first = s.reg(a);
  const int predicate = s.has_mask_registers() ? ordered : unordered;
  const Operand tested = s.compute_as_given(vcmpps, Type::mask, {first, first, immediate(predicate)});
  if (!s.has_mask_registers()) return s.compute(vorps, Type::f32, {binary(s, opcode, Type::f32, a, b, false), tested});
  const Operand result = s.update(opcode, Type::f32, {first, first, s.reg_or_memory(b)});
  s.last().operands[Instruction::predicate] = tested;
  return result;
}

// The three forms differ in which source they overwrite and which may be memory. Overwriting one that has no other
// use spares a copy: the addend of a running sum, or a factor in a polynomial.
Operand multiply_add(Selector& s, const Node& node) {
  auto [a, b, c] = node.arguments;
  const auto expendable = [&](Id id) { return s.uses(id) == 1 && !s.prefers_memory(id); };
  if ((s.prefers_memory(a) && !s.prefers_memory(b)) || (expendable(b) && !expendable(a))) std::swap(a, b);
  if (expendable(c) || (!expendable(a) && !s.prefers_memory(c))) {
    return s.update(vfmadd231ps, Type::f32, {s.reg(c), s.reg(a), s.reg_or_memory(b)});
  }
  if (s.prefers_memory(c)) return s.update(vfmadd213ps, Type::f32, {s.reg(a), s.reg(b), s.reg_or_memory(c)});
  return s.update(vfmadd132ps, Type::f32, {s.reg(a), s.reg(c), s.reg_or_memory(b)});
}

// The instruction multiplies the even lanes alone.
Operand high_product(Selector& s, Id a, Id b) {
  const auto down = [&](const Operand& x) { return s.compute_as_given(vpsrlq, Type::s32, {x, immediate(32)}); };
  const auto odd_lanes = [&](Id id) { return s.constant_in(id) ? s.reg(id) : down(s.reg(id)); };
  const Operand even = down(s.compute_as_given(vpmuludq, Type::s32, {s.reg(a), s.reg(b)}));
  const Operand odd = s.compute_as_given(vpmuludq, Type::s32, {odd_lanes(a), odd_lanes(b)});
  if (!s.has_mask_registers()) return s.compute_as_given(vblendps, Type::s32, {even, odd, immediate(0xaa)});
  const Operand odd_ones = s.constant(Type::mask, 0xaaaa);
  const Operand result = s.compute_as_given(vblendmps, Type::s32, {even, odd});
  s.last().operands[Instruction::predicate] = odd_ones;
  return result;
}

Operand compare(Selector& s, const Node& node) {
  auto [a, b, unused] = node.arguments;
  const int which = static_cast<int>(node.op) - static_cast<int>(Op::equal);
  const bool floats = s[a].type == Type::f32;
  if (floats || s.has_mask_registers()) {
    // For equal, not_equal, less and less_equal; then the same with the sources exchanged.
    constexpr std::array float_predicates{0, 4, 17, 18, 0, 4, 30, 29};
    constexpr std::array integer_predicates{0, 4, 1, 2, 0, 4, 6, 5};
    const bool exchange = s.prefers_memory(a) && !s.prefers_memory(b);
    if (exchange) std::swap(a, b);
    const int predicate = (floats ? float_predicates : integer_predicates)[which + (exchange ? 4 : 0)];
    return s.compute(floats ? vcmpps : vpcmpd, Type::mask, {s.reg(a), s.reg_or_memory(b), immediate(predicate)});
  }
  switch (node.op) {
    case Op::equal: return binary(s, vpcmpeqd, Type::mask, a, b, true);
    case Op::not_equal: return negation(s, binary(s, vpcmpeqd, Type::mask, a, b, true));
    case Op::less: return binary(s, vpcmpgtd, Type::mask, b, a, false);
    default: return negation(s, binary(s, vpcmpgtd, Type::mask, a, b, false));
  }
}

Operand choose(Selector& s, const Node& node) {
  const auto [mask, if_true, if_false] = node.arguments;
  if (s.is_maximum(node)) return binary(s, vmaxps, node.type, if_true, if_false, false);
  if (s.has_mask_registers()) {
    const Operand predicate = s.reg(mask);
    const Operand result = binary(s, vblendmps, node.type, if_false, if_true, false);
    s.last().operands[Instruction::predicate] = predicate;
    return result;
  }
  if (const std::optional<int64_t> lanes = s.constant_in(mask)) {
    return s.compute(vblendps, node.type, {s.reg(if_false), s.reg_or_memory(if_true), immediate(*lanes)});
  }
  if (s.constant_in(if_false) == 0) return binary(s, vandps, node.type, mask, if_true, false);
  if (s.constant_in(if_true) == 0) return binary(s, vandnps, node.type, mask, if_false, false);
  if (s.constant_in(if_true) == -1) return binary(s, vorps, node.type, mask, if_false, false);
  const Operand result =
      s.compute_as_given(vblendvps, node.type, {s.reg(if_false), s.reg_or_memory(if_true), s.reg(mask)});
  if (!s.last().operands[2].in_memory()) s.last().may_be_memory = 2;
  return result;
}

Operand logic(Selector& s, const Node& node, Opcode on_vectors, Opcode on_masks) {
  const auto [a, b, unused] = node.arguments;
  if (node.type == Type::mask && s.has_mask_registers())
    return s.compute_as_given(on_masks, node.type, {s.reg(a), s.reg(b)});
  return binary(s, on_vectors, node.type, a, b, true);
}

}  // namespace

Operand select_vector_operation(Selector& s, const Node& node) {
  const Id a = node.arguments[0];
  const Id b = node.arguments[1];
  const Type type = node.type;
  const bool floats = type == Type::f32;
  const auto shift = [&](Opcode opcode) {
    return s.compute_as_given(opcode, type, {s.reg(a), immediate(node.immediate)});
  };
  switch (node.op) {
    case Op::add: return binary(s, floats ? vaddps : vpaddd, type, a, b, true);
    case Op::sub: return binary(s, floats ? vsubps : vpsubd, type, a, b, false);
    case Op::mul: return binary(s, floats ? vmulps : vpmulld, type, a, b, true);
    case Op::mul_high: return high_product(s, a, b);
    case Op::div: return binary(s, vdivps, type, a, b, false);
    case Op::min: return floats ? float_extreme(s, vminps, a, b) : binary(s, vpminsd, type, a, b, true);
    case Op::max: return floats ? float_extreme(s, vmaxps, a, b) : binary(s, vpmaxsd, type, a, b, true);
    case Op::fma: return multiply_add(s, node);
    case Op::sqrt: return s.compute(vsqrtps, type, {s.reg_or_memory(a)});
    case Op::round:
      return s.compute(s.has_mask_registers() ? vrndscaleps : vroundps, type, {s.reg_or_memory(a), immediate(nearest)});
    case Op::bit_and: return logic(s, node, vandps, kandw);
    case Op::bit_or: return logic(s, node, vorps, korw);
    case Op::bit_xor: return logic(s, node, vxorps, kxorw);
    case Op::shift_left: return shift(vpslld);
    case Op::shift_right: return shift(vpsrld);
    case Op::shift_right_signed: return shift(vpsrad);
    case Op::equal:
    case Op::not_equal:
    case Op::less:
    case Op::less_equal: return compare(s, node);
    case Op::select: return choose(s, node);
    case Op::to_float: return s.compute(vcvtdq2ps, type, {s.reg_or_memory(a)});
    case Op::to_int: return s.compute(vcvtps2dq, type, {s.reg_or_memory(a)});
    case Op::bitcast: return s.reg(a);
    default: {
      expect(node.op == Op::splat, "every vector operation has an instruction");
      const Operand low = s.compute_as_given(vmovd_general, type, {part(s.reg(a), 4, s32)});
      s.last().operands[0].bytes = 16;
      return s.compute_as_given(vbroadcastss, type, {part(low, 16)});
    }
  }
}

}  // namespace kiln::codegen::x64
