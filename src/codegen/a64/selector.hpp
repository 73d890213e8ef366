#pragma once

#include "codegen/a64/encodings.hpp"
#include "codegen/selector.hpp"

namespace kiln::codegen::a64 {

/// Adds instructions. Selection may look through a node at its arguments: what nothing uses in the end is dropped.
class Selector : public codegen::Selector {
 public:
  Selector(const ir::Program& program, const Target& target);

  /// Whether a vector is longer than NEON's. At 128 bits SVE is used only where it does more.
  bool is_long() const { return target().lanes > 4; }

  // Each adds an instruction, in SVE if vectors are long, that defines a value.
  Operand index(Opcode opcode, std::initializer_list<Operand> sources);
  Operand vector(Opcode opcode, DataType element, std::initializer_list<Operand> sources);
  /// In SVE if there are mask registers.
  Operand mask(Opcode opcode, DataType element, std::initializer_list<Operand> sources);
  void perform(Opcode opcode, std::initializer_list<Operand> operands);
  /// Gives the last instruction a predicate.
  void govern(const Operand& predicate) { last().operands[Instruction::predicate] = predicate; }

  Operand sum(const Operand& value, int64_t number);
  /// The same memory, through a pointer from which the instruction reaches it.
  Operand reached(Opcode opcode, Operand memory);
  /// Loads up to 16 bytes, and clears the rest of the register.
  Operand load_piece(const Operand& memory);
  void store_piece(const Operand& value, const Operand& memory);
  /// A general register whose bit 16 * i is lane i of a NEON mask.
  Operand bits_of_mask(ir::Id id);
  /// `mask ? if_true : if_false`. NEON overwrites one of the three, which `expendable` numbers.
  Operand blend(const Operand& mask, const Operand& if_true, const Operand& if_false, int expendable);

  /// The node's value is that one lane of `source`, repeated.
  void bind_element(ir::Id id, Operand source, int lane);
  /// That lane, if it can stand for the value as a factor.
  std::optional<Operand> element(ir::Id id) const;

  /// The node's value is the four 16-bit numbers that `source` starts with, widened.
  void note_narrow_source(ir::Id id, const Operand& source) { narrow_sources_[id] = source; }
  /// That source, if the node has one use.
  std::optional<Operand> narrow_source(ir::Id id) const;

  /// Whether no store, and no start or end of a region, lies between two nodes.
  bool is_unchanged(ir::Id first, ir::Id user) const { return last_write_[user] < first; }

  /// Drops the instructions whose values nothing uses.
  Code finish() &&;

 private:
  Operand define(Opcode opcode, const Operand& result, std::initializer_list<Operand> sources);
  /// What has been worked out since the last loop or branch began or ended.
  struct Stretch {
    size_t checked = 0;                                        ///< No instruction before this ends it.
    std::multimap<Value, std::pair<int64_t, Value>> pointers;  ///< By base: an offset, and their sum.
    std::map<ir::Id, Operand> mask_bits;
  };
  Stretch& stretch();

  Stretch stretch_;
  std::vector<int> factor_uses_;
  std::vector<ir::Id> last_write_;  // Or the last start or end of a region.
  std::map<ir::Id, Operand> elements_, narrow_sources_;
};

// Each has a file of its own. Those that give no operand bind the node's value, if there is one.
void select_vector_operation(Selector& selector, ir::Id id);
void select_access(Selector& selector, ir::Id id);
/// Binds the node to one element of memory, in every lane.
void select_splat(Selector& selector, ir::Id id, const Operand& memory);
void select_shuffle(Selector& selector, ir::Id id);
/// For the operations that `ir::is_optional` names.
Operand select_product(Selector& selector, const ir::Node& node);

/// A mask, with lanes of 64 bits, for one half of a mask's lanes.
Operand half_of_mask(Selector& selector, ir::Id id, int half);

}  // namespace kiln::codegen::a64
