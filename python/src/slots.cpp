#include "slots.hpp"

#include <map>

namespace kiln::python {

Slot slot_named(const std::string& name, size_t position, bool is_written) {
#define KILN_SLOT(member) {#member, &Arguments::member}
  static const std::map<std::string, const void * Arguments::*> read{
      KILN_SLOT(src),
      KILN_SLOT(weights),
      KILN_SLOT(bias),
      KILN_SLOT(src_scales),
      KILN_SLOT(weights_scales),
      KILN_SLOT(dst_scales),
      KILN_SLOT(src_zero_points),
      KILN_SLOT(weights_zero_points),
      KILN_SLOT(dst_zero_points),
      KILN_SLOT(rounding_seed),
      KILN_SLOT(group_ends),
      KILN_SLOT(src1),
      KILN_SLOT(src1_scales),
      KILN_SLOT(condition),
      KILN_SLOT(query),
      KILN_SLOT(key),
      KILN_SLOT(value),
      KILN_SLOT(mask),
      KILN_SLOT(key_lengths),
      KILN_SLOT(block_table),
      KILN_SLOT(depthwise_weights),
      KILN_SLOT(depthwise_bias),
      KILN_SLOT(depthwise_weights_scales),
      KILN_SLOT(depthwise_dst_scales),
      KILN_SLOT(src_state),
      KILN_SLOT(src_cell),
      KILN_SLOT(state_weights),
      KILN_SLOT(peephole_weights),
      KILN_SLOT(projection_weights),
      KILN_SLOT(attention),
      KILN_SLOT(dst_gradient),
      KILN_SLOT(dst_state_gradient),
      KILN_SLOT(dst_cell_gradient),
      {"sources", nullptr},
      {"post_op_inputs", nullptr},
  };
  static const std::map<std::string, void * Arguments::*> written{
      KILN_SLOT(dst),
      KILN_SLOT(computed_scales),
      KILN_SLOT(s8s8_compensation),
      KILN_SLOT(zero_point_compensation),
      KILN_SLOT(mean),
      KILN_SLOT(variance),
      KILN_SLOT(dst_state),
      KILN_SLOT(dst_cell),
      KILN_SLOT(src_gradient),
      KILN_SLOT(weights_gradient),
      KILN_SLOT(bias_gradient),
      KILN_SLOT(addend_gradient),
      KILN_SLOT(query_gradient),
      KILN_SLOT(key_gradient),
      KILN_SLOT(value_gradient),
      KILN_SLOT(src_state_gradient),
      KILN_SLOT(src_cell_gradient),
      KILN_SLOT(state_weights_gradient),
      KILN_SLOT(peephole_weights_gradient),
      KILN_SLOT(projection_weights_gradient),
      KILN_SLOT(attention_gradient),
  };
#undef KILN_SLOT
  if (written.contains(name)) return {name, position, nullptr, written.at(name), is_written};
  return {name, position, read.at(name), nullptr, is_written};
}

}  // namespace kiln::python
