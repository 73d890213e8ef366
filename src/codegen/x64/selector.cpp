#include "codegen/x64/selector.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <utility>

#include "core/arithmetic.hpp"

namespace kiln::codegen::x64 {

using ir::Id;
using ir::Op;
using ir::Type;
using Kind = Operand::Kind;

Selector::Selector(const ir::Program& program, const Target& target)
    : program_(program),
      target_(target),
      uses_(program.nodes.size(), 0),
      deferred_(program.nodes.size(), false),
      value_of_(program.nodes.size(), {no_value, no_value}) {
  code_.instructions.reserve(program.nodes.size() * 5 / 4);
  code_.values.reserve(program.nodes.size() * 5 / 4);
  for (const ir::Node& node : program.nodes) {
    for (const Id argument : node.arguments) {
      // A result names its carry, but reads it only once the loop is over.
      if (argument != ir::none && node.op != Op::result) ++uses_[argument];
    }
  }
  for (const ir::Node& node : program.nodes) {
    if (!is_maximum(node) || --uses_[node.arguments[0]] > 0) continue;
    --uses_[node.arguments[1]];
    --uses_[node.arguments[2]];
  }
  find_deferred_loads();
}

bool Selector::is_maximum(const ir::Node& node) const {
  if (node.op != Op::select || node.type != Type::f32) return false;
  const ir::Node& test = program_[node.arguments[0]];
  return test.op == Op::less && test.arguments[0] == node.arguments[2] && test.arguments[1] == node.arguments[1];
}

// A load may move down to its one user, as long as it passes no store and stays in its region.
void Selector::find_deferred_loads() {
  Id barrier = ir::none;
  for (Id id = 0; id < program_.size(); ++id) {
    const ir::Node& user = program_[id];
    if (is_absorbed(id)) continue;
    const bool controls = ir::info(user.op).effect == ir::Effect::control;
    for (const Id argument : user.arguments) {
      if (controls || argument <= barrier || uses_[argument] != 1) continue;
      const ir::Node& load = program_[argument];
      const bool foldable = load.op == Op::load || (load.op == Op::load_splat && has_mask_registers());
      deferred_[argument] = foldable && size_of(load.storage) == 4 && load.arguments[1] == ir::none;
    }
    if (controls || user.op == Op::store || user.op == Op::matrix_store || user.op == Op::compare_exchange)
      barrier = id;
  }
}

std::optional<int64_t> Selector::constant_in(Id id) const {
  return program_[id].op == Op::constant ? std::optional(program_[id].immediate) : std::nullopt;
}

Operand Selector::reg(Id id, int half) {
  const ir::Node& node = program_[id];
  if (value_of_[id][0] == no_value && node.op == Op::lane) {
    std::vector<int32_t> lanes(target_.lanes);
    std::iota(lanes.begin(), lanes.end(), 0);
    bind(id, constant(lanes));
  } else if (value_of_[id][0] == no_value) {
    bind(id, node.op == Op::constant ? constant(node.type, node.immediate) : select_load(*this, node));
  }
  Operand operand = code_.values[value_of_[id][half]].whole;
  if (operand.bank == Bank::vector) operand.element = storage_type(node.type);
  return operand;
}

Operand Selector::reg_or_memory(Id id) {
  if (!deferred_[id] || value_of_[id][0] != no_value) return reg(id);
  const bool one_element = program_[id].op == Op::load_splat;
  Operand operand = memory(program_[id], one_element ? 4 : 4 * target_.lanes);
  operand.broadcast = one_element;
  return operand;
}

Operand Selector::reg_or_immediate(Id id) {
  const std::optional<int64_t> number = constant_in(id);
  return number && std::in_range<int32_t>(*number) ? immediate(*number) : reg(id);
}

Operand Selector::memory(const ir::Node& node, int bytes, int offset) {
  return {.kind = Kind::memory,
          .element = node.storage,
          .bytes = static_cast<uint8_t>(bytes),
          .id = reg(node.arguments[0]).id,
          .number = node.immediate + offset};
}

Operand Selector::fresh(Type type) {
  Operand operand{.kind = Kind::reg, .id = static_cast<Value>(code_.values.size())};
  if (type == Type::mask && has_mask_registers()) {
    operand.bank = Bank::mask;
  } else if (ir::is_vector(type)) {
    operand.bank = Bank::vector;
    operand = part(operand, 4 * target_.lanes, storage_type(type));
  }
  code_.values.push_back({.whole = operand});
  return operand;
}

Operand Selector::pooled(Type type, std::span<const int32_t> words) {
  const Bank bank = type == Type::mask && has_mask_registers() ? Bank::mask : Bank::vector;
  const auto [entry, is_new] = pooled_.try_emplace({bank, {words.begin(), words.end()}}, no_value);
  if (is_new) {
    Operand home = fresh(type);
    entry->second = home.id;
    if (std::ranges::all_of(words, [](int32_t word) { return word == 0; }) && bank == Bank::vector) {
      home = immediate(0);
    } else {
      home.kind = Kind::pool;
      home.number = round_up(std::ssize(code_.pool), static_cast<int64_t>(words.size_bytes()));
      code_.pool.resize(home.number + words.size_bytes());
      std::memcpy(&code_.pool[home.number], words.data(), words.size_bytes());
    }
    code_.values.back().constant = home;
  }
  return code_.values[entry->second].whole;
}

Operand Selector::constant(std::span<const int32_t> lanes, Type type) { return pooled(type, lanes); }

Operand Selector::constant(Type type, int64_t bits) {
  if (!ir::is_vector(type)) {
    const Operand operand = fresh(type);
    code_.values.back().constant = immediate(bits);
    return operand;
  }
  const bool packed = type == Type::mask && has_mask_registers();
  std::vector<int32_t> words(packed ? 1 : target_.lanes, static_cast<int32_t>(bits));
  if (ir::is_wide(type)) {
    for (int lane = 1; lane < target_.lanes; lane += 2) words[lane] = static_cast<int32_t>(bits >> 32);
  }
  if (type == Type::mask && !packed) {
    for (int lane = 0; lane < target_.lanes; ++lane) words[lane] = ((bits >> lane) & 1) != 0 ? -1 : 0;
  }
  return pooled(type, words);
}

void Selector::perform(Opcode opcode, std::initializer_list<Operand> operands) {
  Instruction& instruction = code_.instructions.emplace_back();
  instruction.opcode = static_cast<uint16_t>(opcode);
  std::ranges::copy(operands, instruction.operands.begin());
}

Operand Selector::compute_as_given(Opcode opcode, Type type, std::initializer_list<Operand> sources) {
  perform(opcode, {fresh(type)});
  last().defines = true;
  std::ranges::copy(sources, last().operands.begin() + 1);
  return last().operands[0];
}

Operand Selector::compute(Opcode opcode, Type type, std::initializer_list<Operand> sources) {
  const Operand result = compute_as_given(opcode, type, sources);
  auto which = static_cast<int8_t>(sources.size());
  if (last().operands[which].kind == Kind::immediate) --which;
  if (last().operands[which].kind == Kind::reg) last().may_be_memory = which;
  return result;
}

Operand Selector::update(Opcode opcode, Type type, std::initializer_list<Operand> sources) {
  const Operand result = compute(opcode, type, sources);
  last().in_place = true;
  return result;
}

Operand part(Operand operand, int bytes, DataType element) {
  operand.bytes = static_cast<uint8_t>(bytes);
  operand.element = element;
  return operand;
}

}  // namespace kiln::codegen::x64
