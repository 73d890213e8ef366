#include "codegen/selector.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "core/arithmetic.hpp"
#include "core/check.hpp"

namespace kiln::codegen {

Selector::Selector(const ir::Program& program, const Target& target, int mask_spacing)
    : program_(program),
      target_(target),
      mask_spacing_(mask_spacing),
      uses_(program.nodes.size(), 0),
      value_of_(program.nodes.size(), {no_value, no_value}) {
  code_.instructions.reserve(program.nodes.size() * 5 / 4);
  code_.values.reserve(program.nodes.size() * 5 / 4);
  for (const ir::Node& node : program.nodes) {
    for (const ir::Id argument : node.arguments) {
      // A result names its carry, but reads it only once the loop is over.
      if (argument != ir::none && node.op != ir::Op::result) ++uses_[argument];
    }
  }
}

std::optional<int64_t> Selector::constant_in(ir::Id id) const {
  return program_[id].op == ir::Op::constant ? std::optional(program_[id].immediate) : std::nullopt;
}

Operand Selector::make_late(const ir::Node& node) {
  if (node.op == ir::Op::constant) return constant(node.type, node.immediate);
  expect(node.op == ir::Op::lane, "a value is made before it is used");
  std::vector<int32_t> lanes(target_.lanes);
  std::iota(lanes.begin(), lanes.end(), 0);
  return constant(lanes);
}

Operand Selector::reg(ir::Id id, int half) {
  if (!is_bound(id)) bind(id, make_late(program_[id]));
  Operand operand = code_.values[value_of_[id][std::min(half, halves(id) - 1)]].whole;
  if (operand.bank == Bank::vector) operand.element = storage_type(program_[id].type);
  return operand;
}

Operand Selector::memory(const ir::Node& node, int bytes, int offset) {
  return {.kind = Operand::Kind::memory,
          .element = node.storage,
          .bytes = static_cast<uint8_t>(bytes),
          .id = reg(node.arguments[0]).id,
          .number = node.immediate + offset};
}

Operand Selector::fresh(ir::Type type) {
  Operand operand{.kind = Operand::Kind::reg, .id = static_cast<Value>(code_.values.size())};
  if (type == ir::Type::mask && has_mask_registers()) {
    operand.bank = Bank::mask;
  } else if (ir::is_vector(type)) {
    operand.bank = Bank::vector;
    operand = part(operand, 4 * target_.lanes, storage_type(type));
  }
  code_.values.push_back({.whole = operand});
  return operand;
}

Operand Selector::constant(std::span<const int32_t> lanes, ir::Type type) {
  const Bank bank = type == ir::Type::mask && has_mask_registers() ? Bank::mask : Bank::vector;
  const auto [entry, is_new] = pooled_.try_emplace({bank, {lanes.begin(), lanes.end()}}, no_value);
  if (is_new) {
    Operand home = fresh(type);
    entry->second = home.id;
    if (std::ranges::all_of(lanes, [](int32_t word) { return word == 0; }) && bank == Bank::vector) {
      home = immediate(0);
    } else {
      home.kind = Operand::Kind::pool;
      home.number = round_up(std::ssize(code_.pool), static_cast<int64_t>(lanes.size_bytes()));
      code_.pool.resize(home.number + lanes.size_bytes());
      std::memcpy(&code_.pool[home.number], lanes.data(), lanes.size_bytes());
    }
    code_.values.back().constant = home;
  }
  return code_.values[entry->second].whole;
}

Operand Selector::constant(ir::Type type, int64_t bits) {
  if (!ir::is_vector(type)) {
    const Operand operand = fresh(type);
    code_.values.back().constant = immediate(bits);
    return operand;
  }
  if (type != ir::Type::mask) {
    std::vector<int32_t> words(target_.lanes, static_cast<int32_t>(bits));
    for (int lane = 1; lane < target_.lanes && ir::is_wide(type); lane += 2)
      words[lane] = static_cast<int32_t>(bits >> 32);
    return constant(words, type);
  }
  const int spacing = has_mask_registers() ? mask_spacing_ : 32;
  std::vector<int32_t> words(ceil_div(target_.lanes * spacing, 32));
  for (int lane = 0; lane < target_.lanes; ++lane) {
    if ((bits >> lane & 1) != 0) words[lane * spacing / 32] |= spacing == 32 ? -1 : 1 << lane * spacing % 32;
  }
  return constant(words, type);
}

Instruction& Selector::append(uint16_t opcode, const Operand& result, std::initializer_list<Operand> sources) {
  Instruction& instruction = code_.instructions.emplace_back();
  instruction.opcode = opcode;
  instruction.defines = result.kind != Operand::Kind::none;
  instruction.operands[0] = result;
  std::ranges::copy(sources, instruction.operands.begin() + (instruction.defines ? 1 : 0));
  return instruction;
}

Operand part(Operand operand, int bytes, DataType element) {
  operand.bytes = static_cast<uint8_t>(bytes);
  operand.element = element;
  return operand;
}

}  // namespace kiln::codegen
