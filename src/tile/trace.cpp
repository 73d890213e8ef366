#include "tile/trace.hpp"

#include <algorithm>
#include <atomic>
#include <utility>

#include "core/check.hpp"

namespace kiln::tile {
namespace {

Scope new_scope() {
  static std::atomic<Scope> last = any_scope;
  return last.fetch_add(1, std::memory_order_relaxed) + 1;
}

struct Trace;
thread_local Trace* innermost = nullptr;

struct Trace {
  struct Body {
    Scope scope = new_scope();
    std::optional<Alternatives> alternatives;
  };

  Trace(std::string name, const Target& chip, Signature* declared)
      : builder(std::move(name), chip.lanes),
        target(chip),
        signature(declared),
        outer(std::exchange(innermost, this)) {}
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;
  ~Trace() { innermost = outer; }

  ir::Builder builder;
  const Target& target;
  Signature* signature;
  bool is_users_code = signature != nullptr;
  std::vector<Body> bodies{1};                 // Those that are running, outermost first.
  std::vector<Scope> scopes{bodies[0].scope};  // All that it has had, in order.
  Trace* outer;
};

Trace& current() {
  if (innermost == nullptr) reject("tile operations can be used only inside the body of a kernel");
  return *innermost;
}

/// Runs the innermost body. One that an exception has left is still open, and so is its loop or branch.
void run_to_its_end(const Trace& recording, const std::function<void()>& body) {
  const size_t open = recording.bodies.size();
  if (body) body();
  if (recording.bodies.size() != open) {
    reject("an exception left the body of a loop or a branch, and the kernel went on; let it end the kernel");
  }
}

}  // namespace

ir::Program trace(std::string name, const Target& target, const std::function<void()>& body, Signature* signature) {
  Trace recording(std::move(name), target, signature);
  run_to_its_end(recording, body);
  return std::move(recording.builder).finish();
}

ir::Builder& builder() { return current().builder; }
const Target& target() { return current().target; }
Signature* current_signature() { return current().signature; }

bool is_users_code() { return current().is_users_code; }

Tile run_users_code(const std::function<Tile()>& function) {
  end_statement();
  const bool before = std::exchange(current().is_users_code, true);
  Tile result = function();
  current().is_users_code = before;
  end_statement();
  return result;
}

void perform(ir::Op op, int64_t immediate, ir::Id a, ir::Id b, ir::Id c) {
  builder().add({.op = op, .arguments = {a, b, c}, .immediate = immediate});
}

Scope current_scope() { return current().bodies.back().scope; }
bool is_outermost_scope() { return current().bodies.size() == 1; }

bool is_open(Scope scope) noexcept {
  if (scope == any_scope) return true;
  return innermost != nullptr && std::any_of(innermost->bodies.rbegin(), innermost->bodies.rend(),
                                             [&](const Trace::Body& body) { return body.scope == scope; });
}

void run_in_new_scope(const std::function<void()>& body) {
  Trace& recording = current();
  recording.scopes.push_back(recording.bodies.emplace_back().scope);
  run_to_its_end(recording, body);
  recording.bodies.pop_back();
}

std::optional<Alternatives>& open_alternatives() { return current().bodies.back().alternatives; }

Tile as_expression(const std::function<Tile()>& compute) {
  std::optional<Alternatives> open = std::exchange(open_alternatives(), std::nullopt);
  Tile result = compute();
  open_alternatives() = std::move(open);
  return result;
}

void throw_misuse(Where where, const std::string& message) {
  reject("{}:{}: {}", where.file_name(), where.line(), message);
}

void require_in_scope(Scope scope, std::span<const ir::Id> values, Where where) {
  const ir::Builder& ir = builder();
  if (is_open(scope) && std::ranges::all_of(values, [&](ir::Id value) { return ir.in_scope(value); })) return;
  if (scope == taken_scope || is_open(scope)) {
    misuse(where,
           "this value was made between an if_ and its else_if or else_, whose branch has ended; make it before the "
           "if_, or again");
  }
  if (!std::ranges::binary_search(current().scopes, scope)) misuse(where, "this value belongs to another kernel");
  misuse(where, "this value was made inside a loop or branch that has ended; pass it out through a Var");
}

void require_in_scope(const Index& index, Where where) {
  require_in_scope(index.scope(), {}, where);
  for (const ir::Affine::Term& term : index.form().terms) require_in_scope(any_scope, {&term.value, 1}, where);
}

}  // namespace kiln::tile
