#include <algorithm>
#include <limits>

#include "core/arithmetic.hpp"
#include "core/check.hpp"
#include "ops/families/contract_gpu.hpp"
#include "ops/families/contract_pipeline.hpp"
#include "ops/families/contract_staged.hpp"
#include "ops/families/contract_unpack.hpp"
#include "ops/matmul/scratch_operands.hpp"
#include "tile/convert.hpp"

namespace kiln::ops::matmul {
namespace {

using namespace tile;

/// In the order of `gpu_kernels`.
enum class MainLoop : uint8_t { pipeline, staged, tensor, direct };

std::string why_not_copies(const Product& product, const Target& target) {
  const Space& space = product.space();
  const DotAxes axes = dot_axes(space);
  // A copy moves an operand twice more, which only pays if its elements are used many times.
  constexpr int64_t least_uses = 64;
  for (const auto& [slot, users] : {std::pair(slot::src, axes.columns), std::pair(slot::weights, axes.rows)}) {
    if (needs_copy(product, slot) && (!is_known(space, slot) || space.extent(users) < least_uses)) {
      return "an operand must be converted or have its lines aligned to 16 bytes, and it may be used too little to be "
             "worth a copy";
    }
  }
  const Product copied = with_copies(nullptr, product, target);
  for (const auto& [slot, lines] : {std::pair(slot::src, axes.rows), std::pair(slot::weights, axes.columns)}) {
    if (!needs_copy(product, slot)) continue;
    if (needs_copy(copied, slot)) return "the operands would not suit the copy engine even if they were copied";
    const auto [line, pitch] =
        copied.space().is_contiguous(slot, lines) ? std::pair(lines, axes.depth) : std::pair(axes.depth, lines);
    if (copied.space().stride(slot, pitch) > 2 * space.extent(line))
      return "an aligned copy of an operand would be over twice its size";
  }
  return "";
}

std::string why_not(MainLoop loop, const Product& product, const Target& target) {
  const Space& space = product.space();
  constexpr int64_t most_unpacking_rows = 96;
  if (loop <= MainLoop::staged && suits_unpacking(space, product.arithmetic) &&
      space.extent(dot_axes(space).rows) <= most_unpacking_rows) {
    return "for so few rows it is faster to unpack the weights in registers";
  }
  switch (loop) {
    case MainLoop::pipeline: {
      std::string why_not = why_not_pipeline(space, product.arithmetic, target);
      if (!why_not.empty()) return why_not;
      return space.rank() > 4 ? "the batch axes do not merge into one" : why_not_copies(product, target);
    }
    case MainLoop::staged: return why_not_staged(space);
    case MainLoop::tensor: return product.arithmetic.tensor_cores == nullptr ? why_not_tensor_cores(space, target) : "";
    default: return "";
  }
}

/// The first main loop, from `best` on, that needs no copy.
MainLoop first_that_applies(MainLoop best, const Product& product, const Target& target) {
  const bool copies =
      best == MainLoop::pipeline && (needs_copy(product, slot::src) || needs_copy(product, slot::weights));
  if (!copies && why_not(best, product, target).empty()) return best;
  return first_that_applies(static_cast<MainLoop>(static_cast<int>(best) + 1), product, target);
}

struct Scheduled {
  Program program;  // It refers to the product.
  double cycles;
};

/// Unless `is_aligned`, the buffers may be aligned only to their elements.
Scheduled schedule(MainLoop loop, const Product& product, Target target, bool is_aligned = true) {
  if (is_aligned) target.buffer_alignment = wide_alignment;
  const Space& space = product.space();
  GpuArithmetic arithmetic = product.arithmetic;
  const GpuAccess access = plain_access(space, product.finish());
  const auto bind = [&](int groups, auto* program, const auto& chosen, const auto& rest) -> Scheduled {
    return {{gpu_kernels[static_cast<int>(loop)], groups, [=, &space] { program(space, chosen, rest); }},
            chosen.cycles};
  };
  if (loop == MainLoop::pipeline) {
    const PipelineFeed feed =
        plain_feed(space, matrices_in(space, slot::src).value(), matrices_in(space, slot::weights).value());
    const PipelineSchedule chosen = schedule_pipeline(space, arithmetic, feed, access.finish, target);
    return bind(chosen.blocks * chosen.shape.groups(), pipeline_program, chosen, access);
  }
  if (loop == MainLoop::staged) {
    const std::array grains{grain_of(space, slot::src), grain_of(space, slot::weights)};
    const StagedSchedule chosen = schedule_staged(space, arithmetic, grains, target);
    return bind(chosen.blocks * chosen.groups(), staged_program, chosen, access);
  }
  if (loop == MainLoop::tensor && target.buffer_alignment >= 4 && suits_unpacking(space, arithmetic)) {
    const UnpackSchedule chosen = schedule_unpack(space, arithmetic, target);
    Scheduled unpacking = bind(chosen.blocks * chosen.groups, unpack_program, chosen, access.finish);
    unpacking.program.name = "unpack";
    return unpacking;
  }
  if (loop == MainLoop::direct) arithmetic = {.sums = arithmetic.sums};
  const WarpContractSchedule chosen = schedule_warp_contract(space, arithmetic, target);
  return bind(chosen.groups, warp_contract_program, chosen, access.finish);
}

Launch launch_for(const Plan::State& plan, MainLoop best, const Product& product, const Target& target) {
  const MainLoop loop = first_that_applies(best, product, target);
  const MainLoop unaligned = first_that_applies(std::max(loop, MainLoop::staged), product, target);
  return make_launch(plan, target, schedule(loop, product, target).program,
                     schedule(unaligned, product, target, false).program);
}

/// The depth that one group should sum. Less than all of it gives more groups, where there are too few results to go
/// round, at the price of more kernels and of the parts' trip through memory.
int64_t choose_part_length(MainLoop loop, const Product& product, const Target& target) {
  const Space& space = product.space();
  const int64_t depth = space.extent(dot_axes(space).depth);
  if (!space.is_known() || space.has_padding()) return depth;
  constexpr double kernel_cycles = 3500;
  const auto cycles_to_move = [&](double bytes) { return bytes / (20.0 * target.processors); };
  const auto bytes_of = [&](int slot) { return elements_of(space, slot) * size_in_bits(space.type(slot)) / 8; };
  const double least = cycles_to_move(bytes_of(slot::src) + bytes_of(slot::weights));
  const auto results = static_cast<double>(space.volume(space.axes_by_stride(slot::dst, false)));
  const int64_t unit = part_unit(product);
  double best = std::max(least, schedule(loop, product, target).cycles);
  int64_t best_length = depth;
  for (int64_t parts = 2; parts * unit <= depth; parts = std::max(parts + 1, parts * 5 / 4)) {
    const double summing =
        kernel_cycles +
        cycles_to_move(results * static_cast<double>(parts * size_of(storage_type(product.arithmetic.sums))));
    if (least + summing >= best) break;
    const int64_t length = round_up(ceil_div(depth, parts), unit);
    const auto cycles_for = [&](int64_t count, int64_t own_length) {
      const Product cut = parts_of(product, 0, count, own_length);
      return first_that_applies(loop, cut, target) == loop ? schedule(loop, cut, target).cycles
                                                           : std::numeric_limits<double>::infinity();
    };
    const double rest = depth % length != 0 ? kernel_cycles + cycles_for(1, depth % length) : 0;
    const double cycles = std::max(least, cycles_for(depth / length, length)) + rest + summing;
    if (cycles < best) std::tie(best, best_length) = std::pair(cycles, length);
  }
  return best_length;
}

/// The product that the main loop is offered.
Product product_for(Plan::State* plan, MainLoop loop, const Problem& problem, const Target& target) {
  const Product product{problem, choose_gpu_arithmetic(problem.space, problem.matmul.numerics, target)};
  return loop == MainLoop::direct ? product : with_zero_points_apart(plan, product, target);
}

void add_kernels(Plan::State& plan, MainLoop best, const Problem& problem, const Target& target) {
  Product product = product_for(&plan, best, problem, target);
  if (best == MainLoop::pipeline && why_not(best, product, target).empty())
    product = with_copies(&plan, product, target);
  const MainLoop loop = first_that_applies(best, product, target);
  const auto add_product = [&](const Product& own) { plan.launches.push_back(launch_for(plan, loop, own, target)); };
  const int64_t length = choose_part_length(loop, product, target);
  length < product.space().extent(dot_axes(product.space()).depth)
      ? add_in_parts(plan, product, length, target, add_product)
      : add_product(product);
}

/// No one schedule suits every M, so each range of a run-time one gets its kernels. They use the same scratch memory.
void add_for_any_rows(Plan::State& plan, MainLoop loop, const Problem& problem, const ir::Product& rows,
                      const Target& target) {
  constexpr std::array<int64_t, 3> ranges{16, 256, 4096};
  const int64_t bytes_before = plan.shared_bytes;
  int64_t least = 0;
  for (const int64_t most : ranges) {
    Problem assumed = problem;
    assumed.space = problem.space.assuming(dot_axes(problem.space).rows, most);
    const size_t first = plan.launches.size();
    const int64_t bytes = std::exchange(plan.shared_bytes, bytes_before);
    add_kernels(plan, loop, assumed, target);
    plan.shared_bytes = std::max(plan.shared_bytes, bytes);
    for (Launch& launch : std::span(plan.launches).subspan(first))
      launch.only_for = {rows, least, most == ranges.back() ? std::numeric_limits<int64_t>::max() : most};
    least = most + 1;
  }
}

}  // namespace

Layout gpu_weights_layout(const Matmul& matmul, const Target& target) {
  const int rank = matmul.weights.rank();
  std::vector<int> order = first_axes(rank);
  std::swap(order[rank - 2], order.back());
  const DataType src = matmul.src.type;
  const bool on_tensor_cores =
      !target.dots.empty() && size_in_bits(src) <= 32 && (src != f32 || matmul.numerics.math != MathMode::strict);
  const int bits = size_in_bits(matmul.weights.type);
  const bool unpacks = src == bf16 || src == f16 || (src == f32 && matmul.numerics.math != MathMode::tf32) ||
                       (bits < 8 && !is_integer(src));
  if (on_tensor_cores && bits <= 8 && unpacks)
    return Layout::blocked(order, {{rank - 1, unpacked_columns}, {rank - 2, 32 / bits}});
  // Tensor cores take runs along k. So do other products of small weights, whose runs along n would be too short.
  return on_tensor_cores || bits <= 8 ? Layout::blocked(order) : Layout();
}

std::vector<Offer> gpu_offers(const std::shared_ptr<const Problem>& problem, const Target& target) {
  const std::optional<ir::Product> rows = problem->space[dot_axes(problem->space).rows].extent.product();
  std::vector<Offer> offers;
  for (const MainLoop loop : {MainLoop::pipeline, MainLoop::staged, MainLoop::tensor, MainLoop::direct}) {
    offers.push_back(
        {why_not(loop, product_for(nullptr, loop, *problem, target), target), [=, &target](Plan::State& plan) {
           rows && !rows->slots.empty() ? add_for_any_rows(plan, loop, *problem, *rows, target)
                                        : add_kernels(plan, loop, *problem, target);
         }});
  }
  return offers;
}

}  // namespace kiln::ops::matmul
