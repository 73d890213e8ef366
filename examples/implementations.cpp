// Lists the implementations of a problem, best first, and picks one with a filter.

#include <iostream>
#include <kiln/kiln.hpp>
#include <vector>

int main() {
  using namespace kiln;
  const Reorder transpose{.src = {f32, {2, 3}}, .dst = {f32, {2, 3}, Layout::tag("ba")}};

  for (const Candidate& candidate : implementations(transpose, Device::cpu())) {
    std::cout << candidate.name() << ": " << (candidate.applies() ? "applies" : candidate.why_not()) << '\n';
  }

  // A filter drops only the names that it rejects, and the search goes on to the end of the list.
  const PlanOptions no_generated_code{.filter = [](std::string_view name) { return !name.starts_with("jit:"); }};
  const Plan plan = make_plan(transpose, Device::cpu(), no_generated_code);
  std::cout << "without generated code: " << plan.name() << '\n';

  const std::vector<float> rows{1, 2, 3, 4, 5, 6};
  std::vector<float> columns(6);
  plan.run({.src = rows.data(), .dst = columns.data()});
  return plan.name() == "simple:any" && columns == std::vector<float>{1, 4, 2, 5, 3, 6} ? 0 : 1;
}
