#pragma once

#include "codegen/selector.hpp"

namespace kiln::codegen {

inline bool is_comparison(const ir::Node& node) { return node.op >= ir::Op::equal && node.op <= ir::Op::less_equal; }

/// Goes through a program in order. It turns arguments, loops and branches into the allocator's forms, and leaves the
/// other nodes to a back end.
class Walk {
 public:
  explicit Walk(Selector& selector);
  virtual ~Walk() = default;

  void run();

 protected:
  virtual void select(ir::Id id, const ir::Node& node) = 0;
  /// Sets the condition flags by comparing two indices. If there is no `b` it is zero.
  virtual void compare(ir::Id a, ir::Id b) = 0;
  virtual Operand plus_one(const Operand& index) = 0;

  /// Sets the flags, and returns the `Test` that holds if `flag` does.
  Operand test(ir::Id flag);
  /// Where the kernel's parameter array has what the node names.
  Operand entry_of(const ir::Node& parameter) const;

 private:
  void visit(ir::Id id, const ir::Node& node);
  Instruction& add_form(Form form, int joins, std::array<Operand, 2> operands = {});
  bool is(ir::Id id, ir::Op op) const { return id < selector_.program().size() && selector_[id].op == op; }
  Value define(ir::Id id, int half);
  int open_region(std::vector<Join> joins);
  void begin_loop(ir::Id loop);
  void end_loop(ir::Id end);
  void end_if(ir::Id end);

  Selector& selector_;
  std::vector<int> tested_;  // How many of a value's uses are as a condition.
  std::array<Operand, 4> arguments_{};
  std::vector<int> open_;
};

}  // namespace kiln::codegen
