// A tile program is ordinary C++ that runs once, while a trace records the IR that its operations stand for.
#pragma once

#include <fmt/core.h>

#include <functional>
#include <source_location>
#include <string>

#include "core/target.hpp"
#include "ir/builder.hpp"

namespace kiln::tile {

using Where = std::source_location;

/// Runs `body` and returns what it recorded. Traces belong to their thread, and may nest.
ir::Program trace(std::string name, const Target& target, const std::function<void()>& body);

// The innermost trace's. Both throw outside one.
ir::Builder& builder();
const Target& target();

[[noreturn]] void throw_misuse(Where where, const std::string& message);

/// Rejects a tile program, naming the line that is at fault.
template <class... Values>
[[noreturn]] void misuse(Where where, fmt::format_string<Values...> format, Values&&... values) {
  throw_misuse(where, fmt::vformat(format, fmt::make_format_args(values...)));
}

/// Rejects a value whose loop or branch has ended.
void require_in_scope(ir::Id value, Where where);

}  // namespace kiln::tile
