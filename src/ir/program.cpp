#include "ir/program.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <span>

namespace kiln::ir {
namespace {

constexpr OpInfo symmetric(std::string_view name, std::string_view arguments, std::string_view results) {
  return {.name = name, .arguments = arguments, .results = results, .commutative = true};
}
constexpr OpInfo numbered(std::string_view name, std::string_view arguments, std::string_view results,
                          Effect effect = Effect::pure) {
  return {.name = name, .arguments = arguments, .results = results, .effect = effect, .has_immediate = true};
}

constexpr std::array table{
    numbered("constant", "", "ibfsmdl"),
    numbered("parameter", "", "ifsdl"),
    numbered("buffer", "", "i"),
    OpInfo{"group", "", "i"},
    OpInfo{"groups", "", "i"},
    OpInfo{"workspace", "", "i"},
    OpInfo{"lane", "", "s"},
    symmetric("add", "tt", "ifsdl"),
    OpInfo{"sub", "tt", "ifsdl"},
    symmetric("mul", "tt", "ifsdl"),
    symmetric("mul_high", "tt", "s"),
    OpInfo{"div", "tt", "ifd"},
    OpInfo{"rem", "tt", "i"},
    OpInfo{"min", "tt", "ifsdl"},
    OpInfo{"max", "tt", "ifsdl"},
    symmetric("fma", "ttt", "fd"),
    OpInfo{"sqrt", "t", "fd"},
    OpInfo{"round", "t", "fd"},
    symmetric("and", "tt", "ibsml"),
    symmetric("or", "tt", "ibsml"),
    symmetric("xor", "tt", "ibsml"),
    numbered("shift_left", "t", "isl"),
    numbered("shift_right", "t", "isl"),
    numbered("shift_right_signed", "t", "isl"),
    symmetric("equal", "nn", "bm"),
    symmetric("not_equal", "nn", "bm"),
    OpInfo{"less", "nn", "bm"},
    OpInfo{"less_equal", "nn", "bm"},
    OpInfo{"select", "ctt", "ifsdl"},
    OpInfo{"to_float", "s", "f"},
    OpInfo{"to_int", "f", "s"},
    OpInfo{"bitcast", "v", "fsdl"},
    OpInfo{"convert", "v", "fd"},
    OpInfo{"pack", "ss", "dl"},
    numbered("unpack", "v", "s"),
    OpInfo{"splat", "i", "s"},
    OpInfo{"widen", "s", "i"},
    numbered("shuffle", "tt", "fs"),
    numbered("load", "im", "fsdl", Effect::reads),
    numbered("load_splat", "i", "fsdl", Effect::reads),
    numbered("store", "imv", "-", Effect::writes),
    numbered("prefetch", "i", "-", Effect::writes),
    OpInfo{"compare_exchange", "iii", "i", Effect::writes},
    numbered("comment", "", "-", Effect::writes),
    numbered("print", "vi", "-", Effect::writes),
    numbered("order", "", "-", Effect::writes),
    OpInfo{"exit", "", "-", Effect::writes},
    OpInfo{"to_bf16", "ff", "s"},
    numbered("dot", "sst", "fs"),
    numbered("dot_square", "sst", "fs"),
    OpInfo{"fma_halves", "ttt", "s"},
    OpInfo{"from_f16", "s", "f"},
    OpInfo{"top", "tt", "f"},
    numbered("widen_fields", "t", "s"),
    OpInfo{"lookup", "ts", "fs"},
    OpInfo{"matrix_begin", "", "-", Effect::writes},
    numbered("matrix_zero", "", "-", Effect::writes),
    numbered("matrix_load", "ii", "-", Effect::writes),
    numbered("matrix_store", "ii", "-", Effect::writes),
    numbered("matrix_dot", "", "-", Effect::writes),
    OpInfo{"matrix_end", "", "-", Effect::writes},
    OpInfo{"thread", "", "i"},
    numbered("load_own", "im", "spq", Effect::reads),
    numbered("store_own", "imw", "-", Effect::writes),
    numbered("atomic", "imt", "fs", Effect::writes),
    OpInfo{"join", "ww", "pq"},
    numbered("word", "w", "s"),
    OpInfo{"to_f16", "f", "s"},

    OpInfo{"pack_f16", "ff", "s"},
    OpInfo{"exp2", "t", "f"},
    numbered("mma", "tpt", "q"),
    numbered("block_position", "", "i"),
    numbered("block_count", "", "i"),
    OpInfo{"shared", "", "i"},
    OpInfo{"block_sync", "", "-", Effect::writes},
    numbered("load_texel", "p", "q", Effect::reads),
    numbered("store_texel", "pmq", "-", Effect::writes),
    numbered("barrier_init", "i", "-", Effect::writes),
    numbered("barrier_arrive", "i", "-", Effect::writes),
    OpInfo{"barrier_release", "i", "-", Effect::writes},
    OpInfo{"barrier_wait", "ii", "-", Effect::writes},
    numbered("load_box", "iiq", "-", Effect::writes),
    numbered("load_taps", "pqq", "-", Effect::writes),
    numbered("store_box", "iq", "-", Effect::writes),
    numbered("boxes_read", "", "-", Effect::writes),

    OpInfo{"publish", "", "-", Effect::writes},
    numbered("team_registers", "", "-", Effect::writes),
    numbered("team_sums", "", "u", Effect::reads),
    OpInfo{"team_begin", "", "-", Effect::writes},
    numbered("team_mma", "uxi", "-", Effect::writes),
    OpInfo{"team_end", "", "-", Effect::writes},
    numbered("team_wait", "", "-", Effect::writes),
    numbered("team_sum", "u", "fs", Effect::reads),
    numbered("team_set", "uv", "-", Effect::writes),
    OpInfo{"loop", "l", "i", Effect::control},
    OpInfo{"carry", "tt", "ibfsmdl", Effect::control},
    OpInfo{"end_loop", "ro", "-", Effect::control},
    OpInfo{"result", "r", "ibfsmdl", Effect::control},
    OpInfo{"if", "c", "-", Effect::control},
    OpInfo{"else", "r", "-", Effect::control},
    OpInfo{"end_if", "r", "-", Effect::control},
    OpInfo{"merge", "tt", "ibfsmdl", Effect::control},
};
static_assert(table.size() == static_cast<size_t>(Op::merge) + 1);

std::string immediate_text(const Program& program, const Node& node) {
  if (node.op == Op::shuffle) {
    std::string text = "[";
    for (int lane = 0; lane < program.lanes; ++lane) {
      const int8_t source = program.patterns[node.immediate][lane];
      text += (lane > 0 ? " " : "") + (source == any_lane ? "_" : std::to_string(source));
    }
    return text + "]";
  }
  if (node.op == Op::comment || node.op == Op::print) return as_comment(program.texts[node.immediate]);
  if (node.op == Op::dot || node.op == Op::dot_square || node.op == Op::mma)
    return fmt::format("by {}", name_of(static_cast<DataType>(node.immediate)));
  if (node.op == Op::matrix_dot) {
    const auto [sums, a, b, a_type, b_type] = std::bit_cast<MatrixDot>(node.immediate);
    return fmt::format("{} += {}:{} by {}:{}", sums, a, name_of(a_type), b, name_of(b_type));
  }
  if (has_address(node.op)) return fmt::format("{:+}", node.immediate);
  if (node.op != Op::constant) return std::to_string(node.immediate);
  if (node.type == Type::f32) return fmt::format("{}", std::bit_cast<float>(static_cast<int32_t>(node.immediate)));
  if (node.type == Type::f64) return fmt::format("{}", std::bit_cast<double>(node.immediate));
  if (node.type == Type::u64) return std::to_string(static_cast<uint64_t>(node.immediate));
  if (node.type == Type::mask) return fmt::format("{:#x}", node.immediate);
  return std::to_string(node.immediate);
}

}  // namespace

const OpInfo& info(Op op) { return table[static_cast<size_t>(op)]; }

std::string_view name_of(Type type) {
  constexpr std::array<std::string_view, 12> names{"nothing", "index", "flag", "f32",  "s32",  "mask",
                                                   "f64",     "s64",   "u64",  "pair", "quad", "sums"};
  return names[static_cast<size_t>(type)];
}

int64_t Product::value(const int64_t* parameters) const {
  int64_t product = factor;
  for (const int slot : slots) product *= parameters[slot];
  return product;
}

DataType storage_type(Type type) {
  switch (type) {
    case Type::f32: return f32;
    case Type::f64: return f64;
    case Type::s64: return s64;
    case Type::u64: return u64;
    default: return s32;
  }
}

bool uses(const Program& program, Op op) {
  return std::ranges::find(program.nodes, op, &Node::op) != program.nodes.end();
}

bool is_wide(const Program& program, const Node& node) {
  return is_wide(node.type) ||
         std::ranges::any_of(node.arguments, [&](Id id) { return id != none && is_wide(program[id].type); });
}

std::string as_comment(std::string_view text) {
  std::string line;
  for (const char letter : text) {
    // In C, a backslash or the trigraph for one would join the next line to the comment.
    const bool is_plain = letter >= ' ' && letter <= '~' && letter != '\\' && !(letter == '?' && line.ends_with('?'));
    line += is_plain ? std::string(1, letter) : fmt::format("\\x{:02x}", static_cast<unsigned char>(letter));
  }
  return line;
}

size_t hash(const Node& node) {
  uint64_t value = static_cast<uint64_t>(node.immediate) * 0x9e3779b97f4a7c15 + static_cast<uint64_t>(node.op);
  for (const Id argument : node.arguments) value = std::rotl(value, 19) + static_cast<uint64_t>(argument);
  return (value ^ value >> 32) * 0x9e3779b97f4a7c15 >> 32;
}

size_t hash(const Program& program) {
  size_t value = program.nodes.size();
  for (const Node& node : program.nodes) value = std::rotl(value, 7) + hash(node);
  return value;
}

std::string to_string(const Program& program) {
  std::string text = fmt::format("kernel {} ({} lanes)\n", as_comment(program.name), program.lanes);
  int depth = 1;
  for (Id id = 0; id < program.size(); ++id) {
    const Node& node = program[id];
    const OpInfo& op = info(node.op);
    if (node.op == Op::end_loop || node.op == Op::else_ || node.op == Op::end_if) --depth;
    for (int level = 0; level < depth; ++level) text += "  ";
    if (node.op == Op::loop || node.op == Op::if_ || node.op == Op::else_) ++depth;

    if (node.type != Type::nothing) text += fmt::format("%{}:{} = ", id, name_of(node.type));
    text += op.name;
    if (has_storage(node.op)) text += fmt::format(".{}", kiln::name_of(node.storage));
    text += std::array{"", ".distant", ".unchanging", ".shared"}[static_cast<size_t>(node.hint)];
    const bool names_opener = op.arguments.starts_with('r') && node.op != Op::result;
    for (const Id argument : std::span(node.arguments).subspan(names_opener ? 1 : 0)) {
      if (argument != none) text += fmt::format(" %{}", argument);
    }
    if (op.has_immediate) text += " " + immediate_text(program, node);
    if (program.value_names.contains(id)) text += "  ; " + as_comment(program.value_names.at(id));
    text += '\n';
  }
  return text;
}

}  // namespace kiln::ir
