// The kernel's frame, its control flow, and the walk over the program. A condition is the same in every lane, so each
// branch is marked uniform.
#include "codegen/ptx/emit.hpp"

#include <algorithm>
#include <bit>

#include "codegen/ptx/writer.hpp"

namespace kiln::codegen::ptx {
namespace {

using ir::Id;
using ir::Node;
using ir::none;
using ir::Op;
using ir::Type;

void begin_loop(Writer& out, Id loop) {
  const Id turns = out[loop].arguments[0];
  for (const Id carry : carries_of(out.program(), loop)) {
    out.allocate(carry);
    out.move(out[carry].type, out.operand(carry), out.operand(out[carry].arguments[0]));
  }
  out.allocate(loop);
  out.move(Type::index, out.operand(loop), "0");
  if (out[turns].type == Type::flag) {
    out.line("@!{} bra.uni end{};", out.operand(turns), loop);
  } else if (!out.is_constant(turns) || out[turns].immediate <= 0) {
    out.line("@{} bra.uni end{};", out.compute(Type::flag, "setp.le.s64", out.operand(turns), 0), loop);
  }
  out.line("loop{}:", loop);
  out.indent();
}

void end_loop(Writer& out, const Node& end) {
  const Id loop = end.arguments[0];
  const std::vector<Id> carries = carries_of(out.program(), loop);
  // Carries change all at once, so a value that a move would overwrite before its use is set aside.
  const auto saved = [&](Id value, Id user) {
    const bool lost = std::ranges::any_of(
        carries, [&](Id other) { return other < user && out.operand(other) == out.operand(value); });
    return lost ? out.copy(out[value].type, out.operand(value)) : out.operand(value);
  };
  std::vector<Operand> next;
  next.reserve(carries.size());
  for (const Id carry : carries) next.push_back(saved(out[carry].arguments[1], carry));
  Operand more = end.arguments[1] != none ? saved(end.arguments[1], out.program().size()) : "";
  for (size_t which = 0; which < carries.size(); ++which) {
    out.move(out[carries[which]].type, out.operand(carries[which]), next[which]);
  }
  out.line("add.s64 {0}, {0}, 1;", out.operand(loop));
  if (more.empty())
    more = out.compute(Type::flag, "setp.lt.s64", out.operand(loop), out.operand(out[loop].arguments[0]));
  out.line("@{} bra.uni loop{};", more, loop);
  out.outdent();
  out.line("end{}:", loop);
}

void begin_if(Writer& out, Id branch) {
  for (const Id merge : merges_of(out.program(), branch)) out.allocate(merge);
  out.line("@!{} bra.uni else{};", out.operand(out[branch].arguments[0]), branch);
  out.indent();
}

void assign_merges(Writer& out, Id part, int side) {
  for (const Id merge : merges_of(out.program(), part)) {
    out.move(out[merge].type, out.operand(merge), out.operand(out[merge].arguments[side]));
  }
}

void begin_else(Writer& out, Id second) {
  assign_merges(out, second, 0);
  out.line("bra.uni end{};", second);
  out.outdent();
  out.line("else{}:", out[second].arguments[0]);
  out.indent();
}

void end_if(Writer& out, Id end) {
  assign_merges(out, end, 1);
  out.outdent();
  out.line("end{}:", out[end].arguments[0]);
}

void emit_node(Writer& out, Id id) {
  const Node& node = out[id];
  out.work_on(id);
  if (is_for_pipelines(node.op)) return emit_pipeline_operation(out, id);
  switch (node.op) {
    case Op::load:
    case Op::load_splat:
    case Op::load_own: return emit_load(out, id);
    case Op::store:
    case Op::store_own: return emit_store(out, node);
    case Op::atomic: return emit_atomic(out, id);
    case Op::prefetch: return emit_prefetch(out, node);
    case Op::print: return emit_print(out, node);
    case Op::comment: return out.line("// {}", ir::as_comment(out.program().texts[node.immediate]));
    case Op::join: return emit_join(out, id);
    case Op::mma: return emit_mma(out, id);
    case Op::block_sync: return emit_block_sync(out);
    case Op::exit: return out.line("ret;");
    case Op::loop: return begin_loop(out, id);
    case Op::end_loop: return end_loop(out, node);
    case Op::if_: return begin_if(out, id);
    case Op::else_: return begin_else(out, id);
    case Op::end_if: return end_if(out, id);
    case Op::order:
    case Op::carry:  // These two are set where their regions open and close.
    case Op::merge: return;
    default: out.words(id) = {ir::is_wide(out.program(), node) ? emit_wide_value(out, node) : emit_value(out, node)};
  }
}

/// The last place that every group passes before it can touch a buffer, or end.
Id before_first_access(const ir::Program& program) {
  Id place = 0;
  int depth = 0;
  for (Id id = 0; id < program.size(); ++id) {
    const Node& node = program[id];
    if (depth == 0 && node.op != Op::result && node.op != Op::merge) place = id;
    const bool accesses = has_address(node.op) || node.op == Op::atomic || moves_box(node.op);
    if ((accesses && node.hint != ir::Hint::shared) || node.op == Op::exit || node.op == Op::print) break;
    if (node.op == Op::loop || node.op == Op::if_) ++depth;
    if (node.op == Op::end_loop || node.op == Op::end_if) --depth;
  }
  return place;
}

std::string signature(const ir::Program& program, const Source& source) {
  std::string list;
  const auto add = [&](const std::string& parameter) {
    list += (list.empty() ? "\n    .param " : ",\n    .param ") + parameter;
  };
  for (const Source::Argument& argument : source.arguments)
    add(fmt::format(".b{} {}", 8 * argument.bytes(), argument.name));
  for (size_t map = 0; map < source.maps.size(); ++map) add(fmt::format(".align 64 .b8 map{}[128]", map));
  std::string text =
      fmt::format(".visible .entry {}({})\n.reqntid {}\n", source.entry, list, source.groups_per_block * warp_lanes);
  if (uses(program, Op::team_registers)) text += fmt::format(".maxnreg {}\n", registers_at_start(source));
  if (program.thread_block.cluster > 1) text += fmt::format(".reqnctapercluster {}\n", program.thread_block.cluster);
  return text;
}

/// The oldest that has the program's instructions, so that old drivers take all that they can.
std::string_view version_for(const ir::Program& program) {
  const auto is_recent = [](const Node& node) {
    if (node.op == Op::mma) return node.storage == f8_e4m3 || node.storage == f8_e5m2;
    return node.op == Op::team_mma && is_integer(node.storage) &&
           node.storage != std::bit_cast<ir::TeamProduct>(node.immediate).b_type;
  };
  return std::ranges::any_of(program.nodes, is_recent) ? "8.4" : "8.0";
}

}  // namespace

std::string emit(const ir::Program& program, const Target& target, const Source& source, Names names) {
  Writer out(program, source, std::move(names));
  out.line("mov.u32 %lane, %laneid;");

  for (size_t map = 0; map < source.maps.size(); ++map) {
    const Operand address = out.compute(Type::index, "mov.b64", fmt::format("map{}", map));
    out.line("prefetch.tensormap [{}];", out.compute(Type::index, "cvta.param.u64", address));
  }
  const std::vector<bool> waits = synchronisation_points(program);
  const Id waits_for_stream = source.starts_early ? before_first_access(program) : none;
  for (Id id = 0; id < program.size(); ++id) {
    if (id == waits_for_stream) {
      out.line("griddepcontrol.wait;");
      out.line("griddepcontrol.launch_dependents;");
    }
    if (waits[id]) out.line("bar.warp.sync -1;");
    emit_node(out, id);
  }
  return fmt::format(".version {}\n.target {}\n.address_size 64\n\n{}{}{{\n{}\n{}  ret;\n}}\n", version_for(program),
                     target.name, out.globals(), signature(program, source), out.registers(), out.string());
}

}  // namespace kiln::codegen::ptx
