// The names in the listing.
#include <fmt/core.h>

#include <cstring>

#include "codegen/a64/back_end.hpp"
#include "codegen/a64/encodings.hpp"
#include "codegen/listing.hpp"

namespace kiln::codegen::a64 {
namespace {

class Names : public Listing {
  static bool is_sequence(const Instruction& instruction) { return instruction.opcode >= encodings().size(); }

  std::string_view mnemonic(const Instruction& instruction) const override {
    if (is_sequence(instruction)) return opcode_of(instruction) == Opcode::exit ? "exit" : "compare_exchange";
    const Encoding& encoding = encoding_of(opcode_of(instruction));
    // The listing leaves out what the syntax fixes, so these would mislead.
    const bool says_more = encoding.syntax.ends_with("lsl #12") || encoding.syntax.find("zr, ") != std::string::npos;
    return says_more ? encoding.name : encoding.mnemonic();
  }
  std::string register_name(Bank bank, int id, int bytes) const override {
    if (bank == Bank::general) return fmt::format("x{}", general_registers[id]);
    if (bank == Bank::mask) return fmt::format("p{}", id);
    return fmt::format("{}{}", bytes > 16 ? 'z' : 'v', vector_register(id));
  }
  std::string_view stack_pointer() const override { return "sp"; }
  bool advances(const Instruction& instruction) const override {
    return !is_sequence(instruction) && encoding_of(opcode_of(instruction)).name.ends_with("_post");
  }
};

}  // namespace

std::string print(const AllocatedCode& code, const Target& target) {
  std::vector<int64_t> starts;
  const Binary binary = encode(code, target, &starts);
  std::vector<std::string> words(code.instructions.size());
  for (size_t which = 0; which < words.size(); ++which) {
    for (int64_t at = starts[which]; at < starts[which + 1]; at += 4) {
      uint32_t word = 0;
      std::memcpy(&word, &binary.bytes[at], sizeof word);
      words[which] += fmt::format("{}{:08x}", words[which].empty() ? "" : " ", word);
    }
  }
  return Names().print(code.instructions, words);
}

}  // namespace kiln::codegen::a64
