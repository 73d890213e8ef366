#pragma once

#include <span>
#include <string>

#include "codegen/machine.hpp"

namespace kiln::codegen {

/// Writes allocated code with the destination first, each register as name.offset:type, and loops and branches as
/// blocks. A back end supplies the names.
class Listing {
 public:
  virtual ~Listing() = default;

  /// If there are `remarks`, each instruction has one.
  std::string print(std::span<const Instruction> instructions, std::span<const std::string> remarks = {}) const;

 protected:
  virtual std::string_view mnemonic(const Instruction& instruction) const = 0;
  virtual std::string register_name(Bank bank, int id, int bytes) const = 0;
  virtual std::string_view stack_pointer() const = 0;
  /// Whether it addresses its base register alone, and then adds the displacement to that.
  virtual bool advances(const Instruction& /*instruction*/) const { return false; }

 private:
  std::string text_of(const Operand& operand, bool advancing = false) const;
  std::string operation(const Instruction& instruction) const;
  std::string line(const Instruction& instruction) const;
};

}  // namespace kiln::codegen
