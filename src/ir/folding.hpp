#pragma once

#include <variant>

#include "ir/program.hpp"

namespace kiln::ir {

/// Simplifies a pure node that is about to join `program`: to a value that exists, or to the node to add instead.
/// No rule changes a result, but for a NaN's payload and which zero is the min or max of two zeros.
std::variant<Id, Node> fold(const Program& program, Node node);

}  // namespace kiln::ir
