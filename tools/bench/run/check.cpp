#include "run/check.hpp"

#include <algorithm>
#include <array>

#include "data/mirror.hpp"
#include "data/numbers.hpp"
#include "run/operands.hpp"
#include "text.hpp"

namespace kiln::bench {
namespace {

/// NaN where it can be, since that also catches a kernel that multiplies the old value by zero.
double wrong_value(DataType type, const Bounds& expected) {
  const Format& format = format_of(type);
  if (format.has_nan() && !expected.nan) return NAN;
  return expected.contains(format.highest) ? format.lowest : format.highest;
}

PoisonedTensor make_output(const Operand& operand, const Tensor& tensor, const Inputs& inputs, const Expected& expected,
                           Placement placement) {
  std::span<const double> values = inputs[operand.slot].values;
  std::vector<double> wrong;
  if (!operand.fill) {
    if (expected.contains(operand.slot)) {
      for (const Bounds& x : expected.at(operand.slot)) wrong.push_back(wrong_value(tensor.type, x));
    }
    if (wrong.empty()) wrong.push_back(wrong_value(tensor.type, {}));
    values = wrong;
  }
  using enum PoisonedTensor::Padding;
  const bool is_source = inputs.problem().is_in_place && operand.slot == inputs.problem().result;
  return {as_filled(inputs.problem(), operand, tensor), values, placement, is_source ? zero : poison};
}

std::string wrote_outside(const Operand& output) {
  return "Wrote outside " + (output.slot == Slot::dst ? "the destination" : output.name());
}

/// NaN, however it is read.
constexpr std::byte scratch_poison{0xFF};

void run_on_cpu(const Plan& plan, const Problem& problem, std::span<PoisonedTensor> tensors,
                const HostBuffer& scratch) {
  BufferSet buffers;
  for (PoisonedTensor& tensor : tensors) buffers.push_back(tensor.buffer().data());
  bind_calls(Device::cpu(), plan, problem, {&buffers, 1}, scratch.size() > 0 ? scratch.data() : nullptr, nullptr)(0, 1);
}

/// Runs on copies of the tensors, and brings the outputs back. Returns what else was written, or nothing.
std::string run_on_gpu(const Engine& engine, const Plan& plan, const Problem& problem,
                       std::span<PoisonedTensor> tensors, const HostBuffer& scratch, Placement placement) {
  const int64_t skew = placement == Placement::at_end ? 1 : 0;
  std::vector<Mirror> mirrors;
  BufferSet buffers;
  for (PoisonedTensor& tensor : tensors) {
    const DataType type = tensor.tensor().type;
    mirrors.emplace_back(engine.stream, tensor.buffer(), tensor.watched(), poison_for(type),
                         skew * std::max(format_of(type).bits / 8, 1));
    buffers.push_back(mirrors.back().handle());
  }
  const Mirror scratch_mirror(engine.stream, scratch, std::array{scratch.pages()}, scratch_poison, skew);
  bind_calls(engine.device, plan, problem, {&buffers, 1}, scratch.size() > 0 ? scratch_mirror.handle() : nullptr,
             engine.stream.handle())(0, 1);
  engine.stream.wait();

  for (size_t i = 0; i < mirrors.size(); ++i) {
    if (problem.operands[i].is_output()) mirrors[i].fetch();
  }
  if (!scratch_mirror.has_intact_margins()) return "Wrote outside the scratch memory";
  for (size_t i = 0; i < mirrors.size(); ++i) {
    const Operand& operand = problem.operands[i];
    if (mirrors[i].has_intact_margins() && (operand.is_output() || mirrors[i].equals_host())) continue;
    return operand.is_output() ? wrote_outside(operand) : "Wrote to or around " + operand.name();
  }
  return "";
}

}  // namespace

GuardedResult run_guarded(const Engine& engine, const Plan& plan, const Inputs& inputs, const Expected& expected,
                          Placement placement, const Tamper& tamper) {
  const Problem& problem = inputs.problem();
  std::vector<PoisonedTensor> tensors;
  for (size_t i = 0; i < problem.operands.size(); ++i) {
    const Tensor tensor = tensor_for(plan, problem.operands[i]);
    if (problem.operands[i].is_output()) {
      tensors.push_back(make_output(problem.operands[i], tensor, inputs, expected, placement));
    } else {
      tensors.emplace_back(tensor, inputs.arrays()[i].values, placement, PoisonedTensor::Padding::zero);
      tensors.back().buffer().make_read_only();
    }
  }

  // One placement tries the caller's scratch memory, and the other Kiln's own.
  const HostBuffer scratch(placement == Placement::at_end ? scratch_bytes(plan, problem) : 0, placement);
  std::ranges::fill(scratch.pages(), scratch_poison);
  GuardedResult result;
  if (engine.is_gpu()) {
    result.damage = run_on_gpu(engine, plan, problem, tensors, scratch, placement);
  } else {
    run_on_cpu(plan, problem, tensors, scratch);
  }

  for (size_t i = 0; i < tensors.size(); ++i) {
    const Operand& operand = problem.operands[i];
    if (!operand.is_output()) continue;
    const Tensor tensor = tensor_for(plan, operand);
    if (tamper) tamper(tensor, tensors[i].buffer().data());
    result.values[operand.slot] = gather(tensor, tensors[i].buffer().data());
    const PoisonedTensor::Damage damage = tensors[i].inspect();
    if (damage == PoisonedTensor::Damage::outside) result.damage = wrote_outside(operand);
    if (damage == PoisonedTensor::Damage::padding) result.damage = "Block padding is not zero";
  }
  return result;
}

std::vector<int64_t> find_errors(std::span<const double> values, std::span<const Bounds> expected) {
  std::vector<int64_t> errors;
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    if (!expected[i].contains(values[i])) errors.push_back(i);
  }
  return errors;
}

std::string describe_element(const Operand& output, int64_t position, double value, const Bounds& expected) {
  std::string right = expected.nan ? "nan" : "";
  if (expected.has_numbers()) {
    right += fmt::format("{}{:.10g}", expected.nan ? " or " : "", expected.low);
    if (expected.low < expected.high) right += fmt::format(" to {:.10g}", expected.high);
  }
  std::string index = to_string(coordinates_of(output.tensor.dims, position));
  std::ranges::replace(index, 'x', ',');
  return fmt::format("{}[{}] is {:.10g}, expected {}", output.name(), index, value, right);
}

bool proves_little(const Inputs& inputs, std::span<const double> values) {
  // A few results may be zero by chance, and an empty sum must be.
  constexpr size_t enough = 32;
  const bool has_empty = std::ranges::any_of(inputs.arrays(), [](const Array& x) { return count_of(x.dims) == 0; });
  return values.size() >= enough && !has_empty && std::ranges::count(values, 0) > std::ssize(values) * 99 / 100;
}

}  // namespace kiln::bench
