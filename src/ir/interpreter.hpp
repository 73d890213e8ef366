#pragma once

#include <vector>

#include "ir/program.hpp"

namespace kiln::ir {

/// Runs a program node by node. It defines what the back ends must compute, and serves where they cannot run.
class Interpreter {
 public:
  /// `program` must outlive this.
  explicit Interpreter(const Program& program);

  /// What a run needs for the program's values.
  int64_t memory_bytes() const;
  /// `memory` is that much, aligned to 8 bytes. If null, it is borrowed from the thread.
  void run(const Invocation& invocation, void* memory = nullptr) const;

 private:
  const Program& program_;
  std::vector<Id> closer_;  // For a loop, `if` or `else`: the node that ends its region.
};

}  // namespace kiln::ir
