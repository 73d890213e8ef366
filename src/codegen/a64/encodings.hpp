// The table of opcodes.hpp as data, and one instruction as a word.
#pragma once

#include <array>
#include <span>
#include <string_view>

#include "codegen/a64/opcodes.hpp"
#include "codegen/machine.hpp"

namespace kiln::codegen::a64 {

struct Field {
  struct Piece {
    int low = 0, width = 0;
  };

  char kind = 0;
  char prefix = 0;  ///< What the syntax has just before it: for a register its letter, or [ for the base of memory.
  std::array<Piece, 2> pieces{};

  int width() const { return pieces[0].width + pieces[1].width; }
};

struct Encoding {
  std::string_view name;
  uint32_t bits = 0;
  std::string_view sizes, syntax;
  /// In the order of the syntax, each once, and then empty ones.
  std::array<Field, 6> fields{};
  bool in_place = false;

  std::string_view mnemonic() const { return syntax.substr(0, syntax.find(' ')); }
};

std::span<const Encoding> encodings();
inline const Encoding& encoding_of(Opcode opcode) { return encodings()[static_cast<size_t>(opcode)]; }
inline Opcode opcode_of(const Instruction& instruction) { return static_cast<Opcode>(instruction.opcode); }

/// The same operation in SVE, if the table pairs it with one; or else itself.
Opcode in_sve(Opcode opcode);
/// Whether the instruction can hold the operand's displacement.
bool reaches(Opcode opcode, const Operand& memory);

/// The architecture's number for a condition. The opposite differs in the lowest bit.
inline int condition_of(Test test) { return std::array{0, 1, 11, 13}[static_cast<int>(test)]; }

/// For allocated operands. One that the instruction cannot hold is an error.
uint32_t word_of(const Instruction& instruction);

/// Adding a constant as at most two instructions' immediates, either of which may be zero.
struct SmallSum {
  static constexpr int64_t limit = 1 << 24;

  explicit SmallSum(int64_t number);

  Opcode of_pages, of_rest;
  int64_t pages, rest;
};

}  // namespace kiln::codegen::a64
