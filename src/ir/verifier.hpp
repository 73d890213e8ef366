#pragma once

#include "ir/program.hpp"

namespace kiln::ir {

/// Throws an internal error, naming the node, unless types agree, regions nest, and each value is used in its scope.
void verify(const Program& program);

/// Throws if the program has an operation that only GPUs run. `runner` names what was to run it.
void reject_gpu_operations(const Program& program, std::string_view runner);

}  // namespace kiln::ir
