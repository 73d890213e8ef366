#include "kiln/matmul.hpp"

#include <algorithm>

#include "core/check.hpp"
#include "kiln/tile/control.hpp"
#include "ops/common/post_ops.hpp"
#include "ops/common/ranking.hpp"
#include "ops/common/run_time_dims.hpp"
#include "ops/common/threads.hpp"
#include "ops/families/contract.hpp"
#include "ops/families/contract_gpu.hpp"
#include "ops/families/contract_pipeline.hpp"
#include "ops/matmul/checks.hpp"
#include "tile/dot.hpp"

namespace kiln {
namespace {

using namespace ops;
using namespace ops::matmul;
using namespace tile;

constexpr std::array forms{ContractForm::dot, ContractForm::direct, ContractForm::packed};

struct Problem {
  PostOps post_ops;
  int thread_limit;
  Space space;
  Plan::State state;
};

Workload workload(std::span<const int64_t> src, std::span<const int64_t> dst, int64_t results, const Target& target,
                  int limit) {
  if (results == 0) return {};
  const auto m = static_cast<double>(dst[dst.size() - 2]);
  const auto n = static_cast<double>(dst.back());
  const auto k = static_cast<double>(src.back());
  return {threads_for(contract_cycles(static_cast<double>(results) / m / n, m, n, k, target), limit),
          k == 0 ? 1U << slot::src | 1U << slot::weights : 0};
}

void add_tensors(Space& space, const Matmul& matmul) {
  const int rank = matmul.src.rank();
  const auto extents_of = [&](const Tensor& tensor, Role role) {
    std::vector<Size> extents;
    for (int dim = 0; dim < rank; ++dim) extents.push_back(Size::of(tensor.dims[dim], slot::dim(role, dim)));
    return extents;
  };
  const std::vector<Size> dst = extents_of(matmul.dst, Role::dst);
  for (int dim = 0; dim < rank; ++dim)
    space.add_axis(dst[dim], false, dim == rank - 2 ? 'm' : dim == rank - 1 ? 'n' : '\0');
  std::vector<Size> src = extents_of(matmul.src, Role::src);
  const int k = space.add_axis(src.back(), true, 'k');

  // A run-time batch dimension of an input is its own only if the other input's could be what decides dst's.
  std::vector<Size> weights = extents_of(matmul.weights, Role::weights);
  for (int dim = 0; dim < rank - 2; ++dim) {
    if (weights[dim] == 1) src[dim] = dst[dim];
    if (src[dim] == 1) weights[dim] = dst[dim];
  }
  src[rank - 2] = dst[rank - 2];
  weights[rank - 2] = src.back();
  weights.back() = dst.back();

  const std::vector<int> axes = first_axes(rank);
  std::vector<int> src_axes = axes;
  std::vector<int> weights_axes = axes;
  src_axes[rank - 1] = weights_axes[rank - 2] = k;
  space.add_tensor(slot::src, matmul.src, src_axes, src);
  space.add_tensor(slot::weights, matmul.weights, weights_axes, weights);
  space.add_tensor(slot::dst, matmul.dst, axes);
  if (matmul.bias) space.add_tensor(slot::bias, *matmul.bias, axes);
}

Problem analyse(Matmul matmul, const Device& device, const Target& target, int thread_limit) {
  auto& [src, weights, bias, dst, post_ops] = matmul;
  if (src.layout.is_any()) src.layout = {};
  if (weights.layout.is_any()) {
    weights.layout = packed_weights_layout(weights.rank(), weights.dims.back(), weights.type, target);
  }
  if (dst.layout.is_any()) dst.layout = {};
  if (bias) bias = laid_out_like(*bias, dst);

  Space space;
  add_tensors(space, matmul);
  Plan::State state{.operation = operation,
                    .tensors = {src, weights, bias, dst},
                    .post_op_inputs = add_post_op_inputs(space, post_ops, dst, first_axes(dst.rank())),
                    .device = device,
                    .buffers = 1U << slot::src | 1U << slot::weights | 1U << slot::dst | (bias ? 1U << slot::bias : 0)};
  space.simplify();
  if (src.has_run_time_dims() || weights.has_run_time_dims()) {
    state.bind_dims = [matmul, &target, thread_limit](const Arguments& call, Parameters& parameters) {
      const std::span<const int64_t> left = bind_dims(operation, Role::src, matmul.src, call.src_dims, parameters);
      const std::span<const int64_t> right =
          bind_dims(operation, Role::weights, matmul.weights, call.weights_dims, parameters);
      const std::span<int64_t> result = std::span(parameters).subspan(slot::dim(Role::dst, 0), left.size());
      product_dims(left, right, result);
      return workload(left, result, check_bound_dst(operation, matmul.dst, result), target, thread_limit);
    };
  } else {
    state.workload = workload(src.dims, dst.dims, dst.elements(), target, thread_limit);
  }
  return {std::move(post_ops), thread_limit, std::move(space), std::move(state)};
}

/// What becomes of the sums before they are stored.
auto finisher(const Problem& problem) {
  return [&problem](const Tile& sums, const Block& at) {
    const Space& space = problem.space;
    const Tile biased = space.has(slot::bias) ? sums + to_float(space.view(slot::bias).load(at)) : sums;
    return apply_post_ops(problem.post_ops, space, biased, at);
  };
}

Plan::State build_for_gpu(const Problem& problem, std::string_view kernel, bool on_tensor_cores, const Target& target) {
  Plan::State state = problem.state;
  if (!state.bind_dims && state.workload.threads == 0) return state;
  const WarpContractSchedule schedule = schedule_warp_contract(problem.space, on_tensor_cores, target);
  state.launches = {make_launch(state, kernel, target, schedule.groups,
                                [&] { warp_contract_program(problem.space, schedule, finisher(problem)); })};
  return state;
}

Plan::State build_pipeline(const Problem& problem, std::string_view kernel, const Target& target) {
  const Space& space = problem.space;
  Plan::State state = problem.state;
  const PipelineSchedule schedule = schedule_pipeline(space, target);
  state.launches = {make_launch(
      state, kernel, target, schedule.groups, [&] { pipeline_program(space, schedule, finisher(problem)); },
      [&] { warp_contract_program(space, schedule_warp_contract(space, true, target), finisher(problem)); })};
  return state;
}

/// The form that would be chosen if nothing were filtered.
ContractForm best_form(const Space& space, const Target& target) {
  return *std::ranges::find_if(forms, [&](ContractForm form) { return why_not_contract(space, form, target).empty(); });
}

/// Compiles the product, with tiles that are `fewer_rows` short of the largest.
void compile(Plan::State& state, const Problem& problem, std::string_view kernel, ContractForm form,
             const Target& target, int fewer_rows) {
  const Space& space = problem.space;
  const auto finish = finisher(problem);
  const ContractSchedule schedule = schedule_contract(space, form, target, problem.thread_limit, fewer_rows);
  state.workspace_bytes = contract_workspace(space, schedule);
  // Few rows are bound by memory, and need schedules of their own. With a run-time M the kernel has them all.
  const int m = space.axis_named('m');
  const auto thin_program = [&](int64_t rows) {
    const Space thin = space.assuming(m, rows);
    ContractSchedule own = schedule_contract(thin, best_form(thin, target), target, schedule.threads, fewer_rows);
    own.threads = schedule.threads;
    state.workspace_bytes = std::max(state.workspace_bytes, contract_workspace(thin, own));
    contract_program(thin, own, finish);
  };
  const auto program = [&] {
    if (space[m].extent.known()) return contract_program(space, schedule, finish);
    const Index rows = space[m].extent.index();
    if_(rows <= 1, [&] { thin_program(1); });
    else_if(rows <= (schedule.packs ? 8 : 4), [&] { thin_program(4); });
    else_([&] { contract_program(space, schedule, finish); });
  };
  state.launches = {make_launch(state, kernel, target, schedule.threads, program)};
  state.launches[0].groups_per_thread = schedule.groups_per_thread;
}

Plan::State build(const Problem& problem, std::string_view kernel, ContractForm form, const Target& target) {
  Plan::State state = problem.state;
  if (!state.bind_dims && state.workload.threads == 0) return state;
  // A spill in the innermost loop costs more than a smaller tile does.
  for (int fewer_rows = 0; fewer_rows <= 2; ++fewer_rows) {
    compile(state, problem, kernel, form, target, fewer_rows);
    if (state.launches[0].kernel->spills().hot == 0) break;
  }
  return state;
}

}  // namespace

std::vector<Candidate> implementations(const Matmul& matmul, const Device& device, const PlanOptions& options) {
  static constexpr std::array<std::string_view, 3> cpu_kernels{"dot", "direct", "packed"};
  static constexpr std::array<std::string_view, 3> gpu_kernels{"pipeline", "tensor", "direct"};
  const auto kernels =
      device.kind() == Device::Kind::cpu ? std::span<const std::string_view>(cpu_kernels) : gpu_kernels;
  check(matmul);
  const int threads = thread_limit(operation, options);
  return rank(kernels, device, [&](const Target& target) {
    if (find_dot(target, matmul.src.type, matmul.weights.type) == nullptr) {
      std::string why_not = fmt::format("src is {} and weights is {}, but the products implemented are",
                                        name_of(matmul.src.type), name_of(matmul.weights.type));
      for (const DotInstruction& each : target.dots) why_not += fmt::format(" {}:{}", name_of(each.a), name_of(each.b));
      return std::vector(kernels.size(), Offer{why_not});
    }
    const auto problem = std::make_shared<const Problem>(analyse(matmul, device, target, threads));
    if (target.is_gpu()) {
      return std::vector<Offer>{{why_not_pipeline(problem->space, target),
                                 [=, &target] { return build_pipeline(*problem, kernels[0], target); }},
                                {why_not_tensor_cores(problem->space, target),
                                 [=, &target] { return build_for_gpu(*problem, kernels[1], true, target); }},
                                {"", [=, &target] { return build_for_gpu(*problem, kernels[2], false, target); }}};
    }
    std::vector<Offer> offers;
    for (const ContractForm form : forms) {
      offers.push_back({why_not_contract(problem->space, form, target),
                        [=, &target] { return build(*problem, kernels[static_cast<int>(form)], form, target); }});
    }
    return offers;
  });
}

}  // namespace kiln
