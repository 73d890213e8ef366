// Loads, stores, atomics and images; and shuffles and printing, which pass values through local memory.
#include <algorithm>

#include "codegen/opencl/writer.hpp"

namespace kiln::codegen::opencl {
namespace {

using ir::Id;
using ir::Node;
using ir::none;
using ir::Op;
using ir::Type;

// OpenCL C 1.2 has atomics on integers alone.
constexpr std::string_view add_atomically = R"(float add_to_{0}(volatile __{0} uint* total, float value) {{
  uint expected, found = *total;
  do {{
    expected = found;
    found = atomic_cmpxchg(total, expected, as_uint(as_float(expected) + value));
  }} while (found != expected);
  return as_float(found);
}}
)";

constexpr std::string_view sampler =
    "__constant sampler_t nearest = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_CLAMP_TO_EDGE | CLK_FILTER_NEAREST;\n";

std::string_view memory_type(Type type, DataType storage) {
  if (type == Type::pair || type == Type::quad || ir::is_wide(type)) return type_name(type);
  return size_of(storage) == 4 ? "uint" : size_of(storage) == 2 ? "ushort" : storage == s8 ? "char" : "uchar";
}

std::string_view space_of(const Node& node) { return node.hint == ir::Hint::shared ? "local" : "global"; }

/// An address in shared memory is an offset.
Expression address(Writer& out, const Node& node, int64_t displacement) {
  const Id base = node.arguments[0];
  const Expression sum = node.hint != ir::Hint::shared ? out.value(base)
                         : out[base].op == Op::shared  ? Expression{"shared"}
                                                       : infix({"shared"}, "+", beside_typed(out, base));
  return displacement == 0 ? sum : infix(sum, displacement < 0 ? "-" : "+", integer_literal(std::abs(displacement)));
}

/// What this lane reads or writes, for a value of `type`.
Expression element(Writer& out, const Node& node, Type type) {
  const std::string_view stored = memory_type(type, node.storage);
  out.require_type(fmt::format("typedef __{0} {1} __attribute__((may_alias)) {0}_{1};\n", space_of(node), stored));
  const Expression pointer = cast(fmt::format("{}_{}*", space_of(node), stored), address(out, node, node.immediate));
  if (node.op != Op::load && node.op != Op::store) return prefix("*", pointer);
  return {within(Binding::primary, pointer) + "[lane]"};
}

/// The expression, in the lanes of the node's mask; zero in the others.
Expression masked(Writer& out, const Node& node, const Expression& expression) {
  if (node.arguments[1] == none) return expression;
  const Expression zero = node.type == Type::f32   ? float_literal(0)
                          : node.type == Type::s32 ? integer_literal(0)
                                                   : cast(type_name(node.type), {"0"});
  return choice(out.value(node.arguments[1]), expression, zero);
}

std::string guard(Writer& out, const Node& node) {
  return node.arguments[1] == none ? "" : fmt::format("if ({}) ", out.value(node.arguments[1]).text);
}

/// What the image functions end in, and the vector that they take.
std::pair<std::string_view, std::string_view> texel_of(DataType storage) {
  if (!is_integer(storage)) return {"f", "float4"};
  return storage == u8 ? std::pair("ui", "uint4") : std::pair("i", "int4");
}

std::string as_word(Writer& out, Id value) {
  return out[value].type == Type::f32 ? "as_uint(" + out.bits(value).text + ")" : out.bits(value).text;
}

}  // namespace

Expression load(Writer& out, const Node& node) {
  Expression loaded = element(out, node, node.type);
  if (node.type == Type::f32) {
    loaded = node.storage == f16 ? convert_f16(out, Op::from_f16, loaded) : Expression{"as_float(" + loaded.text + ")"};
  }
  return masked(out, node, loaded);
}

void store(Writer& out, const Node& node) {
  const Id value = node.arguments[2];
  const Type type = out[value].type;
  std::string stored = as_word(out, value);
  if (type == Type::f32 && node.storage == f16) {
    stored = convert_f16(out, Op::to_f16, out.value(value)).text;
  } else if (node.op == Op::store && size_of(node.storage) < 4) {
    const auto [low, high] = range_of(node.storage);
    stored = fmt::format("clamp({}, {}, {})", out.number(value).text, low, high);
  }
  out.line("{}{} = {};", guard(out, node), element(out, node, type).text, stored);
}

Expression atomic(Writer& out, const Node& node) {
  constexpr std::array functions{"atomic_add", "atomic_min", "atomic_max", "atomic_min", "atomic_max", "atomic_xchg"};
  const auto operation = static_cast<ir::Atomic>(node.immediate);
  const bool is_signed = operation == ir::Atomic::min || operation == ir::Atomic::max;
  std::string function = functions[node.immediate];
  if (node.type == Type::f32) {
    out.require(fmt::format(add_atomically, space_of(node)));
    function = fmt::format("add_to_{}", space_of(node));
  }
  const Expression pointer =
      cast(fmt::format("__{} {}*", space_of(node), is_signed ? "int" : "uint"), address(out, node, 0));
  const Expression operand = is_signed ? out.number(node.arguments[2]) : out.value(node.arguments[2]);
  return masked(out, node, {fmt::format("{}({}, {})", function, pointer.text, operand.text)});
}

Expression load_texel(Writer& out, const Node& node) {
  out.require(sampler);
  return {fmt::format("as_uint4(read_image{}({}, nearest, as_int2({})))", texel_of(node.storage).first,
                      out.argument(node.immediate), out.value(node.arguments[0]).text)};
}

void store_texel(Writer& out, const Node& node) {
  const auto [suffix, vector] = texel_of(node.storage);
  out.line("{}write_image{}({}, as_int2({}), as_{}({}));", guard(out, node), suffix, out.argument(node.immediate),
           out.value(node.arguments[0]).text, vector, out.value(node.arguments[2]).text);
}

Id shuffle_together(Writer& out, Id first) {
  const auto is_ready = [&](Id id) {
    return id < out.program().size() && out[id].op == Op::shuffle && out.outline().forms[id] == Form::statement &&
           std::ranges::max(out[id].arguments) < first;
  };
  out.line("barrier(CLK_LOCAL_MEM_FENCE);");  // The last shuffle has been read.
  int used = 0;
  const auto past_used = [&] { return used > 0 ? fmt::format("{} + ", used) : ""; };
  const auto offer = [&](Id source) {
    out.line("exchange[{}lane] = {};", past_used(), as_word(out, source));
    used += warp_lanes;
  };
  std::vector<std::string> picks;
  for (Id id = first;
       is_ready(id) && used + (as_butterfly(out.program(), out[id]) ? 1 : 2) * warp_lanes <= most_exchanged; ++id) {
    const Node& node = out[id];
    if (const std::optional<Butterfly> butterfly = as_butterfly(out.program(), node)) {
      picks.push_back(fmt::format("exchange[{}(lane ^ {})]", past_used(), butterfly->distance));
      offer(butterfly->source);
    } else {
      const std::string table = fmt::format("pattern{}", node.immediate);
      out.require(fmt::format("__constant uchar {}[] = {{{}}};\n", table, source_lanes(out.program(), node)));
      picks.push_back(fmt::format("exchange[{}{}[lane]]", past_used(), table));
      offer(node.arguments[0]);
      offer(node.arguments[1]);
    }
  }
  out.line("barrier(CLK_LOCAL_MEM_FENCE);");
  out.exchange(used);
  Id id = first;
  for (const std::string& pick : picks) {
    out.define(id, {out[id].type == Type::f32 ? "as_float(" + pick + ")" : pick});
    ++id;
  }
  return id - 1;
}

void print(Writer& out, const Node& node) {
  const Id printed = node.arguments[0];
  const Type type = out[printed].type;
  const bool is_wide = ir::is_wide(type);
  out.exchange(is_wide ? 2 * warp_lanes : warp_lanes);
  const std::string_view read_as = type == Type::s32 ? "int" : type == Type::s64 ? "long" : type_name(type);
  std::string format;
  std::string values;
  for (int64_t lane = 0; lane < out[node.arguments[1]].immediate; ++lane) {
    format += ir::is_float(type) ? " %g" : type == Type::s32 ? " %d" : type == Type::s64 ? " %ld" : " %lu";
    values += is_wide ? fmt::format(", as_{}(vload2({}, exchange))", read_as, lane)
                      : fmt::format(", as_{}(exchange[{}])", read_as, lane);
  }
  out.line("barrier(CLK_LOCAL_MEM_FENCE);");
  if (is_wide) {
    out.line("vstore2(as_uint2({}), lane, exchange);", out.bits(printed).text);
  } else {
    out.line("exchange[lane] = {};", as_word(out, printed));
  }
  out.line("barrier(CLK_LOCAL_MEM_FENCE);");
  out.line(R"(if (lane == 0) printf("%s{}\n", {}{});)", format, string_literal(out.program().texts[node.immediate]),
           values);
}

}  // namespace kiln::codegen::opencl
