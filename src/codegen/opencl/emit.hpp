// IR to OpenCL C 1.2, with no extensions. Division and square roots are exact only if it is built with
// -cl-fp32-correctly-rounded-divide-sqrt.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "codegen/source.hpp"

namespace kiln::codegen::opencl {

std::string emit(const ir::Program& program, std::string_view entry, std::span<const Source::Argument> arguments);

}  // namespace kiln::codegen::opencl
