#include "codegen/source.hpp"

#include <algorithm>
#include <map>

#include "codegen/opencl/emit.hpp"
#include "codegen/ptx/emit.hpp"
#include "codegen/simt.hpp"
#include "core/check.hpp"

namespace kiln::codegen {
namespace {

using ir::Op;

using ArgumentKind = Source::Argument::Kind;

std::optional<ArgumentKind> argument_read_by(const ir::Node& node) {
  switch (node.op) {
    case Op::buffer: return ArgumentKind::buffer;
    case Op::parameter:
      if (node.type == ir::Type::f64) return ArgumentKind::f64;
      return node.type == ir::Type::f32   ? ArgumentKind::f32
             : node.type == ir::Type::s32 ? ArgumentKind::s32
                                          : ArgumentKind::index;
    case Op::load_texel: return ArgumentKind::image_to_read;
    case Op::store_texel: return ArgumentKind::image_to_write;
    default: return std::nullopt;
  }
}

std::vector<Source::Argument> arguments_of(const ir::Program& program, Names& names) {
  std::map<int, ArgumentKind> slots;
  for (const ir::Node& node : program.nodes) {
    const std::optional<ArgumentKind> kind = argument_read_by(node);
    if (kind && slots.emplace(node.immediate, *kind).first->second != kind) {
      reject("kernel {} reads slot {} as two kinds of argument; on a GPU it must be one or the other", program.name,
             node.immediate);
    }
  }
  std::vector<Source::Argument> arguments;
  arguments.reserve(slots.size());
  for (const auto& [slot, kind] : slots) {
    const auto given = program.slot_names.find(slot);
    arguments.push_back({slot, kind,
                         given != program.slot_names.end()
                             ? names.unique(given->second)
                             : fmt::format("{}{}", kind == ArgumentKind::buffer ? "buffer" : "parameter", slot)});
  }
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
    expect(node.op != Op::compare_exchange, "a GPU uses its own atomic operations");
    expect((node.op != Op::load_texel && node.op != Op::store_texel) || target.has_images, "only OpenCL has images");
    expect(node.op != Op::exp2 || target.has_exp2, "exp2 is used only where the target has it");
    expect(node.op != Op::to_bf16 || target.packs_bf16, "to_bf16 is used only where the target has it");
    expect((node.op != Op::fma_halves && node.op != Op::pack_f16) || target.back_end == BackEnd::ptx,
           "only CUDA has fma_halves and pack_f16");
    expect(node.op != Op::mma || std::ranges::any_of(target.dots,
                                                     [&](const DotInstruction& dot) {
                                                       return dot.a == node.storage &&
                                                              dot.b == static_cast<DataType>(node.immediate);
                                                     }),
           "mma multiplies types that the target lists");
    expect(node.op != Op::store || node.storage != bf16 || program[node.arguments[2]].type != ir::Type::f32,
           "no GPU target stores f32 as bf16");
  }
}

}  // namespace

Source emit_source(const ir::Program& program, const Target& target) {
  if (!target.is_gpu()) reject("target {} is not a GPU, so its kernels have no source", target.name);
  expect(program.lanes == warp_lanes, "a program for a GPU has a lane for each thread of a warp");
  check_operations(program, target);
  Names names;
  // The prefix keeps it clear of keywords and built-ins.
  Source source{.entry = "kiln_" + as_identifier(program.name),
                .arguments = arguments_of(program, names),
                .shared_bytes = program.thread_block.shared_bytes,
                .maps = program.thread_block.maps,
                .starts_early = target.has_pipeline,
                .needs_f64 = std::ranges::count(program.nodes, ir::Type::f64, &ir::Node::type) > 0};
  // Unless the program says, CUDA gets a warp for each scheduler: blocks of one would run out before its warps did.
  source.groups_per_block = program.thread_block.groups > 0   ? program.thread_block.groups
                            : target.back_end == BackEnd::ptx ? 4
                                                              : 1;
  source.text = target.back_end == BackEnd::ptx ? ptx::emit(program, target, source, std::move(names))
                                                : opencl::emit(program, source, std::move(names));
  return source;
}

}  // namespace kiln::codegen
