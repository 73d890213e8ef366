// Machine code in the making, for any CPU. Instruction selection writes it over SSA values, the register allocator
// turns those into registers and stack slots, and an encoder or the listing reads the result.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "codegen/compile.hpp"

namespace kiln::codegen {

using Value = int32_t;
inline constexpr Value no_value = -1;

enum class Bank : uint8_t { general, vector, mask };
inline constexpr int bank_count = 3;
template <class T>
using PerBank = std::array<T, bank_count>;
inline int index_of(Bank bank) { return static_cast<int>(bank); }

struct Operand {
  enum class Kind : uint8_t {
    none,
    reg,        ///< `id` is a value; once allocated, the number of a register within its bank.
    immediate,  ///< `number`.
    memory,     ///< At `number` past the address in `id`, a general value or register.
    stack,      ///< At `number` in the frame.
    pool,       ///< At `number` in the constant pool.
    matrix,     ///< The matrix register `number`, which the program has chosen.
  };

  Kind kind = Kind::none;
  Bank bank = Bank::general;
  DataType element = s64;  ///< How the instruction reads the bits.
  uint8_t bytes = 8;       ///< How much of the register or memory the instruction names.
  uint8_t offset = 0;      ///< The first element that it uses.
  bool broadcast = false;  ///< One element stands for a whole vector.
  int32_t id = no_value;
  int64_t number = 0;

  bool names_register() const { return kind == Kind::reg || kind == Kind::memory; }
  bool in_memory() const { return kind >= Kind::memory && kind <= Kind::pool; }
};

inline Operand immediate(int64_t number) { return {.kind = Operand::Kind::immediate, .number = number}; }

/// What a branch or a conditional instruction asks of the last comparison of indices.
enum class Test : uint8_t { equal, not_equal, less, less_equal };

/// What the allocator understands. Every other instruction is `native`, and means something to its target alone.
enum class Form : uint8_t {
  native,
  move,      ///< Between any two kinds of operand. It leaves the condition flags alone.
  argument,  ///< Defines a value that arrives in the register that operand 1 numbers.
  /// The first join counts the turns down, and becomes operand 0 of both ends. Operand 1 of `loop` is non-zero if
  /// there may be no turn at all.
  loop,
  end_loop,
  if_,  ///< Tests the condition flags; operand 0 is a `Test`.
  else_,
  end_if,
};

struct Instruction {
  static constexpr int predicate = 4;  ///< The operand that holds a mask, if any.

  Form form = Form::native;
  uint16_t opcode = 0;
  bool defines = false;       ///< Operand 0 is a new value.
  bool in_place = false;      ///< It overwrites operand 1, which the allocator then leaves out.
  bool zeroes = false;        ///< Lanes outside the predicate become zero.
  int8_t may_be_memory = -1;  ///< A register operand that can as well be read from the stack or the pool.
  int32_t joins = -1;         ///< For control flow: an entry of `Code::joins`.
  std::array<Operand, 5> operands{};
};

/// A value that depends on the path taken. In a loop it is `first` on entry and `second` on coming round, and leaves
/// as `result`. After a branch it is `first` or `second`, by the region that ran.
struct Join {
  Value value = no_value;
  Value first = no_value;
  Value second = no_value;
  Value result = no_value;
};

struct ValueInfo {
  Operand whole;     ///< The value as a register operand.
  Operand constant;  ///< For a constant, which no instruction defines: an immediate or its place in the pool.
};

struct Code {
  std::vector<Instruction> instructions;
  std::vector<ValueInfo> values;
  std::vector<std::vector<Join>> joins;
  std::vector<uint8_t> pool;
};

struct AllocatedCode {
  std::vector<Instruction> instructions;
  std::vector<uint8_t> pool;
  int64_t frame_bytes = 0;  ///< Vector slots are aligned to their size.
  PerBank<uint32_t> registers_used{};
  Spills spills;
};

}  // namespace kiln::codegen
