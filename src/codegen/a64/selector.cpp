#include "codegen/a64/selector.hpp"

#include <algorithm>
#include <ranges>

#include "core/arithmetic.hpp"

namespace kiln::codegen::a64 {

using enum Opcode;
using ir::Id;
using ir::Op;
using ir::Type;

Selector::Selector(const ir::Program& program, const Target& target)
    : codegen::Selector(program, target, 4), factor_uses_(program.nodes.size(), 0) {
  Id last_write = ir::none;
  for (const ir::Node& node : program.nodes) {
    if ((node.op == Op::mul || node.op == Op::fma || node.op == Op::dot) && node.arguments[0] != node.arguments[1]) {
      ++factor_uses_[node.arguments[0]];
      ++factor_uses_[node.arguments[1]];
    }
    last_write_.push_back(last_write);
    if (node.op == Op::store || node.op == Op::compare_exchange || ir::info(node.op).effect == ir::Effect::control)
      last_write = static_cast<Id>(last_write_.size()) - 1;
  }
}

Operand Selector::define(Opcode opcode, const Operand& result, std::initializer_list<Operand> sources) {
  append(static_cast<uint16_t>(opcode), result, sources).in_place =
      opcode < compare_exchange && encoding_of(opcode).in_place;
  return result;
}

Operand Selector::index(Opcode opcode, std::initializer_list<Operand> sources) {
  return define(opcode, fresh(Type::index), sources);
}

Operand Selector::vector(Opcode opcode, DataType element, std::initializer_list<Operand> sources) {
  return define(is_long() ? in_sve(opcode) : opcode, as(fresh(Type::s32), element), sources);
}

Operand Selector::mask(Opcode opcode, DataType element, std::initializer_list<Operand> sources) {
  return define(has_mask_registers() ? in_sve(opcode) : opcode, as(fresh(Type::mask), element), sources);
}

void Selector::perform(Opcode opcode, std::initializer_list<Operand> operands) {
  append(static_cast<uint16_t>(opcode), {}, operands);
}

Operand Selector::sum(const Operand& value, int64_t number) {
  if (number <= -SmallSum::limit || number >= SmallSum::limit)
    return index(add_x, {value, constant(Type::index, number)});
  const SmallSum parts(number);
  const Operand far = parts.pages != 0 ? index(parts.of_pages, {value, immediate(parts.pages)}) : value;
  return parts.rest != 0 ? index(parts.of_rest, {far, immediate(parts.rest)}) : far;
}

Selector::Stretch& Selector::stretch() {
  const auto added = std::span(code().instructions).subspan(stretch_.checked);
  if (std::ranges::any_of(added, [](const Instruction& each) { return each.form != Form::native; })) stretch_ = {};
  stretch_.checked = code().instructions.size();
  return stretch_;
}

Operand Selector::reached(Opcode opcode, Operand memory) {
  if (reaches(opcode, memory)) return memory;
  const auto through = [&](std::pair<int64_t, Value> pointer) {
    Operand moved = memory;
    moved.id = pointer.second;
    moved.number -= pointer.first;
    return moved;
  };
  // Older pointers would crowd the registers.
  constexpr int recent = 16;
  auto& pointers = stretch().pointers;
  const auto [first, end] = pointers.equal_range(memory.id);
  for (const auto& [base, pointer] :
       std::ranges::subrange(first, end) | std::views::reverse | std::views::take(recent)) {
    if (reaches(opcode, through(pointer))) return through(pointer);
  }
  // A multiple of 4096 takes one instruction to add.
  int64_t offset = memory.number - modulo(memory.number, 4096);
  if (!reaches(opcode, through({offset, no_value}))) offset = memory.number;
  const Operand pointer = sum(code().values[memory.id].whole, offset);
  return through(pointers.emplace(memory.id, std::pair(offset, pointer.id))->second);
}

Operand Selector::load_piece(const Operand& memory) {
  const Opcode opcode = !reaches(ldr, memory) && reaches(ldur, memory) ? ldur : ldr;
  return vector(opcode, memory.element, {reached(opcode, memory)});
}

void Selector::store_piece(const Operand& value, const Operand& memory) {
  const Opcode opcode = !reaches(str, memory) && reaches(stur, memory) ? stur : str;
  perform(opcode, {value, reached(opcode, memory)});
}

Operand Selector::bits_of_mask(Id id) {
  if (const auto found = stretch().mask_bits.find(id); found != stretch_.mask_bits.end()) return found->second;
  return stretch_.mask_bits[id] = index(fmov_x, {vector(xtn_s, u16, {reg(id)})});
}

Operand Selector::blend(const Operand& mask, const Operand& if_true, const Operand& if_false, int expendable) {
  const DataType element = if_true.element;
  if (has_mask_registers()) {
    const Operand result = vector(z_sel, element, {if_true, if_false});
    govern(mask);
    return result;
  }
  if (expendable == 0) return vector(bsl, element, {mask, if_true, if_false});
  return expendable == 1 ? vector(bif, element, {if_true, if_false, mask})
                         : vector(bit, element, {if_false, if_true, mask});
}

void Selector::bind_element(Id id, Operand source, int lane) {
  source.offset = static_cast<uint8_t>(lane);
  source.broadcast = true;
  bind(id, vector(dup_s, source.element, {source}));
  // If anything needs the whole vector, the lane would only hold a second register.
  if (!is_long() && factor_uses_[id] == uses(id)) elements_[id] = source;
}

std::optional<Operand> Selector::element(Id id) const {
  const auto found = elements_.find(id);
  return found == elements_.end() ? std::nullopt : std::optional(found->second);
}

std::optional<Operand> Selector::narrow_source(Id id) const {
  const auto found = narrow_sources_.find(id);
  return found == narrow_sources_.end() || uses(id) > 1 ? std::nullopt : std::optional(found->second);
}

Code Selector::finish() && {
  Code result = std::move(code());
  std::vector<bool> is_used(result.values.size(), false);
  for (const std::vector<Join>& joins : result.joins) {
    for (const Join& join : joins) is_used[join.first] = is_used[join.second] = true;
  }
  auto kept = result.instructions.end();
  for (const Instruction& instruction : std::views::reverse(result.instructions)) {
    const bool is_pure =
        instruction.form == Form::native && instruction.defines && opcode_of(instruction) != compare_exchange;
    if (is_pure && !is_used[instruction.operands[0].id]) continue;
    for (const Operand& operand : instruction.operands) {
      if (operand.names_register()) is_used[operand.id] = true;
    }
    *--kept = instruction;
  }
  result.instructions.erase(result.instructions.begin(), kept);
  return result;
}

}  // namespace kiln::codegen::a64
