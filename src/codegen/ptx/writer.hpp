#pragma once

#include <array>
#include <map>
#include <string>
#include <vector>

#include "codegen/simt.hpp"

namespace kiln::codegen::ptx {

/// A register or a literal.
using Operand = std::string;

/// "b64", "b32" or "pred". Floats and integers share untyped registers, so that any can be a word of a vector operand.
std::string_view bits_type(ir::Type type);

/// What the parts of the emitter share: the operands that stand for IR values, and ways to add instructions.
class Writer : public Text {
 public:
  Writer(const ir::Program& program, const Source& source, Names names)
      : program_(program), source_(source), names_(std::move(names)), values_(program.nodes.size()) {}

  const ir::Node& operator[](ir::Id id) const { return program_[id]; }
  const ir::Program& program() const { return program_; }
  const Source& source() const { return source_; }
  bool is_constant(ir::Id id) const { return program_[id].op == ir::Op::constant; }

  /// One operand, or the words of a pair or a quad.
  std::vector<Operand>& words(ir::Id id) { return values_[id]; }
  const Operand& operand(ir::Id id) const { return values_[id].front(); }
  Operand in_register(ir::Id id) { return is_constant(id) ? copy(program_[id].type, operand(id)) : operand(id); }
  /// A pair or a quad in braces, or else the one operand.
  std::string whole(ir::Id id) const;

  /// From now on, new registers of this value's type take its name, if it has one.
  void work_on(ir::Id id) { subject_ = id; }
  Operand fresh(ir::Type type);
  /// Gives the value new registers.
  void allocate(ir::Id id);

  /// Emits one instruction, whose result is a new register.
  template <class... Sources>
  Operand compute(ir::Type type, std::string_view opcode, const Sources&... sources) {
    Operand result = fresh(type);
    line("{} {}{};", opcode, result, (fmt::format(", {}", sources) + ...));
    return result;
  }
  void move(ir::Type type, const Operand& to, const Operand& from);
  Operand copy(ir::Type type, const Operand& from);
  Operand low_word(ir::Id index) { return compute(ir::Type::s32, "cvt.u32.u64", operand(index)); }
  Operand is_first_lane() { return compute(ir::Type::mask, "setp.eq.u32", "%lane", 0); }

  /// Puts a declaration before the kernel, once for each name.
  void declare(const std::string& name, std::string declaration) { globals_.emplace(name, std::move(declaration)); }
  std::string globals() const;
  std::string registers() const;

 private:
  const ir::Program& program_;
  const Source& source_;
  Names names_;
  std::vector<std::vector<Operand>> values_;
  ir::Id subject_ = ir::none;
  std::array<int, 3> numbered_{};
  Text named_;
  std::map<std::string, std::string> globals_;
};

// Each group has a file of its own.
/// Any pure node that has one operand for its value.
Operand emit_value(Writer& out, const ir::Node& node);
/// The same, for the nodes that `ir::is_wide` names.
Operand emit_wide_value(Writer& out, const ir::Node& node);
Operand emit_from_f16(Writer& out, const Operand& bits);
Operand emit_to_f16(Writer& out, const Operand& value);
void emit_join(Writer& out, ir::Id id);
void emit_mma(Writer& out, ir::Id id);
/// The types of a tensor-core instruction's sums and factors, as in "s32.u8.s8".
std::string product_types(DataType a, DataType b);

void emit_load(Writer& out, ir::Id id);
void emit_store(Writer& out, const ir::Node& node);
void emit_atomic(Writer& out, ir::Id id);
void emit_prefetch(Writer& out, const ir::Node& node);
void emit_print(Writer& out, const ir::Node& node);

/// Each lane's, in a kernel whose teams trade them.
int registers_at_start(const Source& source);
void emit_block_sync(Writer& out);
void emit_pipeline_operation(Writer& out, ir::Id id);

}  // namespace kiln::codegen::ptx
