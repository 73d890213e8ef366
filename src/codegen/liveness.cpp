#include "codegen/liveness.hpp"

#include <algorithm>
#include <numeric>

namespace kiln::codegen {
namespace {

constexpr float turns_assumed = 8;

/// Leaves one entry for each value, heaviest first.
void sum_weights(std::vector<Liveness::Invariant>& invariants, std::vector<float>& zeros) {
  for (const auto& [value, weight] : invariants) zeros[value] += weight;
  for (auto& [value, weight] : invariants) weight = std::exchange(zeros[value], 0);
  std::erase_if(invariants, [](const Liveness::Invariant& invariant) { return invariant.weight == 0; });
  std::ranges::stable_sort(invariants, std::greater(), &Liveness::Invariant::weight);
}

}  // namespace

Liveness::Liveness(const Code& code)
    : regions_(code.joins.size()), definition_(code.values.size(), -1), first_use_(code.values.size() + 1, 0) {
  const std::vector<std::pair<Value, int>> found = find_uses(code);
  for (const auto& [value, position] : found) ++first_use_[value + 1];
  std::partial_sum(first_use_.begin(), first_use_.end(), first_use_.begin());
  std::vector<int> next = first_use_;
  uses_.resize(found.size());
  for (const auto& [value, position] : found) uses_[next[value]++] = position;

  for (int position = 0; position < std::ssize(code.instructions); ++position) {
    if (code.instructions[position].form == Form::loop) measure_pressure(code, position);
  }
}

std::vector<std::pair<Value, int>> Liveness::find_uses(const Code& code) {
  std::vector<std::pair<Value, int>> found;
  found.reserve(3 * code.instructions.size());
  std::vector<float> zeros(code.values.size(), 0);
  std::vector<std::pair<int, Region*>> loops;
  int position = 0;
  const auto use = [&](Value value, float weight) {
    found.emplace_back(value, position);
    if (!loops.empty() && definition_[value] < loops.back().first) {
      loops.back().second->invariants.push_back({value, weight});
    }
  };

  for (const Instruction& instruction : code.instructions) {
    for (int which = instruction.defines ? 1 : 0; which < std::ssize(instruction.operands); ++which) {
      const Operand& operand = instruction.operands[which];
      if (operand.names_register()) use(operand.id, which == instruction.may_be_memory ? 0.5F : 1);
    }
    if (instruction.defines) definition_[instruction.operands[0].id] = position;

    if (instruction.joins >= 0) {
      Region& region = regions_[instruction.joins];
      const bool opens = instruction.form == Form::loop || instruction.form == Form::else_;
      for (const Join& join : code.joins[instruction.joins]) {
        if (instruction.form != Form::if_) use(opens ? join.first : join.second, 1);
        if (opens) definition_[join.value] = position;
        if (!opens && join.result != no_value) definition_[join.result] = position;
      }
      (opens ? region.middle : region.end) = position;
      if (instruction.form == Form::loop) {
        if (!loops.empty()) loops.back().second->innermost = false;
        loops.emplace_back(position, &region);
      } else if (instruction.form == Form::end_loop) {
        loops.pop_back();
        sum_weights(region.invariants, zeros);
        for (const auto& [value, weight] : region.invariants) use(value, weight * turns_assumed);
      }
    }
    ++position;
  }
  return found;
}

void Liveness::measure_pressure(const Code& code, int begin) {
  Region& region = regions_[code.instructions[begin].joins];
  std::vector<PerBank<int>> change(region.end - begin + 1);
  const auto count = [&](Value value, int position) {
    if (value == no_value || definition_[value] != position) return;
    const int bank = index_of(code.values[value].whole.bank);
    ++change[position - begin][bank];
    --change[std::max(last_use(value), position + 1) - begin][bank];
  };
  PerBank<int> live{};
  for (int position = begin; position < region.end; ++position) {
    const Instruction& instruction = code.instructions[position];
    if (instruction.defines) count(instruction.operands[0].id, position);
    if (instruction.joins >= 0) {
      for (const Join& join : code.joins[instruction.joins]) {
        count(join.value, position);
        count(join.result, position);
      }
    }
    for (int bank = 0; bank < bank_count; ++bank) {
      live[bank] += change[position - begin][bank];
      region.pressure[bank] = std::max(region.pressure[bank], live[bank]);
    }
  }
}

int Liveness::next_use(Value value, int position, std::span<const std::pair<int, int>> skipped) const {
  const std::span<const int> all = uses(value);
  for (auto use = std::ranges::upper_bound(all, position); use != all.end(); ++use) {
    if (std::ranges::none_of(skipped, [&](const auto& range) { return *use > range.first && *use <= range.second; })) {
      return *use;
    }
  }
  return never;
}

}  // namespace kiln::codegen
