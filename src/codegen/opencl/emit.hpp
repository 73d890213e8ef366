// IR to OpenCL C 1.2, with no extensions. Division and square roots are exact only if it is built with
// -cl-fp32-correctly-rounded-divide-sqrt.
#pragma once

#include <string>

#include "codegen/simt.hpp"

namespace kiln::codegen::opencl {

/// `source` is complete but for its text, and its arguments' names came from `names`.
std::string emit(const ir::Program& program, const Source& source, Names names);

}  // namespace kiln::codegen::opencl
