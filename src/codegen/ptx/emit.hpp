// IR to PTX, nearly node for node: the driver's assembler allocates registers and schedules.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "codegen/source.hpp"

namespace kiln::codegen::ptx {

/// Unless the program says, one for each scheduler of a multiprocessor. Blocks of a single warp would run out before
/// its warps did.
inline int warps_per_block(const ir::Program& program) {
  return program.thread_block.groups > 0 ? program.thread_block.groups : 4;
}

std::string emit(const ir::Program& program, const Target& target, std::string_view entry,
                 std::span<const Source::Argument> arguments);

}  // namespace kiln::codegen::ptx
