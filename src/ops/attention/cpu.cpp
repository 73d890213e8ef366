#include "kiln/tile/control.hpp"
#include "ops/attention/cpu_task.hpp"
#include "tile/matrices.hpp"

namespace kiln::ops::attention {
namespace {

using namespace tile;

constexpr std::array forms{CpuForm::rows, CpuForm::blocks};

void add_cpu_kernels(Plan::State& plan, const Problem& problem, CpuForm form, const Target& target) {
  const CpuSchedule schedule = schedule_for_cpu(problem, form, target);
  std::optional<Parts> parts;
  if (schedule.parts > 1) parts.emplace(plan, problem, schedule.parts);
  const auto run_tasks = [&] {
    const Index first = schedule.tasks * group() / groups();
    loop(schedule.tasks * (group() + 1) / groups() - first, [&](const Index& turn) {
      Task task(problem, schedule, parts ? &*parts : nullptr, first + turn, plan.workspace_bytes);
      form == CpuForm::rows ? run_in_rows(task) : run_in_blocks(task);
    });
  };
  const auto program = [&] { schedule.on_matrices ? with_matrices(run_tasks) : run_tasks(); };
  Launch launch = make_launch(plan, target, {cpu_kernels()[static_cast<int>(form)], schedule.threads, program});
  launch.groups_per_thread = schedule.groups_per_thread;
  plan.launches.push_back(std::move(launch));
  if (parts) parts->add_combining(plan, target);
}

}  // namespace

std::span<const std::string_view> cpu_kernels() {
  static constexpr std::array<std::string_view, forms.size()> kernels{"rows", "blocks"};
  return kernels;
}

std::vector<Offer> cpu_offers(const std::shared_ptr<const Problem>& problem, const Target& target) {
  std::vector<Offer> offers;
  offers.reserve(forms.size());
  for (const CpuForm form : forms) {
    offers.push_back({why_not(*problem, form, target),
                      [=, &target](Plan::State& plan) { add_cpu_kernels(plan, *problem, form, target); }});
  }
  return offers;
}

}  // namespace kiln::ops::attention
