// Instruction selection for vectors of 64-bit numbers. Each takes two registers: one for the first half of the lanes,
// and one for the second. Masks and 32-bit vectors keep their one, so they are split and joined on the way.
#include <array>
#include <bit>
#include <limits>

#include "codegen/x64/selector.hpp"
#include "core/check.hpp"

namespace kiln::codegen::x64 {
namespace {

using ir::Id;
using ir::Node;
using ir::Op;
using ir::Type;
using enum Opcode;

/// The instructions for one half of a node's lanes.
class Half {
 public:
  Half(Selector& s, const Node& node, int half) : s_(s), node_(node), half_(half) {}

  /// For a comparison, a mask whose lanes have 64 bits; for `convert` to f32, half a register.
  Operand compute() {
    const bool floats = type_ == Type::f64;
    switch (node_.op) {
      case Op::add: return binary(floats ? vaddpd : vpaddq);
      case Op::sub: return binary(floats ? vsubpd : vpsubq);
      case Op::mul: return floats ? binary(vmulpd) : integer_product();
      case Op::div: return binary(vdivpd);
      case Op::min:
      case Op::max: return extreme();
      case Op::fma:
        if (s_.constant_in(node_.arguments[2])) return s_.update(vfmadd213pd, type_, {in(0), in(1), in(2)});
        return s_.update(vfmadd231pd, type_, {in(2), in(0), in(1)});
      case Op::sqrt: return s_.compute(vsqrtpd, type_, {in(0)});
      case Op::round:
        return s_.compute(s_.has_mask_registers() ? vrndscalepd : vroundpd, type_, {in(0), immediate(nearest)});
      case Op::bit_and: return binary(vandps);
      case Op::bit_or: return binary(vorps);
      case Op::bit_xor: return binary(vxorps);
      case Op::shift_left: return shift(vpsllq, in(0), node_.immediate);
      case Op::shift_right: return shift(vpsrlq, in(0), node_.immediate);
      case Op::shift_right_signed: return signed_shift();
      case Op::select: return blend(mask(node_.arguments[0]), in(1), in(2));
      case Op::bitcast: return in(0);
      case Op::convert: return floats ? widened(vcvtps2pd, node_.arguments[0]) : narrowed(in(0));
      case Op::pack: {
        const Operand low = widened(vpmovzxdq, node_.arguments[0]);
        return s_.compute(vorps, type_, {shift(vpsllq, widened(vpmovzxdq, node_.arguments[1]), 32), low});
      }
      case Op::load: return load();
      default:
        expect(node_.op >= Op::equal && node_.op <= Op::less_equal, "every 64-bit operation has an instruction");
        return compare(node_.op, in(0), in(1));
    }
  }

  void store() {
    const Operand value = in(2);
    const std::optional<int> bytes = prefix_bytes();
    if (bytes == 0) return;
    if (bytes == 8) return s_.perform(vmovq, {memory(8), part(value, 16)});
    if (bytes) {
      const bool streams = node_.hint == ir::Hint::distant && node_.arguments[1] == ir::none;
      return s_.perform(streams ? vmovntps : vmovupd, {memory(*bytes), part(value, *bytes)});
    }
    const Operand lanes = mask(node_.arguments[1]);
    if (!s_.has_mask_registers()) return s_.perform(vmaskmovps, {memory(bytes_), lanes, value});
    s_.perform(vmovupd, {memory(bytes_), value});
    s_.last().operands[Instruction::predicate] = lanes;
  }

 private:
  Operand in(int which) { return s_.reg(node_.arguments[which], half_); }
  Operand binary(Opcode opcode) { return s_.compute(opcode, type_, {in(0), in(1)}); }
  Operand shift(Opcode opcode, const Operand& value, int64_t bits) {
    return s_.compute_as_given(opcode, type_, {value, immediate(bits)});
  }
  Operand memory(int bytes) { return s_.memory(node_, bytes, half_ * bytes_); }

  /// Extends this half's lanes of a 32-bit vector.
  Operand widened(Opcode opcode, Id narrow) {
    Operand source = s_.reg(narrow);
    if (half_ == 1 && (s_[narrow].type == Type::mask || !s_.constant_in(narrow))) {
      source = s_.compute_as_given(bytes_ == 64 ? vshuff32x4 : vperm2f128, s_[narrow].type,
                                   {source, source, immediate(bytes_ == 64 ? 0xee : 0x11)});
    }
    return s_.compute_as_given(opcode, ir::is_wide(type_) ? type_ : Type::s64, {part(source, bytes_ / 2)});
  }

  Operand narrowed(const Operand& value) {
    const Operand result = s_.compute_as_given(vcvtpd2ps, Type::f32, {value});
    s_.last().operands[0] = part(result, bytes_ / 2);
    return result;
  }

  /// This half's bits of a constant mask.
  uint32_t own_lanes(int64_t lanes) const {
    return static_cast<uint32_t>(lanes >> (half_ * lanes_)) & ((1U << lanes_) - 1);
  }

  Operand mask(Id whole) {
    if (const std::optional<int64_t> known = s_.constant_in(whole)) {
      int64_t words = 0;
      for (int lane = 0; lane < lanes_; ++lane) words |= (int64_t{own_lanes(*known) >> lane & 1} * 3) << (2 * lane);
      return s_.constant(Type::mask, s_.has_mask_registers() ? own_lanes(*known) : words);
    }
    if (!s_.has_mask_registers()) return widened(vpmovsxdq, whole);
    return half_ == 0 ? s_.reg(whole) : s_.compute_as_given(kshiftrw, Type::mask, {s_.reg(whole), immediate(lanes_)});
  }

  Operand blend(const Operand& lanes, const Operand& if_true, const Operand& if_false) {
    if (!s_.has_mask_registers()) return s_.compute_as_given(vblendvps, type_, {if_false, if_true, lanes});
    const Operand result = s_.compute(vblendmpd, type_, {if_false, if_true});
    s_.last().operands[Instruction::predicate] = lanes;
    return result;
  }

  Operand compare(Op op, Operand a, Operand b) {
    // For equal, not_equal, less and less_equal.
    constexpr std::array float_predicates{0, 4, 17, 18};
    constexpr std::array integer_predicates{0, 4, 1, 2};
    const int which = static_cast<int>(op) - static_cast<int>(Op::equal);
    const Type operands = s_[node_.arguments[0]].type;
    if (operands == Type::f64) return s_.compute(vcmppd, Type::mask, {a, b, immediate(float_predicates[which])});
    if (s_.has_mask_registers()) {
      return s_.compute(operands == Type::u64 ? vpcmpuq : vpcmpq, Type::mask,
                        {a, b, immediate(integer_predicates[which])});
    }
    if (operands == Type::u64 && op >= Op::less) {
      const Operand sign = s_.constant(operands, std::numeric_limits<int64_t>::min());
      a = s_.compute(vxorps, operands, {a, sign});
      b = s_.compute(vxorps, operands, {b, sign});
    }
    if (op == Op::less) return s_.compute(vpcmpgtq, Type::mask, {b, a});
    const Operand holds = s_.compute(op == Op::less_equal ? vpcmpgtq : vpcmpeqq, Type::mask, {a, b});
    return op == Op::equal ? holds : s_.compute(vxorps, Type::mask, {holds, s_.constant(Type::s32, -1)});
  }

  // The float instructions return their second source if either is NaN, so only a NaN in the first needs help.
  Operand extreme() {
    const Operand a = in(0);
    const Operand b = in(1);
    const bool is_min = node_.op == Op::min;
    if (type_ != Type::f64) return blend(is_min ? compare(Op::less, a, b) : compare(Op::less, b, a), a, b);
    const Operand result = binary(is_min ? vminpd : vmaxpd);
    return blend(compare(Op::not_equal, a, a), a, result);
  }

  Operand integer_product() {
    if (s_.has_mask_registers()) return binary(vpmullq);
    const Operand first = s_.compute(vpmuludq, type_, {shift(vpsrlq, in(0), 32), in(1)});
    const Operand second = s_.compute(vpmuludq, type_, {shift(vpsrlq, in(1), 32), in(0)});
    const Operand upper = shift(vpsllq, s_.compute(vpaddq, type_, {first, second}), 32);
    return s_.compute(vpaddq, type_, {binary(vpmuludq), upper});
  }

  Operand signed_shift() {
    if (s_.has_mask_registers()) return shift(vpsraq, in(0), node_.immediate);
    const Operand sign = s_.constant(type_, static_cast<int64_t>(uint64_t{1} << (63 - node_.immediate)));
    return s_.compute(vpsubq, type_, {s_.compute(vxorps, type_, {shift(vpsrlq, in(0), node_.immediate), sign}), sign});
  }

  /// How much an access moves, if that is nothing or one whole piece at the start of this half.
  std::optional<int> prefix_bytes() const {
    if (node_.arguments[1] == ir::none) return bytes_;
    const std::optional<int64_t> known = s_.constant_in(node_.arguments[1]);
    if (!known) return std::nullopt;
    const uint32_t lanes = own_lanes(*known);
    const auto count = static_cast<unsigned>(std::popcount(lanes));
    const bool is_piece = std::has_single_bit(lanes + 1) && std::popcount(count) <= 1;
    return is_piece ? std::optional<int>(8 * count) : std::nullopt;
  }

  Operand load() {
    const std::optional<int> bytes = prefix_bytes();
    if (bytes == 0) return s_.constant(type_, 0);
    if (bytes) {
      const Operand loaded = s_.compute(*bytes == 8 ? vmovq : vmovupd, type_, {memory(*bytes)});
      s_.last().operands[0] = part(loaded, std::max(*bytes, 16));
      return loaded;
    }
    const Operand lanes = mask(node_.arguments[1]);
    if (!s_.has_mask_registers()) return s_.compute(vmaskmovps, type_, {lanes, memory(bytes_)});
    const Operand loaded = s_.compute(vmovupd, type_, {memory(bytes_)});
    s_.last().operands[Instruction::predicate] = lanes;
    s_.last().zeroes = true;
    return loaded;
  }

  Selector& s_;
  const Node& node_;
  int half_;
  Type type_ = node_.type;
  int lanes_ = s_.target().lanes / 2;
  int bytes_ = 8 * lanes_;
};

/// One word of each 64-bit lane of both registers.
Operand words_of(Selector& s, Type type, const std::array<Operand, 2>& halves, int64_t word) {
  // Each 128 bits get two words from the first register, then two from the second.
  const Operand mixed = s.compute(vshufps, type, {halves[0], halves[1], immediate(word == 0 ? 0x88 : 0xdd)});
  const int lanes = s.target().lanes / 2;
  std::vector<int32_t> places(s.target().lanes);
  for (int lane = 0; lane < 2 * lanes; ++lane) places[lane] = lane % lanes / 2 * 4 + lane / lanes * 2 + lane % 2;
  return s.compute(vpermps, type, {s.constant(places), mixed});
}

/// The one register of a comparison or a conversion to f32.
Operand joined(Selector& s, Type type, const std::array<Operand, 2>& halves) {
  if (type == Type::mask && s.has_mask_registers()) return s.compute_as_given(kunpckbw, type, {halves[1], halves[0]});
  if (type == Type::mask) return words_of(s, type, halves, 0);
  const bool four_groups = s.target().lanes == 16;
  return s.compute(four_groups ? vshuff32x4 : vperm2f128, type,
                   {halves[0], halves[1], immediate(four_groups ? 0x44 : 0x20)});
}

}  // namespace

void select_wide(Selector& s, Id id) {
  const Node& node = s[id];
  const Id a = node.arguments[0];
  if (node.op == Op::load_splat) return s.bind(id, s.compute(vbroadcastsd, node.type, {s.memory(node, 8)}));
  if (node.op == Op::unpack) return s.bind(id, words_of(s, node.type, {s.reg(a, 0), s.reg(a, 1)}, node.immediate));
  if (node.op == Op::store) {
    for (const int half : {0, 1}) Half(s, node, half).store();
    return;
  }
  const std::array halves{Half(s, node, 0).compute(), Half(s, node, 1).compute()};
  if (!ir::is_wide(node.type)) return s.bind(id, joined(s, node.type, halves));
  for (const int half : {0, 1}) s.bind(id, half, halves[half]);
}

}  // namespace kiln::codegen::x64
