// A convolution on a GPU: matmul's `pipeline` and `staged` main loops, and the kernels that prepare for them.

#include <algorithm>
#include <limits>

#include "core/arithmetic.hpp"
#include "ops/common/run_time_dims.hpp"
#include "ops/convolution/gpu_windows.hpp"
#include "ops/families/reduce.hpp"
#include "ops/matmul/steps.hpp"

namespace kiln::ops::convolution {
namespace {

using namespace tile;
using enum GpuProduct::Form;

// No parameter has these slots, so only their homes tell where they are.
constexpr int zero_points_apart = -1, weight_sums = -2;

/// Bytes less their zero points are not bytes. So that tensor cores can take them, the source's are applied to the
/// sums.
bool sets_zero_points_apart(const Space& whole, const Numerics& numerics, const Target& target) {
  const Multiplicand src(whole, slot::src);
  const GpuArithmetic usual = choose_gpu_arithmetic(whole, numerics, target);
  return usual.tensor_cores == nullptr && usual.sums == Type::s32 && whole.extent(axis::input_channel) > 0 &&
         src.has_zero_points() && src.group() == 0 && Multiplicand(whole, slot::weights).is_plain() &&
         find_dot(target, src.type(), whole.type(slot::weights)) != nullptr;
}

/// The problem's space, as its main loop sees it.
Space space_for(const Problem& problem, const Target& target) {
  Space whole = problem.space();
  if (!sets_zero_points_apart(whole, problem.convolution.numerics, target)) return whole;
  Space apart;
  for (int axis = 0; axis < whole.rank(); ++axis)
    apart.add_axis(whole[axis].extent, whole[axis].reduced, whole[axis].name);
  for (Space::Operand operand : whole.operands()) {
    if (operand.slot == slot::src_zero_points) operand.slot = zero_points_apart;
    apart.add(std::move(operand));
  }
  return apart;
}

GpuArithmetic arithmetic_of(const GpuProduct& product, const Target& target) {
  return choose_gpu_arithmetic(product.space(), product.problem().convolution.numerics, target);
}

GpuAccess access_to(const GpuProduct& product) {
  const Space& space = product.space();
  const Finish rest = finish_of(space, product.problem().convolution.post_ops);
  if (!space.has(zero_points_apart)) return product.access(rest);
  return product.access([&space, rest](const Tile& sums, const Block& at) {
    return rest(sums - space.view(zero_points_apart).load(at) * space.view(weight_sums).load(at), at);
  });
}

/// It refers to the product. Unless `is_aligned`, the buffers may be aligned only to their elements.
Program staged_for(const GpuProduct& product, const GpuAccess& access, Target target, bool is_aligned) {
  if (is_aligned) target.buffer_alignment = wide_alignment;
  const GpuArithmetic arithmetic = arithmetic_of(product, target);
  const StagedSchedule schedule = schedule_staged(product.space(), arithmetic, product.grains(arithmetic), target);
  return {"staged", schedule.blocks * schedule.groups(),
          [&product, schedule, access] { staged_program(product.space(), schedule, access); }};
}

/// The weights' sums over the input channels.
Placed add_channel_sums(Plan::State& plan, const Problem& problem, const Space& whole, const Target& target) {
  const Tensor& weights = problem.convolution.weights;
  Tensor sums{s32, weights.dims, problem.weights_layout()};
  sums.dims[problem.names_groups() ? 2 : 1] = 1;
  const Space::Home home = reserve_scratch(plan, sums, Role::weights);
  Space space;
  add_reduced_tensors(space, weights, sums);
  space.move_tensors({{slot::src, whole.home(slot::weights)}, {slot::dst, home}});
  simplify_reduction(space, false);
  const Reduce sum{{{Reducer::sum, Type::s32, [](const Tile& weight) { return weight; }}},
                   [](std::span<const Tile> totals, const Block&) { return totals[0]; }};
  const ReduceLanes lanes = why_not_rows(space, target).empty() ? ReduceLanes::rows : ReduceLanes::columns;
  add_reduce(plan, "sum_channels", sum, space, schedule_reduce(space, lanes, target, 1, true), target);
  return {sums, home};
}

/// For each output, the sum of the weights whose taps are inside the source: the convolution of an image of ones.
/// Outputs whose taps all are inside share one, so that image is small.
void add_weight_sums(Plan::State& plan, const Problem& problem, Space& whole, const Target& target) {
  const Convolution& c = problem.convolution;
  const Placed weights = add_channel_sums(plan, problem, whole, target);
  Problem ones = problem;
  ones.convolution = {.src = {s32, {1, problem.groups}}, .weights = weights.tensor, .transposed = c.transposed};
  ones.inputs = 1;
  ones.homes[slot::weights] = weights.home;
  std::vector<std::function<Index(const Index&)>> places;
  for (Slide& s : ones.slides) {
    const int64_t first_inside = ceil_div(std::max<int64_t>(s.before, 0), s.stride);
    const int64_t last_inside = std::min(s.output - 1, (s.input + s.before - s.span()) / s.stride);
    const int64_t dropped = c.transposed ? 0 : std::max<int64_t>(last_inside - first_inside, 0);
    s.output -= dropped;
    s.input -= dropped * s.stride;
    ones.convolution.src.dims.push_back(s.input);
    places.emplace_back([=](const Index& output) { return min(output, max(first_inside, output - dropped)); });
  }
  Tensor& sums = ones.convolution.dst;
  sums = {s32, image_dims(1, c.dst.dims[1], ones.slides), Layout::any()};
  ones.convolution.src.layout = Layout::any();
  choose_image_layouts(ones.convolution.src, sums);
  ones.homes[slot::dst] = reserve_scratch(plan, sums, Role::dst);

  const GpuProduct product(ones, ones.space(), all_taps);
  GpuAccess access = access_to(product);
  access.load = [&product, usual = access.load](const GpuFeed& feed, const Block& at) {
    if (feed.slot() == slot::weights) return usual(feed, at);
    return gather_rows(
        at, [&](const Block& row) { return select(product.taps_inside(row), Tile::constant(Type::s32, 1), 0); });
  };
  std::array programs{staged_for(product, access, target, true), staged_for(product, access, target, false)};
  for (Program& program : programs) program.name = "sum_taps";
  plan.launches.push_back(make_launch(plan, target, programs[0], programs[1]));

  Space::Operand operand = product.whole().operand(slot::dst);
  operand.slot = weight_sums;
  std::erase_if(operand.digits, [](const Space::Digit& digit) { return digit.axis == axis::batch; });
  whole.add(std::move(operand));
  for (int which = 0; which < problem.spatial_axes(); ++which)
    whole.redirect(weight_sums, Problem::output_axis(which), places[which]);
}

/// The same as `space_for`, after the kernels that it needs.
Space prepare(Plan::State& plan, const Problem& problem, const Target& target) {
  Space whole = space_for(problem, target);
  if (whole.has(zero_points_apart)) add_weight_sums(plan, problem, whole, target);
  return whole;
}

/// Adds what `launch_for` makes of the space. No one schedule suits every batch, so a run-time one gets two.
void add_for_any_batch(Plan::State& plan, const Space& whole, const std::function<Launch(const Space&)>& launch_for) {
  const ir::Product batch = whole[axis::batch].extent.product().value();
  if (batch.slots.empty()) return plan.launches.push_back(launch_for(whole));
  constexpr int64_t few = 8, many = 256;
  plan.launches.emplace_back(launch_for(whole.assuming(axis::batch, few))).only_for = {batch, 0, few};
  plan.launches.emplace_back(launch_for(whole.assuming(axis::batch, many))).only_for = {
      batch, few + 1, std::numeric_limits<int64_t>::max()};
}

Problem with_weights(Problem problem, DataType type, Layout layout) {
  problem.convolution.weights.type = type;
  problem.convolution.weights.layout = std::move(layout);
  return problem;
}

std::string why_not_staged(const Problem& problem, const Target& /*target*/) {
  constexpr int64_t most = std::numeric_limits<int32_t>::max();
  double phases = 1;
  for (const Walk& walk : walks_of(problem)) {
    phases *= static_cast<double>(walk.phases);
    if (walk.taps > most || phases > most) return "there are 2^31 or more taps, or phases of the strides";
  }
  return "";
}

/// Tensor cores take runs along the depth, and other products along the columns.
Layout layout_for_staged(const Problem& problem, const Target& target) {
  const Convolution& c = problem.convolution;
  Layout along_depth = problem.weights_layout();
  const Space whole = space_for(with_weights(problem, c.weights.type, along_depth), target);
  if (choose_gpu_arithmetic(whole, c.numerics, target).tensor_cores != nullptr || size_in_bits(c.weights.type) <= 8)
    return along_depth;
  std::vector<int> order = along_depth.order();
  const auto columns = order.begin() + (problem.names_groups() ? 1 : 0);
  std::rotate(columns, columns + 1, order.end());
  return Layout::blocked(order);
}

void add_staged(Plan::State& plan, const Problem& problem, const Target& target) {
  add_for_any_batch(plan, prepare(plan, problem, target), [&](const Space& whole) {
    const GpuProduct product(problem, whole, all_taps);
    const GpuAccess access = access_to(product);
    return make_launch(plan, target, staged_for(product, access, target, true),
                       staged_for(product, access, target, false));
  });
}

Layout layout_for_pipeline(const Problem& problem, const Target& /*target*/) { return problem.weights_layout(); }

/// The problem, with weights that the pipeline can take: as they are multiplied, and in its own layout.
Problem with_best_weights(const Problem& problem, const Target& target) {
  Problem best = with_weights(problem, problem.convolution.weights.type, problem.weights_layout());
  const DotInstruction* const tensor_cores =
      choose_gpu_arithmetic(space_for(best, target), problem.convolution.numerics, target).tensor_cores;
  if (tensor_cores != nullptr) best.convolution.weights.type = tensor_cores->b;
  return best;
}

std::string why_not_pipeline(const Problem& problem, const Target& target) {
  if (std::string reason = why_not_staged(problem, target); !reason.empty()) return reason;
  const Problem best = with_best_weights(problem, target);
  const GpuProduct product(best, space_for(best, target), one_tap);
  const Space& space = product.space();
  const GpuArithmetic arithmetic = arithmetic_of(product, target);
  if (std::string reason = ops::why_not_pipeline(space, arithmetic, target); !reason.empty()) return reason;
  for (const int slot : {slot::src, slot::weights}) {
    if (!GpuFeed(space, slot, arithmetic).is_stored_as_factors()) return "an operand must be converted as it is loaded";
  }
  if (std::string reason = why_not_windows(product); !reason.empty()) return reason;
  return feed_of_windows(product) ? "" : "a tap's weights do not fill a multiple of 16 bytes";
}

/// The problem with weights that suit the pipeline. If its own do not, they are copied to scratch memory.
Problem with_suitable_weights(Plan::State& plan, const Problem& problem, const Target& target) {
  Problem best = with_best_weights(problem, target);
  const Tensor& weights = problem.convolution.weights;
  const GpuProduct given(problem, problem.space(), one_tap);
  if (weights.type == best.convolution.weights.type && feed_of_windows(given)) return problem;
  const Placed copy{best.convolution.weights, reserve_scratch(plan, best.convolution.weights, Role::weights)};
  matmul::Steps{&target, problem.thread_limit}.copy({weights, given.whole().home(slot::weights)}, copy,
                                                    Role::weights)(plan);
  best.homes[slot::weights] = copy.home;
  return best;
}

PipelineSchedule pipeline_for(const GpuProduct& product, const Target& target) {
  return schedule_pipeline(product.space(), arithmetic_of(product, target), feed_of_windows(product).value(),
                           access_to(product).finish, target);
}

Launch launch_of_pipeline(const Plan::State& plan, const Problem& problem, const Space& whole, const Target& target) {
  const bool has_patches = suits_patches(problem) && pipeline_for({problem, whole, patches}, target).cycles <
                                                         pipeline_for({problem, whole, one_tap}, target).cycles;
  const GpuProduct product(problem, whole, has_patches ? patches : one_tap);
  const PipelineSchedule schedule = pipeline_for(product, target);
  const Program program{"pipeline", schedule.blocks * schedule.shape.groups(),
                        [&] { pipeline_program(product.space(), schedule, access_to(product)); }};
  const GpuProduct folded(problem, whole, all_taps);
  return make_launch(plan, target, program, staged_for(folded, access_to(folded), target, false));
}

void add_pipeline(Plan::State& plan, const Problem& given, const Target& target) {
  const Problem problem = with_suitable_weights(plan, given, target);
  add_for_any_batch(plan, prepare(plan, problem, target),
                    [&](const Space& whole) { return launch_of_pipeline(plan, problem, whole, target); });
}

}  // namespace

const Kernel pipeline{"pipeline", why_not_pipeline, layout_for_pipeline, add_pipeline};
const Kernel staged{"staged", why_not_staged, layout_for_staged, add_staged};

}  // namespace kiln::ops::convolution
