// Loads, stores, atomics and printing.
#include "codegen/ptx/writer.hpp"

namespace kiln::codegen::ptx {
namespace {

using ir::Id;
using ir::Node;
using ir::none;
using ir::Op;
using ir::Type;

std::string_view memory_type(Type type, DataType storage) {
  if (type == Type::quad) return "v4.b32";
  if (type == Type::pair) return "v2.b32";
  if (ir::is_wide(type)) return "b64";
  return size_of(storage) == 4 ? "b32" : size_of(storage) == 2 ? "u16" : storage == s8 ? "s8" : "u8";
}

std::string_view space_of(const Node& node) { return node.hint == ir::Hint::shared ? "shared" : "global"; }

std::string address(Writer& out, const Node& node) {
  Operand base = out.in_register(node.arguments[0]);
  if (node.op == Op::load || node.op == Op::store) {
    base = out.compute(Type::index, "mad.wide.u32", "%lane", size_of(node.storage), base);
  }
  return node.immediate == 0 ? fmt::format("[{}]", base) : fmt::format("[{}+{}]", base, node.immediate);
}

std::string guard(const Writer& out, const Node& node) {
  return node.arguments[1] == none ? "" : fmt::format("@{} ", out.operand(node.arguments[1]));
}

/// Gives the value its registers, which are zero where its mask may keep them from being written.
void allocate_result(Writer& out, Id id) {
  out.allocate(id);
  if (out[id].arguments[1] == none) return;
  for (const Operand& word : out.words(id)) out.move(out[id].type, word, "0");
}

/// The generic address of a copy of the text. As numbers, its bytes need no escaping.
Operand string_constant(Writer& out, const std::string& name, std::string_view text) {
  std::string bytes;
  for (const char letter : text) bytes += fmt::format("{}, ", static_cast<unsigned char>(letter));
  out.declare(name, fmt::format("// {}\n.global .b8 {}[] = {{{}0}};", ir::as_comment(text), name, bytes));
  return out.compute(Type::index, "cvta.global.u64", name);
}

/// That lane of a register, in every lane.
Operand lane_of(Writer& out, Type type, const Operand& values, int64_t lane) {
  if (!ir::is_wide(type)) return out.compute(Type::s32, "shfl.sync.idx.b32", values, lane, warp_lanes - 1, -1);
  const std::array words{out.fresh(Type::s32), out.fresh(Type::s32)};
  out.line("mov.b64 {{{}, {}}}, {};", words[0], words[1], values);
  const Operand low = lane_of(out, Type::s32, words[0], lane);
  return out.compute(type, "mov.b64", fmt::format("{{{}, {}}}", low, lane_of(out, Type::s32, words[1], lane)));
}

}  // namespace

void emit_load(Writer& out, Id id) {
  const Node& node = out[id];
  const std::string from = address(out, node);
  allocate_result(out, id);
  // The assembler moves a non-coherent load up past stores, which hides its latency. That needs both promises that the
  // IR asks of a program with tensor maps: it never loads what it has stored, and a wait for a barrier keeps each load
  // below the wait for the stream's last kernel.
  const bool is_free = !out.source().maps.empty() && node.hint != ir::Hint::shared;
  out.line("{}ld.{}{}.{} {}, {};", guard(out, node), space_of(node),
           is_free                          ? ".nc"
           : node.hint == ir::Hint::distant ? ".L2::256B"
                                            : "",
           memory_type(node.type, node.storage), out.whole(id), from);
  if (node.type == Type::f32 && node.storage == f16) out.words(id) = {emit_from_f16(out, out.operand(id))};
}

void emit_store(Writer& out, const Node& node) {
  const Id stored = node.arguments[2];
  const Type type = out[stored].type;
  std::string value = out.is_constant(stored) ? out.in_register(stored) : out.whole(stored);
  if (type == Type::f32 && node.storage == f16) {
    value = emit_to_f16(out, value);
  } else if (node.op == Op::store && size_of(node.storage) < 4) {
    const auto [low, high] = range_of(node.storage);
    value = out.compute(type, "min.s32", out.compute(type, "max.s32", value, low), high);
  }
  const std::string to = address(out, node);
  out.line("{}st.{}.{} {}, {};", guard(out, node), space_of(node), memory_type(type, node.storage), to, value);
}

void emit_atomic(Writer& out, Id id) {
  constexpr std::array operations{"add.s32", "min.s32", "max.s32", "min.u32", "max.u32", "exch.b32"};
  const Node& node = out[id];
  const Operand at = out.in_register(node.arguments[0]);
  allocate_result(out, id);
  out.line("{}atom.{}.{} {}, [{}], {};", guard(out, node), space_of(node),
           node.type == Type::f32 ? "add.f32" : operations[node.immediate], out.operand(id), at,
           out.operand(node.arguments[2]));
}

void emit_prefetch(Writer& out, const Node& node) {
  // Nothing promises that the instruction survives a wild address.
  if (node.hint == ir::Hint::unchanging) out.line("prefetch.global.L2 {};", address(out, node));
}

// The first lane gathers the values in a list of 8-byte entries, and calls the driver's vprintf.
void emit_print(Writer& out, const Node& node) {
  const Type type = out[node.arguments[0]].type;
  const int64_t count = out[node.arguments[1]].immediate;
  std::string format = "%s";
  for (int64_t lane = 0; lane < count; ++lane)
    format += ir::is_float(type) ? " %g" : type == Type::s32 ? " %d" : type == Type::s64 ? " %lld" : " %llu";
  out.declare("vprintf", ".extern .func (.param .b32 count) vprintf(.param .b64 format, .param .b64 list);");
  out.line("{{");
  out.indent();
  out.line(".local .align 8 .b8 list[{}];", 8 * (count + 1));
  out.line(".param .b64 format_address, list_address;");
  out.line(".param .b32 printed;");
  const std::string text = fmt::format("text{}", node.immediate);
  out.line("st.local.b64 [list], {};", string_constant(out, text, out.program().texts[node.immediate]));
  const Operand values = out.in_register(node.arguments[0]);
  // Each %d takes 4 bytes, and the others 8.
  const int bytes = type == Type::s32 ? 4 : 8;
  for (int64_t lane = 0; lane < count; ++lane) {
    Operand value = lane_of(out, type, values, lane);
    if (type == Type::f32) value = out.compute(Type::f64, "cvt.f64.f32", value);
    out.line("st.local.b{} [list+{}], {};", 8 * bytes, 8 + bytes * lane, value);
  }
  const Operand format_address = string_constant(out, text + "_format", format + "\n");
  const Operand list_address = out.compute(Type::index, "cvta.local.u64", "list");
  const Operand first = out.is_first_lane();
  out.line("st.param.b64 [format_address], {};", format_address);
  out.line("st.param.b64 [list_address], {};", list_address);
  out.line("@{} call (printed), vprintf, (format_address, list_address);", first);
  out.line("bar.warp.sync -1;");
  out.outdent();
  out.line("}}");
}

}  // namespace kiln::codegen::ptx
