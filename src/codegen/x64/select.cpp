// Instruction selection for indices, and the choice among the other parts.
#include <algorithm>
#include <bit>
#include <utility>

#include "codegen/reciprocal.hpp"
#include "codegen/walk.hpp"
#include "codegen/x64/back_end.hpp"
#include "codegen/x64/selector.hpp"
#include "core/check.hpp"

namespace kiln::codegen::x64 {
namespace {

using ir::Id;
using ir::Op;
using ir::Type;
using enum Opcode;

class Selection : public Walk {
 public:
  explicit Selection(Selector& selector) : Walk(selector), s_(selector) {}

  /// Stores that go around the caches are weakly ordered, so every way out of a kernel that has one waits for them.
  void finish_stores() {
    const auto streams = [](const ir::Node& node) { return node.op == Op::store && node.hint == ir::Hint::distant; };
    if (std::ranges::any_of(s_.program().nodes, streams)) s_.perform(sfence, {});
  }

 private:
  void select(Id id, const ir::Node& node) override {
    if (s_.is_absorbed(id)) return;
    if (node.op != Op::parameter && ir::is_wide(s_.program(), node)) return select_wide(s_, id);
    switch (node.op) {
      case Op::buffer:
      case Op::parameter: {
        const Opcode opcode = node.type == Type::index ? mov : ir::is_wide(node.type) ? vbroadcastsd : vbroadcastss;
        return s_.bind(id, s_.compute(opcode, node.type, {entry_of(node)}));
      }
      case Op::shuffle: return s_.bind(id, select_shuffle(s_, node));
      case Op::load:
      case Op::load_splat:
        if (!s_.is_deferred(id)) s_.bind(id, select_load(s_, node));
        return;
      case Op::store: return select_store(s_, node);
      case Op::prefetch:
        return s_.perform(node.hint == ir::Hint::distant ? prefetcht1 : prefetcht0, {s_.memory(node, 1)});
      case Op::exit: finish_stores(); return s_.perform(Opcode::exit, {});
      default:
        if (ir::is_optional(node.op)) return s_.bind(id, select_product(s_, node));
        s_.bind(id, ir::is_vector(node.type) ? select_vector_operation(s_, node) : scalar_operation(id, node));
    }
  }

  void compare(Id a, Id b) override {
    s_.perform(cmp, {s_.reg(a), b == ir::none ? immediate(0) : s_.reg_or_immediate(b)});
  }
  Operand plus_one(const Operand& index) override {
    return s_.compute_as_given(lea, Type::index, {index, immediate(1)});
  }

  Operand update(Opcode opcode, const Operand& a, const Operand& b) { return s_.update(opcode, Type::index, {a, b}); }

  Operand multiply(const Operand& a, int64_t factor) {
    const auto bits = static_cast<uint64_t>(factor);
    if (std::has_single_bit(bits)) return update(shl, a, immediate(std::countr_zero(bits)));
    if (!std::in_range<int32_t>(factor)) return update(imul, a, s_.constant(Type::index, factor));
    return s_.compute(imul, Type::index, {a, immediate(factor)});
  }

  Operand divide(const Operand& a, uint64_t divisor) {
    if (std::has_single_bit(divisor)) return update(shr, a, immediate(std::countr_zero(divisor)));
    const auto [multiplier, shift] = reciprocal_of(divisor);
    const Operand reciprocal = immediate(static_cast<int64_t>(multiplier));
    return update(shr, s_.compute_as_given(mul_high, Type::index, {a, reciprocal}), immediate(shift));
  }

  Operand scalar_operation(Id id, const ir::Node& node) {
    const auto [a, b, c] = node.arguments;
    const int64_t known = b != ir::none ? s_.constant_in(b).value_or(0) : 0;
    switch (node.op) {
      case Op::add: return s_.compute_as_given(lea, Type::index, {s_.reg(a), s_.reg_or_immediate(b)});
      case Op::sub: return update(sub, s_.reg(a), s_.reg_or_immediate(b));
      case Op::bit_and: return update(and_, s_.reg(a), s_.reg_or_immediate(b));
      case Op::bit_or: return update(or_, s_.reg(a), s_.reg_or_immediate(b));
      case Op::bit_xor: return update(xor_, s_.reg(a), s_.reg_or_immediate(b));
      case Op::shift_left: return update(shl, s_.reg(a), immediate(node.immediate));
      case Op::shift_right: return update(shr, s_.reg(a), immediate(node.immediate));
      case Op::shift_right_signed: return update(sar, s_.reg(a), immediate(node.immediate));
      case Op::mul: return known != 0 ? multiply(s_.reg(a), known) : update(imul, s_.reg(a), s_.reg(b));
      case Op::div:
      case Op::rem: {
        if (known <= 0) {
          return s_.compute_as_given(node.op == Op::div ? quotient : remainder, Type::index, {s_.reg(a), s_.reg(b)});
        }
        const Operand whole = divide(s_.reg(a), known);
        return node.op == Op::div ? whole : update(sub, s_.reg(a), multiply(whole, known));
      }
      case Op::min:
      case Op::max:
        s_.perform(cmp, {s_.reg(node.op == Op::min ? a : b), s_.reg(node.op == Op::min ? b : a)});
        return s_.update(cmov, Type::index, {s_.reg(b), s_.reg(a), immediate(static_cast<int>(Test::less))});
      case Op::widen: return s_.compute_as_given(vmovd_signed, Type::index, {part(s_.reg(a), 16)});
      case Op::compare_exchange:
        return s_.compute_as_given(compare_exchange, Type::index,
                                   {s_.reg(a), s_.reg(b), part(s_.reg(c), size_of(node.storage), node.storage)});
      case Op::select: return s_.update(cmov, Type::index, {s_.reg(c), s_.reg(b), test(a)});
      default:
        expect(is_comparison(node), "every scalar operation has an instruction");
        return s_.compute_as_given(set, Type::index, {test(id)});
    }
  }

  Selector& s_;
};

}  // namespace

Code select_instructions(const ir::Program& program, const Target& target) {
  Selector selector(program, target);
  Selection selection(selector);
  selection.run();
  selection.finish_stores();
  return std::move(selector.code());
}

}  // namespace kiln::codegen::x64
