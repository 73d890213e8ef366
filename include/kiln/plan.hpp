#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "kiln/device.hpp"
#include "kiln/tensor.hpp"

#pragma GCC visibility push(default)
namespace kiln {

/// The caller's memory, in which a forward call leaves what its backward call needs.
struct Workspace {
  void* data = nullptr;     ///< A buffer, as the others of a call are.
  int64_t bytes = 0;        ///< At least `Plan::workspace_bytes()`.
  uint64_t filled_for = 0;  ///< The forward call marks it with its problem, and the backward call checks that.
};

/// The buffers of one call: addresses on the CPU, device pointers on CUDA, and `cl_mem` handles on OpenCL. Those that
/// the plan's description does not mention are ignored. One that is written may share no element with another, unless
/// its primitive says that it can run in place.
struct Arguments {
  const void* src = nullptr;
  const void* weights = nullptr;
  const void* bias = nullptr;
  void* dst = nullptr;
  const void* src_scales = nullptr;
  const void* weights_scales = nullptr;
  const void* dst_scales = nullptr;
  const void* src_zero_points = nullptr;
  const void* weights_zero_points = nullptr;
  const void* dst_zero_points = nullptr;
  /// Takes the place of `dst_scales` where the plan computes them.
  void* computed_scales = nullptr;
  /// One s32.
  const void* rounding_seed = nullptr;
  /// An s32 for each expert of a grouped matmul: the running total of their rows.
  const void* group_ends = nullptr;
  void* s8s8_compensation = nullptr;
  void* zero_point_compensation = nullptr;
  /// The second source of a binary operation, and what it selects by.
  const void* src1 = nullptr;
  const void* src1_scales = nullptr;
  const void* condition = nullptr;
  /// A normalisation's statistics. It writes them, unless they are given.
  void* mean = nullptr;
  void* variance = nullptr;
  // For attention.
  const void* query = nullptr;
  const void* key = nullptr;
  const void* value = nullptr;
  const void* mask = nullptr;
  const void* key_lengths = nullptr;
  const void* block_table = nullptr;
  // For the depthwise convolution that follows another.
  const void* depthwise_weights = nullptr;
  const void* depthwise_bias = nullptr;
  const void* depthwise_weights_scales = nullptr;
  const void* depthwise_dst_scales = nullptr;
  // For recurrent layers.
  const void* src_state = nullptr;
  const void* src_cell = nullptr;
  void* dst_state = nullptr;
  void* dst_cell = nullptr;
  const void* state_weights = nullptr;
  const void* peephole_weights = nullptr;
  const void* projection_weights = nullptr;
  const void* attention = nullptr;
  // For backward passes.
  const void* dst_gradient = nullptr;
  void* src_gradient = nullptr;
  void* weights_gradient = nullptr;
  void* bias_gradient = nullptr;
  void* addend_gradient = nullptr;
  void* query_gradient = nullptr;
  void* key_gradient = nullptr;
  void* value_gradient = nullptr;
  void* src_state_gradient = nullptr;
  void* src_cell_gradient = nullptr;
  const void* dst_state_gradient = nullptr;
  const void* dst_cell_gradient = nullptr;
  void* state_weights_gradient = nullptr;
  void* peephole_weights_gradient = nullptr;
  void* projection_weights_gradient = nullptr;
  void* attention_gradient = nullptr;
  Workspace* workspace = nullptr;
  /// One buffer for each source of a sum or a concatenation.
  std::span<const void* const> sources;
  /// One buffer for each tensor that the post-ops name, in their order.
  std::span<const void* const> post_op_inputs;
  /// All the dimensions of a tensor that was described with some `run_time` ones.
  std::span<const int64_t> src_dims;
  std::span<const int64_t> weights_dims;
  /// `Plan::scratch_bytes()` of memory, at any alignment. If null, the calling thread's own is used, or on a GPU the
  /// stream's.
  void* scratch = nullptr;
  /// On a GPU, the `CUstream` or in-order `cl_command_queue` to run on, or null for the device's default stream.
  /// The call returns once the work is queued.
  void* stream = nullptr;
};

enum class Role : uint8_t {
  src,
  weights,
  bias,
  dst,
  src1,
  condition,
  statistics,
  query,
  key,
  value,
  mask,
  depthwise_weights,
  depthwise_bias,
  src_state,
  src_cell,
  dst_state,
  dst_cell,
  state_weights,
  peephole_weights,
  projection_weights,
  attention,
  dst_gradient,
  src_gradient,
  weights_gradient,
  bias_gradient,
  addend_gradient,
  query_gradient,
  key_gradient,
  value_gradient,
  src_state_gradient,
  src_cell_gradient,
  dst_state_gradient,
  dst_cell_gradient,
  state_weights_gradient,
  peephole_weights_gradient,
  projection_weights_gradient,
  attention_gradient,
};
enum class Listing : uint8_t { ir, assembly };

/// A compiled primitive. It is immutable, cheap to copy, and can run from many threads at once.
class Plan {
 public:
  struct State;
  explicit Plan(std::shared_ptr<const State> state) : state_(std::move(state)) {}

  /// Once warm, this allocates nothing, and on the CPU takes no lock.
  void run(const Arguments& arguments) const;

  /// The implementation: "jit:KERNEL:TARGET" or "simple:any".
  const std::string& name() const;
  /// What it took from its options or from the tuning file.
  const Tuning& tuning() const;
  /// A tensor of the description, with `Layout::any()` replaced by Kiln's choice.
  const Tensor& tensor(Role role) const;
  /// The same for entry `index` of `Arguments::post_op_inputs`.
  const Tensor& post_op_input(size_t index) const;
  /// And for entry `index` of `Arguments::sources`.
  const Tensor& source(size_t index) const;
  /// Throws if it grows with a run-time dimension, as it does where a plan computes scales. Then pass the call.
  int64_t scratch_bytes() const;
  int64_t scratch_bytes(const Arguments& arguments) const;
  /// What `Arguments::workspace` must hold; 0 if it has none.
  int64_t workspace_bytes() const;
  /// The plan's kernels as text. `simple:any` has no assembly, and shows its IR for both.
  std::string listing(Listing kind) const;
  /// For Kiln's own use.
  const State& state() const { return *state_; }

 private:
  std::shared_ptr<const State> state_;
};

struct PlanOptions {
  /// The most threads to use; 0 asks the executor. Small problems use fewer.
  int threads = 0;
  /// Gives the same bits for every thread count.
  bool deterministic = false;
  /// `make_plan` passes over the implementations whose name this rejects.
  std::function<bool(std::string_view name)> filter;
  /// Without one, the plan takes what `tuning_file()` has for it, unless it is deterministic.
  std::optional<Tuning> tuning;
};

/// One entry of a primitive's ranked list. Listing it compiles nothing.
class Candidate {
 public:
  Candidate(std::string name, std::string why_not, std::function<void(Plan::State&)> fill)
      : name_(std::move(name)), why_not_(std::move(why_not)), fill_(std::move(fill)) {}

  const std::string& name() const { return name_; }
  bool applies() const { return why_not_.empty(); }
  const std::string& why_not() const { return why_not_; }
  /// Throws, with the reason, unless it applies.
  Plan compile() const;
  // For Kiln's own use: the same, as part of another plan; and a step for it to end with.
  void fill(Plan::State& plan) const { fill_(plan); }
  void then(std::function<void(Plan::State&)> step);

 private:
  std::string name_;
  std::string why_not_;
  std::function<void(Plan::State&)> fill_;
};

/// Compiles the first candidate that applies and passes `options.filter`.
Plan make_plan(std::span<const Candidate> candidates, const PlanOptions& options = {});

/// The best implementation of any primitive, compiled. Each primitive's header declares its `implementations`.
template <class Description>
Plan make_plan(const Description& description, const Device& device, const PlanOptions& options = {}) {
  return make_plan(implementations(description, device, options), options);
}

}  // namespace kiln
#pragma GCC visibility pop
