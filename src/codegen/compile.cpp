#include "codegen/compile.hpp"

#include "codegen/a64/back_end.hpp"
#include "codegen/allocator.hpp"
#include "codegen/x64/back_end.hpp"
#include "core/check.hpp"
#include "ir/verifier.hpp"

namespace kiln::codegen {
namespace {

AllocatedCode lower(const ir::Program& program, const Target& target) {
  if (target.is_gpu()) reject("target {} has no machine code; its driver compiles source", target.name);
  if (target.back_end == BackEnd::interpreter) reject("target {} has no machine code; it is interpreted", target.name);
  expect(program.lanes == target.lanes, "a program is compiled for the vector width that it was built for");
  ir::reject_gpu_operations(program, target.name);
  if (target.back_end == BackEnd::x64)
    return allocate(x64::select_instructions(program, target), x64::registers(target));
  AllocatedCode code = allocate(a64::select_instructions(program, target), a64::registers(target));
  a64::combine_accesses(code);
  return code;
}

}  // namespace

Binary compile(const ir::Program& program, const Target& target) {
  const AllocatedCode code = lower(program, target);
  return target.back_end == BackEnd::x64 ? x64::encode(code) : a64::encode(code, target);
}

std::string listing(const ir::Program& program, const Target& target) {
  const AllocatedCode code = lower(program, target);
  return fmt::format("; kernel {} for {}: {} spills, {} of them hot\n{}", ir::as_comment(program.name), target.name,
                     code.spills.total, code.spills.hot,
                     target.back_end == BackEnd::x64 ? x64::print(code) : a64::print(code, target));
}

}  // namespace kiln::codegen
