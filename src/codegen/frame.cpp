#include "codegen/frame.hpp"

#include <algorithm>

#include "core/arithmetic.hpp"

namespace kiln::codegen {
namespace {

using Kind = Operand::Kind;

// Until `finish`, a stack operand's id is the value whose slot it is. This one's is for breaking cycles of moves.
constexpr Value spare_slot = -1;
constexpr int64_t spare_bytes = 64;

bool same_place(const Operand& a, const Operand& b) {
  return a.kind == b.kind && a.id == b.id && (a.kind == Kind::stack || (a.kind == Kind::reg && a.bank == b.bank));
}

Operand slot_for(Operand operand, Value slot) {
  operand.kind = Kind::stack;
  operand.id = slot;
  return operand;
}

}  // namespace

Frame::Frame(const Code& code, const Liveness& liveness)
    : code_(code), liveness_(liveness), spilled_(code.values.size(), false) {
  result_.instructions.reserve(code.instructions.size() * 3 / 2);
  definitions_.reserve(code.values.size());
}

void Frame::write(const Instruction& instruction) {
  for (const Operand& operand : instruction.operands) {
    if (operand.kind == Kind::reg) result_.registers_used[index_of(operand.bank)] |= 1U << operand.id;
    if (operand.kind == Kind::stack) ++result_.spills.total;
    if (operand.kind == Kind::stack && operand.bank == Bank::vector && hot_) ++result_.spills.hot;
  }
  result_.instructions.push_back(instruction);
}

void Frame::move(const Operand& to, const Operand& from) { write({.form = Form::move, .operands = {to, from}}); }

void Frame::move_at_once(std::vector<Move> moves) {
  std::erase_if(moves, [](const Move& each) { return same_place(each.to, each.from); });
  while (!moves.empty()) {
    const auto ready = std::ranges::find_if(moves, [&](const Move& candidate) {
      return std::ranges::none_of(moves, [&](const Move& other) { return same_place(other.from, candidate.to); });
    });
    if (ready != moves.end()) {
      move(ready->to, ready->from);
      moves.erase(ready);
    } else {
      // Only cycles are left. Setting one source aside frees the whole of its cycle.
      Operand& source = moves.front().from;
      move(slot_for(source, spare_slot), source);
      source = slot_for(source, spare_slot);
    }
  }
}

void Frame::define(Value value, const Operand& reg) {
  definitions_.push_back({result_.instructions.size(), value, reg});
}

bool Frame::has_home(Value value) const { return spilled_[value] || code_.values[value].constant.kind != Kind::none; }

Operand Frame::home(Value value) {
  const ValueInfo& info = code_.values[value];
  if (info.constant.kind != Kind::none) return info.constant;
  spilled_[value] = true;
  return slot_for(info.whole, value);
}

std::vector<int64_t> Frame::assign_slots() {
  // A carried value's slot is written at the end of its loop, and read just after, even if its last use is earlier.
  std::vector<int> last(code_.values.size(), 0);
  for (size_t joins = 0; joins < code_.joins.size(); ++joins) {
    for (const Join& join : code_.joins[joins]) last[join.value] = liveness_.region(static_cast<int>(joins)).end;
  }
  std::vector<Value> values;
  for (Value value = 0; value < std::ssize(spilled_); ++value) {
    if (spilled_[value]) values.push_back(value);
  }
  std::ranges::sort(values, {}, [&](Value value) { return liveness_.definition(value); });

  struct Slot {
    int64_t offset, bytes;
    int busy_until;
  };
  std::vector<Slot> slots;
  std::vector<int64_t> offsets(code_.values.size(), 0);
  result_.frame_bytes = spare_bytes;
  for (const Value value : values) {
    const int64_t bytes = code_.values[value].whole.bytes;
    auto slot = std::ranges::find_if(
        slots, [&](const Slot& each) { return each.bytes == bytes && each.busy_until < liveness_.definition(value); });
    if (slot == slots.end()) {
      slot = slots.insert(slot, {round_up(result_.frame_bytes, bytes), bytes, 0});
      result_.frame_bytes = slot->offset + bytes;
    }
    slot->busy_until = std::max(last[value], liveness_.last_use(value));
    offsets[value] = slot->offset;
  }
  return offsets;
}

AllocatedCode Frame::finish() && {
  if (result_.spills.total == 0) return std::move(result_);
  const std::vector<int64_t> offsets = assign_slots();
  std::erase_if(definitions_, [&](const Definition& definition) { return !spilled_[definition.value]; });

  // Open the gaps for the stores from the back, so that each instruction moves once.
  std::vector<Instruction>& all = result_.instructions;
  auto unmoved = static_cast<std::ptrdiff_t>(all.size());
  all.resize(all.size() + definitions_.size());
  auto gap = all.end();
  for (auto definition = definitions_.rbegin(); definition != definitions_.rend(); ++definition) {
    const auto before = static_cast<std::ptrdiff_t>(definition->before);
    gap = std::move_backward(all.begin() + before, all.begin() + std::exchange(unmoved, before), gap);
    *--gap = {.form = Form::move, .operands = {slot_for(definition->reg, definition->value), definition->reg}};
    ++result_.spills.total;
  }
  for (Instruction& instruction : all) {
    for (Operand& operand : instruction.operands) {
      if (operand.kind == Kind::stack && operand.id != spare_slot) operand.number = offsets[operand.id];
    }
  }
  return std::move(result_);
}

}  // namespace kiln::codegen
