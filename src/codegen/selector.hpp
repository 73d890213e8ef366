#pragma once

#include <initializer_list>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "codegen/machine.hpp"

namespace kiln::codegen {

/// What instruction selection needs on any CPU: the operands that stand for IR values, and the code so far.
class Selector {
 public:
  /// In a mask register, the lanes' bits are `mask_spacing` apart.
  Selector(const ir::Program& program, const Target& target, int mask_spacing);
  virtual ~Selector() = default;

  const ir::Node& operator[](ir::Id id) const { return program_[id]; }
  const ir::Program& program() const { return program_; }
  const Target& target() const { return target_; }
  bool has_mask_registers() const { return target_.mask_registers > 0; }
  int uses(ir::Id id) const { return uses_[id]; }
  std::optional<int64_t> constant_in(ir::Id id) const;

  /// The value in a register. A vector of 64-bit numbers takes two, and `half` says which.
  Operand reg(ir::Id id, int half = 0);
  /// `bytes` of what a memory operation addresses, from byte `offset`.
  Operand memory(const ir::Node& node, int bytes, int offset = 0);
  /// For 64-bit numbers, the one register stands for both halves.
  void bind(ir::Id id, const Operand& operand) { value_of_[id].fill(operand.id); }
  void bind(ir::Id id, int half, const Operand& operand) { value_of_[id][half] = operand.id; }
  bool is_bound(ir::Id id) const { return value_of_[id][0] != no_value; }
  /// How many registers the value takes.
  int halves(ir::Id id) const { return ir::is_wide(program_[id].type) ? 2 : 1; }

  /// A new value, for a join or an instruction to define.
  Operand fresh(ir::Type type);
  Operand constant(ir::Type type, int64_t bits);
  /// A constant vector, lane by lane.
  Operand constant(std::span<const int32_t> lanes, ir::Type type = ir::Type::s32);

  Instruction& last() { return code_.instructions.back(); }
  Code& code() { return code_; }

 protected:
  /// Makes a value that was left for its first use. Constants and the lanes' numbers always are.
  virtual Operand make_late(const ir::Node& node);
  /// Adds an instruction. If it has a `result`, that comes before the sources.
  Instruction& append(uint16_t opcode, const Operand& result, std::initializer_list<Operand> sources);
  /// Returns how many are left.
  int drop_use(ir::Id id) { return --uses_[id]; }

 private:
  const ir::Program& program_;
  const Target& target_;
  int mask_spacing_;
  Code code_;
  std::vector<int> uses_;
  std::vector<std::array<Value, 2>> value_of_;
  std::map<std::pair<Bank, std::vector<int32_t>>, Value> pooled_;
};

/// The low `bytes` of a register, read as `element`.
Operand part(Operand operand, int bytes, DataType element);
inline Operand part(const Operand& operand, int bytes) { return part(operand, bytes, operand.element); }
inline Operand as(const Operand& operand, DataType element) { return part(operand, operand.bytes, element); }

}  // namespace kiln::codegen
