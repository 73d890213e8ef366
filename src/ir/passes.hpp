#pragma once

#include <span>

#include "ir/program.hpp"

namespace kiln::ir {

/// Keeps the nodes in `order`, in that order, and renumbers their arguments.
void reorder_nodes(Program& program, std::span<const Id> order);

/// Makes the users of a carry that never changes use its first value.
void bypass_constant_carries(Program& program);

/// Drops every node, loop and branch that nothing with an effect depends on.
void remove_dead_code(Program& program);

}  // namespace kiln::ir
