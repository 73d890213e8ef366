// Constants, arguments, arithmetic and shuffles.
#include <bit>
#include <span>

#include "codegen/ptx/writer.hpp"
#include "codegen/reciprocal.hpp"
#include "core/check.hpp"
#include "ir/semantics.hpp"

namespace kiln::codegen::ptx {
namespace {

using ir::Id;
using ir::Node;
using ir::none;
using ir::Op;
using ir::Type;

std::string_view number_type(Type type) { return type == Type::index ? "s64" : type == Type::f32 ? "f32" : "s32"; }

/// The opcode of an operation that is one instruction on its arguments, in their order.
std::string opcode_of(Op op, Type operands) {
  const bool is_float = operands == Type::f32;
  const auto number = [&](std::string_view name) { return fmt::format("{}.{}", name, number_type(operands)); };
  // An explicit rounding mode is what forbids the assembler to fuse a product and a sum.
  switch (op) {
    case Op::add: return number(is_float ? "add.rn" : "add");
    case Op::sub: return number(is_float ? "sub.rn" : "sub");
    case Op::mul: return number(is_float ? "mul.rn" : "mul.lo");
    case Op::mul_high: return "mul.hi.u32";
    case Op::div: return is_float ? "div.rn.f32" : "div.u64";
    case Op::rem: return "rem.u64";
    case Op::min: return number(is_float ? "min.NaN" : "min");
    case Op::max: return number(is_float ? "max.NaN" : "max");
    case Op::top: return "max.f32";
    case Op::fma: return "fma.rn.f32";
    case Op::sqrt: return "sqrt.rn.f32";
    case Op::exp2: return "ex2.approx.ftz.f32";
    case Op::round: return "cvt.rni.f32.f32";
    case Op::bit_and: return fmt::format("and.{}", bits_type(operands));
    case Op::bit_or: return fmt::format("or.{}", bits_type(operands));
    case Op::bit_xor: return fmt::format("xor.{}", bits_type(operands));
    case Op::shift_left: return fmt::format("shl.{}", bits_type(operands));
    case Op::shift_right: return operands == Type::index ? "shr.u64" : "shr.u32";
    case Op::shift_right_signed: return number("shr");
    case Op::equal: return number("setp.eq");
    case Op::not_equal: return number(is_float ? "setp.neu" : "setp.ne");
    case Op::less: return number("setp.lt");
    case Op::less_equal: return number("setp.le");
    case Op::to_float: return "cvt.rn.f32.s32";
    case Op::to_int: return "cvt.rni.s32.f32";
    case Op::bitcast: return "mov.b32";
    case Op::splat: return "cvt.u32.u64";
    case Op::widen: return "cvt.s64.s32";
    default: fail(Error::Kind::internal, "{} is not one PTX instruction", info(op).name);
  }
}

Operand constant(Writer& out, const Node& node) {
  if (node.type == Type::f32) return fmt::format("0f{:08X}", static_cast<uint32_t>(node.immediate));
  if (node.type == Type::flag) return out.copy(Type::flag, node.immediate != 0 ? "1" : "0");
  if (node.type != Type::mask) return std::to_string(node.immediate);
  const auto lanes = static_cast<uint32_t>(node.immediate);
  if (std::countr_one(lanes) == std::popcount(lanes)) {
    return out.compute(Type::mask, "setp.lt.u32", "%lane", std::popcount(lanes));
  }
  const Operand shifted = out.compute(Type::s32, "shr.u32", fmt::format("{:#x}", lanes), "%lane");
  return out.compute(Type::mask, "setp.ne.b32", out.compute(Type::s32, "and.b32", shifted, 1), 0);
}

Operand argument(Writer& out, const Node& node) {
  const Operand value = out.compute(node.type, fmt::format("ld.param.{}", bits_type(node.type)),
                                    fmt::format("[{}]", argument_name(out.source(), node.immediate)));
  return node.op == Op::buffer ? out.compute(Type::index, "cvta.to.global.u64", value) : value;
}

/// A special register of the grid, times `factor`.
Operand from_grid(Writer& out, std::string_view name, int64_t axis, int factor = 1) {
  const Operand narrow = out.compute(Type::s32, "mov.u32", fmt::format("%{}.{}", name, "xyz"[axis]));
  return out.compute(Type::index, "mul.wide.u32", narrow, factor);
}

Operand group(Writer& out) {
  const Operand thread = out.compute(Type::s32, "mov.u32", "%tid.x");
  const Operand warp = out.compute(Type::s32, "shr.u32", thread, std::countr_zero(unsigned{warp_lanes}));
  // The broadcast shows the assembler that the lanes agree, so that branches on the group are known not to diverge.
  const Operand uniform = out.compute(Type::s32, "shfl.sync.idx.b32", warp, 0, warp_lanes - 1, -1);
  const Operand wide = out.compute(Type::index, "cvt.u64.u32", uniform);
  return out.compute(Type::index, "add.s64", from_grid(out, "ctaid", 0, out.source().groups_per_block), wide);
}

Operand plain(Writer& out, const Node& node) {
  std::string sources = out.operand(node.arguments[0]);
  for (const Id argument : std::span(node.arguments).subspan(1)) {
    if (argument != none) sources += ", " + out.operand(argument);
  }
  if (info(node.op).has_immediate) sources += fmt::format(", {}", node.immediate);
  return out.compute(node.type, opcode_of(node.op, out[node.arguments[0]].type), sources);
}

/// A 64-bit division is a long subroutine, so a constant divisor becomes a multiplication.
Operand division(Writer& out, const Node& node) {
  if (node.type != Type::index || !out.is_constant(node.arguments[1])) return plain(out, node);
  const Operand& dividend = out.operand(node.arguments[0]);
  const auto divisor = static_cast<uint64_t>(out[node.arguments[1]].immediate);
  if (static_cast<int64_t>(divisor) <= 0) return plain(out, node);
  if (std::has_single_bit(divisor)) {
    return node.op == Op::div ? out.compute(Type::index, "shr.u64", dividend, std::countr_zero(divisor))
                              : out.compute(Type::index, "and.b64", dividend, divisor - 1);
  }
  const auto [multiplier, shift] = reciprocal_of(divisor);
  const Operand high = out.compute(Type::index, "mul.hi.u64", dividend, fmt::format("{:#x}", multiplier));
  const Operand quotient = out.compute(Type::index, "shr.u64", high, shift);
  return node.op == Op::div
             ? quotient
             : out.compute(Type::index, "mad.lo.s64", quotient, -static_cast<int64_t>(divisor), dividend);
}

/// The instructions put -0 below +0, where the IR gives the second of two zeros, so they serve only beside a constant
/// that is not zero. The builder puts a constant first.
Operand extreme(Writer& out, const Node& node) {
  const Id a = node.arguments[0];
  const Id b = node.arguments[1];
  if (node.type != Type::f32 || (out.is_constant(a) && ir::as_float(out[a].immediate) != 0)) return plain(out, node);
  Operand first =
      out.compute(Type::mask, node.op == Op::max ? "setp.gt.f32" : "setp.lt.f32", out.operand(a), out.operand(b));
  if (!out.is_constant(a)) first = out.compute(Type::mask, "setp.nan.or.f32", out.operand(a), out.operand(a), first);
  return out.compute(Type::f32, "selp.f32", out.operand(a), out.operand(b), first);
}

/// The assembler takes two instructions over (x & constant) ^ constant, unless it is told that one will do.
Operand exclusive_or(Writer& out, const Node& node) {
  const Node& inner = out[node.arguments[0]];
  if (node.type != Type::s32 || inner.op != Op::bit_and || !out.is_constant(node.arguments[1]) ||
      !out.is_constant(inner.arguments[1]))
    return plain(out, node);
  constexpr int truth_table = (0xf0 & 0xcc) ^ 0xaa;
  return out.compute(Type::s32, "lop3.b32", out.operand(inner.arguments[0]), out.operand(inner.arguments[1]),
                     out.operand(node.arguments[1]), truth_table);
}

/// Nor does it see that one instruction joins a half of one word to a half of another.
Operand inclusive_or(Writer& out, const Node& node) {
  const auto masks = [&](const Node& by) {
    return by.op == Op::bit_and && out.is_constant(by.arguments[1]) && out[by.arguments[1]].immediate == 0xffff;
  };
  const auto shifts = [](const Node& by, Op op) { return by.op == op && by.immediate == 16; };
  const auto is_half = [&](const Node& half) { return masks(half) || shifts(half, Op::shift_right); };
  const bool is_upper_first = out[node.arguments[0]].op == Op::shift_left;
  const Node& upper = out[node.arguments[is_upper_first ? 0 : 1]];
  const Node& lower = out[node.arguments[is_upper_first ? 1 : 0]];
  if (node.type != Type::s32 || !shifts(upper, Op::shift_left) || !masks(lower)) return plain(out, node);
  const Node& high = out[upper.arguments[0]];
  const Node& low = out[lower.arguments[0]];
  if (!is_half(high) || !is_half(low)) return plain(out, node);
  return out.compute(Type::s32, "prmt.b32", out.operand(low.arguments[0]), out.operand(high.arguments[0]),
                     (masks(low) ? 0x10 : 0x32) | (masks(high) ? 0x5400 : 0x7600));
}

Operand shuffle(Writer& out, const Node& node) {
  const auto exchange = [&](std::string_view opcode, Id value, const auto& lane) {
    return out.compute(node.type, opcode, out.in_register(value), lane, warp_lanes - 1, -1);
  };
  if (const std::optional<Butterfly> butterfly = as_butterfly(out.program(), node)) {
    return exchange("shfl.sync.bfly.b32", butterfly->source, butterfly->distance);
  }
  const std::string table = fmt::format("pattern{}", node.immediate);
  out.declare(table, fmt::format(".const .u8 {}[{}] = {{{}}};", table, warp_lanes, source_lanes(out.program(), node)));
  const Operand entry =
      out.compute(Type::index, "mad.wide.u32", "%lane", 1, out.compute(Type::index, "mov.u64", table));
  const Operand source = out.compute(Type::s32, "ld.const.u8", "[" + entry + "]");
  // shfl reads only the low five bits of a lane's number.
  const Operand first = exchange("shfl.sync.idx.b32", node.arguments[0], source);
  const Operand second = exchange("shfl.sync.idx.b32", node.arguments[1], source);
  return out.compute(node.type, "selp.b32", first, second, out.compute(Type::mask, "setp.lt.u32", source, warp_lanes));
}

}  // namespace

Operand emit_from_f16(Writer& out, const Operand& bits) {
  out.line("cvt.u16.u32 %half, {};", bits);
  return out.compute(Type::f32, "cvt.f32.f16", "%half");
}

Operand emit_to_f16(Writer& out, const Operand& value) {
  out.line("cvt.rn.f16.f32 %half, {};", value);
  return out.compute(Type::s32, "cvt.u32.u16", "%half");
}

Operand emit_value(Writer& out, const Node& node) {
  const auto [a, b, c] = node.arguments;
  switch (node.op) {
    case Op::constant: return constant(out, node);
    case Op::parameter:
    case Op::buffer: return argument(out, node);
    case Op::group: return group(out);
    case Op::groups: return from_grid(out, "nctaid", 0, out.source().groups_per_block);
    case Op::block_position: return from_grid(out, "ctaid", node.immediate);
    case Op::block_count: return from_grid(out, "nctaid", node.immediate);
    case Op::lane: return "%lane";
    case Op::thread: return out.compute(Type::index, "cvt.u64.u32", "%lane");
    case Op::div:
    case Op::rem: return division(out, node);
    case Op::min:
    case Op::max: return extreme(out, node);
    case Op::select:
      return out.compute(node.type, fmt::format("selp.{}", number_type(node.type)), out.operand(b), out.operand(c),
                         out.operand(a));
    case Op::bit_or: return inclusive_or(out, node);
    case Op::bit_xor: return exclusive_or(out, node);
    case Op::shuffle: return shuffle(out, node);
    case Op::word: return out.words(a)[node.immediate];
    case Op::shared:
      out.declare("shared_memory", ".extern .shared .align 1024 .b8 shared_memory[];");
      return out.compute(Type::index, "mov.u64", "shared_memory");
    case Op::from_f16: return emit_from_f16(out, out.operand(a));
    case Op::to_f16: return emit_to_f16(out, out.operand(a));
    case Op::to_bf16: return out.compute(Type::s32, "cvt.rn.bf16x2.f32", out.operand(b), out.operand(a));
    case Op::pack_f16: return out.compute(Type::s32, "cvt.rn.f16x2.f32", out.operand(b), out.operand(a));
    case Op::fma_halves:
      return out.compute(Type::s32, fmt::format("fma.rn.{}x2", kiln::name_of(node.storage)), out.in_register(a),
                         out.in_register(b), out.in_register(c));
    case Op::result: return out.operand(a);
    default: return plain(out, node);
  }
}

void emit_join(Writer& out, Id id) {
  std::vector<Operand>& words = out.words(id);
  for (const Id half : std::span(out[id].arguments).first(2)) {
    if (out.is_constant(half)) {
      words.push_back(out.in_register(half));
    } else {
      words.insert(words.end(), out.words(half).begin(), out.words(half).end());
    }
  }
}

std::string product_types(DataType a, DataType b) {
  const auto name = [](DataType type) {
    return type == f32 ? "tf32" : type == f8_e4m3 ? "e4m3" : type == f8_e5m2 ? "e5m2" : kiln::name_of(type);
  };
  return fmt::format("{}.{}.{}", is_integer(a) ? "s32" : "f32", name(a), name(b));
}

void emit_mma(Writer& out, Id id) {
  const Node& node = out[id];
  const auto [a, b, c] = node.arguments;
  out.allocate(id);
  out.line("mma.sync.aligned.m16n8k{}.row.col.{}.{} {}, {}, {}, {};", 32 / size_of(node.storage),
           product_types(node.storage, static_cast<DataType>(node.immediate)), is_integer(node.storage) ? "s32" : "f32",
           out.whole(id), out.whole(a), out.whole(b), out.whole(c));
}

}  // namespace kiln::codegen::ptx
