#include <algorithm>

#include "kiln/tile/control.hpp"
#include "ops/matmul/problem.hpp"

namespace kiln::ops::matmul {
namespace {

using namespace tile;

constexpr std::array forms{ContractForm::dot, ContractForm::direct, ContractForm::packed};

/// The form that would be chosen if nothing were filtered.
ContractForm best_form(const Space& space, const Target& target) {
  return *std::ranges::find_if(forms, [&](ContractForm form) { return why_not_contract(space, form, target).empty(); });
}

/// Compiles the product, with tiles that are `fewer_rows` short of the largest.
void compile(Plan::State& state, const Problem& problem, ContractForm form, const Target& target, int fewer_rows) {
  const Space& space = problem.space;
  const Finish finish = problem.finish();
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
  state.launches = {make_launch(state, target, {cpu_kernels[static_cast<int>(form)], schedule.threads, program})};
  state.launches[0].groups_per_thread = schedule.groups_per_thread;
}

void add_kernel(Plan::State& state, const Problem& problem, ContractForm form, const Target& target) {
  // A spill in the innermost loop costs more than a smaller tile does.
  for (int fewer_rows = 0; fewer_rows <= 2; ++fewer_rows) {
    compile(state, problem, form, target, fewer_rows);
    if (state.launches[0].kernel->spills().hot == 0) break;
  }
}

}  // namespace

Layout cpu_weights_layout(const Matmul& matmul, const Target& target) {
  return packed_weights_layout(matmul.weights.rank(), matmul.weights.dims.back(), matmul.weights.type, target);
}

std::vector<Offer> cpu_offers(const std::shared_ptr<const Problem>& problem, const Target& target) {
  if (problem->matmul.src.type != f32 || problem->matmul.weights.type != f32)
    return {forms.size(), Offer{"the products implemented are f32:f32"}};
  std::vector<Offer> offers;
  offers.reserve(forms.size());
  for (const ContractForm form : forms) {
    offers.push_back({why_not_contract(problem->space, form, target),
                      [=, &target](Plan::State& state) { add_kernel(state, *problem, form, target); }});
  }
  return offers;
}

}  // namespace kiln::ops::matmul
