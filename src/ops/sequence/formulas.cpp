// A sequence's maps and sums of several tensors, on the map, reduce and normalise families.
#include <algorithm>

#include "core/arithmetic.hpp"
#include "ops/common/post_ops.hpp"
#include "ops/families/lines.hpp"
#include "ops/families/map_plan.hpp"
#include "ops/families/reduce.hpp"
#include "ops/sequence/sequence.hpp"

namespace kiln::ops {
namespace {

using namespace tile;

int slot_of_term(size_t which) {
  return which == 0 ? slot::src : which == 1 ? slot::src1 : slot::first_source + static_cast<int>(which);
}

/// Adds the inputs from `first` on, and returns the homes of them all.
Space::Homes add_terms(Space& space, const std::vector<Term>& inputs, std::span<const int> axes, size_t first = 0) {
  Space::Homes homes;
  for (size_t which = 0; which < inputs.size(); ++which) {
    const auto& [placed, groups] = inputs[which];
    if (which >= first) space.add_tensor(slot_of_term(which), placed.tensor, axes, {}, groups);
    homes[slot_of_term(which)] = placed.home;
  }
  return homes;
}

/// Each input is loaded once, however often the formula names it.
Tile evaluated(const Formula& formula, const Terms& load) {
  std::map<size_t, Tile> loaded;
  return formula([&](size_t which) {
    const auto found = loaded.find(which);
    return found != loaded.end() ? found->second : loaded.emplace(which, to_float(load(which))).first->second;
  });
}

void pass_over(Lines& lines, const Space& space, size_t inputs, const std::vector<Formula>& summed,
               const Formula& formula) {
  std::vector<Field> fields;
  for (size_t which = 0; which < inputs; ++which) {
    const int slot = slot_of_term(which);
    const bool varies = space.stride(slot, space.axes_by_stride(slot::src, true).back()) != 0;
    fields.push_back(which == 0   ? lines.source()
                     : !varies    ? lines.load(slot)
                     : which == 1 ? lines.companion(slot)
                                  : lines.read(slot));
  }
  const auto field_of = [&](const Formula& own) -> Field {
    return [&fields, &own](const Block& at) { return evaluated(own, [&](size_t which) { return fields[which](at); }); };
  };
  for (const Formula& term : summed) {
    const Formula reading_the_source = [&](const Terms& x) {
      x(0);  // The first pass fills its room, whether or not the sum needs it.
      return term(x);
    };
    const Field field = field_of(lines.folds() == 0 ? reading_the_source : term);
    fields.push_back(lines.fold(Reducer::sum, &term == &summed.back() ? lines.prefetching(field, true) : field));
  }
  lines.write(field_of(formula));
}

}  // namespace

void Sequence::map(const Placed& to, const std::vector<Term>& inputs, const Formula& formula) {
  MapProblem problem(plan_->operation, to.tensor, {}, plan_->device, options_);
  Space::Homes homes = add_terms(problem.space, inputs, first_axes(to.tensor.rank()));
  homes[slot::dst] = to.home;
  problem.parts = {{problem.space, [&](const Elements& x) {
                      return evaluated(formula, [&](size_t which) { return x[slot_of_term(which)]; });
                    }}};
  add_best(rank_map(std::move(problem)), std::move(homes));
}

std::vector<Placed> Sequence::sum(const Dims& dims, const std::vector<Term>& inputs,
                                  const std::vector<Formula>& formulas) {
  const Tensor& lead = inputs[0].placed.tensor;
  const Tensor total = laid_out_like({f32, dims, Layout::any()}, lead);
  std::vector<Placed> results;
  while (results.size() < formulas.size()) results.push_back(reserve(total));
  if (lead.elements() == 0) {
    for (const Placed& result : results) clear(result);
    return results;
  }

  Space space;
  const std::vector<int> kept = add_reduced_tensors(space, lead, total);
  std::vector<int> axes = kept;
  for (int dim = 0; dim < lead.rank(); ++dim) axes[dim] += lead.dims[dim] != dims[dim] ? 1 : 0;
  Space::Homes homes = add_terms(space, inputs, axes, 1);
  const auto slot_of_result = [](size_t which) {
    return which == 0 ? slot::dst : slot::first_post_op_input + static_cast<int>(which);
  };
  for (size_t which = 0; which < results.size(); ++which) {
    if (which > 0) space.add_tensor(slot_of_result(which), total, kept);
    homes[slot_of_result(which)] = results[which].home;
  }
  simplify_reduction(space, !target_->is_gpu());

  Reduce reduce{.finish = [&](std::span<const Tile> totals, const Block& at) {
    for (size_t which = 1; which < totals.size(); ++which) space.view(slot_of_result(which)).store(at, totals[which]);
    return totals[0];
  }};
  for (const Formula& formula : formulas) {
    reduce.statistics.push_back({.reducer = Reducer::sum, .type = Type::f32, .term_at = [&](const Block& at) {
                                   return evaluated(
                                       formula, [&](size_t which) { return space.view(slot_of_term(which)).load(at); });
                                 }});
  }
  const ReduceLanes lanes = why_not_rows(space, *target_).empty() ? ReduceLanes::rows : ReduceLanes::columns;
  const ReduceSchedule schedule = schedule_reduce(space, lanes, *target_, thread_limit(), is_deterministic());
  add_kernels([&](Plan::State& part) { add_reduce(part, "sums", reduce, space, schedule, *target_); },
              std::move(homes));
  return results;
}

void Sequence::map_with_sums(const Placed& to, int axis, std::vector<Term> inputs, const std::vector<Formula>& summed,
                             const Formula& formula) {
  if (to.tensor.elements() == 0) return;
  Space space;
  const std::vector<int> axes = first_axes(to.tensor.rank());
  for (const int dim : axes) space.add_axis(to.dims()[dim], dim == axis);
  space.add_tensor(slot::dst, to.tensor, axes);
  Space::Homes homes = add_terms(space, inputs, axes);
  homes[slot::dst] = to.home;
  simplify_reduction(space, false);

  const LineWork work{.cycles = 0.5, .thread_limit = thread_limit(), .deterministic = is_deterministic()};
  if (why_not_whole_lines(space, work, *target_).empty()) {
    const auto body = [&](Lines& lines) { pass_over(lines, space, inputs.size(), summed, formula); };
    LineSchedule schedule = schedule_whole_lines(space, work, *target_);
    // The hardware follows the streams of long lines, and the next ones would push these out of L1.
    if (to.dims()[axis] * size_of(to.tensor.type) >= 8 * kib) schedule.ahead = {};
    add_kernels([&](Plan::State& part) { add_lines(part, *target_, "whole", space, schedule, body); },
                std::move(homes));
    return;
  }
  Dims dims = to.dims();
  dims[axis] = 1;
  for (const Placed& total : sum(dims, inputs, summed)) inputs.emplace_back(total);
  map(to, inputs, formula);
}

}  // namespace kiln::ops
