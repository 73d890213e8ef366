#include "ops/families/map_plan.hpp"

#include <algorithm>

#include "core/check.hpp"
#include "core/tensor_checks.hpp"
#include "kiln/tile/control.hpp"
#include "ops/common/post_ops.hpp"
#include "ops/common/ranking.hpp"
#include "ops/common/run_time_dims.hpp"
#include "ops/common/threads.hpp"
#include "ops/families/padding.hpp"

namespace kiln::ops {
namespace {

using namespace tile;

void simplify(Space& space) {
  space.simplify();
  if (space.rank() == 0) space.add_axis(1);
}

/// The part's space, in whole words where narrow elements are only moved. A GPU's words must be aligned.
Space moved_as_words(const MapPart& part, const Target& target, bool buffers_are_aligned) {
  Space space = part.space;
  const auto starts_on_word = [](const Space::Operand& operand) { return operand.home.offset % size_of(s32) == 0; };
  const bool is_aligned =
      !target.is_gpu() || (buffers_are_aligned && std::ranges::all_of(space.operands(), starts_on_word));
  const int bits = size_in_bits(space.type(slot::dst));
  if (is_aligned && part.raw.size() == space.operands().size() && bits >= 8 && bits < 32) {
    space.join_into_words();
    simplify(space);
  }
  return space;
}

View view_of(const MapPart& part, const Space& space, int slot) {
  return std::ranges::count(part.raw, slot) > 0 ? space.view(slot).bits() : space.view(slot);
}

MapInputs inputs_of(const MapPart& part, const Space& space) {
  MapInputs inputs;
  for (const Space::Operand& operand : space.operands()) {
    if (operand.slot != slot::dst && !operand.is_counter)
      inputs.emplace(operand.slot, view_of(part, space, operand.slot));
  }
  return inputs;
}

/// Counts the operations that the part's function records, which serves users' post-ops too.
double cycles_per_element(const MapPart& part, const Target& target) {
  const ir::Program program = trace("cost", target, [&] {
    const Block first(part.space.rank(), 0);
    const MapInputs inputs = inputs_of(part, part.space);
    view_of(part, part.space, slot::dst).store(first, part.function({part.space, inputs, first}));
  });
  double cycles = 0;
  for (const ir::Node& node : program.nodes) {
    if (!ir::is_vector(node.type) || node.op < ir::Op::add || node.op == ir::Op::bitcast) continue;
    cycles += (node.op == ir::Op::div || node.op == ir::Op::sqrt ? 4 : 0.4) * (ir::is_wide(node.type) ? 2 : 1);
  }
  return cycles / target.lanes;
}

/// The average over the parts.
MapWork work_of(const MapProblem& problem, const Target& target, double elements) {
  MapWork work = problem.thread_limit;
  for (const MapPart& part : problem.parts) {
    const double share = part.space.elements() / elements;
    work.bits += share * bits_per_element(part.space);
    // Moving bits costs less than their traffic does.
    if (!target.is_gpu() && part.raw.empty()) work.cycles += share * cycles_per_element(part, target);
  }
  return work;
}

std::string why_not_transpose_on(const Space& space, const Target& target) {
  std::string reason = why_not_transpose(space);
  if (reason.empty() && is_too_small_to_transpose(space, target)) return "the axes to exchange hardly fill a vector";
  return reason;
}

/// A schedule for some of the calls, or for all that no variant before it takes.
struct MapVariant {
  Space space;
  MapSchedule schedule;
  std::function<Condition()> applies;
};

struct ScheduledPart {
  const MapPart* part;
  std::vector<MapVariant> variants;

  const MapSchedule& schedule() const { return variants.back().schedule; }
  /// On a GPU: whether it shapes its kernel's thread blocks.
  bool runs_alone() const { return schedule().read_spread || schedule().gathers_rows; }
};

/// A run-time axis that blocks lie along may turn out to be short. If it is 1, the rest is scheduled without it; and
/// otherwise lanes may do better along another axis. Each variant takes time to compile, so this goes no deeper.
std::vector<MapVariant> schedule_variants(Space space, const MapPart& part, const Target& target, const MapWork& work,
                                          bool transposes, bool drops_axes) {
  const bool turns = transposes && why_not_transpose_on(space, target).empty();
  if (!turns) space = with_full_vectors(std::move(space), target);
  if (!turns && part.raw.empty()) space = with_pairs(std::move(space), target);
  MapSchedule usual = (turns ? schedule_transpose : schedule_copy)(space, target, work);

  std::vector<MapVariant> variants;
  for (int axis = 0; axis < space.rank() && space.rank() > 1 && !target.is_gpu(); ++axis) {
    if (!drops_axes || !space[axis].extent.may_be_one() || usual.steps[axis] < target.lanes) continue;
    Space rest = space.with_one_position(axis);
    simplify(rest);
    for (MapVariant& own : schedule_variants(std::move(rest), part, target, work, true, false)) {
      own.applies = [extent = space[axis].extent, also = own.applies] {
        return also ? extent.index() == 1 && also() : extent.index() == 1;
      };
      variants.push_back(std::move(own));
    }
  }
  if (std::optional<MapSchedule> across = schedule_across(space, usual, target, work))
    variants.push_back({space, std::move(*across), [space, usual] { return has_short_rows(space, usual); }});
  variants.push_back({std::move(space), std::move(usual)});
  return variants;
}

ScheduledPart schedule_part(const MapPart& part, Space space, const Target& target, MapWork work, bool transposes) {
  // Words are fewer than the elements that they hold.
  work.bits *= part.space.elements() / space.elements();
  return {&part, schedule_variants(std::move(space), part, target, work, transposes, true)};
}

void trace_variants(const MapPart& part, std::span<const MapVariant> variants) {
  const MapVariant& first = variants.front();
  const auto trace_first = [&] {
    map_program(first.space, first.schedule, inputs_of(part, first.space), view_of(part, first.space, slot::dst),
                part.function);
  };
  if (variants.size() == 1) return trace_first();
  if_(first.applies(), trace_first, [&] { trace_variants(part, variants.subspan(1)); });
}

Program program_of(std::string_view kernel, std::span<const ScheduledPart> parts) {
  int threads = 1;
  for (const ScheduledPart& each : parts) threads = std::max(threads, each.schedule().threads);
  return {kernel, threads, [parts] {
            for (const auto& [part, variants] : parts) trace_variants(*part, variants);
          }};
}

/// How many of the parts, from the first, go in one kernel.
size_t count_for_launch(std::span<const ScheduledPart> parts, const Target& target) {
  // Each brings a buffer, and a GPU's kernel may take only 128 arguments.
  const size_t most = std::min<size_t>(parts.size(), target.is_gpu() ? 32 : parts.size());
  size_t count = 1;
  while (count < most && !parts[0].runs_alone() && !parts[count].runs_alone() && !parts[count].part->waits) ++count;
  return count;
}

std::vector<Tensor> sources_of(const Plan::State& state) {
  std::vector<Tensor> sources = state.sources;
  for (const Role role : {Role::src, Role::src1, Role::condition, Role::weights}) {
    if (const std::optional<Tensor>& source = state.tensor(role)) sources.push_back(*source);
  }
  return sources;
}

/// One block lies along the lanes, where its padding costs nothing. A formula does not say what its sources are.
bool clears_first(const MapProblem& problem) {
  const Tensor& dst = problem.state.tensor(Role::dst).value();
  const std::vector<Tensor> sources = sources_of(problem.state);
  return dst.layout.blocks().size() > 1 && !sources.empty() && is_best_cleared_first(dst, problem.post_ops, sources);
}

void add_kernels(Plan::State& plan, const MapProblem& problem, std::string_view kernel, const Target& target) {
  double elements = 0;
  for (const MapPart& part : problem.parts) elements += part.space.elements();
  MapWork work = work_of(problem, target, elements);
  if (problem.bind_dims) {
    plan.bind_dims = [bind = problem.bind_dims, work](const Arguments& call, Parameters& parameters) {
      const int64_t count = bind(call, parameters);
      return Workload{count == 0 ? 0 : work.threads(static_cast<double>(count))};
    };
  }
  const auto schedule_parts = [&](bool buffers_are_aligned) {
    std::vector<ScheduledPart> parts;
    for (const MapPart& part : problem.parts) {
      work.share = part.space.elements() / elements;
      parts.push_back(
          schedule_part(part, moved_as_words(part, target, buffers_are_aligned), target, work, kernel == "transpose"));
    }
    return parts;
  };
  if (clears_first(problem)) {
    clear_padding(plan, {problem.state.tensor(Role::dst).value(), {slot::dst}}, Role::src, target, problem.thread_limit,
                  problem.post_ops, sources_of(problem.state));
  }
  const std::vector<ScheduledPart> aligned = schedule_parts(true);
  const std::vector<ScheduledPart> unaligned = target.is_gpu() ? schedule_parts(false) : aligned;
  for (size_t first = 0, count = 0; first < aligned.size(); first += count) {
    const auto rest_of = [&](const std::vector<ScheduledPart>& parts) { return std::span(parts).subspan(first); };
    count = std::min(count_for_launch(rest_of(aligned), target), count_for_launch(rest_of(unaligned), target));
    plan.launches.push_back(make_launch(plan, target, program_of(kernel, rest_of(aligned).first(count)),
                                        program_of(kernel, rest_of(unaligned).first(count))));
  }
  if (problem.add_later_kernels) problem.add_later_kernels(plan, target);
}

}  // namespace

void check_sources(std::string_view operation, std::span<const Tensor> sources, std::span<const float> scales) {
  if (sources.empty() || sources.size() > slot::most_sources)
    reject("{}: there are {} sources; give from 1 to {}", operation, sources.size(), slot::most_sources);
  if (!scales.empty() && scales.size() != sources.size())
    reject("{}: there are {} scales for {} sources; give one for each, or none", operation, scales.size(),
           sources.size());
  for (size_t which = 0; which < sources.size(); ++which)
    check_tensor(operation, fmt::format("sources[{}]", which), sources[which]);
}

void choose_layouts(Tensor& dst, std::span<Tensor* const> sources, int joined) {
  const auto count_alike = [&](const Tensor& tensor) {
    return std::ranges::count_if(first_axes(dst.rank()),
                                 [&](int axis) { return axis == joined || tensor.dims[axis] == dst.dims[axis]; });
  };
  Tensor model = dst;
  for (const Tensor* source : sources) {
    const bool is_better = model.layout.is_any() || count_alike(*source) > count_alike(model);
    if (is_better && !source->layout.is_any()) model = *source;
  }
  const auto choose = [&](Tensor& tensor) {
    const bool takes_blocks =
        !model.layout.blocks().empty() && std::min(count_alike(tensor), count_alike(model)) == dst.rank();
    if (takes_blocks && tensor.layout.is_any()) tensor.layout = model.layout;
    tensor = laid_out_like(tensor, model);
  };
  choose(dst);
  for (Tensor* source : sources) choose(*source);
}

std::vector<Tensor*> addresses_of(std::span<Tensor> tensors) {
  std::vector<Tensor*> addresses;
  for (Tensor& tensor : tensors) addresses.push_back(&tensor);
  return addresses;
}

Space space_of(const Tensor& dst) {
  Space space;
  for (const Size& extent : extents_of(dst, Role::src)) space.add_axis(extent);
  space.add_tensor(slot::dst, dst, first_axes(dst.rank()));
  return space;
}

MapProblem::MapProblem(std::string_view operation, const Tensor& dst, PostOps post_ops, const Device& device,
                       const PlanOptions& options)
    : state{.operation = operation, .device = device, .buffers = slot::bit(slot::dst)},
      post_ops(std::move(post_ops)),
      thread_limit(ops::thread_limit(operation, options)),
      space(space_of(dst)) {
  check_no_self_overlap(operation, "dst", dst);
  check_post_ops(operation, this->post_ops, dst);
  state.tensor(Role::dst) = dst;
  state.post_op_inputs = add_post_op_inputs(space, this->post_ops, dst, first_axes(dst.rank()));
}

void MapProblem::add_input(Role role, int slot, const Tensor& tensor) {
  state.tensor(role) = tensor;
  state.buffers |= slot::bit(slot);
  space.add_tensor(slot, tensor, first_axes(tensor.rank()));
}

MapFunction MapProblem::finished(MapFunction function) const {
  return [function = std::move(function), chain = post_ops](const Elements& x) {
    return apply_post_ops(chain, x.space(), function(x), x.at(), [&](int slot) { return x[slot]; });
  };
}

void MapProblem::bind_dims_of(const Tensor& src, const std::function<void(std::span<const int64_t>)>& check) {
  if (!src.has_run_time_dims()) return;
  bind_dims = [operation = state.operation, src, dst = state.tensor(Role::dst).value(), check](const Arguments& call,
                                                                                               Parameters& parameters) {
    const std::span<const int64_t> given = ops::bind_dims(operation, Role::src, src, call.src_dims, parameters);
    if (check) check(given);
    // The source may be broadcast along the axes that are known.
    std::array<int64_t, max_rank> dims{};
    for (int axis = 0; axis < dst.rank(); ++axis)
      dims[axis] = dst.dims[axis] == run_time ? given[axis] : dst.dims[axis];
    return check_bound_dst(operation, dst, std::span(dims).first(dst.rank()));
  };
}

std::vector<Candidate> rank_map(MapProblem problem) {
  static constexpr std::array<std::string_view, 2> kernels{"transpose", "copy"};
  const bool is_empty = std::ranges::count(problem.state.tensor(Role::dst).value().dims, 0) > 0;
  if (is_empty) problem.parts.clear();
  // The kernels are added only to a plan that has work to do.
  if (!is_empty || problem.bind_dims) problem.state.workload = {problem.thread_limit};
  for (MapPart& part : problem.parts) {
    if (clears_first(problem)) part.space.drop_padding();
    simplify(part.space);
  }
  const auto shared = std::make_shared<const MapProblem>(std::move(problem));
  return rank(kernels, shared->state.device, [&](const Target& target) -> Offers {
    const auto adder = [&](std::string_view kernel) {
      return [=, &target](Plan::State& plan) { add_kernels(plan, *shared, kernel, target); };
    };
    std::string why_not = "dst is empty";
    for (const MapPart& part : shared->parts) {
      if (!why_not.empty()) why_not = why_not_transpose_on(moved_as_words(part, target, true), target);
    }
    return {shared->state, {{why_not, adder(kernels[0])}, {"", adder(kernels[1])}}};
  });
}

}  // namespace kiln::ops
