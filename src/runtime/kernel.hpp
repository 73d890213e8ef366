#pragma once

#include <memory>
#include <optional>
#include <string>

#include "codegen/compile.hpp"
#include "core/target.hpp"
#include "ir/interpreter.hpp"
#include "kiln/plan.hpp"
#include "runtime/executable_memory.hpp"

namespace kiln {

/// A program that is ready to run: as machine code, or in the interpreter if its target has no back end.
class Kernel {
 public:
  Kernel(ir::Program program, const Target& target);
  Kernel(const Kernel&) = delete;
  Kernel& operator=(const Kernel&) = delete;

  /// The interpreter's memory for one call; machine code needs none.
  int64_t memory_bytes() const { return interpreter_ ? interpreter_->memory_bytes() : 0; }

  /// `memory` is as for `ir::Interpreter::run`.
  void run(const ir::Invocation& call, void* memory = nullptr) const {
    if (entry_ != nullptr) {
      entry_(call.parameters, call.group, call.groups, call.workspace);
    } else {
      interpreter_->run(call, memory);  // NOLINT(bugprone-unchecked-optional-access)
    }
  }

  const ir::Program& program() const { return program_; }
  const Target& target() const { return target_; }
  const codegen::Spills& spills() const { return spills_; }
  /// The memory that it holds.
  int64_t bytes() const;
  std::string listing(Listing kind) const;

 private:
  using Entry = void (*)(const int64_t* parameters, int64_t group, int64_t groups, void* workspace);

  Entry entry_ = nullptr;
  ir::Program program_;
  Target target_;
  codegen::Spills spills_;
  std::optional<ExecutableMemory> code_;
  std::optional<ir::Interpreter> interpreter_;
};

/// The kernel for this program and target: from the cache, or compiled and added to it.
std::shared_ptr<const Kernel> cached_kernel(ir::Program program, const Target& target);

}  // namespace kiln
