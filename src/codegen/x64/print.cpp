// The listing: Intel's operand order, with each register as name.offset:type, and loops and branches as blocks.
#include <fmt/core.h>

#include "codegen/x64/back_end.hpp"
#include "codegen/x64/opcodes.hpp"

namespace kiln::codegen::x64 {
namespace {

using Kind = Operand::Kind;

#define KILN_NAME(mnemonic, ...) std::string_view(#mnemonic),
constexpr std::array mnemonics{KILN_X64_OPCODES(KILN_NAME) KILN_X64_SEQUENCES(KILN_NAME)};
#undef KILN_NAME

constexpr std::array general_names{"rax", "rcx", "rdx", "rbx", "rsp", "rbp", "rsi", "rdi",
                                   "r8",  "r9",  "r10", "r11", "r12", "r13", "r14", "r15"};
constexpr std::array test_names{"equal", "not_equal", "less", "less_equal"};

std::string text_of(const Operand& operand) {
  const std::string_view type = name_of(operand.element);
  const std::string_view broadcast = operand.broadcast ? "{broadcast}" : "";
  switch (operand.kind) {
    case Kind::none: return "";
    case Kind::immediate: return std::to_string(operand.number);
    case Kind::memory:
      return fmt::format("[{}{:+}]:{}{}", general_names[general_registers[operand.id]], operand.number, type,
                         broadcast);
    case Kind::stack: return fmt::format("[rsp+{}]:{}", operand.number, type);
    case Kind::pool: return fmt::format("[pool+{}]:{}", operand.number, type);
    case Kind::matrix: return fmt::format("tmm{}.0:{}", operand.number, type);
    case Kind::reg: break;
  }
  if (operand.bank == Bank::mask) return fmt::format("k{}", first_mask_register + operand.id);
  if (operand.bank == Bank::general) return fmt::format("{}.0:{}", general_names[general_registers[operand.id]], type);
  const char width = operand.bytes == 64 ? 'z' : operand.bytes == 32 ? 'y' : 'x';
  return fmt::format("{}mm{}.{}:{}", width, operand.id, operand.offset, type);
}

std::string operation(std::string_view mnemonic, const Instruction& instruction) {
  std::string text(mnemonic.substr(0, mnemonic.find_last_not_of('_') + 1));
  for (int which = 0; which < Instruction::predicate && instruction.operands[which].kind != Kind::none; ++which) {
    text += (which == 0 ? " " : ", ") + text_of(instruction.operands[which]);
  }
  const Operand& predicate = instruction.operands[Instruction::predicate];
  if (predicate.kind == Kind::none) return text;
  if (predicate.bank == Bank::general)
    return fmt::format("{} if bit {} of {}", text, predicate.offset, text_of(predicate));
  return fmt::format("{} {{{}}}{}", text, text_of(predicate), instruction.zeroes ? "{z}" : "");
}

std::string text_of(const Instruction& instruction) {
  const Operand& first = instruction.operands[0];
  switch (instruction.form) {
    case Form::move: return operation("move", instruction);
    case Form::loop: return fmt::format("loop {} {{", text_of(first));
    case Form::if_: return fmt::format("if {} {{", test_names[first.number]);
    case Form::else_: return "} else {";
    case Form::end_loop:
    case Form::end_if: return "}";
    default: return operation(mnemonics[instruction.opcode], instruction);
  }
}

}  // namespace

std::string print(const AllocatedCode& code) {
  std::string text;
  size_t depth = 1;
  for (const Instruction& instruction : code.instructions) {
    const std::string line = text_of(instruction);
    if (line.starts_with('}')) --depth;
    text += std::string(2 * depth, ' ') + line + '\n';
    if (line.ends_with('{')) ++depth;
  }
  return text;
}

}  // namespace kiln::codegen::x64
