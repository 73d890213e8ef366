#include "codegen/opencl/emit.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "core/check.hpp"
#include "ir/semantics.hpp"

namespace kiln::codegen::opencl {
namespace {

using ir::Id;
using ir::Node;
using ir::none;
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

std::string string_literal(std::string_view text) {
  std::string literal = "\"";
  for (const char letter : text) {
    const bool is_plain = letter >= ' ' && letter <= '~' && letter != '\\' && letter != '"' && letter != '?';
    literal += is_plain ? std::string(1, letter) : fmt::format("\\{:03o}", static_cast<unsigned char>(letter));
  }
  return literal + '"';
}

/// Integers are unsigned, so that their arithmetic wraps; the few signed operations cast.
std::string_view type_name(Type type) {
  constexpr std::array<std::string_view, 8> names{"void", "ulong", "bool", "float", "uint", "bool", "uint2", "uint4"};
  return names[static_cast<size_t>(type)];
}

std::string_view memory_type(Type type, DataType storage) {
  if (type == Type::pair || type == Type::quad) return type_name(type);
  return size_of(storage) == 4 ? "uint" : size_of(storage) == 2 ? "ushort" : storage == s8 ? "char" : "uchar";
}

std::string float_literal(ir::Bits bits) {
  const float value = ir::as_float(bits);
  if (!std::isfinite(value)) return fmt::format("as_float({:#x}U)", static_cast<uint32_t>(bits));
  const std::string digits = fmt::format("{}", value);
  return digits + (digits.find_first_of(".e") == std::string::npos ? ".0f" : "f");
}

class Emitter {
 public:
  Emitter(const ir::Program& program, const Source& source, Names names) : program_(program), source_(source) {
    for (const auto& [id, name] : program.value_names) {
      if (!is_inline(program[id])) names_.emplace(id, names.unique(name));
    }
  }

  std::string emit() && {
    const std::vector<bool> waits = synchronisation_points(program_);
    const bool crosses_lanes = uses(program_, Op::shuffle) || uses(program_, Op::print);
    expect(source_.groups_per_block == 1 || (!crosses_lanes && std::ranges::count(waits, true) == 0),
           "lanes wait for each other only where a work-group is one group");
    body_.line("const uint lane = get_local_id(0){};",
               source_.groups_per_block > 1 ? fmt::format(" % {}", warp_lanes) : "");
    if (crosses_lanes) body_.line("__local uint exchange[{}];", 2 * warp_lanes);
    if (uses(program_, Op::shared)) {
      body_.line("__local uchar shared[{}] __attribute__((aligned(16)));", std::max<int64_t>(source_.shared_bytes, 1));
    }
    Id last_barrier = ir::none;
    for (Id id = 0; id < program_.size(); ++id) {
      const Node& node = program_[id];
      // PoCL takes a branch that follows a region's last barrier to go the same way in every lane. A barrier at the
      // region's end makes the lanes meet again first.
      const bool closes = node.op == Op::end_loop || node.op == Op::else_ || node.op == Op::end_if;
      if (closes && last_barrier > node.arguments[0]) body_.line("barrier(CLK_LOCAL_MEM_FENCE);");
      const bool synchronises = waits[id] || node.op == Op::block_sync;
      if (synchronises || node.op == Op::shuffle || node.op == Op::print) last_barrier = id;
      if (synchronises) body_.line("barrier(CLK_GLOBAL_MEM_FENCE | CLK_LOCAL_MEM_FENCE);");
      emit_node(id);
    }

    std::string text = "#pragma OPENCL FP_CONTRACT OFF\n\n";
    if (!memory_types_.empty()) text += "// Memory has no one type: what is written as bytes may be read as words.\n";
    for (const std::string& type : memory_types_) text += type;
    for (const std::string& definition : definitions_) text += "\n" + definition;
    return fmt::format("{}\n__kernel __attribute__((reqd_work_group_size({}, 1, 1))) void {}({}) {{\n{}}}\n", text,
                       source_.groups_per_block * warp_lanes, source_.entry, parameters(), body_.string());
  }

 private:
  std::string parameters() const {
    constexpr std::array types{"__global uchar*",       "ulong", "float", "uint", "__read_only image2d_t",
                               "__write_only image2d_t"};
    std::string list;
    for (const Source::Argument& argument : source_.arguments) {
      list += fmt::format("{}\n    {} {}", list.empty() ? "" : ",", types[static_cast<size_t>(argument.kind)],
                          argument.name);
    }
    return list.empty() ? "void" : list;
  }

  // Values

  static bool is_inline(const Node& node) {
    return (node.op == Op::constant && node.type != Type::mask) || node.op == Op::parameter || node.op == Op::lane;
  }

  /// A name or a literal, so that it needs no brackets in any expression.
  std::string value(Id id) const {
    const Node& node = program_[id];
    if (node.op == Op::parameter) return argument_name(source_, node.immediate);
    if (names_.contains(id)) return names_.at(id);
    if (node.op == Op::lane) return "lane";
    if (!is_inline(node)) return fmt::format("{}{}", ir::is_vector(node.type) ? 'v' : 'i', id);
    if (node.type == Type::f32) return float_literal(node.immediate);
    if (node.type == Type::flag) return node.immediate != 0 ? "true" : "false";
    return fmt::format("{}{}", node.immediate, node.type == Type::index ? "UL" : "U");
  }

  /// The same, where its sign matters.
  std::string number(Id id) const {
    const Type type = program_[id].type;
    return (type == Type::index ? "(long)" : type == Type::s32 ? "(int)" : "") + value(id);
  }

  std::string call_f16_function(std::string_view name, const std::string& argument) {
    definitions_.emplace(f16_functions);
    return fmt::format("{}({})", name, argument);
  }

  std::string extreme(const Node& node) const {
    const std::string a = number(node.arguments[0]);
    const std::string b = number(node.arguments[1]);
    if (node.type != Type::f32) return fmt::format("{}({}, {})", info(node.op).name, a, b);
    return fmt::format("{0} {2} {1} || isnan({0}) ? {0} : {1}", a, b, node.op == Op::min ? '<' : '>');
  }

  std::string expression(const Node& node) {
    const Id a = node.arguments[0];
    const Id b = node.arguments[1];
    const Id c = node.arguments[2];
    const auto infix = [&](std::string_view symbol) { return fmt::format("{} {} {}", value(a), symbol, value(b)); };
    const auto call = [&](std::string_view function) { return fmt::format("{}({})", function, value(a)); };
    switch (node.op) {
      case Op::constant: return fmt::format("{:#x}U >> lane & 1", static_cast<uint32_t>(node.immediate));
      case Op::buffer: return "(ulong)" + argument_name(source_, node.immediate);
      case Op::group: return fmt::format("get_global_id(0) / {}", warp_lanes);
      case Op::groups: return fmt::format("get_global_size(0) / {}", warp_lanes);
      case Op::block_position: return fmt::format("get_group_id({})", node.immediate);
      case Op::block_count: return fmt::format("get_num_groups({})", node.immediate);
      case Op::shared: return "0";
      case Op::thread: return "lane";
      case Op::add: return infix("+");
      case Op::sub: return infix("-");
      case Op::mul: return infix("*");
      case Op::div: return infix("/");
      case Op::rem: return infix("%");
      case Op::min:
      case Op::max: return extreme(node);
      case Op::fma: return fmt::format("fma({}, {}, {})", value(a), value(b), value(c));
      case Op::sqrt: return call("sqrt");
      case Op::round: return call("rint");
      case Op::bit_and: return infix("&");
      case Op::bit_or: return infix("|");
      case Op::bit_xor: return infix("^");
      case Op::shift_left: return fmt::format("{} << {}", value(a), node.immediate);
      case Op::shift_right: return fmt::format("{} >> {}", value(a), node.immediate);
      case Op::shift_right_signed: return fmt::format("{} >> {}", number(a), node.immediate);
      case Op::equal: return infix("==");
      case Op::not_equal: return infix("!=");
      case Op::less: return fmt::format("{} < {}", number(a), number(b));
      case Op::less_equal: return fmt::format("{} <= {}", number(a), number(b));
      case Op::select: return fmt::format("{} ? {} : {}", value(a), value(b), value(c));
      case Op::to_float: return "(float)" + number(a);
      case Op::to_int: return call("convert_int_sat_rte");
      case Op::bitcast: return call(node.type == Type::f32 ? "as_float" : "as_uint");
      case Op::splat: return "(uint)" + value(a);
      case Op::widen: return "(long)" + number(a);
      case Op::shuffle: return shuffle(node);
      case Op::load:
      case Op::load_splat:
      case Op::load_own: return load(node);
      case Op::atomic: return atomic(node);
      case Op::load_texel: return load_texel(node);
      case Op::join: return fmt::format("({})({}, {})", type_name(node.type), value(a), value(b));
      case Op::word: return fmt::format("{}.s{}", value(a), node.immediate);
      case Op::from_f16: return call_f16_function("from_f16", value(a));
      case Op::to_f16: return call_f16_function("to_f16", value(a));
      case Op::result: return value(a);
      default: fail(Error::Kind::internal, "{} is not an OpenCL expression", info(node.op).name);
    }
  }

  void define(Id id, const std::string& expression) {
    body_.line("const {} {} = {};", type_name(program_[id].type), value(id), expression);
  }

  /// Puts the sources in local memory, and returns the expression that picks from them.
  std::string shuffle(const Node& node) {
    const bool is_float = node.type == Type::f32;
    const auto offer = [&](std::string_view place, Id source) {
      body_.line("exchange[{}] = {};", place, is_float ? "as_uint(" + value(source) + ")" : value(source));
    };
    std::string source;
    body_.line("barrier(CLK_LOCAL_MEM_FENCE);");  // The last shuffle has been read.
    if (const std::optional<Butterfly> butterfly = as_butterfly(program_, node)) {
      offer("lane", butterfly->source);
      source = fmt::format("lane ^ {}", butterfly->distance);
    } else {
      const std::string table = fmt::format("pattern{}", node.immediate);
      definitions_.insert(fmt::format("__constant uchar {}[] = {{{}}};\n", table, source_lanes(program_, node)));
      offer("lane", node.arguments[0]);
      offer(fmt::format("lane + {}", warp_lanes), node.arguments[1]);
      source = table + "[lane]";
    }
    body_.line("barrier(CLK_LOCAL_MEM_FENCE);");
    return is_float ? "as_float(exchange[" + source + "])" : "exchange[" + source + "]";
  }

  void print(const Node& node) {
    const bool is_float = program_[node.arguments[0]].type == Type::f32;
    std::string format;
    std::string values;
    for (int64_t lane = 0; lane < program_[node.arguments[1]].immediate; ++lane) {
      format += is_float ? " %g" : " %d";
      values += fmt::format(", as_{}(exchange[{}])", is_float ? "float" : "int", lane);
    }
    body_.line("barrier(CLK_LOCAL_MEM_FENCE);");
    body_.line("exchange[lane] = as_uint({});", value(node.arguments[0]));
    body_.line("barrier(CLK_LOCAL_MEM_FENCE);");
    body_.line(R"(if (lane == 0) printf("%s{}\n", {}{});)", format, string_literal(program_.texts[node.immediate]),
               values);
  }

  // Memory

  static std::string_view space_of(const Node& node) { return node.hint == ir::Hint::shared ? "local" : "global"; }

  /// An address in shared memory is an offset.
  std::string address(const Node& node, int64_t displacement) const {
    std::string sum = (node.hint == ir::Hint::shared ? "shared + " : "") + value(node.arguments[0]);
    if (displacement != 0) sum += fmt::format(" {} {}", displacement < 0 ? '-' : '+', std::abs(displacement));
    return sum.find(' ') == std::string::npos ? sum : "(" + sum + ")";
  }

  /// What this lane reads or writes, for a value of `type`.
  std::string element(const Node& node, Type type) {
    const std::string_view stored = memory_type(type, node.storage);
    memory_types_.insert(
        fmt::format("typedef __{0} {1} __attribute__((may_alias)) {0}_{1};\n", space_of(node), stored));
    const std::string pointer = fmt::format("({}_{}*){}", space_of(node), stored, address(node, node.immediate));
    return node.op == Op::load || node.op == Op::store ? "(" + pointer + ")[lane]" : "*" + pointer;
  }

  /// The expression, in the lanes of the node's mask; zero in the others.
  std::string masked(const Node& node, const std::string& expression) const {
    if (node.arguments[1] == none) return expression;
    return fmt::format("{} ? {} : ({})0", value(node.arguments[1]), expression, type_name(node.type));
  }

  std::string guard(const Node& node) const {
    return node.arguments[1] == none ? "" : fmt::format("if ({}) ", value(node.arguments[1]));
  }

  std::string load(const Node& node) {
    std::string loaded = element(node, node.type);
    if (node.type == Type::f32) {
      loaded = node.storage == f16 ? call_f16_function("from_f16", loaded) : "as_float(" + loaded + ")";
    }
    return masked(node, loaded);
  }

  void store(const Node& node) {
    const Type type = program_[node.arguments[2]].type;
    std::string stored = value(node.arguments[2]);
    if (type == Type::f32) {
      stored = node.storage == f16 ? call_f16_function("to_f16", stored) : "as_uint(" + stored + ")";
    } else if (node.op == Op::store && size_of(node.storage) < 4) {
      const auto [low, high] = range_of(node.storage);
      stored = fmt::format("clamp({}, {}, {})", number(node.arguments[2]), low, high);
    }
    body_.line("{}{} = {};", guard(node), element(node, type), stored);
  }

  std::string atomic(const Node& node) {
    constexpr std::array functions{"atomic_add", "atomic_min", "atomic_max", "atomic_min", "atomic_max", "atomic_xchg"};
    const auto operation = static_cast<ir::Atomic>(node.immediate);
    const bool is_signed = operation == ir::Atomic::min || operation == ir::Atomic::max;
    std::string function = functions[node.immediate];
    if (node.type == Type::f32) {
      definitions_.insert(fmt::format(add_atomically, space_of(node)));
      function = fmt::format("add_to_{}", space_of(node));
    }
    const Id operand = node.arguments[2];
    return masked(node, fmt::format("{}((__{} {}*){}, {})", function, space_of(node), is_signed ? "int" : "uint",
                                    address(node, 0), is_signed ? number(operand) : value(operand)));
  }

  /// What the image functions end in, and the vector that they take.
  static std::pair<std::string_view, std::string_view> texel_of(DataType storage) {
    if (!is_integer(storage)) return {"f", "float4"};
    return storage == u8 ? std::pair("ui", "uint4") : std::pair("i", "int4");
  }

  std::string load_texel(const Node& node) {
    definitions_.emplace(sampler);
    return fmt::format("as_uint4(read_image{}({}, nearest, as_int2({})))", texel_of(node.storage).first,
                       argument_name(source_, node.immediate), value(node.arguments[0]));
  }

  void store_texel(const Node& node) {
    const auto [suffix, vector] = texel_of(node.storage);
    body_.line("{}write_image{}({}, as_int2({}), as_{}({}));", guard(node), suffix,
               argument_name(source_, node.immediate), value(node.arguments[0]), vector, value(node.arguments[2]));
  }

  // Control flow

  void begin_loop(Id loop) {
    for (const Id carry : carries_of(program_, loop)) {
      body_.line("{} {} = {};", type_name(program_[carry].type), value(carry), value(program_[carry].arguments[0]));
    }
    const Id turns = program_[loop].arguments[0];
    if (program_[turns].type == Type::flag) {
      body_.line("bool again{} = {};", loop, value(turns));
      body_.line("for (ulong {0} = 0; again{1}; ++{0}) {{", value(loop), loop);
    } else {
      body_.line("for (ulong {0} = 0; {1} < {2}; ++{0}) {{", value(loop), number(loop), number(turns));
    }
    body_.indent();
  }

  void end_loop(Id loop, Id again) {
    if (again != none) body_.line("again{} = {};", loop, value(again));
    const std::vector<Id> carries = carries_of(program_, loop);
    // Carries change all at once, so a value that an earlier assignment would overwrite is set aside.
    const auto next = [&](Id carry) { return program_[carry].arguments[1]; };
    const auto is_lost = [&](Id carry) { return next(carry) > loop && next(carry) < carry; };
    for (const Id carry : carries) {
      if (!is_lost(carry)) continue;
      body_.line("const {} next{} = {};", type_name(program_[carry].type), carry, value(next(carry)));
    }
    for (const Id carry : carries) {
      body_.line("{} = {};", value(carry), is_lost(carry) ? fmt::format("next{}", carry) : value(next(carry)));
    }
    close_block();
  }

  void begin_if(Id branch) {
    for (const Id merge : merges_of(program_, branch)) {
      body_.line("{} {};", type_name(program_[merge].type), value(merge));
    }
    body_.line("if ({}) {{", value(program_[branch].arguments[0]));
    body_.indent();
  }

  void assign_merges(Id part, int side) {
    for (const Id merge : merges_of(program_, part)) {
      body_.line("{} = {};", value(merge), value(program_[merge].arguments[side]));
    }
  }

  void begin_else(Id second) {
    if (program_[second + 1].op == Op::end_if && merges_of(program_, second).empty()) return;
    assign_merges(second, 0);
    body_.outdent();
    body_.line("}} else {{");
    body_.indent();
  }

  void close_block() {
    body_.outdent();
    body_.line("}}");
  }

  void emit_node(Id id) {
    const Node& node = program_[id];
    switch (node.op) {
      case Op::store:
      case Op::store_own: return store(node);
      case Op::store_texel: return store_texel(node);
      case Op::print: return print(node);
      case Op::comment: return body_.line("// {}", ir::as_comment(program_.texts[node.immediate]));
      case Op::exit: return body_.line("return;");
      case Op::loop: return begin_loop(id);
      case Op::end_loop: return end_loop(node.arguments[0], node.arguments[1]);
      case Op::if_: return begin_if(id);
      case Op::else_: return begin_else(id);
      case Op::end_if: assign_merges(id, 1); return close_block();
      case Op::order:
      case Op::block_sync:
      case Op::prefetch:  // Other work-groups hide the latency.
      case Op::carry:     // These two are set where their regions open and close.
      case Op::merge: return;
      default:
        if (!is_inline(node)) define(id, expression(node));
    }
  }

  const ir::Program& program_;
  const Source& source_;
  std::map<Id, std::string> names_;
  // What must come before the kernel.
  std::set<std::string> memory_types_;
  std::set<std::string> definitions_;
  Text body_;
};

}  // namespace

std::string emit(const ir::Program& program, const Source& source, Names names) {
  return Emitter(program, source, std::move(names)).emit();
}

}  // namespace kiln::codegen::opencl
