#include "run/check.hpp"

#include <algorithm>

#include "data/numbers.hpp"
#include "run/operands.hpp"
#include "text.hpp"

namespace kiln::bench {
namespace {

/// NaN where it can be, since that also catches a kernel that multiplies the old value by zero.
double wrong_value(DataType type, const Bounds& expected) {
  const Format& format = format_of(type);
  if (!format.is_integer() && !expected.nan) return NAN;
  return expected.contains(format.highest) ? format.lowest : format.highest;
}

PoisonedTensor make_destination(const Tensor& tensor, const Inputs& inputs, std::span<const Bounds> expected,
                                Placement placement) {
  const Problem& problem = inputs.problem();
  std::span<const double> values = inputs[Slot::dst].values;
  std::vector<double> wrong;
  if (!problem.dst().fill) {
    wrong.resize(std::max<size_t>(expected.size(), 1), wrong_value(tensor.type, {}));
    std::ranges::transform(expected, wrong.begin(), [&](const Bounds& x) { return wrong_value(tensor.type, x); });
    values = wrong;
  }
  return {as_filled(problem, problem.dst(), tensor), values, placement, PoisonedTensor::Padding::poison};
}

}  // namespace

GuardedResult run_guarded(const Plan& plan, const Inputs& inputs, std::span<const Bounds> expected, Placement placement,
                          const Tamper& tamper) {
  const Problem& problem = inputs.problem();
  const Tensor dst_tensor = tensor_for(plan, problem.dst());
  PoisonedTensor dst = make_destination(dst_tensor, inputs, expected, placement);
  std::vector<PoisonedTensor> sources;
  BufferSet buffers;
  for (size_t i = 0; i < problem.operands.size(); ++i) {
    if (problem.operands[i].slot == Slot::dst) {
      buffers.push_back(dst.buffer().data());
      continue;
    }
    sources.emplace_back(tensor_for(plan, problem.operands[i]), inputs.arrays()[i].values, placement,
                         PoisonedTensor::Padding::zero);
    sources.back().buffer().make_read_only();
    buffers.push_back(sources.back().buffer().data());
  }

  // One placement tries the caller's scratch memory, full of NaN, and the other Kiln's own.
  const Buffer scratch(placement == Placement::at_end ? plan.scratch_bytes() : 0, placement);
  std::ranges::fill(scratch.pages(), std::byte{0xFF});
  bind_calls(plan, problem, {&buffers, 1}, scratch.size() > 0 ? scratch.data() : nullptr)(0, 1);
  if (tamper) tamper(dst_tensor, dst.buffer().data());

  GuardedResult result{gather(dst_tensor, dst.buffer().data())};
  const PoisonedTensor::Damage damage = dst.inspect();
  if (damage == PoisonedTensor::Damage::outside) result.damage = "Wrote outside the destination";
  if (damage == PoisonedTensor::Damage::padding) result.damage = "Block padding is not zero";
  return result;
}

std::vector<int64_t> find_errors(std::span<const double> values, std::span<const Bounds> expected) {
  std::vector<int64_t> errors;
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    if (!expected[i].contains(values[i])) errors.push_back(i);
  }
  return errors;
}

std::string describe_element(const Dims& dims, int64_t position, double value, const Bounds& expected) {
  std::string right = expected.nan ? "nan" : "";
  if (expected.has_numbers()) {
    right += fmt::format("{}{:.10g}", expected.nan ? " or " : "", expected.low);
    if (expected.low < expected.high) right += fmt::format(" to {:.10g}", expected.high);
  }
  std::string index = to_string(coordinates_of(dims, position));
  std::ranges::replace(index, 'x', ',');
  return fmt::format("dst[{}] is {:.10g}, expected {}", index, value, right);
}

bool proves_little(const Inputs& inputs, std::span<const double> values) {
  // A few results may be zero by chance, and an empty sum must be.
  constexpr size_t enough = 32;
  const bool has_empty = std::ranges::any_of(inputs.arrays(), [](const Array& x) { return count_of(x.dims) == 0; });
  return values.size() >= enough && !has_empty && std::ranges::count(values, 0) > std::ssize(values) * 99 / 100;
}

}  // namespace kiln::bench
