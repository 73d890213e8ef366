#include "drivers/backward.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "data/indexing.hpp"
#include "data/numbers.hpp"
#include "input/tensors.hpp"
#include "oracle/bounds.hpp"
#include "text.hpp"

namespace kiln::bench {
namespace {

struct Differential {
  Slot of, gradient;
  std::optional<Tensor> Gradients::* member;
};

constexpr auto differentials = std::to_array<Differential>({
    {Slot::src, Slot::src_gradient, &Gradients::src},
    {Slot::weights, Slot::weights_gradient, &Gradients::weights},
    {Slot::bias, Slot::bias_gradient, &Gradients::bias},
    {Slot::post_op, Slot::addend_gradient, &Gradients::addend},
    {Slot::query, Slot::query_gradient, &Gradients::query},
    {Slot::key, Slot::key_gradient, &Gradients::key},
    {Slot::value, Slot::value_gradient, &Gradients::value},
    {Slot::src_state, Slot::src_state_gradient, &Gradients::src_state},
    {Slot::src_cell, Slot::src_cell_gradient, &Gradients::src_cell},
    {Slot::dst_state, Slot::dst_state_gradient, &Gradients::dst_state},
    {Slot::dst_cell, Slot::dst_cell_gradient, &Gradients::dst_cell},
    {Slot::state_weights, Slot::state_weights_gradient, &Gradients::state_weights},
    {Slot::peephole_weights, Slot::peephole_weights_gradient, &Gradients::peephole_weights},
    {Slot::projection_weights, Slot::projection_weights_gradient, &Gradients::projection_weights},
    {Slot::attention, Slot::attention_gradient, &Gradients::attention},
});

Fill gradient_fill(DataType type, Purpose purpose) {
  if (purpose == Purpose::timing || is_integer(type)) return timing_fill(type);
  return [](int64_t, Random& random) { return random.sign() * random.real(0.25, 2); };
}

}  // namespace

bool is_backward(const Case& bench_case) { return bench_case["dir"].starts_with("BWD"); }

void require_direction(const Case& bench_case, std::string_view directions) {
  if (!is_backward(bench_case) || is_one_of(bench_case["dir"], directions)) return;
  throw Error(Error::Kind::invalid_argument,
              fmt::format("this primitive has no direction {}, but only: {}", bench_case["dir"], directions));
}

Purpose finite_if_backward(const Case& bench_case, Purpose purpose) {
  return is_backward(bench_case) && purpose == Purpose::check ? Purpose::compare : purpose;
}

Gradients add_gradients(Problem& problem, Purpose purpose, const std::vector<Slot>& kept,
                        const std::vector<Slot>& differentiated) {
  Gradients gradients{problem.dst().tensor};
  std::vector<Operand> operands{{Slot::dst_gradient, gradients.dst, gradient_fill(gradients.dst.type, purpose)}};
  for (const Slot slot : kept) {
    if (const Operand* operand = problem.find(slot)) operands.emplace_back(*operand).is_saved = true;
  }
  const size_t first_written = operands.size();
  for (const Slot slot : differentiated) {
    const Operand* operand = problem.find(slot);
    if (operand == nullptr) continue;
    const auto& [of, gradient, member] = *std::ranges::find(differentials, slot, &Differential::of);
    gradients.*member = operand->tensor;
    operands.push_back(
        {gradient, operand->tensor, operand->is_output() ? gradient_fill(operand->tensor.type, purpose) : Fill()});
  }
  problem.result = operands.at(first_written).slot;
  if (problem.is_in_place) operands[first_written].fill = operands[0].fill;
  problem.operands = std::move(operands);
  return gradients;
}

void fill_accumulated(Problem& problem) {
  for (Operand& operand : problem.operands) {
    if (operand.is_output() && (operand.name().ends_with("wei") || operand.slot == Slot::bias_gradient))
      operand.fill = [](int64_t, Random& random) { return random.real(-0.25, 0.25); };
  }
}

void vary_gradients(Problem& problem, const Case& bench_case) {
  if (bench_case.is_default("gradients")) return;
  const std::vector<std::string> fields = split(bench_case["gradients"], ':');
  const auto vary = [&](Slot slot, Tensor& tensor) {
    if (!fields[0].empty()) tensor.type = type_named(fields[0]);
    if (!fields[1].empty() && tensor.rank() > 1) tensor.layout = make_tensor("f32", tensor.dims, fields[1]).layout;
    std::ranges::find(problem.operands, slot, &Operand::slot)->tensor = tensor;
  };
  std::visit(
      [&](auto& description) {
        if constexpr (requires { description.gradients; }) {
          vary(Slot::dst_gradient, description.gradients.dst);
          description.accumulates |= fields.size() == 3;
          for (const auto& [of, gradient, member] : differentials) {
            if (description.gradients.*member) vary(gradient, *(description.gradients.*member));
          }
        } else {
          throw Error(Error::Kind::invalid_argument, "--gradients needs a backward direction");
        }
      },
      problem.description);
  if (fields.size() == 3) fill_accumulated(problem);
}

ProductRoles::ProductRoles(const Case& bench_case) {
  const std::string& direction = bench_case["dir"];
  if (direction.starts_with("BWD_D"))
    std::tie(kept, differentiated) = std::pair(std::vector{Slot::weights}, std::vector{Slot::src});
  if (direction == "BWD_D") return;
  kept.push_back(Slot::src);
  differentiated.insert(differentiated.end(), {Slot::weights, Slot::bias});
}

void choose_gradient_data(Problem& problem, Purpose purpose) {
  const Dims& given = problem.operands[0].tensor.dims;
  const Operand* weights = problem.find(Slot::weights);
  const int64_t pixels = count_of(given) / std::max<int64_t>(1, given[1]);
  const int64_t terms = std::max(pixels, weights != nullptr ? count_of(weights->tensor.dims) : 0);
  const double levels =
      std::clamp(power_of_two_below(std::sqrt(f32_whole_range / static_cast<double>(terms + 1))), 4.0, 1024.0);
  for (Operand& operand : problem.operands) {
    if (operand.is_output()) continue;
    operand.fill = purpose == Purpose::timing ? timing_fill(operand.tensor.type) : [levels](int64_t, Random& random) {
      return random.sign() * random.whole(1, levels) / levels;
    };
  }
}

}  // namespace kiln::bench
