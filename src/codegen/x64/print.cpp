// The names in the listing.
#include <fmt/core.h>

#include "codegen/listing.hpp"
#include "codegen/x64/back_end.hpp"
#include "codegen/x64/opcodes.hpp"

namespace kiln::codegen::x64 {
namespace {

#define KILN_NAME(mnemonic, ...) std::string_view(#mnemonic),
constexpr std::array mnemonics{KILN_X64_OPCODES(KILN_NAME) KILN_X64_SEQUENCES(KILN_NAME)};
#undef KILN_NAME

constexpr std::array general_names{"rax", "rcx", "rdx", "rbx", "rsp", "rbp", "rsi", "rdi",
                                   "r8",  "r9",  "r10", "r11", "r12", "r13", "r14", "r15"};

class Names : public Listing {
  std::string_view mnemonic(const Instruction& instruction) const override {
    const std::string_view name = mnemonics[instruction.opcode];
    return name.substr(0, name.find_last_not_of('_') + 1);
  }
  std::string register_name(Bank bank, int id, int bytes) const override {
    if (bank == Bank::general) return general_names[general_registers[id]];
    if (bank == Bank::mask) return fmt::format("k{}", first_mask_register + id);
    return fmt::format("{}mm{}", bytes == 64 ? 'z' : bytes == 32 ? 'y' : 'x', id);
  }
  std::string_view stack_pointer() const override { return "rsp"; }
};

}  // namespace

std::string print(const AllocatedCode& code) { return Names().print(code.instructions); }

}  // namespace kiln::codegen::x64
