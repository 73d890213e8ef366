#include "problem.hpp"

#include <algorithm>
#include <array>

#include "text.hpp"

namespace kiln::bench {

std::string Operand::name() const {
  constexpr std::array names = {"src",
                                "wei",
                                "bia",
                                "dst",
                                "src_scales",
                                "dst_scales",
                                "src_zero_points",
                                "dst_zero_points",
                                "wei_scales",
                                "wei_zero_points",
                                "dst_scales",
                                "rounding_seed",
                                "group_ends",
                                "s8s8_comp",
                                "zp_comp",
                                "post_op",
                                "src",
                                "src1",
                                "src1_scales",
                                "condition",
                                "mean",
                                "variance",
                                "query",
                                "key",
                                "value",
                                "mask",
                                "key_lengths",
                                "block_table",
                                "dw_wei",
                                "dw_bia",
                                "dw_wei_scales",
                                "dw_dst_scales"};
  const char* stem = names.at(static_cast<size_t>(slot));
  return slot == Slot::post_op || slot == Slot::source ? fmt::format("{}{}", stem, index) : stem;
}

bool Operand::is_output() const {
  if (slot == Slot::mean || slot == Slot::variance) return !fill;
  return slot == Slot::dst || slot == Slot::computed_scales || slot == Slot::s8s8_compensation ||
         slot == Slot::zero_point_compensation;
}

const Operand* Problem::find(Slot slot) const {
  const auto found = std::ranges::find(operands, slot, &Operand::slot);
  return found == operands.end() ? nullptr : &*found;
}

const Array* Inputs::find(Slot slot, size_t index) const {
  for (size_t i = 0; i < arrays_.size(); ++i) {
    if (problem_->operands[i].slot == slot && problem_->operands[i].index == index) return &arrays_[i];
  }
  return nullptr;
}

}  // namespace kiln::bench
