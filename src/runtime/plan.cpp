#include "kiln/plan.hpp"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstddef>
#include <cstring>

#include "core/arithmetic.hpp"
#include "core/check.hpp"
#include "core/thread_scratch.hpp"
#include "kiln/executor.hpp"
#include "runtime/float_environment.hpp"
#include "runtime/plan_state.hpp"

namespace kiln {
namespace {

struct BufferField {
  std::string_view name;
  size_t offset;  // In `Arguments`.
};

/// By slot.
constexpr std::array<BufferField, slot::shared_scratch> buffer_fields{{
    {"src", offsetof(Arguments, src)},
    {"weights", offsetof(Arguments, weights)},
    {"bias", offsetof(Arguments, bias)},
    {"dst", offsetof(Arguments, dst)},
    {"src_scales", offsetof(Arguments, src_scales)},
    {"weights_scales", offsetof(Arguments, weights_scales)},
    {"dst_scales", offsetof(Arguments, dst_scales)},
    {"src_zero_points", offsetof(Arguments, src_zero_points)},
    {"weights_zero_points", offsetof(Arguments, weights_zero_points)},
    {"dst_zero_points", offsetof(Arguments, dst_zero_points)},
    {"computed_scales", offsetof(Arguments, computed_scales)},
    {"rounding_seed", offsetof(Arguments, rounding_seed)},
    {"group_ends", offsetof(Arguments, group_ends)},
    {"s8s8_compensation", offsetof(Arguments, s8s8_compensation)},
    {"zero_point_compensation", offsetof(Arguments, zero_point_compensation)},
    {"src1", offsetof(Arguments, src1)},
    {"src1_scales", offsetof(Arguments, src1_scales)},
    {"condition", offsetof(Arguments, condition)},
    {"mean", offsetof(Arguments, mean)},
    {"variance", offsetof(Arguments, variance)},
    {"query", offsetof(Arguments, query)},
    {"key", offsetof(Arguments, key)},
    {"value", offsetof(Arguments, value)},
    {"mask", offsetof(Arguments, mask)},
    {"key_lengths", offsetof(Arguments, key_lengths)},
    {"block_table", offsetof(Arguments, block_table)},
    {"depthwise_weights", offsetof(Arguments, depthwise_weights)},
    {"depthwise_bias", offsetof(Arguments, depthwise_bias)},
    {"depthwise_weights_scales", offsetof(Arguments, depthwise_weights_scales)},
    {"depthwise_dst_scales", offsetof(Arguments, depthwise_dst_scales)},
}};
constexpr std::array role_names{"src",       "weights",           "bias",          "dst", "src1",
                                "condition", "statistics",        "query",         "key", "value",
                                "mask",      "depthwise_weights", "depthwise_bias"};

int64_t address_of(const void* pointer) { return std::bit_cast<int64_t>(pointer); }

/// An empty tensor needs no buffer.
void bind_list(const Plan::State& plan, std::string_view name, std::span<const Tensor> tensors,
               std::span<const void* const> buffers, int first_slot, Parameters& parameters) {
  if (buffers.size() != tensors.size()) {
    reject("{}: {} has {} buffers, but the description names {} tensors", plan.operation, name, buffers.size(),
           tensors.size());
  }
  for (size_t which = 0; which < tensors.size(); ++which) {
    parameters[first_slot + which] = address_of(buffers[which]);
    if (buffers[which] == nullptr && std::ranges::count(tensors[which].dims, 0) == 0)
      reject("{}: {}[{}] is null", plan.operation, name, which);
  }
}

void bind_buffers(const Plan::State& plan, const Arguments& call, uint32_t unread, Parameters& parameters) {
  for (uint32_t rest = plan.buffers; rest != 0; rest &= rest - 1) {
    const int which = std::countr_zero(rest);
    const auto& [name, offset] = buffer_fields[which];
    std::memcpy(&parameters[which], std::bit_cast<const char*>(&call) + offset, sizeof(void*));
    if (parameters[which] == 0 && ((unread >> which) & 1) == 0)
      reject("{}: the argument {} is null; the plan needs that buffer", plan.operation, name);
  }
  if (!plan.post_op_inputs.empty())
    bind_list(plan, "post_op_inputs", plan.post_op_inputs, call.post_op_inputs, slot::first_post_op_input, parameters);
  if (!plan.sources.empty()) bind_list(plan, "sources", plan.sources, call.sources, slot::first_source, parameters);
}

/// Choosing the threads for run-time dimensions takes some floating-point arithmetic.
Workload bind_dims(const Plan::State& plan, const Arguments& call, Parameters& parameters) {
  const DefaultFloatEnvironment environment;
  return plan.bind_dims(call, parameters);
}

/// One launch of one call. Each thread's scratch memory is a count of its groups that have begun, the kernel's
/// own memory, then the workspace.
struct Job {
  const Launch& launch;
  const int64_t* parameters;
  int threads;
  int64_t scratch;
  int64_t scratch_stride;

  int& begun(int thread) const { return *std::bit_cast<int*>(scratch + thread * scratch_stride); }

  void run(int thread) const {
    const DefaultFloatEnvironment environment;
    const int64_t memory = scratch + thread * scratch_stride + scratch_alignment;
    const int64_t workspace = memory + round_up(launch.kernel->memory_bytes(), scratch_alignment);
    const auto run_group = [&](int64_t group, int64_t groups) {
      launch.kernel->run({parameters, group, groups, std::bit_cast<void*>(workspace)}, std::bit_cast<void*>(memory));
    };
    const int64_t each = launch.groups_per_thread;
    if (each == 1 || threads == 1) return run_group(thread, threads);
    for (int turn = 0; turn < threads; ++turn) {
      const int owner = (thread + turn) % threads;
      const std::atomic_ref counter(begun(owner));
      while (counter.load(std::memory_order_relaxed) < each) {
        const int next = counter.fetch_add(1, std::memory_order_relaxed);
        if (next < each) run_group(owner * each + next, threads * each);
      }
    }
  }

  void run() {
    if (threads == 1) return run(0);
    for (int thread = 0; thread < threads && launch.groups_per_thread > 1; ++thread) begun(thread) = 0;
    current_executor().run(threads, [](void* job, int thread) { static_cast<Job*>(job)->run(thread); }, this);
  }
};

int64_t bytes_per_thread(const Plan::State& plan) {
  int64_t most = 0;
  for (const Launch& launch : plan.launches) {
    const int64_t bytes =
        round_up(launch.kernel->memory_bytes(), scratch_alignment) + round_up(plan.workspace_bytes, scratch_alignment);
    if (bytes > 0 || launch.groups_per_thread > 1) most = std::max(most, scratch_alignment + bytes);
  }
  return most;
}

/// Lays the temporaries out from `start`, and writes their offsets to their slots. Returns where they end.
[[gnu::noinline]] int64_t lay_out_temporaries(const Plan::State& plan, int64_t start, Parameters& parameters) {
  // With this bound, no sum of sizes overflows.
  constexpr int64_t most = int64_t{1} << 56;
  int slot = slot::first_temporary;
  for (const ir::Product& temporary : plan.temporaries) {
    int64_t bytes = temporary.factor;
    for (const int dim : temporary.slots) {
      if (__builtin_mul_overflow(bytes, parameters[dim], &bytes) || bytes > most) bytes = most;
    }
    if (bytes >= most) reject("{}: at these dimensions, scratch memory would be over 2^56 bytes", plan.operation);
    parameters[slot++] = start;
    // On a GPU, even an empty one must be in a buffer.
    start += round_up(std::max<int64_t>(bytes, 1), scratch_alignment);
  }
  return start;
}

/// The scratch memory that the launches of a call share.
int64_t lay_out_shared(const Plan::State& plan, Parameters& parameters) {
  const int64_t fixed = round_up(plan.shared_bytes, scratch_alignment);
  return plan.temporaries.empty() ? fixed : lay_out_temporaries(plan, fixed, parameters);
}

/// Comes after `lay_out_shared`.
void bind_shared(const Plan::State& plan, int64_t scratch, Parameters& parameters) {
  parameters[slot::shared_scratch] = scratch;
  for (int64_t& place : std::span(parameters).subspan(slot::first_temporary, plan.temporaries.size()))
    place = plan.device.kind() == Device::Kind::opencl ? place / scratch_alignment : scratch + place;
}

int64_t all_scratch_bytes(const Plan::State& plan, int64_t shared, int64_t per_thread) {
  int threads = 0;
  for (const Launch& launch : plan.launches) threads = std::max(threads, launch.threads);
  const int64_t bytes = shared + threads * per_thread;
  return bytes > 0 ? bytes + scratch_alignment : 0;
}

bool is_for_this_call(const Launch& launch, const Parameters& parameters) {
  const auto& [size, least, most] = launch.only_for;
  const int64_t value = size.slots.empty() ? size.factor : size.value(parameters.data());
  return value >= least && value <= most;
}

/// Kept out of line, so that it costs a call on the CPU one test.
[[gnu::noinline]] void run_on_gpu(const Plan::State& plan, const Arguments& call, Parameters& parameters) {
  Gpu::Scratch own;
  int64_t scratch = address_of(call.scratch);
  if (const int64_t shared = lay_out_shared(plan, parameters); shared == 0) {
    scratch = 0;
  } else if (call.scratch == nullptr) {
    own = plan.device.driver()->scratch(shared, call.stream);
    scratch = address_of(own.handle);
  } else if (plan.device.kind() == Device::Kind::cuda) {
    scratch = round_up(scratch, scratch_alignment);
  }
  bind_shared(plan, scratch, parameters);
  int64_t addresses = 0;
  constexpr uint32_t read_singly = 1U << slot::key_lengths | 1U << slot::block_table;
  for (uint32_t rest = plan.buffers & ~read_singly; rest != 0; rest &= rest - 1)
    addresses |= parameters[std::countr_zero(rest)];
  for (size_t which = 0; which < plan.post_op_inputs.size(); ++which)
    addresses |= parameters[slot::first_post_op_input + which];
  for (size_t which = 0; which < plan.sources.size(); ++which) addresses |= parameters[slot::first_source + which];
  for (const Launch& launch : plan.launches) {
    if (!is_for_this_call(launch, parameters)) continue;
    const bool is_aligned = launch.unaligned == nullptr || addresses % wide_alignment == 0;
    (is_aligned ? launch.kernel : launch.unaligned)
        ->launch(parameters.data(), is_aligned ? launch.threads : launch.unaligned_threads, call.stream);
  }
}

}  // namespace

void Plan::run(const Arguments& arguments) const {
  const State& plan = *state_;
  Parameters parameters;  // NOLINT(cppcoreguidelines-pro-type-member-init): kernels read only the slots that are set.
  const Workload workload = plan.bind_dims ? bind_dims(plan, arguments, parameters) : plan.workload;
  if (workload.threads == 0) return;
  bind_buffers(plan, arguments, workload.unread, parameters);
  if (plan.device.driver() != nullptr) return run_on_gpu(plan, arguments, parameters);

  int64_t scratch = 0;
  const int64_t stride = bytes_per_thread(plan);
  const int64_t shared = lay_out_shared(plan, parameters);
  const bool needs_scratch = shared + stride > 0;
  const ThreadScratch own(needs_scratch && arguments.scratch == nullptr ? all_scratch_bytes(plan, shared, stride) : 0);
  if (needs_scratch) {
    scratch = round_up(address_of(arguments.scratch != nullptr ? arguments.scratch : own.data()), scratch_alignment);
    bind_shared(plan, scratch, parameters);
  }
  for (const Launch& launch : plan.launches) {
    if (!launch.only_for.size.slots.empty() && !is_for_this_call(launch, parameters)) continue;
    Job{launch, parameters.data(), std::min(launch.threads, workload.threads), scratch + shared, stride}.run();
  }
}

const std::string& Plan::name() const { return state_->name; }

const Tensor& Plan::tensor(Role role) const {
  const std::optional<Tensor>& tensor = state_->tensors[static_cast<int>(role)];
  if (!tensor) reject("{}: the plan has no {}", state_->operation, role_names[static_cast<int>(role)]);
  return *tensor;
}

const Tensor& Plan::post_op_input(size_t index) const {
  const std::vector<Tensor>& inputs = state_->post_op_inputs;
  if (index >= inputs.size()) {
    reject("{}: there is no post-op input {}; the post-ops name {} tensors", state_->operation, index, inputs.size());
  }
  return inputs[index];
}

const Tensor& Plan::source(size_t index) const {
  const std::vector<Tensor>& sources = state_->sources;
  if (index >= sources.size())
    reject("{}: there is no source {}; the description has {}", state_->operation, index, sources.size());
  return sources[index];
}

int64_t Plan::scratch_bytes() const {
  if (!state_->temporaries.empty()) {
    reject("{}: the plan's scratch memory grows with its run-time dimensions; give scratch_bytes the call's arguments",
           state_->operation);
  }
  return scratch_bytes({});
}

int64_t Plan::scratch_bytes(const Arguments& arguments) const {
  const State& plan = *state_;
  Parameters parameters{};
  if (!plan.temporaries.empty()) bind_dims(plan, arguments, parameters);
  return all_scratch_bytes(plan, lay_out_shared(plan, parameters),
                           plan.device.driver() != nullptr ? 0 : bytes_per_thread(plan));
}

std::string Plan::listing(Listing kind) const {
  std::string text;
  for (const Launch& launch : state_->launches) text += launch.kernel->listing(kind);
  return text;
}

Plan Candidate::compile() const {
  if (!applies()) fail(Error::Kind::unimplemented, "{} does not apply: {}", name_, why_not_);
  const DefaultFloatEnvironment environment;  // Constants are computed and folded while tracing.
  return compile_();
}

Plan make_plan(std::span<const Candidate> candidates, const PlanOptions& options) {
  std::string dropped;
  for (const Candidate& candidate : candidates) {
    if (!candidate.applies()) continue;
    if (!options.filter || options.filter(candidate.name())) return candidate.compile();
    dropped += (dropped.empty() ? "" : ", ") + candidate.name();
  }
  if (!dropped.empty()) fail(Error::Kind::no_implementation, "the filter drops all that apply: {}", dropped);
  fail(Error::Kind::unimplemented, "no implementation applies{}",
       candidates.empty() ? "" : "; " + candidates.back().name() + " declines: " + candidates.back().why_not());
}

}  // namespace kiln
