#include "codegen/listing.hpp"

#include <fmt/core.h>

namespace kiln::codegen {

std::string Listing::text_of(const Operand& operand, bool advancing) const {
  const std::string type = fmt::format("{}{}", name_of(operand.element), operand.broadcast ? "{broadcast}" : "");
  switch (operand.kind) {
    case Operand::Kind::none: return "";
    case Operand::Kind::immediate: return std::to_string(operand.number);
    case Operand::Kind::memory: {
      const std::string base = register_name(Bank::general, operand.id, 8);
      return advancing ? fmt::format("[{}]:{} then {:+}", base, type, operand.number)
                       : fmt::format("[{}{:+}]:{}", base, operand.number, type);
    }
    case Operand::Kind::stack: return fmt::format("[{}+{}]:{}", stack_pointer(), operand.number, type);
    case Operand::Kind::pool: return fmt::format("[pool+{}]:{}", operand.number, type);
    case Operand::Kind::matrix: return fmt::format("tmm{}.0:{}", operand.number, type);
    case Operand::Kind::reg: break;
  }
  std::string name = register_name(operand.bank, operand.id, operand.bytes);
  if (operand.bank == Bank::mask) return name;
  return fmt::format("{}.{}:{}", name, operand.bank == Bank::vector ? operand.offset : 0, type);
}

std::string Listing::operation(const Instruction& instruction) const {
  const bool is_move = instruction.form == Form::move;
  std::string text(is_move ? "move" : mnemonic(instruction));
  for (int which = 0; which < Instruction::predicate; ++which) {
    const Operand& operand = instruction.operands[which];
    if (operand.kind == Operand::Kind::none) break;
    text += (which == 0 ? " " : ", ") + text_of(operand, !is_move && advances(instruction));
  }
  const Operand& predicate = instruction.operands[Instruction::predicate];
  if (predicate.kind == Operand::Kind::none) return text;
  if (predicate.bank == Bank::general)
    return fmt::format("{} if bit {} of {}", text, predicate.offset, text_of(predicate));
  return fmt::format("{} {{{}}}{}", text, text_of(predicate), instruction.zeroes ? "{z}" : "");
}

std::string Listing::line(const Instruction& instruction) const {
  constexpr std::array test_names{"equal", "not_equal", "less", "less_equal"};
  const Operand& first = instruction.operands[0];
  switch (instruction.form) {
    case Form::loop: return fmt::format("loop {} {{", text_of(first));
    case Form::if_: return fmt::format("if {} {{", test_names[first.number]);
    case Form::else_: return "} else {";
    case Form::end_loop:
    case Form::end_if: return "}";
    default: return operation(instruction);
  }
}

std::string Listing::print(std::span<const Instruction> instructions, std::span<const std::string> remarks) const {
  std::string text;
  size_t depth = 1;
  for (size_t which = 0; which < instructions.size(); ++which) {
    std::string own = line(instructions[which]);
    if (own.starts_with('}')) --depth;
    own.insert(0, 2 * depth, ' ');
    if (own.ends_with('{')) ++depth;
    text += remarks.empty() || remarks[which].empty() ? own + '\n' : fmt::format("{:72} ; {}\n", own, remarks[which]);
  }
  return text;
}

}  // namespace kiln::codegen
