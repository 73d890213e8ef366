#pragma once

// What the interpreter makes of the operations on words that hold several numbers, and on matrix registers.

#include "ir/semantics.hpp"

namespace kiln::ir {

/// As the instructions do it: subnormals become zero.
uint16_t to_bf16(float value);

uint16_t nibble_as_bf16(DataType type, Bits nibble);

/// One lane of `to_bf16`, `dot` or `widen_fields`.
Bits evaluate_fields(const Node& node, Bits a, Bits b, Bits c);

class Matrices {
 public:
  /// `a` and `b` are the node's arguments.
  void run(const Node& node, int64_t a, int64_t b);

 private:
  using Matrix = std::array<std::array<int32_t, matrix_side>, matrix_side>;
  std::optional<std::array<Matrix, matrix_registers>> registers_;  // Between `matrix_begin` and `matrix_end`.
};

}  // namespace kiln::ir
