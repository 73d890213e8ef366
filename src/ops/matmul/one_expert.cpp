#include "ops/matmul/one_expert.hpp"

#include <algorithm>
#include <utility>

#include "ops/common/coefficients.hpp"
#include "ops/common/post_ops.hpp"
#include "ops/common/run_time_dims.hpp"

namespace kiln::ops::matmul {
namespace {

/// A type of whole bytes that has all its values.
DataType widened(DataType type) {
  return size_in_bits(type) >= 8 ? type : !is_integer(type) ? f8_e4m3 : is_signed(type) ? s8 : u8;
}

/// Whether each position of the first axis is a whole number of bytes from the last.
bool can_start_anywhere(const Tensor& tensor) {
  Space space;
  for (const Size& extent : extents_of(tensor, Role::src)) space.add_axis(extent, false, 'm');
  space.add_tensor(slot::src, tensor, first_axes(tensor.rank()));
  return space.can_start_anywhere(slot::src, 0);
}

/// A dense copy that has `lines` along its first axis, where each of the tensor's serves `group` of them.
Tensor copied(Composition& composition, int slot, const Tensor& tensor, int64_t lines, int64_t group) {
  Tensor copy{widened(tensor.type), tensor.dims};
  Dims groups(tensor.rank(), 1);
  if (tensor.dims[0] != 1) std::tie(copy.dims[0], groups[0]) = std::pair(lines, group);
  if (std::ranges::count(copy.dims, 0) == 0) composition.copy_first(slot, tensor, copy, groups);
  return copy;
}

Tensor by_rows(Composition& composition, int slot, const Tensor& tensor, int64_t rows, int64_t group = 1) {
  const bool suits = tensor.rank() == 0 || ((group == 1 || tensor.dims[0] == 1) && can_start_anywhere(tensor));
  return suits ? tensor : copied(composition, slot, tensor, rows, group);
}

Tensor without_experts(const Tensor& tensor, Layout layout) {
  return {tensor.type, Dims(tensor.dims.begin() + 1, tensor.dims.end()), std::move(layout)};
}

/// One expert's part of a tensor whose first axis is the experts'. It tells the composition where that part is.
Tensor own_part(Composition& composition, int slot, Tensor tensor, int64_t experts, int64_t group = 1) {
  const Layout& layout = tensor.layout;
  const auto is_outermost = [&] {
    return layout.strides().empty() && (layout.order().empty() || layout.order()[0] == 0);
  };
  if ((group > 1 && tensor.dims[0] > 1) || !can_start_anywhere(tensor) || !(is_outermost() || layout.blocks().empty()))
    tensor = copied(composition, slot, tensor, experts, group);

  Dims strides(tensor.rank());
  for (const Space::Digit& digit : tile::digits_of<Size>(layout, extents_of(tensor, Role::weights)))
    strides[digit.axis] = digit.stride.nominal();
  if (tensor.dims[0] > 1)
    composition.shift(slot, Size::of(run_time, slot::expert) * (strides[0] * size_in_bits(tensor.type) / 8));
  if (!is_outermost()) return without_experts(tensor, Layout::strided(Dims(strides.begin() + 1, strides.end())));
  if (layout.order().empty()) return without_experts(tensor, {});
  std::vector<int> order(layout.order().begin() + 1, layout.order().end());
  for (int& axis : order) --axis;
  std::vector<Layout::Block> blocks = layout.blocks();
  std::erase_if(blocks, [](const Layout::Block& block) { return block.axis == 0; });
  for (Layout::Block& block : blocks) --block.axis;
  return without_experts(tensor, Layout::blocked(order, blocks));
}

void separate_coefficients(Composition& composition, Matmul& product, int64_t experts) {
  Quantization& all = product.quantization;
  if (product.src.dims[1] == 0)
    all.src_scales = all.src_zero_points = all.weights_scales = all.weights_zero_points = {};
  for (const auto& [slot, given] :
       {std::pair(slot::weights_scales, &all.weights_scales), {slot::weights_zero_points, &all.weights_zero_points}}) {
    if (!*given) continue;
    const Dims groups = groups_at_rank(given->value(), 3);
    const Tensor& tensor = given->value().tensor;
    *given = {tensor.rank() == 0 ? tensor : own_part(composition, slot, tensor, experts, groups[0]),
              {groups[1], groups[2]}};
  }
  for (const auto& [slot, given] : {std::pair(slot::src_scales, &all.src_scales),
                                    {slot::src_zero_points, &all.src_zero_points},
                                    {slot::dst_scales, &all.dst_scales},
                                    {slot::dst_zero_points, &all.dst_zero_points}}) {
    if (!*given || (slot == slot::dst_scales && all.dst_scale_rule != ScaleRule::given)) continue;
    const Dims groups = groups_at_rank(given->value(), 2);
    *given = {by_rows(composition, slot, given->value().tensor, product.src.dims[0], groups[0]), {1, groups[1]}};
  }
}

std::vector<Tensor*> inputs_of(PostOps& post_ops) {
  std::vector<Tensor*> inputs;
  for (PostOp& post_op : post_ops) {
    if (auto* binary = std::get_if<Binary>(&post_op)) inputs.push_back(&binary->operand);
    if (auto* select = std::get_if<Select>(&post_op))
      inputs.insert(inputs.end(), {&select->otherwise, &select->condition});
    if (auto* prelu = std::get_if<Prelu>(&post_op)) inputs.push_back(&prelu->slope);
    if (auto* custom = std::get_if<Custom>(&post_op)) {
      for (Tensor& input : custom->inputs) inputs.push_back(&input);
    }
  }
  return inputs;
}

/// The layout of several such matrices, one after another.
Layout stacked(const Tensor& matrix) {
  const Layout& layout = matrix.layout;
  if (const Dims& strides = layout.strides(); !strides.empty())
    return Layout::strided(
        {std::max(strides[0] * matrix.dims[0], strides[1] * matrix.dims[1]), strides[0], strides[1]});
  if (layout.order().empty()) return {};
  std::vector<Layout::Block> blocks = layout.blocks();
  for (Layout::Block& block : blocks) ++block.axis;
  return Layout::blocked({0, layout.order()[0] + 1, layout.order()[1] + 1}, blocks);
}

}  // namespace

Matmul one_expert(GroupedMatmul& grouped, std::vector<Tensor>& post_op_inputs, Composition& composition,
                  const Target& target) {
  auto& [src, weights, bias, dst, post_ops, quantization, numerics] = grouped;
  const int64_t rows = src.dims[0];
  const int64_t experts = weights.dims[0];
  if (src.layout.is_any()) src.layout = {};
  if (dst.layout.is_any()) dst.layout = {};
  Matmul product{src, without_experts(weights, Layout::any()), {}, dst, post_ops, quantization, numerics};
  separate_coefficients(composition, product, experts);
  if (weights.layout.is_any()) weights.layout = stacked(without_experts(weights, weights_layout(product, target)));
  product.weights = own_part(composition, slot::weights, weights, experts);
  if (!quantization.quantize_src) product.src = by_rows(composition, slot::src, src, rows);
  if (bias) {
    if (bias->layout.is_any()) bias->layout = {};
    const Tensor part = own_part(composition, slot::bias, *bias, experts);
    const Dims& strides = part.layout.strides();
    product.bias = {part.type, {1, part.dims[0]}, Layout::strided({0, strides.empty() ? 1 : strides[0]})};
  }
  for (Tensor* input : inputs_of(product.post_ops)) {
    const int slot = slot::first_post_op_input + static_cast<int>(post_op_inputs.size());
    *input = by_rows(composition, slot, post_op_inputs.emplace_back(laid_out_like(*input, dst)), rows);
  }
  if (block_product(dst.layout, 0) > 1) composition.copy_dst(dst, product.dst = {dst.type, dst.dims});
  return product;
}

}  // namespace kiln::ops::matmul
