#pragma once

// What the interpreter makes of the operations on words that hold several numbers, and on matrix registers.

#include "ir/semantics.hpp"

namespace kiln::ir {

float from_f16(uint16_t bits);
uint16_t to_f16(double value);
/// As x86-64 does it: subnormals become zero.
uint16_t to_bf16(float value);

uint16_t nibble_as_bf16(DataType type, Bits nibble);

/// One lane of an operation from `to_bf16` to `widen_fields`. For `dot_square`, one word of its depth.
Bits evaluate_fields(const Node& node, Bits a, Bits b, Bits c);

/// The rows of a matrix register, and the words of each.
struct MatrixShape {
  int rows = matrix_side, words = matrix_side;

  /// The immediate of `matrix_begin` has a byte for each register, and is 0 where all are whole.
  int64_t bits(int number) const {
    return static_cast<int64_t>(static_cast<uint64_t>((matrix_side - rows) << 4 | (matrix_side - words)) << 8 * number);
  }
  static MatrixShape of(int64_t immediate, int64_t number) {
    const auto own = static_cast<int>(immediate >> 8 * number & 0xff);
    return {matrix_side - own / 16, matrix_side - own % 16};
  }
};

class Matrices {
 public:
  /// `a` and `b` are the node's arguments.
  void run(const Node& node, int64_t a, int64_t b);

 private:
  using Matrix = std::array<std::array<int32_t, matrix_side>, matrix_side>;
  std::optional<std::array<Matrix, matrix_registers>> registers_;  // Between `matrix_begin` and `matrix_end`.
  int64_t shapes_ = 0;
};

}  // namespace kiln::ir
