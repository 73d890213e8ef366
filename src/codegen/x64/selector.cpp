#include "codegen/x64/selector.hpp"

#include <utility>

namespace kiln::codegen::x64 {

using ir::Id;
using ir::Op;
using ir::Type;
using Kind = Operand::Kind;

Selector::Selector(const ir::Program& program, const Target& target)
    : codegen::Selector(program, target, 1), deferred_(program.nodes.size(), false) {
  for (const ir::Node& node : program.nodes) {
    if (!is_maximum(node) || drop_use(node.arguments[0]) > 0) continue;
    drop_use(node.arguments[1]);
    drop_use(node.arguments[2]);
  }
  find_deferred_loads();
}

bool Selector::is_maximum(const ir::Node& node) const {
  if (node.op != Op::select || node.type != Type::f32) return false;
  const ir::Node& test = program()[node.arguments[0]];
  return test.op == Op::less && test.arguments[0] == node.arguments[2] && test.arguments[1] == node.arguments[1];
}

// A load may move down to its one user, as long as it passes no store and stays in its region.
void Selector::find_deferred_loads() {
  Id barrier = ir::none;
  for (Id id = 0; id < program().size(); ++id) {
    const ir::Node& user = program()[id];
    if (is_absorbed(id)) continue;
    const bool controls = ir::info(user.op).effect == ir::Effect::control;
    for (const Id argument : user.arguments) {
      if (controls || argument <= barrier || uses(argument) != 1) continue;
      const ir::Node& load = program()[argument];
      const bool foldable = load.op == Op::load || (load.op == Op::load_splat && has_mask_registers());
      deferred_[argument] = foldable && size_of(load.storage) == 4 && load.arguments[1] == ir::none;
    }
    if (controls || user.op == Op::store || user.op == Op::matrix_store || user.op == Op::compare_exchange)
      barrier = id;
  }
}

Operand Selector::make_late(const ir::Node& node) {
  return ir::has_address(node.op) ? select_load(*this, node) : codegen::Selector::make_late(node);
}

Operand Selector::reg_or_memory(Id id) {
  if (!deferred_[id] || is_bound(id)) return reg(id);
  const bool one_element = program()[id].op == Op::load_splat;
  Operand operand = memory(program()[id], one_element ? 4 : 4 * target().lanes);
  operand.broadcast = one_element;
  return operand;
}

Operand Selector::reg_or_immediate(Id id) {
  const std::optional<int64_t> number = constant_in(id);
  return number && std::in_range<int32_t>(*number) ? immediate(*number) : reg(id);
}

void Selector::perform(Opcode opcode, std::initializer_list<Operand> operands) {
  append(static_cast<uint16_t>(opcode), {}, operands);
}

Operand Selector::compute_as_given(Opcode opcode, Type type, std::initializer_list<Operand> sources) {
  return append(static_cast<uint16_t>(opcode), fresh(type), sources).operands[0];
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

}  // namespace kiln::codegen::x64
