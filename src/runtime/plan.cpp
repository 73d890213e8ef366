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
constexpr std::array<BufferField, slot::saved> buffer_fields{{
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
    {"src_state", offsetof(Arguments, src_state)},
    {"src_cell", offsetof(Arguments, src_cell)},
    {"dst_state", offsetof(Arguments, dst_state)},
    {"dst_cell", offsetof(Arguments, dst_cell)},
    {"state_weights", offsetof(Arguments, state_weights)},
    {"peephole_weights", offsetof(Arguments, peephole_weights)},
    {"projection_weights", offsetof(Arguments, projection_weights)},
    {"attention", offsetof(Arguments, attention)},
    {"dst_gradient", offsetof(Arguments, dst_gradient)},
    {"src_gradient", offsetof(Arguments, src_gradient)},
    {"weights_gradient", offsetof(Arguments, weights_gradient)},
    {"bias_gradient", offsetof(Arguments, bias_gradient)},
    {"addend_gradient", offsetof(Arguments, addend_gradient)},
    {"query_gradient", offsetof(Arguments, query_gradient)},
    {"key_gradient", offsetof(Arguments, key_gradient)},
    {"value_gradient", offsetof(Arguments, value_gradient)},
    {"src_state_gradient", offsetof(Arguments, src_state_gradient)},
    {"src_cell_gradient", offsetof(Arguments, src_cell_gradient)},
    {"dst_state_gradient", offsetof(Arguments, dst_state_gradient)},
    {"dst_cell_gradient", offsetof(Arguments, dst_cell_gradient)},
    {"state_weights_gradient", offsetof(Arguments, state_weights_gradient)},
    {"peephole_weights_gradient", offsetof(Arguments, peephole_weights_gradient)},
    {"projection_weights_gradient", offsetof(Arguments, projection_weights_gradient)},
    {"attention_gradient", offsetof(Arguments, attention_gradient)},
}};
static_assert(buffer_fields[slot::of(Role::src_state)].name == "src_state" &&
              buffer_fields[slot::of(Role::dst_gradient)].name == "dst_gradient" &&
              buffer_fields.back().name == "attention_gradient");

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

[[gnu::noinline]] void bind_workspace(const Plan::State& plan, const Workspace* given, Parameters& parameters) {
  const auto& [bytes, mark, is_read] = plan.saved;
  if (given == nullptr || (given->data == nullptr && bytes > 0)) {
    reject("{}: the workspace is null; give {}", plan.operation,
           is_read ? "the one that the forward call filled" : "one of Plan::workspace_bytes()");
  }
  if (is_read && given->filled_for == 0)
    reject("{}: no forward call has filled the workspace; run a plan that has keeps_workspace with it", plan.operation);
  if (is_read && given->filled_for != mark) {
    reject("{}: the workspace was filled for another problem; this plan's forward must describe the call that did so",
           plan.operation);
  }
  if (given->bytes < bytes)
    reject("{}: the workspace has {} bytes, but the plan needs {}", plan.operation, given->bytes, bytes);
  parameters[slot::saved] = address_of(given->data);
}

void bind_buffers(const Plan::State& plan, const Arguments& call, slot::Set unread, Parameters& parameters) {
  for (slot::Set rest = plan.buffers; rest != 0; rest &= rest - 1) {
    const int which = std::countr_zero(rest);
    const auto& [name, offset] = buffer_fields[which];
    std::memcpy(&parameters[which], std::bit_cast<const char*>(&call) + offset, sizeof(void*));
    if (parameters[which] == 0 && ((unread >> which) & 1) == 0)
      reject("{}: the argument {} is null; the plan needs that buffer", plan.operation, name);
  }
  if (!plan.post_op_inputs.empty())
    bind_list(plan, "post_op_inputs", plan.post_op_inputs, call.post_op_inputs, slot::first_post_op_input, parameters);
  if (!plan.sources.empty()) bind_list(plan, "sources", plan.sources, call.sources, slot::first_source, parameters);
  if (plan.saved.mark != 0) bind_workspace(plan, call.workspace, parameters);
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
  const int64_t value = size.value(parameters.data());
  return value >= least && value <= most;
}

/// Visits those that a call runs, in order.
void for_each_launch(const Plan::State& plan, Parameters& parameters, const auto& visit) {
  std::fill_n(&parameters[slot::first_turn], slot::most_loops, 0);
  for (size_t next = 0; next < plan.launches.size();) {
    const Launch& launch = plan.launches[next++];
    if (launch.only_for.size.slots.empty() || is_for_this_call(launch, parameters)) visit(launch);
    for (const auto& [counter, turns, length] : launch.ends) {
      if (++parameters[counter] < turns) {
        next -= length;
        break;
      }
      parameters[counter] = 0;
    }
  }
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
  int64_t addresses = plan.saved.mark != 0 ? parameters[slot::saved] : 0;
  constexpr slot::Set read_singly = slot::bit(slot::key_lengths) | slot::bit(slot::block_table);
  for (slot::Set rest = plan.buffers & ~read_singly; rest != 0; rest &= rest - 1)
    addresses |= parameters[std::countr_zero(rest)];
  for (size_t which = 0; which < plan.post_op_inputs.size(); ++which)
    addresses |= parameters[slot::first_post_op_input + which];
  for (size_t which = 0; which < plan.sources.size(); ++which) addresses |= parameters[slot::first_source + which];
  for_each_launch(plan, parameters, [&](const Launch& launch) {
    const bool is_aligned = launch.unaligned == nullptr || addresses % wide_alignment == 0;
    (is_aligned ? launch.kernel : launch.unaligned)
        ->launch(parameters.data(), is_aligned ? launch.threads : launch.unaligned_threads, call.stream);
  });
}

[[gnu::always_inline]] inline void execute(const Plan::State& plan, const Arguments& call, int threads,
                                           Parameters& parameters) {
  if (plan.device.driver() != nullptr) return run_on_gpu(plan, call, parameters);

  int64_t scratch = 0;
  const int64_t stride = bytes_per_thread(plan);
  const int64_t shared = lay_out_shared(plan, parameters);
  const bool needs_scratch = shared + stride > 0;
  const ThreadScratch own(needs_scratch && call.scratch == nullptr ? all_scratch_bytes(plan, shared, stride) : 0);
  if (needs_scratch) {
    scratch = round_up(address_of(call.scratch != nullptr ? call.scratch : own.data()), scratch_alignment);
    bind_shared(plan, scratch, parameters);
  }
  for_each_launch(plan, parameters, [&](const Launch& launch) {
    Job{launch, parameters.data(), std::min(launch.threads, threads), scratch + shared, stride}.run();
  });
}

/// On a GPU it waits for the stream, before and after. One that is recording a graph executes nothing.
[[gnu::noinline]] void execute_and_log(const Plan::State& plan, const Arguments& call, int threads,
                                       Parameters& parameters) {
  const DefaultFloatEnvironment environment;
  Gpu* const gpu = plan.device.driver();
  if (gpu != nullptr && gpu->is_capturing(call.stream)) return run_on_gpu(plan, call, parameters);
  LogLine line("exec", plan, parameters.data());
  if (gpu != nullptr) gpu->wait(call.stream);
  const double start = milliseconds_now();
  execute(plan, call, threads, parameters);
  if (gpu != nullptr) gpu->wait(call.stream);
  line.write(milliseconds_now() - start);
}

}  // namespace

std::string_view name_of(Role role) { return role == Role::statistics ? "statistics" : name_of_buffer(slot::of(role)); }
std::string_view name_of_buffer(int slot) { return buffer_fields.at(slot).name; }

void Plan::run(const Arguments& arguments) const {
  const State& plan = *state_;
  Parameters parameters;  // NOLINT(cppcoreguidelines-pro-type-member-init): kernels read only the slots that are set.
  const Workload workload = plan.bind_dims ? bind_dims(plan, arguments, parameters) : plan.workload;
  if (workload.threads == 0) return;
  bind_buffers(plan, arguments, workload.unread, parameters);
  plan.regions.check(plan.operation, parameters.data(),
                     plan.device.driver() != nullptr && plan.device.kind() == Device::Kind::opencl);
  // A call that fails from here on may have overwritten some of the workspace.
  const bool fills_workspace = plan.saved.mark != 0 && !plan.saved.is_read;
  if (fills_workspace) arguments.workspace->filled_for = 0;
  if (plan.log_entry) {
    execute_and_log(plan, arguments, workload.threads, parameters);
  } else {
    execute(plan, arguments, workload.threads, parameters);
  }
  if (fills_workspace) arguments.workspace->filled_for = plan.saved.mark;
}

const std::string& Plan::name() const { return state_->name; }
const Tuning& Plan::tuning() const { return state_->tuning; }

const Tensor& Plan::tensor(Role role) const {
  const std::optional<Tensor>& tensor = state_->tensors[static_cast<int>(role)];
  if (!tensor) reject("{}: the plan has no {}", state_->operation, name_of(role));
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

int64_t Plan::workspace_bytes() const { return state_->saved.bytes; }

std::string Plan::listing(Listing kind) const {
  std::string text;
  for (const Launch& launch : state_->launches) text += launch.kernel->listing(kind);
  return text;
}

Plan Candidate::compile() const {
  if (!applies()) fail(Error::Kind::unimplemented, "{} does not apply: {}", name_, why_not_);
  const DefaultFloatEnvironment environment;  // Constants are computed and folded while tracing.
  auto state = std::make_shared<Plan::State>();
  const double start = milliseconds_now();
  fill(*state);
  if (std::ranges::any_of(state->launches, &CompiledKernel::was_refused, &Launch::kernel)) state->name = "simple:any";
  if (state->log_entry && verbosity() == Verbosity::creations)
    LogLine("create", *state, nullptr).write(milliseconds_now() - start);
  return Plan(std::move(state));
}

void Candidate::then(std::function<void(Plan::State&)> step) {
  fill_ = [first = std::move(fill_), second = std::move(step)](Plan::State& plan) {
    first(plan);
    second(plan);
  };
}

Plan make_plan(std::span<const Candidate> candidates, const PlanOptions& options) {
  std::string dropped;
  for (const Candidate& candidate : candidates) {
    if (!candidate.applies()) continue;
    if (!options.filter || options.filter(candidate.name())) {
      Plan plan = candidate.compile();
      if (!options.filter || plan.name() == candidate.name() || options.filter(plan.name())) return plan;
      fail(Error::Kind::no_implementation, "this process may not map executable memory, and the filter drops {}",
           plan.name());
    }
    dropped += (dropped.empty() ? "" : ", ") + candidate.name();
  }
  if (!dropped.empty()) fail(Error::Kind::no_implementation, "the filter drops all that apply: {}", dropped);
  fail(Error::Kind::unimplemented, "no implementation applies{}",
       candidates.empty() ? "" : "; " + candidates.back().name() + " declines: " + candidates.back().why_not());
}

}  // namespace kiln
