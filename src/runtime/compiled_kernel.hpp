#pragma once

#include <memory>
#include <optional>
#include <string>

#include "codegen/compile.hpp"
#include "core/target.hpp"
#include "ir/interpreter.hpp"
#include "kiln/plan.hpp"
#include "runtime/executable_memory.hpp"
#include "runtime/gpu.hpp"

namespace kiln {

/// A program that is ready to run: as machine code, on a GPU, or in the interpreter if its target has no back end
/// or it prints. For a CPU that is not present it is compiled, for its spills and its listing, and then interpreted.
/// So it is if the process has lost the right to map executable memory since its device was made.
class CompiledKernel {
 public:
  CompiledKernel(ir::Program program, const Target& target, const Device& device = Device::cpu());
  CompiledKernel(const CompiledKernel&) = delete;
  CompiledKernel& operator=(const CompiledKernel&) = delete;

  /// The interpreter's memory for one call; machine code needs none.
  int64_t memory_bytes() const { return interpreter_ ? interpreter_->memory_bytes() : 0; }

  /// On the CPU. `memory` is as for `ir::Interpreter::run`.
  void run(const ir::Invocation& call, void* memory = nullptr) const {
    if (entry_ != nullptr) {
      drop_fetched_instructions();
      entry_(call.parameters, call.group, call.groups, call.workspace);
    } else {
      interpreter_->run(call, memory);  // NOLINT(bugprone-unchecked-optional-access)
    }
  }

  /// On a GPU: queues `groups` groups, rounded up to whole blocks and cut down to the largest grid. A buffer's slot
  /// holds its device pointer or `cl_mem`.
  void launch(const int64_t* parameters, int64_t groups, void* stream) const;
  /// The same with exactly these blocks, or an error.
  void launch_blocks(const int64_t* parameters, const Blocks& blocks, void* stream) const;

  const Device& device() const { return device_; }
  const ir::Program& program() const { return program_; }
  const Target& target() const { return target_; }
  const codegen::Spills& spills() const { return spills_; }
  /// Whether it is interpreted only because executable memory was refused.
  bool was_refused() const { return was_refused_; }
  /// The memory that it holds.
  int64_t bytes() const;
  std::string listing(Listing kind) const;

 private:
  using Entry = void (*)(const int64_t* parameters, int64_t group, int64_t groups, void* workspace);

  bool has_machine_code() const;

  Entry entry_ = nullptr;
  bool was_refused_ = false;
  ir::Program program_;
  Target target_;
  Device device_;
  codegen::Spills spills_;
  std::optional<ExecutableMemory> code_;
  std::optional<ir::Interpreter> interpreter_;
  codegen::Source source_;
  std::unique_ptr<GpuKernel> on_gpu_;
};

/// The kernel for this program, target and device: from the cache, or compiled and added to it.
std::shared_ptr<const CompiledKernel> cached_kernel(ir::Program program, const Target& target,
                                                    const Device& device = Device::cpu());

}  // namespace kiln
