#include <algorithm>

#include "kiln/tile/control.hpp"
#include "ops/matmul/problem.hpp"

namespace kiln::ops::matmul {
namespace {

using namespace tile;

constexpr std::array forms{ContractForm::dot, ContractForm::direct, ContractForm::packed};

/// The form that would be chosen if nothing were filtered.
ContractForm best_form(const Space& space, const Numerics& numerics, const Target& target) {
  return *std::ranges::find_if(
      forms, [&](ContractForm form) { return why_not_contract(space, numerics, form, target).empty(); });
}

/// Compiles the product, with tiles that are `fewer_rows` short of the largest.
Launch compile(Plan::State& state, const Problem& problem, ContractForm form, const Target& target, int fewer_rows) {
  const Space& space = problem.space;
  const Numerics& numerics = problem.matmul.numerics;
  const Finish finish = problem.finish();
  const ContractSchedule schedule = schedule_contract(space, numerics, form, target, problem.thread_limit, fewer_rows);
  const auto trace_product = [&](const Space& own_space, const ContractSchedule& own) {
    state.workspace_bytes = std::max(state.workspace_bytes, contract_workspace(own_space, own));
    contract_program(own_space, own, finish);
  };

  // Few rows are bound by memory, and few columns leave lanes empty. Where run time decides, the kernel has schedules
  // for those too.
  const int m = space.axis_named('m');
  const int n = space.axis_named('n');
  const auto schedule_thin = [&](const Space& thin) {
    ContractSchedule own =
        schedule_contract(thin, numerics, best_form(thin, numerics, target), target, schedule.threads, fewer_rows);
    own.threads = schedule.threads;
    return own;
  };
  const auto thin_program = [&](int64_t rows) {
    const Space thin = space.assuming(m, rows);
    trace_product(thin, schedule_thin(thin));
  };
  const auto by_rows = [&] {
    if (space[m].extent.known()) return trace_product(space, schedule);
    const Index rows = space[m].extent.index();
    if_(rows <= 1, [&] { thin_program(1); });
    else_if(rows <= (schedule.packs && !schedule.arithmetic.on_matrices ? 8 : 4), [&] { thin_program(4); });
    if (space.type(slot::weights) != f32) else_if(rows <= 32, [&] { thin_program(32); });
    else_([&] { trace_product(space, schedule); });
  };
  const auto program = [&] {
    if (space[n].extent.known()) return by_rows();
    const Space narrow = space.assuming(n, std::max(2, target.lanes / 4));
    const ContractSchedule own = schedule_thin(narrow);
    if (own.lane_axis == n) return by_rows();
    if_(space[n].extent.index() <= narrow.extent(n), [&] { trace_product(narrow, own); }, by_rows);
  };
  Launch launch = make_launch(state, target, {cpu_kernels[static_cast<int>(form)], schedule.threads, program});
  launch.groups_per_thread = schedule.groups_per_thread;
  return launch;
}

void add_kernel(Plan::State& state, const Problem& problem, ContractForm form, const Target& target) {
  // A spill in the innermost loop costs more than a smaller tile does.
  Launch launch = compile(state, problem, form, target, 0);
  for (int fewer_rows = 1; fewer_rows <= 2 && launch.kernel->spills().hot > 0; ++fewer_rows)
    launch = compile(state, problem, form, target, fewer_rows);
  state.launches.push_back(std::move(launch));
}

}  // namespace

Layout cpu_weights_layout(const Matmul& matmul, const Target& target) {
  return packed_weights_layout(matmul.weights, matmul.src.type, target);
}

std::vector<Offer> cpu_offers(const std::shared_ptr<const Problem>& problem, const Target& target) {
  std::vector<Offer> offers;
  offers.reserve(forms.size());
  for (const ContractForm form : forms) {
    offers.push_back({why_not_contract(problem->space, problem->matmul.numerics, form, target),
                      [=, &target](Plan::State& state) { add_kernel(state, *problem, form, target); }});
  }
  return offers;
}

}  // namespace kiln::ops::matmul
