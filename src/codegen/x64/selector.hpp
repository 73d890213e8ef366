#pragma once

#include <initializer_list>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "codegen/machine.hpp"
#include "codegen/x64/opcodes.hpp"

namespace kiln::codegen::x64 {

/// What the parts of instruction selection share: the operands that stand for IR values, and ways to add instructions.
class Selector {
 public:
  Selector(const ir::Program& program, const Target& target);

  const ir::Node& operator[](ir::Id id) const { return program_[id]; }
  const ir::Program& program() const { return program_; }
  const Target& target() const { return target_; }
  bool has_mask_registers() const { return target_.mask_registers > 0; }
  int uses(ir::Id id) const { return uses_[id]; }
  std::optional<int64_t> constant_in(ir::Id id) const;

  /// Whether it is `b < a ? a : b`, which is one instruction.
  bool is_maximum(const ir::Node& node) const;
  /// Whether it is a comparison that only such nodes use.
  bool is_absorbed(ir::Id id) const { return program_[id].op == ir::Op::less && uses_[id] == 0; }
  /// Whether this load is left for its one user to fold in.
  bool is_deferred(ir::Id id) const { return deferred_[id]; }
  /// The value in a register. A vector of 64-bit numbers takes two, and `half` says which.
  Operand reg(ir::Id id, int half = 0);
  /// The same, or the memory that a deferred load reads.
  Operand reg_or_memory(ir::Id id);
  /// The same, or an immediate for a constant that fits in 32 bits.
  Operand reg_or_immediate(ir::Id id);
  /// Whether `id` is likely to be read from memory, and so belongs last in a commutative instruction.
  bool prefers_memory(ir::Id id) const { return is_deferred(id) || constant_in(id).has_value(); }
  /// `bytes` of what a memory operation addresses, from byte `offset`.
  Operand memory(const ir::Node& node, int bytes, int offset = 0);
  /// For 64-bit numbers, the one register stands for both halves.
  void bind(ir::Id id, const Operand& operand) { value_of_[id].fill(operand.id); }
  void bind(ir::Id id, int half, const Operand& operand) { value_of_[id][half] = operand.id; }
  /// How many registers the value takes.
  int halves(ir::Id id) const { return ir::is_wide(program_[id].type) ? 2 : 1; }

  /// A new value, for a join or an instruction to define.
  Operand fresh(ir::Type type);
  Operand constant(ir::Type type, int64_t bits);
  /// A constant vector, lane by lane.
  Operand constant(std::span<const int32_t> lanes, ir::Type type = ir::Type::s32);

  /// Adds an instruction that defines a value from `sources`. The last register or memory among them may be memory.
  Operand compute(Opcode opcode, ir::Type type, std::initializer_list<Operand> sources);
  /// The same, for an instruction that takes registers only, or whose memory operand is given.
  Operand compute_as_given(Opcode opcode, ir::Type type, std::initializer_list<Operand> sources);
  /// As `compute`, for an instruction that overwrites its first source.
  Operand update(Opcode opcode, ir::Type type, std::initializer_list<Operand> sources);
  /// Adds an instruction that defines nothing.
  void perform(Opcode opcode, std::initializer_list<Operand> operands);
  Instruction& last() { return code_.instructions.back(); }

  Code& code() { return code_; }

 private:
  void find_deferred_loads();
  Operand pooled(ir::Type type, std::span<const int32_t> words);

  const ir::Program& program_;
  const Target& target_;
  Code code_;
  std::vector<int> uses_;
  std::vector<bool> deferred_;
  std::vector<std::array<Value, 2>> value_of_;
  std::map<std::pair<Bank, std::vector<int32_t>>, Value> pooled_;
};

/// The low `bytes` of a register, read as `element`.
Operand part(Operand operand, int bytes, DataType element);
inline Operand part(const Operand& operand, int bytes) { return part(operand, bytes, operand.element); }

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
