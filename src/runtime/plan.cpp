#include "kiln/plan.hpp"

#include <algorithm>
#include <bit>

#include "core/arithmetic.hpp"
#include "core/check.hpp"
#include "kiln/executor.hpp"
#include "runtime/float_environment.hpp"
#include "runtime/plan_state.hpp"

namespace kiln {
namespace {

/// Two cache lines, since chips fetch them in pairs.
constexpr int64_t scratch_alignment = 128;
constexpr std::array<std::string_view, slot::shared_scratch> buffer_names{
    "src", "weights", "bias", "dst", "src_scales", "dst_scales", "src_zero_points", "dst_zero_points"};

int64_t address_of(const void* pointer) { return std::bit_cast<int64_t>(pointer); }

void bind_buffers(const Plan::State& plan, const Arguments& call, uint32_t unread, Parameters& parameters) {
  const std::array<const void*, buffer_names.size()> buffers{
      call.src,        call.weights,         call.bias,           call.dst, call.src_scales,
      call.dst_scales, call.src_zero_points, call.dst_zero_points};
  for (uint32_t rest = plan.buffers; rest != 0; rest &= rest - 1) {
    const int which = std::countr_zero(rest);
    parameters[which] = address_of(buffers[which]);
    if (buffers[which] == nullptr && ((unread >> which) & 1) == 0) {
      reject("{}: the argument {} is null; the plan needs that buffer", plan.operation, buffer_names[which]);
    }
  }
  if (call.post_op_inputs.size() != plan.post_op_inputs.size() && !plan.post_op_inputs.empty()) {
    reject("{}: post_op_inputs has {} buffers, but the post-ops name {} tensors", plan.operation,
           call.post_op_inputs.size(), plan.post_op_inputs.size());
  }
  for (size_t which = 0; which < plan.post_op_inputs.size(); ++which) {
    parameters[slot::first_post_op_input + which] = address_of(call.post_op_inputs[which]);
    if (call.post_op_inputs[which] == nullptr) reject("{}: post_op_inputs[{}] is null", plan.operation, which);
  }
}

void* own_scratch(int64_t bytes) {
  thread_local std::unique_ptr<std::byte[]> memory;  // NOLINT(modernize-avoid-c-arrays)
  thread_local int64_t size = 0;
  if (size < bytes) {
    memory = std::make_unique_for_overwrite<std::byte[]>(bytes);  // NOLINT(modernize-avoid-c-arrays)
    size = bytes;
  }
  return memory.get();
}

struct Job {
  const Kernel& kernel;
  const int64_t* parameters;
  int threads;
  int64_t workspaces;
  int64_t workspace_stride;

  void run(int thread) const {
    const DefaultFloatEnvironment environment;
    kernel.run({parameters, thread, threads, std::bit_cast<void*>(workspaces + thread * workspace_stride)});
  }
};

}  // namespace

void Plan::run(const Arguments& arguments) const {
  const State& plan = *state_;
  Parameters parameters;  // NOLINT(cppcoreguidelines-pro-type-member-init): kernels read only the slots that are set.
  const Workload workload = plan.bind_dims ? plan.bind_dims(arguments, parameters) : plan.workload;
  if (workload.threads == 0) return;
  bind_buffers(plan, arguments, workload.unread, parameters);

  int64_t scratch = 0;
  if (plan.shared_bytes + plan.workspace_bytes > 0) {
    scratch = address_of(arguments.scratch != nullptr ? arguments.scratch : own_scratch(scratch_bytes()));
    scratch = parameters[slot::shared_scratch] = round_up(scratch, scratch_alignment);
  }
  for (const Launch& launch : plan.launches) {
    Job job{.kernel = *launch.kernel,
            .parameters = parameters.data(),
            .threads = std::min(launch.threads, workload.threads),
            .workspaces = scratch + round_up(plan.shared_bytes, scratch_alignment),
            .workspace_stride = round_up(plan.workspace_bytes, scratch_alignment)};
    if (job.threads == 1) {
      job.run(0);
    } else {
      current_executor().run(job.threads, [](void* context, int part) { static_cast<Job*>(context)->run(part); }, &job);
    }
  }
}

const std::string& Plan::name() const { return state_->name; }

const Tensor& Plan::tensor(Role role) const {
  const std::optional<Tensor>& tensor = state_->tensors[static_cast<int>(role)];
  if (!tensor) reject("{}: the plan has no {}", state_->operation, buffer_names[static_cast<int>(role)]);
  return *tensor;
}

const Tensor& Plan::post_op_input(size_t index) const {
  const std::vector<Tensor>& inputs = state_->post_op_inputs;
  if (index >= inputs.size()) {
    reject("{}: there is no post-op input {}; the post-ops name {} tensors", state_->operation, index, inputs.size());
  }
  return inputs[index];
}

int64_t Plan::scratch_bytes() const {
  int threads = 0;
  for (const Launch& launch : state_->launches) threads = std::max(threads, launch.threads);
  const int64_t bytes = round_up(state_->shared_bytes, scratch_alignment) +
                        threads * round_up(state_->workspace_bytes, scratch_alignment);
  return bytes > 0 ? bytes + scratch_alignment : 0;
}

std::string Plan::listing(Listing kind) const {
  std::string text;
  for (const Launch& launch : state_->launches) text += launch.kernel->listing(kind);
  return text;
}

Plan Candidate::compile() const {
  if (!applies()) fail(Error::Kind::unimplemented, "{} does not apply: {}", name_, why_not_);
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
