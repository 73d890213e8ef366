#pragma once

#include "ir/program.hpp"

namespace kiln::ir {

/// Throws an internal error, naming the node, unless types agree, regions nest, and each value is used in its scope.
void verify(const Program& program);

}  // namespace kiln::ir
