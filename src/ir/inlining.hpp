#pragma once

#include <functional>

#include "ir/builder.hpp"

namespace kiln::ir {

/// Adds a whole program, which must not exit early, at the builder's place. The new program gets its thread block.
/// `bind` is asked about each node that has no argument, and gives the value that replaces it, or `none`.
void inline_program(Builder& builder, const Program& program, const std::function<Id(const Node&)>& bind = {});

}  // namespace kiln::ir
