// Arithmetic on 64-bit numbers, each in one register.
#include "codegen/ptx/writer.hpp"
#include "core/check.hpp"

namespace kiln::codegen::ptx {
namespace {

using ir::Id;
using ir::Node;
using ir::Op;
using ir::Type;

/// The opcode of an operation that is one instruction on its arguments, in their order.
std::string wide_opcode_of(Op op, Type operands) {
  const bool is_float = operands == Type::f64;
  const auto number = [&](std::string_view name) { return fmt::format("{}.{}", name, name_of(operands)); };
  switch (op) {
    case Op::add: return number(is_float ? "add.rn" : "add");
    case Op::sub: return number(is_float ? "sub.rn" : "sub");
    case Op::mul: return number(is_float ? "mul.rn" : "mul.lo");
    case Op::div: return "div.rn.f64";
    case Op::min: return number("min");
    case Op::max: return number("max");
    case Op::fma: return "fma.rn.f64";
    case Op::sqrt: return "sqrt.rn.f64";
    case Op::round: return "cvt.rni.f64.f64";
    case Op::bit_and: return "and.b64";
    case Op::bit_or: return "or.b64";
    case Op::bit_xor: return "xor.b64";
    case Op::shift_left: return "shl.b64";
    case Op::shift_right: return "shr.u64";
    case Op::shift_right_signed: return "shr.s64";
    case Op::equal: return number("setp.eq");
    case Op::not_equal: return number(is_float ? "setp.neu" : "setp.ne");
    case Op::less: return number("setp.lt");
    case Op::less_equal: return number("setp.le");
    case Op::bitcast: return "mov.b64";
    case Op::convert: return is_float ? "cvt.rn.f32.f64" : "cvt.f64.f32";
    default: fail(Error::Kind::internal, "{} is not one PTX instruction", info(op).name);
  }
}

Operand plain_wide(Writer& out, const Node& node) {
  std::string sources;
  for (const Id argument : node.arguments) {
    if (argument != ir::none) sources += (sources.empty() ? "" : ", ") + out.operand(argument);
  }
  if (info(node.op).has_immediate) sources += fmt::format(", {}", node.immediate);
  return out.compute(node.type, wide_opcode_of(node.op, out[node.arguments[0]].type), sources);
}

/// The instructions for f64 would drop a NaN.
Operand float_extreme(Writer& out, const Node& node) {
  const Operand a = out.in_register(node.arguments[0]);
  const Operand& b = out.operand(node.arguments[1]);
  const Operand wins = out.compute(Type::mask, node.op == Op::max ? "setp.gt.f64" : "setp.lt.f64", a, b);
  return out.compute(Type::f64, "selp.f64", a, b, out.compute(Type::mask, "setp.nan.or.f64", a, a, wins));
}

}  // namespace

Operand emit_wide_value(Writer& out, const Node& node) {
  const auto [a, b, c] = node.arguments;
  switch (node.op) {
    case Op::constant:
      return fmt::format("0{}{:016X}", node.type == Type::f64 ? 'd' : 'x', static_cast<uint64_t>(node.immediate));
    case Op::parameter:
    case Op::result: return emit_value(out, node);
    case Op::min:
    case Op::max: return node.type == Type::f64 ? float_extreme(out, node) : plain_wide(out, node);
    case Op::select:
      return out.compute(node.type, fmt::format("selp.{}", name_of(node.type)), out.operand(b), out.operand(c),
                         out.operand(a));
    case Op::pack: {
      const Operand low = out.in_register(a);
      return out.compute(node.type, "mov.b64", fmt::format("{{{}, {}}}", low, out.in_register(b)));
    }
    case Op::unpack: {
      const std::array words{out.fresh(Type::s32), out.fresh(Type::s32)};
      out.line("mov.b64 {{{}, {}}}, {};", words[0], words[1], out.in_register(a));
      return words[node.immediate];
    }
    default: return plain_wide(out, node);
  }
}

}  // namespace kiln::codegen::ptx
