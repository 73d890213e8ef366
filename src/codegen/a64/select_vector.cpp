// Instruction selection for the operations that work lane by lane. A vector of 64-bit numbers takes two registers: one
// for the first half of the lanes, and one for the second. Masks and 32-bit vectors are split and joined on the way.
#include "codegen/a64/selector.hpp"
#include "codegen/walk.hpp"
#include "core/check.hpp"

namespace kiln::codegen::a64 {
namespace {

using enum Opcode;
using ir::Id;
using ir::Op;
using ir::Type;

/// The instructions for one register's worth of a node's arguments.
class Lanes {
 public:
  Lanes(Selector& s, Id id, int half) : s_(s), id_(id), half_(half) {}

  /// From 64-bit numbers, a comparison gives lanes of 64 bits, and `convert` what `joined` takes.
  Operand compute() {
    switch (node_.op) {
      case Op::add: return floats_ ? binary(fadd) : integer_sum();
      case Op::sub: return binary(floats_ ? fsub : sub);
      case Op::mul: return product();
      case Op::mul_high:
        if (s_.is_long()) return binary(z_umulh, true);
        return s_.vector(uzp2, s32, {s_.vector(umull, u64, {in(0), in(1)}), s_.vector(umull2, u64, {in(0), in(1)})});
      case Op::div: return binary(fdiv);
      case Op::min:
      case Op::max: return extreme();
      case Op::fma: return multiply_add(fmla, fmla_by, node_.arguments);
      case Op::sqrt: return s_.vector(fsqrt, element_, {in(0)});
      case Op::round: return s_.vector(frintn, element_, {in(0)});
      case Op::bit_and: return logic(and_, p_and);
      case Op::bit_or: return logic(orr, p_orr);
      case Op::bit_xor: return logic(eor, p_eor);
      case Op::shift_left: return shift(shl);
      case Op::shift_right: return shift(ushr);
      case Op::shift_right_signed: return shift(sshr);
      case Op::select: return choose();
      case Op::to_float: return s_.vector(scvtf, f32, {in(0)});
      case Op::to_int:
        return s_.is_long() ? s_.vector(z_fcvtzs, s32, {s_.vector(frintn, f32, {in(0)})})
                            : s_.vector(fcvtns, s32, {in(0)});
      case Op::bitcast: return in(0);
      case Op::convert: return converted();
      case Op::pack: return s_.vector(zip(), s32, {in(0), in(1)});
      case Op::splat: return s_.vector(dup_w, s32, {as(in(0), s32)});
      default:
        expect(is_comparison(node_), "every vector operation has an instruction");
        if (s_.has_mask_registers() && node_.op == Op::less && argument(0).op == Op::lane &&
            argument(1).op == Op::splat)
          return s_.mask(p_first, s32, {as(s_.reg(argument(1).arguments[0]), s32)});
        return compare(node_.op, in(0), in(1));
    }
  }

 private:
  const ir::Node& argument(int which) const { return s_[node_.arguments[which]]; }
  Operand in(int which) { return s_.reg(node_.arguments[which], half_); }
  Opcode zip() const { return half_ == 0 ? zip1 : zip2; }
  /// Whether overwriting it spares a copy.
  bool is_expendable(Id id) const { return s_.uses(id) == 1 && !s_.constant_in(id); }

  Operand binary(Opcode opcode, bool commutes = false) {
    const bool exchange = commutes && !is_expendable(node_.arguments[0]) && is_expendable(node_.arguments[1]);
    return s_.vector(opcode, element_, {in(exchange ? 1 : 0), in(exchange ? 0 : 1)});
  }
  Operand logic(Opcode on_vectors, Opcode on_masks) {
    return node_.type == Type::mask && s_.has_mask_registers() ? s_.mask(on_masks, s32, {in(0), in(1)})
                                                               : binary(on_vectors);
  }
  Operand shift(Opcode opcode) {
    // This is how bf16 becomes f32.
    if (const std::optional<Operand> halves = s_.narrow_source(node_.arguments[0]);
        halves && opcode == shl && node_.immediate == 16)
      return s_.vector(shll_h, s32, {*halves});
    return node_.immediate == 0 ? in(0) : s_.vector(opcode, element_, {in(0), immediate(node_.immediate)});
  }

  Operand multiply_add(Opcode whole, Opcode by_element, std::array<Id, 3> arguments) {
    auto [a, b, c] = arguments;
    if (s_.element(a)) std::swap(a, b);
    const Operand addend = s_.reg(c, half_);
    if (const std::optional<Operand> lane = s_.element(b))
      return s_.vector(by_element, element_, {addend, s_.reg(a), *lane});
    // In a polynomial it is a factor that can be overwritten.
    if (is_expendable(b)) std::swap(a, b);
    if (floats_ && s_.has_mask_registers() && !is_expendable(c) && is_expendable(a))
      return s_.vector(z_fmad, element_, {s_.reg(a, half_), s_.reg(b, half_), addend});
    return s_.vector(whole, element_, {addend, s_.reg(a, half_), s_.reg(b, half_)});
  }

  Operand integer_sum() {
    for (const int which : {0, 1}) {
      const Id term = node_.arguments[which];
      const Id other = node_.arguments[1 - which];
      // A product from outside a loop is best left there.
      if (node_.type == Type::s32 && s_[term].op == Op::mul && s_.is_unchanged(term, id_) && is_expendable(term) &&
          is_expendable(other))
        return multiply_add(mla, mla_by, {s_[term].arguments[0], s_[term].arguments[1], other});
    }
    return binary(add);
  }

  Operand product() {
    for (const int which : {0, 1}) {
      if (const std::optional<Operand> lane = s_.element(node_.arguments[which]))
        return s_.vector(floats_ ? fmul_by : mul_by, element_, {in(1 - which), *lane});
    }
    if (floats_ || node_.type == Type::s32) return binary(floats_ ? fmul : mul, true);
    if (s_.has_mask_registers()) return binary(z_mul, true);
    const Operand crossed = s_.vector(mul, u32, {in(0), s_.vector(rev64, u32, {in(1)})});
    const Operand upper = s_.vector(shl, u64, {s_.vector(uaddlp, u64, {crossed}), immediate(32)});
    return s_.vector(umlal, element_, {upper, s_.vector(xtn_d, u32, {in(0)}), s_.vector(xtn_d, u32, {in(1)})});
  }

  Operand extreme() {
    const bool is_min = node_.op == Op::min;
    if (floats_) return binary(is_min ? fmin : fmax, true);
    if (node_.type == Type::s32) return binary(is_min ? smin : smax, true);
    return s_.blend(compare(Op::less, in(is_min ? 0 : 1), in(is_min ? 1 : 0)), in(0), in(1), 0);
  }

  Operand compare(Op op, const Operand& a, const Operand& b) {
    const bool floats = ir::is_float(argument(0).type);
    const bool has_sign = a.element != u64;
    const DataType lanes = size_of(a.element) == 8 ? s64 : s32;
    if (op == Op::less) return s_.mask(floats ? fcmgt : has_sign ? cmgt : cmhi, lanes, {b, a});
    if (op == Op::less_equal) return s_.mask(floats ? fcmge : has_sign ? cmge : cmhs, lanes, {b, a});
    if (op == Op::not_equal && s_.has_mask_registers()) return s_.mask(floats ? z_fcmne : z_cmne, lanes, {a, b});
    const Operand equal = s_.mask(floats ? fcmeq : cmeq, lanes, {a, b});
    return op == Op::equal ? equal : s_.mask(mvn, lanes, {equal});
  }

  Operand choose() {
    const auto [condition, if_true, if_false] = node_.arguments;
    const bool is_wide = ir::is_wide(node_.type);
    const Operand mask = is_wide ? half_of_mask(s_, condition, half_) : in(0);
    if (!s_.has_mask_registers()) {
      if (s_.constant_in(if_false) == 0) return s_.vector(and_, element_, {in(1), mask});
      if (s_.constant_in(if_true) == 0) return s_.vector(bic, element_, {in(2), mask});
    }
    const int expendable = is_expendable(if_false) ? 2 : is_expendable(if_true) ? 1 : 0;
    return s_.blend(mask, in(1), in(2), expendable);
  }

  /// SVE converts between a 64-bit lane and its low word.
  Operand converted() {
    if (node_.type == Type::f32) return s_.vector(s_.is_long() ? z_fcvt_sd : fcvtn_d, f32, {in(0)});
    if (!s_.is_long()) return s_.vector(half_ == 0 ? fcvtl_s : fcvtl2_s, f64, {in(0)});
    return s_.vector(z_fcvt_ds, f64, {s_.vector(zip(), f32, {in(0), in(0)})});
  }

  Selector& s_;
  Id id_;
  const ir::Node& node_ = s_[id_];
  int half_;
  DataType element_ = storage_type(node_.type);
  bool floats_ = ir::is_float(node_.type);
};

/// The one register of a comparison of 64-bit numbers, or of a conversion to f32.
Operand joined(Selector& s, Type type, const Operand& low, const Operand& high) {
  if (type == Type::mask) return s.mask(s.has_mask_registers() ? p_uzp1 : uzp1, s32, {low, high});
  return s.is_long() ? s.vector(uzp1, f32, {low, high}) : s.vector(zip1, f64, {low, high});
}

}  // namespace

Operand half_of_mask(Selector& s, Id id, int half) {
  const Opcode opcode = s.has_mask_registers() ? (half == 0 ? p_zip1 : p_zip2) : (half == 0 ? zip1 : zip2);
  return s.mask(opcode, s32, {s.reg(id), s.reg(id)});
}

void select_vector_operation(Selector& s, Id id) {
  const ir::Node& node = s[id];
  if (!ir::is_wide(s.program(), node)) return s.bind(id, Lanes(s, id, 0).compute());
  if (node.op == Op::unpack) {
    const Id a = node.arguments[0];
    return s.bind(id, s.vector(node.immediate == 0 ? uzp1 : uzp2, s32, {s.reg(a, 0), s.reg(a, 1)}));
  }
  const std::array halves{Lanes(s, id, 0).compute(), Lanes(s, id, 1).compute()};
  if (!ir::is_wide(node.type)) return s.bind(id, joined(s, node.type, halves[0], halves[1]));
  for (const int half : {0, 1}) s.bind(id, half, halves[half]);
}

}  // namespace kiln::codegen::a64
