#pragma once

#include "codegen/selector.hpp"
#include "codegen/x64/opcodes.hpp"

namespace kiln::codegen::x64 {

/// Adds instructions, which may take one operand from memory.
class Selector : public codegen::Selector {
 public:
  Selector(const ir::Program& program, const Target& target);

  /// Whether it is `b < a ? a : b`, which is one instruction.
  bool is_maximum(const ir::Node& node) const;
  /// Whether it is a comparison that only such nodes use.
  bool is_absorbed(ir::Id id) const { return (*this)[id].op == ir::Op::less && uses(id) == 0; }
  /// Whether this load is left for its one user to fold in.
  bool is_deferred(ir::Id id) const { return deferred_[id]; }
  /// The value in a register, or the memory that a deferred load reads.
  Operand reg_or_memory(ir::Id id);
  /// The value in a register, or an immediate for a constant that fits in 32 bits.
  Operand reg_or_immediate(ir::Id id);
  /// Whether `id` is likely to be read from memory, and so belongs last in a commutative instruction.
  bool prefers_memory(ir::Id id) const { return is_deferred(id) || constant_in(id).has_value(); }

  /// Adds an instruction that defines a value from `sources`. The last register or memory among them may be memory.
  Operand compute(Opcode opcode, ir::Type type, std::initializer_list<Operand> sources);
  /// The same, for an instruction that takes registers only, or whose memory operand is given.
  Operand compute_as_given(Opcode opcode, ir::Type type, std::initializer_list<Operand> sources);
  /// As `compute`, for an instruction that overwrites its first source.
  Operand update(Opcode opcode, ir::Type type, std::initializer_list<Operand> sources);
  /// Adds an instruction that defines nothing.
  void perform(Opcode opcode, std::initializer_list<Operand> operands);

 private:
  Operand make_late(const ir::Node& node) override;
  void find_deferred_loads();

  std::vector<bool> deferred_;
};

// Each has a file of its own.
Operand select_vector_operation(Selector& selector, const ir::Node& node);
Operand select_shuffle(Selector& selector, const ir::Node& node);
/// For the operations that `ir::is_optional` names. Those that have no value give no operand.
Operand select_product(Selector& selector, const ir::Node& node);
Operand select_load(Selector& selector, const ir::Node& node);
void select_store(Selector& selector, const ir::Node& node);
/// For the nodes that `ir::is_wide` names, but for constants and control flow. It binds the value, if there is one.
void select_wide(Selector& selector, ir::Id id);

}  // namespace kiln::codegen::x64
