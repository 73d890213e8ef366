// Arithmetic, comparisons and conversions, as expressions.
#include <bit>

#include "codegen/opencl/writer.hpp"
#include "core/check.hpp"
#include "ir/semantics.hpp"

namespace kiln::codegen::opencl {
namespace {

using ir::Id;
using ir::Node;
using ir::Op;
using ir::Type;

// A variable of type half needs an extension, but a pointer to one does not.
constexpr std::string_view f16_functions = R"(float from_f16(uint word) {
  const ushort bits = (ushort)word;
  return vload_half(0, (const __private half*)&bits);
}

uint to_f16(float value) {
  ushort bits;
  vstore_half_rte(value, 0, (__private half*)&bits);
  return bits;
}
)";

// fmin and fmax would drop a NaN.
constexpr std::string_view extreme_function = "{0} {1}({0} a, {0} b) {{ return a {2} b || isnan(a) ? a : b; }}\n";

bool is_truth(Type type) { return type == Type::flag || type == Type::mask; }

/// An integer constant that reads best in decimal, and is an int.
bool is_small(const Node& node) {
  const int64_t limit = node.type == Type::index ? INT32_MAX : node.type == Type::s32 ? UINT16_MAX : 0;
  return node.op == Op::constant && node.immediate > -limit && node.immediate < limit;
}

Expression mask_literal(uint32_t lanes) {
  if (lanes == 0 || lanes == UINT32_MAX) return {lanes == 0 ? "false" : "true"};
  if (std::has_single_bit(lanes)) return infix({"lane"}, "==", integer_literal(std::countr_zero(lanes)));
  if (std::has_single_bit(lanes + 1)) return infix({"lane"}, "<", integer_literal(std::popcount(lanes)));
  return infix(infix({fmt::format("{:#x}U", lanes)}, ">>", {"lane"}), "&", {"1"});
}

Expression literal(const Node& node) {
  const auto word = static_cast<uint32_t>(node.immediate);
  switch (node.type) {
    case Type::f32: return float_literal(ir::as_float(node.immediate));
    case Type::f64: return double_literal(ir::as_double(node.immediate));
    case Type::s64:
    case Type::u64: return {fmt::format("{:#x}UL", static_cast<uint64_t>(node.immediate))};
    case Type::flag: return {node.immediate != 0 ? "true" : "false"};
    case Type::mask: return mask_literal(word);
    case Type::index: return integer_literal(node.immediate, "UL");
    default: return is_small(node) ? integer_literal(node.immediate, "U") : Expression{fmt::format("{:#x}U", word)};
  }
}

Expression binary(Writer& out, const Node& node, std::string_view symbol, bool is_signed = false) {
  const auto [a, b, c] = node.arguments;
  const Expression left = !is_small(out[b]) ? beside_typed(out, a, is_signed)
                          : is_signed       ? out.number(a)
                                            : out.value(a);
  if (symbol == "+" && is_small(out[b]) && out[b].immediate < 0) {
    return infix(left, "-", integer_literal(-out[b].immediate));
  }
  return infix(left, symbol, beside_typed(out, b, is_signed));
}

Expression exclusive_or(Writer& out, const Node& node) {
  const Node& other = out[node.arguments[1]];
  const bool negates = is_truth(node.type) && other.op == Op::constant &&
                       other.immediate == (other.type == Type::flag ? 1 : out.program().all_lanes());
  return negates ? prefix("!", out.value(node.arguments[0])) : binary(out, node, "^");
}

Expression extreme(Writer& out, const Node& node) {
  std::string name(info(node.op).name);
  if (ir::is_float(node.type)) {
    name += node.type == Type::f32 ? "_or_nan" : "_or_nan_f64";
    out.require(fmt::format(extreme_function, type_name(node.type), name, node.op == Op::min ? '<' : '>'));
  }
  return {
      .text = fmt::format("{}({}, {})", name, out.number(node.arguments[0]).text, out.number(node.arguments[1]).text),
      .is_signed = !ir::is_float(node.type) && node.type != Type::u64};
}

Expression pack(Writer& out, const Node& node) {
  const std::string bits =
      fmt::format("upsample({}, {})", out.value(node.arguments[1]).text, out.value(node.arguments[0]).text);
  return {node.type == Type::f64 ? "as_double(" + bits + ")" : bits};
}

Expression unpack(Writer& out, const Node& node) {
  const Id number = node.arguments[0];
  const Expression bits =
      out[number].type == Type::f64 ? Expression{"as_ulong(" + out.bits(number).text + ")"} : out.value(number);
  return cast("uint", node.immediate == 0 ? bits : infix(bits, ">>", integer_literal(32)));
}

/// The words of a pair or a quad, between commas.
std::string words(Writer& out, const Node& join) {
  const auto half = [&](Id id) {
    const bool is_spread = out[id].op == Op::join && out.outline().forms[id] != Form::statement;
    return is_spread ? words(out, out[id]) : out.value(id).text;
  };
  return half(join.arguments[0]) + ", " + half(join.arguments[1]);
}

Expression as_signed(Expression expression) {
  expression.is_signed = true;
  return expression;
}

}  // namespace

Expression beside_typed(Writer& out, Id id, bool is_signed) {
  if (is_small(out[id])) return integer_literal(out[id].immediate);
  return is_signed ? out.number(id) : out.value(id);
}

Expression convert_f16(Writer& out, Op direction, const Expression& operand) {
  out.require(f16_functions);
  return {fmt::format("{}({})", info(direction).name, operand.text)};
}

Expression compute(Writer& out, const Node& node) {
  const Id a = node.arguments[0];
  const Id b = node.arguments[1];
  const Id c = node.arguments[2];
  const auto call = [&](std::string_view function) -> Expression {
    return {fmt::format("{}({})", function, out.bits(a).text)};
  };
  switch (node.op) {
    case Op::constant: return literal(node);
    case Op::parameter: return {out.argument(node.immediate)};
    case Op::buffer: return cast("ulong", {out.argument(node.immediate)});
    case Op::group: return infix({"get_global_id(0)"}, "/", integer_literal(warp_lanes));
    case Op::groups: return infix({"get_global_size(0)"}, "/", integer_literal(warp_lanes));
    case Op::block_position: return {fmt::format("get_group_id({})", node.immediate)};
    case Op::block_count: return {fmt::format("get_num_groups({})", node.immediate)};
    case Op::shared: return {"0UL"};
    case Op::lane: return {"lane"};
    case Op::thread: return cast("ulong", {"lane"});
    case Op::add: return binary(out, node, "+");
    case Op::sub: return binary(out, node, "-");
    case Op::mul: return binary(out, node, "*");
    case Op::mul_high:
      return {fmt::format("mul_hi({}, {})", cast("uint", out.value(a)).text, cast("uint", out.value(b)).text)};
    case Op::div: return binary(out, node, "/");
    case Op::rem: return binary(out, node, "%");
    case Op::min:
    case Op::max: return extreme(out, node);
    case Op::fma: return {fmt::format("fma({}, {}, {})", out.value(a).text, out.value(b).text, out.value(c).text)};
    case Op::top: return {fmt::format("fmax({}, {})", out.value(a).text, out.value(b).text)};
    case Op::sqrt: return call("sqrt");
    case Op::round: return call("rint");
    case Op::bit_and: return binary(out, node, is_truth(node.type) ? "&&" : "&");
    case Op::bit_or: return binary(out, node, is_truth(node.type) ? "||" : "|");
    case Op::bit_xor: return exclusive_or(out, node);
    case Op::shift_left: return infix(out.value(a), "<<", integer_literal(node.immediate));
    case Op::shift_right: return infix(out.value(a), ">>", integer_literal(node.immediate));
    case Op::shift_right_signed:
      return as_signed(infix(node.type == Type::u64 ? cast("long", out.value(a)) : out.number(a), ">>",
                             integer_literal(node.immediate)));
    case Op::equal: return binary(out, node, "==");
    case Op::not_equal: return binary(out, node, "!=");
    case Op::less: return binary(out, node, "<", true);
    case Op::less_equal: return binary(out, node, "<=", true);
    case Op::select: return choice(out.value(a), out.value(b), out.value(c));
    case Op::to_float: return cast("float", out.number(a));
    case Op::to_int: return as_signed(call("convert_int_sat_rte"));
    case Op::bitcast: return call(fmt::format("as_{}", type_name(node.type)));
    case Op::convert: return cast(type_name(node.type), out.value(a));
    case Op::pack: return pack(out, node);
    case Op::unpack: return unpack(out, node);
    case Op::splat: return out[a].op == Op::thread ? Expression{"lane"} : cast("uint", out.bits(a));
    case Op::widen: return cast("long", out.number(a));
    case Op::join: return {fmt::format("({})({})", type_name(node.type), words(out, node)), Binding::prefix};
    case Op::word: return {fmt::format("{}.s{}", within(Binding::primary, out.value(a)), node.immediate)};
    case Op::from_f16:
    case Op::to_f16: return convert_f16(out, node.op, out.bits(a));
    default: fail(Error::Kind::internal, "{} is not an OpenCL expression", info(node.op).name);
  }
}

}  // namespace kiln::codegen::opencl
