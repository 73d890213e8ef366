#include "ops/families/normalize.hpp"

#include <algorithm>

#include "core/arithmetic.hpp"
#include "core/tensor_checks.hpp"
#include "ops/common/coefficients.hpp"
#include "ops/common/post_ops.hpp"
#include "ops/common/ranking.hpp"
#include "ops/common/run_time_dims.hpp"
#include "ops/common/threads.hpp"
#include "ops/families/padding.hpp"
#include "tile/convert.hpp"

namespace kiln::ops {
namespace {

using namespace tile;

constexpr std::array<std::string_view, 2> kernels{"whole", "parts"};

// What passes between the kernels, in this order in scratch memory: the lines' statistics, then for each part its
// own and its length. A space knows the parts' centres by the last of these numbers.
constexpr int centers = slot::first_temporary, spreads = centers + 1, of_parts = centers + 2;
constexpr int part_spreads = of_parts + 1, part_lengths = of_parts + 2, values_of_part = 3;

/// Gives the space an axis of each kind, once it has all its tensors.
void finish(Space& space) {
  space.simplify();
  for (const bool reduced : {false, true}) {
    if (space.axes_by_stride(slot::src, reduced).empty()) space.add_axis(1, reduced);
  }
}

/// Even empty lines have statistics, which are NaN.
Workload workload(const Normalize& normalize, std::span<const int64_t> dims, int threads) {
  if (std::ranges::count(dims, 0) == 0) return {threads};
  const bool has_lines = std::ranges::none_of(normalize.kept, [&](int dim) { return dims[dim] == 0; });
  const bool writes_statistics = has_lines && normalize.statistics && !normalize.statistics_are_given;
  return {writes_statistics ? 1 : 0, ~(slot::bit(slot::mean) | slot::bit(slot::variance))};
}

class Problem {
 public:
  Problem(Normalize normalize, const Device& device, const PlanOptions& options);

  const Plan::State& state() const { return state_; }
  std::string why_not_whole(const Target& target) const {
    if (!n_.src.has_run_time_dims() && state_.workload.threads == 0) return "";  // It will have no kernels.
    if (target.is_gpu() && n_.statistics_are_given && why_not_parts().empty()) return "no line is passed over twice";
    return whole_ ? why_not_whole_lines(*whole_, work_, target) : "the groups cut a tensor's blocks";
  }
  std::string why_not_parts() const {
    if (n_.src.has_run_time_dims()) return "src has run-time dimensions";
    return n_.src.elements() == 0 ? "src is empty" : "";
  }
  void add_whole(Plan::State& plan, const Target& target) const;
  void add_parts(Plan::State& plan, const Target& target) const;

 private:
  Space start_space(bool keeps_groups_whole);
  void add_statistics(Space& space, int first_slot, const Tensor& tensor, int first_axis) const;
  void add_scratch_statistics(Space& space, int first_axis) const;
  Tensor scratch_tensor(int64_t group) const;
  int64_t scratch_stride() const { return round_up(scratch_tensor(1).bytes(), scratch_alignment); }
  Space merging_space(int64_t parts) const;
  void bind_run_time_dims();
  bool clears_first() const { return is_best_cleared_first(n_.dst, n_.post_ops, {&n_.src, 1}); }
  void add_clearing(Plan::State& plan, const Target& target) const;

  Field deviations(const Field& x, const Field& center) const;
  std::pair<Statistics, Field> measure(Lines& lines, bool will_write) const;
  void report(const Lines& lines, const Space& space, int first_slot, const Statistics& statistics) const;
  void write(Lines& lines, const Space& space, const Field& deviation, const Field& spread) const;
  void write_from(Lines& lines, const Space& space, int first_slot) const;

  Normalize n_;
  LineWork work_;
  Plan::State state_;
  std::optional<Space> whole_;
  Space parts_;  // Here each channel of a group is a part of its line.
};

Problem::Problem(Normalize normalize, const Device& device, const PlanOptions& options)
    : n_(std::move(normalize)),
      work_{n_.src.type == f64 || n_.dst.type == f64 ? Type::f64 : Type::f32, n_.recipe.cycles,
            thread_limit(n_.operation, options), options.deterministic},
      state_{.operation = n_.operation, .device = device} {
  n_.src = laid_out_like(n_.src, n_.dst);
  if (n_.dst.layout.is_any() && !n_.src.layout.blocks().empty()) n_.dst.layout = n_.src.layout;
  n_.dst = laid_out_like(n_.dst, n_.src);
  if (n_.statistics && n_.statistics->layout.is_any()) n_.statistics->layout = {};
  state_.tensor(Role::src) = n_.src;
  state_.tensor(Role::dst) = n_.dst;
  state_.tensor(Role::statistics) = n_.statistics;
  state_.buffers = slot::bit(slot::src) | slot::bit(slot::dst);
  if (n_.statistics) state_.buffers |= slot::bit(slot::variance) | (n_.recipe.center ? slot::bit(slot::mean) : 0);
  for (Normalize::Operand& input : n_.inputs) {
    if (input.tensor.layout.is_any()) input.tensor.layout = {};
    state_.tensors[input.slot] = input.tensor;
    state_.buffers |= slot::bit(input.slot);
  }

  Space whole = start_space(false);
  if (n_.statistics && !n_.src.has_run_time_dims() && n_.src.elements() == 0) {
    // Only the statistics can be written, so a line of no elements stands for each.
    Tensor lines{f32, n_.statistics->dims};
    lines.dims.push_back(0);
    n_ = {.operation = n_.operation,
          .src = lines,
          .dst = lines,
          .kept = first_axes(lines.rank() - 1),
          .statistics = n_.statistics,
          .statistics_are_given = n_.statistics_are_given,
          .recipe = n_.recipe};
    whole = start_space(false);
  }
  const auto cuts_groups = [&](const Space::Operand& operand) {
    return std::ranges::any_of(whole.digits(operand.slot, n_.kept.back()),
                               [&](const Space::Digit& digit) { return digit.extent % n_.group != 0; });
  };
  if (n_.group == 1 || std::ranges::none_of(whole.operands(), cuts_groups)) {
    if (n_.group > 1) {
      whole.split(n_.kept.back(), n_.group);
      whole.mark_reduced(whole.rank() - 1);
    }
    finish(whole);
    whole_ = std::move(whole);
  }
  if (n_.src.has_run_time_dims()) {
    bind_run_time_dims();
    return;
  }
  state_.workload = workload(n_, n_.src.dims, work_.thread_limit);
  parts_ = start_space(n_.group > 1);
  if (!n_.statistics_are_given) {
    add_scratch_statistics(parts_, 0);
    parts_.add_tensor(of_parts, scratch_tensor(1), n_.kept);
    parts_.move_tensor(of_parts, {slot::shared_scratch, 2 * scratch_stride()});
  }
  finish(parts_);
}

Space Problem::start_space(bool keeps_groups_whole) {
  Space space;
  const std::vector<int> axes = first_axes(n_.src.rank());
  for (const int axis : axes) {
    space.add_axis(Size::of(n_.src.dims[axis], slot::dim(Role::src, axis)), std::ranges::count(n_.kept, axis) == 0,
                   keeps_groups_whole && axis == n_.kept.back() ? 'c' : 0);
  }
  space.add_tensor(slot::src, n_.src, axes);
  space.add_tensor(slot::dst, n_.dst, axes);
  if (clears_first()) space.drop_padding();
  for (const Normalize::Operand& input : n_.inputs) space.add_tensor(input.slot, input.tensor, input.dims);
  if (n_.statistics) add_statistics(space, slot::mean, *n_.statistics, 0);
  state_.buffers |= Quantized::of(slot::src, n_.src_scales, std::nullopt).add_to(space, axes);
  state_.buffers |= Quantized::of(slot::dst, n_.dst_scales, std::nullopt).add_to(space, axes);
  if (!n_.post_ops.empty()) state_.post_op_inputs = add_post_op_inputs(space, n_.post_ops, n_.dst, axes);
  return space;
}

void Problem::add_statistics(Space& space, int first_slot, const Tensor& tensor, int first_axis) const {
  std::vector<int> axes = n_.kept;
  for (int& axis : axes) axis += first_axis;
  Dims groups(axes.size(), 1);
  if (n_.group > 1) groups.back() = n_.group;
  for (const int slot : {first_slot, first_slot + 1}) space.add_tensor(slot, tensor, axes, {}, groups);
}

void Problem::add_scratch_statistics(Space& space, int first_axis) const {
  add_statistics(space, centers, scratch_tensor(n_.group), first_axis);
  space.move_tensor(centers, {slot::shared_scratch, 0});
  space.move_tensor(spreads, {slot::shared_scratch, scratch_stride()});
}

/// A number for each position of the kept dimensions, or for each group, in the order of the source's.
Tensor Problem::scratch_tensor(int64_t group) const {
  Tensor tensor{storage_type(work_.real), {}};
  for (const int dim : n_.kept)
    tensor.dims.push_back(std::max<int64_t>(1, n_.src.dims[dim] / (dim == n_.kept.back() ? group : 1)));
  const std::vector<int> order = laid_out_like({f32, n_.src.dims, Layout::any()}, n_.src).layout.order();
  Dims strides(n_.kept.size());
  int64_t stride = 1;
  for (int position = n_.src.rank() - 1; position >= 0; --position) {
    const auto own = std::ranges::find(n_.kept, order.empty() ? position : order[position]) - n_.kept.begin();
    if (own < tensor.rank()) strides[own] = std::exchange(stride, stride * tensor.dims[own]);
  }
  if (!strides.empty()) tensor.layout = Layout::strided(strides);
  return tensor;
}

/// Its first axis counts the parts, and its source is their centres.
Space Problem::merging_space(int64_t parts) const {
  Space space;
  space.add_axis(parts, true);
  for (int dim = 0; dim < n_.src.rank(); ++dim)
    space.add_axis(std::ranges::count(n_.kept, dim) > 0 ? n_.src.dims[dim] : 1);
  const Tensor one = scratch_tensor(1);
  int64_t offset = 2 * scratch_stride();
  for (const int slot : {slot::src, part_spreads, part_lengths}) {
    Space::Operand operand{slot,
                           one.type,
                           {{0, 0, values_of_part * scratch_stride() / size_of(one.type)}},
                           {slot::shared_scratch, offset}};
    for (int dim = 0; dim < one.rank(); ++dim)
      operand.digits.push_back({n_.kept[dim] + 1, 0, one.layout.strides()[dim]});
    space.add(std::move(operand));
    offset += scratch_stride();
  }
  add_scratch_statistics(space, 1);
  if (n_.statistics) add_statistics(space, slot::mean, *n_.statistics, 1);
  if (n_.group > 1) {
    space.split(n_.kept.back() + 1, n_.group);
    space.mark_reduced(space.rank() - 1);
  }
  finish(space);
  return space;
}

void Problem::bind_run_time_dims() {
  state_.bind_dims = [n = n_, work = work_](const Arguments& call, Parameters& parameters) {
    const std::span<const int64_t> dims = bind_dims(n.operation, Role::src, n.src, call.src_dims, parameters);
    Quantized::of(slot::src, n.src_scales, std::nullopt).check_groups(n.operation, dims);
    Quantized::of(slot::dst, n.dst_scales, std::nullopt).check_groups(n.operation, dims);
    const auto elements = static_cast<double>(check_bound_dst(n.operation, n.dst, dims));
    return workload(n, dims, threads_for_lines(elements, n.src.type, work));
  };
}

Field Problem::deviations(const Field& x, const Field& center) const {
  return map_field(
      x, [this, center](const Tile& value, const Block& at) { return n_.recipe.deviation(value, center(at)); });
}

/// Returns the deviations too.
std::pair<Statistics, Field> Problem::measure(Lines& lines, bool will_write) const {
  const Field x = lines.source();
  const Field center = n_.recipe.center ? n_.recipe.center(lines, x) : lines.per_line(Tile::constant(work_.real, 0));
  Field deviation = deviations(x, center);
  if (will_write && n_.recipe.deviation_is_costly) deviation = lines.keep(deviation);
  // This pass has most to compute and least to wait for.
  return {{center, n_.recipe.spread(lines, lines.prefetching(deviation, will_write))}, deviation};
}

void Problem::report(const Lines& lines, const Space& space, int first_slot, const Statistics& statistics) const {
  if (!space.has(first_slot)) return;
  if (n_.recipe.center) lines.store(space.view(first_slot), statistics.center);
  lines.store(space.view(first_slot + 1), statistics.spread);
}

void Problem::write(Lines& lines, const Space& space, const Field& deviation, const Field& spread) const {
  lines.write(map_field(deviation, [&](const Tile& own, const Block& at) {
    Tile value = n_.recipe.result(own, spread(at), space, at);
    if (space.has(slot::src_scales))
      value = value * convert_to(space.view(slot::src_scales).unchanging().load(at), work_.real);
    return quantize(space, apply_post_ops(n_.post_ops, space, value, at), at);
  }));
}

void Problem::write_from(Lines& lines, const Space& space, int first_slot) const {
  const Field center = n_.recipe.center ? lines.load(first_slot) : lines.per_line(Tile::constant(work_.real, 0));
  write(lines, space, deviations(lines.prefetching(lines.read(slot::src), false), center), lines.load(first_slot + 1));
}

void Problem::add_clearing(Plan::State& plan, const Target& target) const {
  if (clears_first())
    clear_padding(plan, {n_.dst, {slot::dst}}, Role::src, target, work_.thread_limit, n_.post_ops, {&n_.src, 1});
}

void Problem::add_whole(Plan::State& plan, const Target& target) const {
  const Space& space = *whole_;
  add_clearing(plan, target);
  add_whole_lines(plan, target, "whole", space, work_, [&](Lines& lines) {
    if (n_.statistics_are_given) return write_from(lines, space, slot::mean);
    const auto [statistics, deviation] = measure(lines, true);
    report(lines, space, slot::mean, statistics);
    write(lines, space, deviation, statistics.spread);
  });
}

void Problem::add_parts(Plan::State& plan, const Target& target) const {
  add_clearing(plan, target);
  const LineSchedule schedule = schedule_line_parts(parts_, work_, target);
  if (!n_.statistics_are_given) {
    const int64_t parts = schedule.parts(parts_);
    const int64_t stride = scratch_stride();
    plan.shared_bytes = (2 + parts * values_of_part) * stride;
    add_lines(plan, target, "parts", parts_, schedule, [&](Lines& lines) {
      const Statistics own = measure(lines, false).first;
      const View first = parts_.view(of_parts).shifted(lines.part() * (values_of_part * stride));
      lines.store(first, own.center);
      lines.store(first.shifted(stride), own.spread);
      lines.store(first.shifted(2 * stride), lines.per_line(lines.length()));
    });
    const Space space = merging_space(parts);
    add_whole_lines(plan, target, "merge", space, work_, [&](Lines& lines) {
      const Statistics all =
          n_.recipe.merge(lines, {lines.read(slot::src), lines.read(part_spreads)}, lines.read(part_lengths));
      report(lines, space, centers, all);
      report(lines, space, slot::mean, all);
    });
  }
  add_lines(plan, target, "apply", parts_, schedule,
            [&](Lines& lines) { write_from(lines, parts_, n_.statistics_are_given ? slot::mean : centers); });
}

}  // namespace

void check_normalize(const Normalize& normalize) {
  const std::string_view operation = normalize.operation;
  check_tensor(operation, "src", normalize.src);
  check_tensor(operation, "dst", normalize.dst);
  check_same_dims(operation, normalize.src, normalize.dst);
  check_no_self_overlap(operation, "dst", normalize.dst);
  Quantized::of(slot::src, normalize.src_scales, std::nullopt).check(operation, normalize.src);
  Quantized::of(slot::dst, normalize.dst_scales, std::nullopt).check(operation, normalize.dst);
  check_post_ops(operation, normalize.post_ops, normalize.dst);
}

std::vector<Candidate> rank_normalize(Normalize normalize, const Device& device, const PlanOptions& options) {
  const auto problem = std::make_shared<const Problem>(std::move(normalize), device, options);
  return rank(kernels, device, [&](const Target& target) -> Offers {
    return {problem->state(),
            {{problem->why_not_whole(target), [=, &target](Plan::State& plan) { problem->add_whole(plan, target); }},
             {problem->why_not_parts(), [=, &target](Plan::State& plan) { problem->add_parts(plan, target); }}}};
  });
}

}  // namespace kiln::ops
