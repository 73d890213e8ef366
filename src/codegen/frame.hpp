#pragma once

#include <vector>

#include "codegen/liveness.hpp"
#include "codegen/machine.hpp"

namespace kiln::codegen {

struct Move {
  Operand to, from;
};

/// The allocator's output and its stack frame. Asking for a value's home is what spills it: the store goes in at the
/// end, just after the definition, and values whose lives do not overlap share a slot.
class Frame {
 public:
  Frame(const Code& code, const Liveness& liveness);

  void write(const Instruction& instruction);
  void move(const Operand& to, const Operand& from);
  /// As if every source were read before any destination is written.
  void move_at_once(std::vector<Move> moves);

  /// The last instruction written leaves `value` in `reg`. A value that is never defined so lives in its home.
  void define(Value value, const Operand& reg);
  /// Where the value is when it is in no register: its constant, or its slot.
  Operand home(Value value);
  bool has_home(Value value) const;

  /// Whether what follows counts towards `Spills::hot`.
  void set_hot(bool hot) { hot_ = hot; }

  AllocatedCode finish() &&;

 private:
  struct Definition {
    size_t before;  // The instruction that its store would precede.
    Value value;
    Operand reg;
  };

  std::vector<int64_t> assign_slots();

  const Code& code_;
  const Liveness& liveness_;
  AllocatedCode result_;
  std::vector<Definition> definitions_;
  std::vector<bool> spilled_;
  bool hot_ = false;
};

}  // namespace kiln::codegen
