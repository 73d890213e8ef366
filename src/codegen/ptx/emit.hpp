// IR to PTX, nearly node for node: the driver's assembler allocates registers and schedules.
#pragma once

#include <string>

#include "codegen/simt.hpp"

namespace kiln::codegen::ptx {

/// `source` is complete but for its text, and its arguments' names came from `names`.
std::string emit(const ir::Program& program, const Target& target, const Source& source, Names names);

}  // namespace kiln::codegen::ptx
