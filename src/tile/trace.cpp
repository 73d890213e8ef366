#include "tile/trace.hpp"

#include <utility>

#include "core/check.hpp"

namespace kiln::tile {
namespace {

struct Trace;
thread_local Trace* innermost = nullptr;

struct Trace {
  Trace(std::string name, const Target& chip)
      : builder(std::move(name), chip.lanes), target(chip), outer(std::exchange(innermost, this)) {}
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;
  ~Trace() { innermost = outer; }

  ir::Builder builder;
  const Target& target;
  Trace* outer;
};

Trace& current() {
  if (innermost == nullptr) reject("tile operations can be used only inside the body of a kernel");
  return *innermost;
}

}  // namespace

ir::Program trace(std::string name, const Target& target, const std::function<void()>& body) {
  Trace recording(std::move(name), target);
  body();
  return std::move(recording.builder).finish();
}

ir::Builder& builder() { return current().builder; }
const Target& target() { return current().target; }

void throw_misuse(Where where, const std::string& message) {
  reject("{}:{}: {}", where.file_name(), where.line(), message);
}

void require_in_scope(ir::Id value, Where where) {
  if (!builder().in_scope(value)) {
    misuse(where, "this value was made inside a loop or branch that has ended; pass it out through a Var");
  }
}

}  // namespace kiln::tile
