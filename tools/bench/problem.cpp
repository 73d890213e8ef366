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
                                "dw_dst_scales",
                                "dropout_seed",
                                "dropout_mask",
                                "src_state",
                                "src_cell",
                                "dst_state",
                                "dst_cell",
                                "state_wei",
                                "peephole_wei",
                                "projection_wei",
                                "attention",
                                "diff_dst",
                                "diff_src",
                                "diff_wei",
                                "diff_bia",
                                "diff_addend",
                                "diff_query",
                                "diff_key",
                                "diff_value",
                                "diff_src_state",
                                "diff_src_cell",
                                "diff_dst_state",
                                "diff_dst_cell",
                                "diff_state_wei",
                                "diff_peephole_wei",
                                "diff_projection_wei",
                                "diff_attention"};
  const char* stem = names.at(static_cast<size_t>(slot));
  return slot == Slot::post_op || slot == Slot::source ? fmt::format("{}{}", stem, index) : stem;
}

bool Operand::is_output() const {
  if (is_saved) return false;
  if (slot == Slot::mean || slot == Slot::variance) return !fill;
  if (slot > Slot::dst_gradient) return slot != Slot::dst_state_gradient && slot != Slot::dst_cell_gradient;
  return slot == Slot::dst || slot == Slot::dst_state || slot == Slot::dst_cell || slot == Slot::dropout_mask ||
         slot == Slot::computed_scales || slot == Slot::s8s8_compensation || slot == Slot::zero_point_compensation;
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
