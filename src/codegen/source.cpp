#include "codegen/source.hpp"

#include <map>

#include "codegen/opencl/emit.hpp"
#include "codegen/ptx/emit.hpp"
#include "codegen/simt.hpp"
#include "core/check.hpp"

namespace kiln::codegen {
namespace {

using ir::Op;

/// The prefix keeps it clear of keywords, built-ins and the emitters' own names.
std::string entry_for(std::string_view name) {
  constexpr size_t longest = 56;  // Some drivers name a file after the kernel.
  std::string entry = "kiln_";
  for (const char letter : name.substr(0, longest)) {
    const bool is_plain =
        (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z') || (letter >= '0' && letter <= '9');
    entry += is_plain ? letter : '_';
  }
  return entry;
}

std::vector<Source::Argument> arguments_of(const ir::Program& program) {
  std::map<int, bool> slots;
  for (const ir::Node& node : program.nodes) {
    if (node.op != Op::buffer && node.op != Op::parameter) continue;
    const auto [slot, is_buffer] = argument_read_by(node);
    if (slots.emplace(slot, is_buffer).first->second != is_buffer) {
      reject("kernel {} reads slot {} both as a buffer and as a number; on a GPU it must be one or the other",
             program.name, slot);
    }
  }
  std::vector<Source::Argument> arguments;
  arguments.reserve(slots.size());
  for (const auto& [slot, is_buffer] : slots) arguments.push_back({.slot = slot, .is_buffer = is_buffer});
  return arguments;
}

void check_operations(const ir::Program& program, const Target& target) {
  for (const ir::Node& node : program.nodes) {
    if (node.op == Op::workspace) {
      fail(Error::Kind::unimplemented, "kernel {} uses a workspace, which target {} lacks; pass it a buffer instead",
           program.name, target.name);
    }
    if (node.op == Op::mma && target.back_end != BackEnd::ptx) {
      fail(Error::Kind::unimplemented, "kernel {} uses mma, but target {} has no tensor cores; use fma instead",
           program.name, target.name);
    }
    if (is_for_pipelines(node.op) && !target.has_pipeline) {
      fail(Error::Kind::unimplemented, "kernel {} uses {}, but target {} has no pipeline", program.name,
           info(node.op).name, target.name);
    }
    expect(node.op != Op::to_bf16 || target.packs_bf16, "to_bf16 is used only where the target has it");
    expect(node.op != Op::mma || node.storage == f16 || node.storage == bf16, "mma multiplies f16 or bf16");
    expect(node.op != Op::store || node.storage != bf16 || program[node.arguments[2]].type != ir::Type::f32,
           "no GPU target stores f32 as bf16");
  }
}

}  // namespace

Source emit_source(const ir::Program& program, const Target& target) {
  if (!target.is_gpu()) reject("target {} is not a GPU, so its kernels have no source", target.name);
  expect(program.lanes == warp_lanes, "a program for a GPU has a lane for each thread of a warp");
  check_operations(program, target);
  Source source{.entry = entry_for(program.name), .arguments = arguments_of(program)};
  if (target.back_end == BackEnd::ptx) {
    source.groups_per_block = ptx::warps_per_block(program);
    source.shared_bytes = program.thread_block.shared_bytes;
    source.maps = program.thread_block.maps;
    source.text = ptx::emit(program, target, source.entry, source.arguments);
  } else {
    source.text = opencl::emit(program, source.entry, source.arguments);
  }
  return source;
}

}  // namespace kiln::codegen
