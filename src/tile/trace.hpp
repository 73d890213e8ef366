// A tile program is ordinary C++ that runs once, while a trace records the IR that its operations stand for.
#pragma once

#include <fmt/core.h>

#include <functional>
#include <optional>
#include <string>

#include "core/target.hpp"
#include "ir/builder.hpp"
#include "kiln/tile/tile.hpp"

namespace kiln::tile {

struct Signature;

/// Runs `body` and returns what it recorded. Traces belong to their thread, and may nest. A user's kernel has a
/// signature, which its declarations fill in; a primitive's numbers its own slots.
ir::Program trace(std::string name, const Target& target, const std::function<void()>& body,
                  Signature* signature = nullptr);

// The innermost trace's. They throw outside one.
ir::Builder& builder();
const Target& target();
/// Null in a primitive.
Signature* current_signature();

/// Whether this is a user's kernel or post-op. Kiln's own code keeps promises that those need not.
bool is_users_code();
/// Runs a user's function inside a primitive, where it cannot continue the primitive's branches, nor they its.
Tile run_users_code(const std::function<Tile()>& function);

/// Adds a node that has no value.
void perform(ir::Op op, int64_t immediate = 0, ir::Id a = ir::none, ir::Id b = ir::none, ir::Id c = ir::none);

/// The scope of what an `else_if` or an `else_` has taken into its branch. It is never open.
inline constexpr Scope taken_scope = ~Scope{0};
/// Stands for a result of operands whose scope has ended. Whatever uses it throws.
inline Index unusable_index(Scope scope) { return {{.terms = {{ir::none, 1}}}, scope}; }

Scope current_scope();
bool is_outermost_scope();
/// False for the scopes of other traces, too.
bool is_open(Scope scope) noexcept;
void run_in_new_scope(const std::function<void()>& body);

/// The `if_` and `else_if` statements that an `else_` would continue.
struct Alternatives {
  std::vector<ir::Builder::EndedBranch> branches;  ///< Outermost first.
  bool is_decided = false;                         ///< One of the conditions is known to hold.
};
/// Those that the current scope ends with, if any.
std::optional<Alternatives>& open_alternatives();
/// For each statement with an effect, after which an `else_` has no `if_`.
inline void end_statement() { open_alternatives().reset(); }

/// For an operation that has statements inside, but is none to its user: it may come before an `else_if`.
Tile as_expression(const std::function<Tile()>& compute);

[[noreturn]] void throw_misuse(Where where, const std::string& message);

/// Rejects a tile program, naming the line that is at fault.
template <class... Values>
[[noreturn]] void misuse(Where where, fmt::format_string<Values...> format, Values&&... values) {
  throw_misuse(where, fmt::vformat(format, fmt::make_format_args(values...)));
}

// These reject a value whose kernel, loop or branch has ended.
void require_in_scope(Scope scope, std::span<const ir::Id> values, Where where);
inline void require_in_scope(const Tile& tile, Where where) { require_in_scope(tile.scope(), tile.values(), where); }
void require_in_scope(const Index& index, Where where);

/// The operand of `operation`, which must be a tile of that type in scope, or a number.
Tile tile_of(std::string_view operation, Type type, const Operand& operand);
/// The same, for an operation that takes both kinds of float.
Tile floats_of(std::string_view operation, const Operand& a);

/// One value, as a tile with no axes.
inline Tile as_tile(ir::Id value) { return {{}, {value}}; }

}  // namespace kiln::tile
