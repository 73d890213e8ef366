// Instruction selection for indices, and the choice among the other parts.
#include <bit>

#include "codegen/a64/back_end.hpp"
#include "codegen/a64/selector.hpp"
#include "codegen/reciprocal.hpp"
#include "codegen/walk.hpp"
#include "core/check.hpp"

namespace kiln::codegen::a64 {
namespace {

using enum Opcode;
using ir::Id;
using ir::Op;
using ir::Type;

class Selection : public Walk {
 public:
  explicit Selection(Selector& selector) : Walk(selector), s_(selector) {}

 private:
  void select(Id id, const ir::Node& node) override {
    switch (node.op) {
      case Op::buffer:
      case Op::parameter:
        if (ir::is_vector(node.type)) return select_splat(s_, id, entry_of(node));
        return s_.bind(id, s_.index(ldr_x, {s_.reached(ldr_x, entry_of(node))}));
      case Op::shuffle: return select_shuffle(s_, id);
      case Op::load_splat: return select_splat(s_, id, s_.memory(node, size_of(node.storage)));
      case Op::load:
      case Op::store: return select_access(s_, id);
      case Op::prefetch: {
        const Opcode opcode = node.hint == ir::Hint::distant ? prfm_l2 : prfm_l1;
        Operand memory = s_.memory(node, 8);
        memory.number &= ~int64_t{7};
        return s_.perform(opcode, {s_.reached(opcode, memory)});
      }
      case Op::exit: return s_.perform(Opcode::exit, {});
      default:
        if (ir::is_optional(node.op)) return s_.bind(id, select_product(s_, node));
        if (ir::is_vector(node.type)) return select_vector_operation(s_, id);
        s_.bind(id, scalar_operation(id, node));
    }
  }

  void compare(Id a, Id b) override {
    const std::optional<int64_t> known = b == ir::none ? 0 : s_.constant_in(b);
    if (known && *known >= 0 && *known < 4096) return s_.perform(cmp_small, {s_.reg(a), immediate(*known)});
    s_.perform(cmp_x, {s_.reg(a), s_.reg(b)});
  }
  Operand plus_one(const Operand& index) override { return s_.sum(index, 1); }

  int condition(Id flag) { return condition_of(static_cast<Test>(test(flag).number)); }

  Operand quotient(Id a, Id b) {
    const int64_t known = s_.constant_in(b).value_or(0);
    if (known <= 0) return s_.index(udiv, {s_.reg(a), s_.reg(b)});
    const auto divisor = static_cast<uint64_t>(known);
    if (std::has_single_bit(divisor)) return s_.index(lsr_x, {s_.reg(a), immediate(std::countr_zero(divisor))});
    const auto [multiplier, shift] = reciprocal_of(divisor);
    const Operand reciprocal = s_.constant(Type::index, static_cast<int64_t>(multiplier));
    return s_.index(lsr_x, {s_.index(umulh, {s_.reg(a), reciprocal}), immediate(shift)});
  }

  Operand scalar_operation(Id id, const ir::Node& node) {
    const Id a = node.arguments[0];
    const Id b = node.arguments[1];
    const Id c = node.arguments[2];
    const int64_t known = b != ir::none ? s_.constant_in(b).value_or(0) : 0;
    const auto binary = [&](Opcode opcode) { return s_.index(opcode, {s_.reg(a), s_.reg(b)}); };
    const auto shift = [&](Opcode opcode, int64_t bits) { return s_.index(opcode, {s_.reg(a), immediate(bits)}); };
    switch (node.op) {
      case Op::add: return known != 0 ? s_.sum(s_.reg(a), known) : binary(add_x);
      case Op::sub: return known > 0 ? s_.sum(s_.reg(a), -known) : binary(sub_x);
      case Op::bit_and: return binary(and_x);
      case Op::bit_or: return binary(orr_x);
      case Op::bit_xor: return binary(eor_x);
      case Op::shift_left: return shift(lsl_x, node.immediate);
      case Op::shift_right: return shift(lsr_x, node.immediate);
      case Op::shift_right_signed: return shift(asr_x, node.immediate);
      case Op::mul: {
        const auto factor = static_cast<uint64_t>(known);
        return std::has_single_bit(factor) ? shift(lsl_x, std::countr_zero(factor)) : binary(mul_x);
      }
      case Op::div: return quotient(a, b);
      case Op::rem: return s_.index(msub, {quotient(a, b), s_.reg(b), s_.reg(a)});
      case Op::min:
      case Op::max: {
        compare(a, b);
        const int keeps_a = condition_of(Test::less) ^ (node.op == Op::min ? 0 : 1);
        return s_.index(csel, {s_.reg(a), s_.reg(b), immediate(keeps_a)});
      }
      case Op::widen: return s_.index(smov, {s_.reg(a)});
      case Op::compare_exchange: return s_.index(compare_exchange, {s_.reg(a), s_.reg(b), as(s_.reg(c), node.storage)});
      case Op::select: return s_.index(csel, {s_.reg(b), s_.reg(c), immediate(condition(a))});
      default:
        expect(is_comparison(node), "every scalar operation has an instruction");
        return s_.index(set_unless, {immediate(condition(id) ^ 1)});
    }
  }

  Selector& s_;
};

}  // namespace

Code select_instructions(const ir::Program& program, const Target& target) {
  Selector selector(program, target);
  Selection(selector).run();
  return std::move(selector).finish();
}

}  // namespace kiln::codegen::a64
