#include "runtime/kernel.hpp"

#include <bit>

namespace kiln {

Kernel::Kernel(ir::Program program, const Target& target) : program_(std::move(program)), target_(target) {
  if (target.back_end == BackEnd::interpreter) {
    interpreter_.emplace(program_);
    return;
  }
  const codegen::Binary binary = codegen::compile(program_, target);
  spills_ = binary.spills;
  entry_ = std::bit_cast<Entry>(static_cast<const uint8_t*>(code_.emplace(binary.bytes).address()) + binary.entry);
}

int64_t Kernel::bytes() const {
  const size_t tables =
      program_.nodes.capacity() * sizeof(ir::Node) + program_.patterns.capacity() * sizeof(ir::Pattern);
  return static_cast<int64_t>(sizeof(Kernel) + tables + (code_ ? code_->bytes() : program_.size() * sizeof(ir::Id)));
}

std::string Kernel::listing(Listing kind) const {
  return kind == Listing::assembly && code_ ? codegen::listing(program_, target_) : to_string(program_);
}

}  // namespace kiln
