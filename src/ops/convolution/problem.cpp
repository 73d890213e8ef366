#include "ops/convolution/problem.hpp"

#include <algorithm>

#include "ops/common/coefficients.hpp"
#include "ops/common/post_ops.hpp"

namespace kiln::ops::convolution {

int64_t Problem::taps() const {
  int64_t count = 1;
  for (const Slide& slide : slides) count *= slide.taps;
  return count;
}

int64_t Problem::pixels() const {
  int64_t count = 1;
  for (const Slide& slide : slides) count *= slide.output;
  return count;
}

Layout Problem::weights_layout(std::vector<Layout::Block> blocks) const {
  const int first = names_groups() ? 1 : 0;
  std::vector<int> order = first_axes(convolution.weights.rank());
  std::rotate(order.begin() + first + 1, order.begin() + first + 2, order.end());
  for (Layout::Block& block : blocks) block.axis += first;
  return Layout::blocked(order, std::move(blocks));
}

Space Problem::space(int rows) const {
  const Convolution& c = convolution;
  Space space;
  space.add_axis(Size::of(c.src.dims[0], slot::dim(Role::src, 0)), false, rows == axis::batch ? 'm' : 0);
  space.add_axis(groups);
  // Until the tensors are in, the channels are those of all the groups.
  space.add_axis(groups * outputs, false, 'n');
  space.add_axis(groups * inputs, true, 'k');
  std::vector<int> src{axis::batch, axis::input_channel};
  std::vector<int> weights{axis::output_channel, axis::input_channel};
  if (names_groups()) weights.insert(weights.begin(), axis::group);
  for (const Slide& slide : slides) src.push_back(space.add_axis(slide.output, false, space.rank() == rows ? 'm' : 0));
  for (const Slide& slide : slides) weights.push_back(space.add_axis(slide.taps, true));
  std::vector<int> dst = src;
  dst[1] = axis::output_channel;

  space.add_tensor(slot::src, c.src, src);
  space.add_tensor(slot::weights, c.weights, weights);
  space.add_tensor(slot::dst, c.dst, dst);
  if (c.bias) space.add_tensor(slot::bias, *c.bias, std::array{axis::output_channel});
  if (inputs > 0) {
    Quantized::of(slot::src, c.quantization).add_to(space, src);
    Quantized::of(slot::weights, c.quantization).add_to(space, weights);
  }
  Quantized::of(slot::dst, c.quantization).add_to(space, dst);
  add_post_op_inputs(space, c.post_ops, c.dst, dst);
  add_rounding(space, c.numerics.rounding, dst);
  space.narrow(axis::output_channel, 0, outputs);
  space.narrow(axis::input_channel, 0, inputs);
  for (const int axis : dst) space.narrow(axis, 0, Size(space[axis].extent));

  if (groups > 1 && inputs > 0) {
    for (const int slot : {slot::src, slot::src_scales, slot::src_zero_points}) {
      if (space.has(slot)) space.tie(slot, {axis::input_channel, 1, axis::group, inputs});
    }
  }
  if (groups > 1) {
    for (const int slot : result_slots(space)) space.tie(slot, {axis::output_channel, 1, axis::group, outputs});
  }
  // A named axis of length 1 has digits even in a tensor that is broadcast along it.
  for (const int slot : {slot::src_scales, slot::src_zero_points, slot::weights_scales, slot::weights_zero_points}) {
    if (!space.has(slot) || !space.operand(slot).ties.empty()) continue;
    if (inputs == 1) space.set_stride(slot, axis::input_channel, 0);
    if (rows != axis::batch || space[rows].extent == 1) space.set_stride(slot, rows, 0);
  }
  space.move_tensors(homes);
  return space;
}

std::vector<int> Problem::result_slots(const Space& space) {
  constexpr std::array own{slot::dst, slot::bias, slot::dst_scales, slot::dst_zero_points, slot::rounding_seed};
  std::vector<int> slots;
  for (const Space::Operand& operand : space.operands()) {
    if (operand.slot >= slot::first_post_op_input || std::ranges::count(own, operand.slot) > 0)
      slots.push_back(operand.slot);
  }
  return slots;
}

int fastest_dimension(const Tensor& tensor) {
  const std::vector<int> order = laid_out_like({f32, tensor.dims, Layout::any()}, tensor).layout.order();
  return order.empty() ? tensor.rank() - 1 : order.back();
}

}  // namespace kiln::ops::convolution
