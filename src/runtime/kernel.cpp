#include "kiln/tile/kernel.hpp"

#include <algorithm>
#include <atomic>

#include "core/arithmetic.hpp"
#include "core/check.hpp"
#include "core/tensor_size.hpp"
#include "core/thread_scratch.hpp"
#include "kiln/executor.hpp"
#include "runtime/compiled_kernel.hpp"
#include "runtime/float_environment.hpp"
#include "runtime/host.hpp"
#include "runtime/kernel_arguments.hpp"

namespace kiln::tile {
namespace {

/// One launch on the CPU. Threads take runs of groups as they become free.
class KernelJob {
 public:
  KernelJob(const CompiledKernel& kernel, std::span<const int64_t> parameters, int64_t groups, int64_t workspace_bytes)
      : kernel_(kernel),
        parameters_(parameters),
        groups_(groups),
        threads_(threads_worth_waking()),
        memory_offset_(round_up(static_cast<int64_t>(parameters.size_bytes()), alignment)),
        workspace_offset_(memory_offset_ + round_up(kernel.memory_bytes(), alignment)),
        stride_(workspace_offset_ + round_up(workspace_bytes, alignment)),
        scratch_(threads_ * stride_ + alignment) {}

  void run() {
    if (threads_ == 1) return run(0);
    current_executor().run(threads_, [](void* job, int thread) { static_cast<KernelJob*>(job)->run(thread); }, this);
  }

 private:
  static constexpr int64_t alignment = 128;

  /// Waking a thread costs about as much as this many nodes. A loop may do any amount of work.
  int threads_worth_waking() const {
    constexpr int64_t nodes_per_thread = 10000;
    const ir::Program& program = kernel_.program();
    const int64_t groups_per_thread =
        uses(program, ir::Op::loop) ? 1 : kiln::ceil_div(nodes_per_thread, program.size() + 1);
    return static_cast<int>(
        std::clamp<int64_t>(groups_ / groups_per_thread, 1, std::max(1, current_executor().threads())));
  }

  /// A thread's scratch memory is its own copy of the parameters, the kernel's memory, then the workspace.
  void run(int thread) {
    const DefaultFloatEnvironment environment;
    auto* const own =
        std::bit_cast<std::byte*>(round_up(std::bit_cast<int64_t>(scratch_.data()), alignment) + thread * stride_);
    auto* const parameters = reinterpret_cast<int64_t*>(own);
    std::ranges::copy(parameters_, parameters);
    const int64_t* const grid = parameters + Signature::grid_slot;
    int64_t* const at = parameters + Signature::position_slot;
    const int64_t length = kiln::ceil_div(groups_, int64_t{8} * threads_);
    for (int64_t piece = taken_++; piece < kiln::ceil_div(groups_, length); piece = taken_++) {
      const int64_t first = piece * length;
      std::ranges::copy(std::array{first % grid[0], first / grid[0] % grid[1], first / grid[0] / grid[1]}, at);
      for (int64_t left = std::min(length, groups_ - first); left > 0; --left) {
        kernel_.run({.parameters = parameters, .workspace = own + workspace_offset_}, own + memory_offset_);
        for (int axis = 0; axis < 3 && ++at[axis] == grid[axis]; ++axis) at[axis] = 0;
      }
    }
  }

  const CompiledKernel& kernel_;
  std::span<const int64_t> parameters_;
  int64_t groups_;
  int threads_;
  int64_t memory_offset_, workspace_offset_, stride_;
  ThreadScratch scratch_;
  std::atomic<int64_t> taken_ = 0;
};

}  // namespace

struct Kernel::State {
  Signature signature;
  std::shared_ptr<const CompiledKernel> compiled;
};

Kernel::Kernel(std::string name, const Device& device, const std::function<void()>& body) {
  const DefaultFloatEnvironment environment;  // Constants are computed and folded while tracing.
  const Target& target = device.driver() != nullptr ? target_of_gpu(device) : host_targets_from(device.isa()).front();
  auto state = std::make_shared<State>();
  state->compiled = cached_kernel(trace_kernel(std::move(name), target, body, state->signature), target, device);
  state_ = std::move(state);
}

void Kernel::launch(Grid grid, const std::vector<Argument>& arguments) const {
  launch(grid, arguments, Stream(state_->compiled->device(), nullptr));
}

void Kernel::launch(Grid grid, const std::vector<Argument>& arguments, const Stream& stream) const {
  const CompiledKernel& kernel = *state_->compiled;
  const std::string& name = kernel.program().name;
  const Blocks counts{grid.x, grid.y, grid.z};
  const std::optional<int64_t> groups = std::ranges::min(counts) >= 0 ? checked_elements(counts) : std::nullopt;
  if (!groups)
    reject("{}: the grid is {}; each count must be 0 or more, and their product below 2^63", name, to_string(counts));
  if (stream.device().driver() != kernel.device().driver()) {
    reject("{}: the stream is on {} ({}), but the kernel is for {} ({})", name, stream.device().name(),
           stream.device().isa(), kernel.device().name(), kernel.device().isa());
  }
  std::vector<int64_t> parameters = bind_arguments(name, state_->signature, kernel.device(), arguments);
  if (*groups == 0) return;
  if (kernel.device().driver() != nullptr) return kernel.launch_blocks(parameters.data(), counts, stream.handle());
  std::ranges::copy(counts, parameters.begin() + Signature::grid_slot);
  KernelJob(kernel, parameters, *groups, state_->signature.group_bytes).run();
}

std::string Kernel::listing(Listing kind) const { return state_->compiled->listing(kind); }

KernelSource source_of(std::string name, std::string_view target, const std::function<void()>& body) {
  const DefaultFloatEnvironment environment;
  const auto found = std::ranges::find(gpu_targets(), target, &Target::name);
  if (found == gpu_targets().end()) {
    reject("source_of: '{}' is not a target with source; those are opencl, sm_80 and sm_90a", target);
  }
  const Target& chip = *found;
  Signature signature;
  codegen::Source source = codegen::emit_source(trace_kernel(std::move(name), chip, body, signature), chip);
  KernelSource result{.text = std::move(source.text),
                      .entry = std::move(source.entry),
                      .threads_per_group = source.groups_per_block * chip.lanes,
                      .dynamic_shared_bytes = chip.back_end == BackEnd::ptx ? source.shared_bytes : 0};
  for (const codegen::Source::Argument& argument : source.arguments) {
    const Signature::Slot& slot = signature.slot(argument.slot);
    result.parameters.push_back({slot.kind, signature.declarations[slot.declaration].name, slot.axis});
  }
  return result;
}

}  // namespace kiln::tile
