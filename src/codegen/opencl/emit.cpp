#include "codegen/opencl/emit.hpp"

#include <cmath>

#include "codegen/simt.hpp"
#include "core/check.hpp"
#include "ir/semantics.hpp"

namespace kiln::codegen::opencl {
namespace {

using ir::Id;
using ir::Node;
using ir::none;
using ir::Op;
using ir::Type;

constexpr std::string_view prelude = R"(#pragma OPENCL FP_CONTRACT OFF

// Memory has no one type: what is written as bytes may be read as words.
typedef __global char __attribute__((may_alias)) global_char;
typedef __global uchar __attribute__((may_alias)) global_uchar;
typedef __global ushort __attribute__((may_alias)) global_ushort;
typedef __global uint __attribute__((may_alias)) global_uint;
typedef __global uint2 __attribute__((may_alias)) global_uint2;
typedef __global uint4 __attribute__((may_alias)) global_uint4;
)";

// A variable of type half needs an extension, but a pointer to one does not.
constexpr std::string_view f16_functions = R"(
float from_f16(uint word) {
  const ushort bits = (ushort)word;
  return vload_half(0, (const __private half*)&bits);
}

uint to_f16(float value) {
  ushort bits;
  vstore_half_rte(value, 0, (__private half*)&bits);
  return bits;
}
)";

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
  explicit Emitter(const ir::Program& program) : program_(program) {}

  std::string emit(std::string_view entry, std::span<const Source::Argument> arguments) && {
    body_.line("const uint lane = get_local_id(0);");
    if (uses(program_, Op::shuffle)) body_.line("__local uint exchange[{}];", 2 * warp_lanes);
    const std::vector<bool> waits = synchronisation_points(program_);
    Id last_barrier = ir::none;
    for (Id id = 0; id < program_.size(); ++id) {
      const Node& node = program_[id];
      // PoCL takes a branch that follows a region's last barrier to go the same way in every lane. A barrier at the
      // region's end makes the lanes meet again first.
      const bool closes = node.op == Op::end_loop || node.op == Op::else_ || node.op == Op::end_if;
      if (closes && last_barrier > node.arguments[0]) body_.line("barrier(CLK_LOCAL_MEM_FENCE);");
      if (waits[id] || node.op == Op::shuffle) last_barrier = id;
      if (waits[id]) body_.line("barrier(CLK_GLOBAL_MEM_FENCE);");

      emit_node(id);
    }

    std::string parameters;
    for (const Source::Argument& argument : arguments) {
      parameters += fmt::format("{}\n    {} {}", parameters.empty() ? "" : ",",
                                argument.is_buffer ? "__global uchar*" : "ulong", name_of(argument));
    }
    return fmt::format("{}{}{}\n__kernel __attribute__((reqd_work_group_size({}, 1, 1))) void {}({}) {{\n{}}}\n",
                       prelude, converts_f16_ ? f16_functions : "", tables_, warp_lanes, entry,
                       parameters.empty() ? "void" : parameters, body_.string());
  }

 private:
  // Values

  static bool is_inline(const Node& node) {
    return (node.op == Op::constant && node.type != Type::mask) || node.op == Op::parameter || node.op == Op::lane;
  }

  /// A name or a literal, so that it needs no brackets in any expression.
  std::string value(Id id) const {
    const Node& node = program_[id];
    if (node.op == Op::parameter) return name_of(argument_read_by(node));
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
    converts_f16_ = true;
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
      case Op::buffer: return "(ulong)" + name_of(argument_read_by(node));
      case Op::group: return "get_group_id(0)";
      case Op::groups: return "get_num_groups(0)";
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
      case Op::shuffle: return shuffle(node);
      case Op::load:
      case Op::load_splat:
      case Op::load_own: return load(node);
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
      const std::string table = fmt::format("pattern_{}", node.immediate);
      if (tables_.find(table + "[") == std::string::npos) {
        tables_ += fmt::format("\n__constant uchar {}[] = {{{}}};\n", table, source_lanes(program_, node));
      }
      offer("lane", node.arguments[0]);
      offer(fmt::format("lane + {}", warp_lanes), node.arguments[1]);
      source = table + "[lane]";
    }
    body_.line("barrier(CLK_LOCAL_MEM_FENCE);");
    return is_float ? "as_float(exchange[" + source + "])" : "exchange[" + source + "]";
  }

  // Memory

  /// What this lane reads or writes, for a value of `type`.
  std::string element(const Node& node, Type type) const {
    std::string address = value(node.arguments[0]);
    if (node.immediate != 0) {
      address = fmt::format("({} {} {})", address, node.immediate < 0 ? '-' : '+', std::abs(node.immediate));
    }
    const std::string pointer = fmt::format("(global_{}*){}", memory_type(type, node.storage), address);
    return node.op == Op::load || node.op == Op::store ? "(" + pointer + ")[lane]" : "*" + pointer;
  }

  std::string load(const Node& node) {
    std::string loaded = element(node, node.type);
    if (node.type == Type::f32) {
      loaded = node.storage == f16 ? call_f16_function("from_f16", loaded) : "as_float(" + loaded + ")";
    }
    if (node.arguments[1] == none) return loaded;
    return fmt::format("{} ? {} : ({})0", value(node.arguments[1]), loaded, type_name(node.type));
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
    const std::string guard = node.arguments[1] == none ? "" : fmt::format("if ({}) ", value(node.arguments[1]));
    body_.line("{}{} = {};", guard, element(node, type), stored);
  }

  // Control flow

  void begin_loop(Id loop) {
    for (const Id carry : carries_of(program_, loop)) {
      body_.line("{} {} = {};", type_name(program_[carry].type), value(carry), value(program_[carry].arguments[0]));
    }
    body_.line("for (ulong {0} = 0; {1} < {2}; ++{0}) {{", value(loop), number(loop),
               number(program_[loop].arguments[0]));
    body_.indent();
  }

  void end_loop(Id loop) {
    const std::vector<Id> carries = carries_of(program_, loop);
    // Carries change all at once, so a value that an earlier assignment would overwrite is set aside.
    const auto next = [&](Id carry) { return program_[carry].arguments[1]; };
    const auto is_lost = [&](Id carry) { return next(carry) > loop && next(carry) < carry; };
    for (const Id carry : carries) {
      if (!is_lost(carry)) continue;
      body_.line("const {} next_{} = {};", type_name(program_[carry].type), value(carry), value(next(carry)));
    }
    for (const Id carry : carries) {
      body_.line("{} = {};", value(carry), is_lost(carry) ? "next_" + value(carry) : value(next(carry)));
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
      case Op::loop: return begin_loop(id);
      case Op::end_loop: return end_loop(node.arguments[0]);
      case Op::if_: return begin_if(id);
      case Op::else_: return begin_else(id);
      case Op::end_if: assign_merges(id, 1); return close_block();
      case Op::prefetch:  // Other work-groups hide the latency.
      case Op::carry:     // These two are set where their regions open and close.
      case Op::merge: return;
      default:
        if (!is_inline(node)) define(id, expression(node));
    }
  }

  const ir::Program& program_;
  bool converts_f16_ = false;
  std::string tables_;
  Text body_;
};

}  // namespace

std::string emit(const ir::Program& program, std::string_view entry, std::span<const Source::Argument> arguments) {
  return Emitter(program).emit(entry, arguments);
}

}  // namespace kiln::codegen::opencl
