#include "problem.hpp"

#include <algorithm>
#include <array>

#include "text.hpp"

namespace kiln::bench {

std::string Operand::name() const {
  constexpr std::array names = {
      "src", "wei", "bia", "dst", "src_scales", "dst_scales", "src_zero_points", "dst_zero_points"};
  return slot == Slot::post_op ? fmt::format("post_op{}", index) : names.at(static_cast<size_t>(slot));
}

const Operand& Problem::dst() const { return *std::ranges::find(operands, Slot::dst, &Operand::slot); }

const Array* Inputs::find(Slot slot, size_t index) const {
  for (size_t i = 0; i < arrays_.size(); ++i) {
    if (problem_->operands[i].slot == slot && problem_->operands[i].index == index) return &arrays_[i];
  }
  return nullptr;
}

}  // namespace kiln::bench
