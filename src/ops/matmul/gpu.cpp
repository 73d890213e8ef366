#include <algorithm>
#include <limits>

#include "core/arithmetic.hpp"
#include "ops/families/contract_gpu.hpp"
#include "ops/families/contract_pipeline.hpp"
#include "ops/families/contract_staged.hpp"
#include "ops/matmul/scratch_operands.hpp"

namespace kiln::ops::matmul {
namespace {

using namespace tile;

/// In the order of `gpu_kernels`.
enum class MainLoop : uint8_t { pipeline, staged, tensor, direct };

/// About how many instructions finish each result.
int finishing_cost(const Problem& problem, const Target& target) {
  const ir::Program probe = trace("finish", target, [&] {
    const Block element(problem.space.rank(), no_axis);
    const View dst = problem.space.view(slot::dst);
    dst.store(element, problem.finish()(to_float(dst.load(element)), element));
  });
  return static_cast<int>(std::ranges::count_if(probe.nodes, [](const ir::Node& node) {
    return is_vector(node.type) && node.op != ir::Op::constant && node.op != ir::Op::bitcast;
  }));
}

std::string why_not_pipeline(const Problem& problem, const Target& target) {
  const Space& space = problem.space;
  if (std::string why_not = ops::why_not_pipeline(space, target); !why_not.empty()) return why_not;
  const bool copies_src = !suits_copy_engine(space, slot::src);
  const bool copies_weights = !suits_copy_engine(space, slot::weights);
  if (!copies_src && !copies_weights) return "";
  // A copy moves an operand twice more, which only pays if its elements are used many times.
  constexpr int64_t least_uses = 64;
  const DotAxes axes = dot_axes(space);
  if (!space.is_known() || (copies_src && space.extent(axes.columns) < least_uses) ||
      (copies_weights && space.extent(axes.rows) < least_uses)) {
    return "an operand's lines do not start at multiples of 16 bytes, and it may be used too little to be worth a copy";
  }
  const Problem aligned = with_aligned_operands(problem, target);
  if (aligned.matmul.src.bytes() / 2 > problem.matmul.src.bytes() ||
      aligned.matmul.weights.bytes() / 2 > problem.matmul.weights.bytes()) {
    return "an aligned copy of an operand would be over twice its size";
  }
  const Space& copied = aligned.space;
  const bool suits = ops::why_not_pipeline(copied, target).empty() && suits_copy_engine(copied, slot::src) &&
                     suits_copy_engine(copied, slot::weights);
  return suits ? "" : "the operands would not suit the copy engine even if they were copied";
}

std::string why_not(MainLoop loop, const Problem& problem, const Target& target) {
  switch (loop) {
    case MainLoop::pipeline: return why_not_pipeline(problem, target);
    case MainLoop::staged: return why_not_staged(problem.space);
    case MainLoop::tensor: return why_not_tensor_cores(problem.space, target);
    default: return "";
  }
}

/// The first main loop, from `best` on, that needs no copy.
MainLoop first_that_applies(MainLoop best, const Problem& problem, const Target& target) {
  const bool needs_copy = best == MainLoop::pipeline && !(suits_copy_engine(problem.space, slot::src) &&
                                                          suits_copy_engine(problem.space, slot::weights));
  if (!needs_copy && why_not(best, problem, target).empty()) return best;
  return first_that_applies(static_cast<MainLoop>(static_cast<int>(best) + 1), problem, target);
}

struct Scheduled {
  Program program;  // It refers to the problem.
  double cycles;
};

Scheduled schedule(MainLoop loop, const Problem& problem, const Target& target) {
  const Space& space = problem.space;
  const auto bind = [&](int groups, auto* program, const auto& chosen) -> Scheduled {
    return {{gpu_kernels[static_cast<int>(loop)], groups,
             [&problem, program, chosen] { program(problem.space, chosen, problem.finish()); }},
            chosen.cycles};
  };
  if (loop == MainLoop::pipeline) {
    const PipelineSchedule chosen = schedule_pipeline(space, target, finishing_cost(problem, target));
    return bind(chosen.blocks * chosen.shape.groups(), pipeline_program, chosen);
  }
  if (loop == MainLoop::staged) {
    const StagedSchedule chosen = schedule_staged(space, target);
    return bind(chosen.blocks * chosen.groups(), staged_program, chosen);
  }
  const WarpContractSchedule chosen = schedule_warp_contract(space, loop == MainLoop::tensor, target);
  return bind(chosen.groups, warp_contract_program, chosen);
}

Launch launch_for(const Plan::State& plan, MainLoop best, const Problem& problem, const Target& target) {
  const MainLoop loop = first_that_applies(best, problem, target);
  const MainLoop unaligned = first_that_applies(std::max(loop, MainLoop::staged), problem, target);
  return make_launch(plan, target, schedule(loop, problem, target).program,
                     schedule(unaligned, problem, target).program);
}

/// The depth that one group should sum. Less than all of it gives more groups, where there are too few results to go
/// round, at the price of more kernels and of the parts' trip through memory.
int64_t choose_part_length(MainLoop loop, const Problem& problem, const Target& target) {
  const Matmul& matmul = problem.matmul;
  const int64_t depth = matmul.src.dims.back();
  if (!has_plain_operands(problem)) return depth;
  constexpr double kernel_cycles = 3500;
  const auto cycles_to_move = [&](double bytes) { return bytes / (20.0 * target.processors); };
  const double least =
      cycles_to_move(static_cast<double>(matmul.src.bytes()) + static_cast<double>(matmul.weights.bytes()));
  double best = std::max(least, schedule(loop, problem, target).cycles);
  int64_t best_length = depth;
  for (int64_t parts = 2; parts * 64 <= depth; parts = std::max(parts + 1, parts * 5 / 4)) {
    const double summing = kernel_cycles + cycles_to_move(static_cast<double>(matmul.dst.elements()) *
                                                          static_cast<double>(parts * size_of(f32)));
    if (least + summing >= best) break;
    const int64_t length = round_up(ceil_div(depth, parts), 64);
    const auto cycles_for = [&](int64_t count, int64_t own_length) {
      const Problem cut = parts_of(problem, 0, count, own_length, target);
      return first_that_applies(loop, cut, target) == loop ? schedule(loop, cut, target).cycles
                                                           : std::numeric_limits<double>::infinity();
    };
    const double rest = depth % length != 0 ? kernel_cycles + cycles_for(1, depth % length) : 0;
    const double cycles = std::max(least, cycles_for(depth / length, length)) + rest + summing;
    if (cycles < best) std::tie(best, best_length) = std::pair(cycles, length);
  }
  return best_length;
}

/// No one schedule suits every M, so each range of a run-time one gets a kernel.
void add_for_any_rows(Plan::State& plan, MainLoop loop, const Problem& problem, const ir::Product& rows,
                      const Target& target) {
  constexpr std::array<int64_t, 3> ranges{16, 256, 4096};
  int64_t least = 0;
  for (const int64_t most : ranges) {
    Problem assumed = problem;
    assumed.space = problem.space.assuming(dot_axes(problem.space).rows, most);
    Launch& launch = plan.launches.emplace_back(launch_for(plan, loop, assumed, target));
    launch.only_for = {rows, std::exchange(least, most + 1),
                       most == ranges.back() ? std::numeric_limits<int64_t>::max() : most};
  }
}

void add_kernels(Plan::State& plan, MainLoop loop, const Problem& given, const Target& target) {
  const std::optional<ir::Product> rows = given.space[dot_axes(given.space).rows].extent.product();
  if (rows && !rows->slots.empty()) return add_for_any_rows(plan, loop, given, *rows, target);
  const Problem problem = loop == MainLoop::pipeline ? add_aligned_copies(plan, given, target) : given;
  const auto add_product = [&](const Problem& product) {
    plan.launches.push_back(launch_for(plan, loop, product, target));
  };
  const int64_t length = choose_part_length(loop, problem, target);
  length < problem.matmul.src.dims.back() ? add_in_parts(plan, problem, length, target, add_product)
                                          : add_product(problem);
}

}  // namespace

Layout gpu_weights_layout(const Matmul& matmul, const Target& target) {
  std::vector<int> order = first_axes(matmul.weights.rank());
  std::swap(order[order.size() - 2], order.back());
  // Tensor cores take runs along k, and other products runs along n.
  const DotInstruction* const instruction = find_dot(target, matmul.weights.type, matmul.weights.type);
  return instruction != nullptr && instruction->depth > 1 ? Layout::blocked(order) : Layout();
}

std::vector<Offer> gpu_offers(const std::shared_ptr<const Problem>& problem, const Target& target) {
  if (find_dot(target, problem->matmul.src.type, problem->matmul.weights.type) == nullptr)
    return {gpu_kernels.size(), Offer{"the products implemented are of f32, bf16 and f16"}};
  std::vector<Offer> offers;
  for (const MainLoop loop : {MainLoop::pipeline, MainLoop::staged, MainLoop::tensor, MainLoop::direct}) {
    offers.push_back({why_not(loop, *problem, target),
                      [=, &target](Plan::State& plan) { add_kernels(plan, loop, *problem, target); }});
  }
  return offers;
}

}  // namespace kiln::ops::matmul
