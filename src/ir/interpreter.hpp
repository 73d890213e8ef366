#pragma once

#include <vector>

#include "ir/program.hpp"

namespace kiln::ir {

/// Runs a program node by node. It defines what the back ends must compute, and serves where they cannot run.
class Interpreter {
 public:
  /// `program` must outlive this.
  explicit Interpreter(const Program& program);

  void run(const Invocation& invocation) const;

 private:
  const Program& program_;
  std::vector<Id> closer_;  // For a loop, `if` or `else`: the node that ends its region.
};

}  // namespace kiln::ir
