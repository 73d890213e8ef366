#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "data/fill.hpp"
#include "data/npy.hpp"
#include "kiln/kiln.hpp"

namespace kiln::bench {

using Description =
    std::variant<Reduction, Reorder, Matmul, GroupedMatmul, InnerProduct, UnaryOp, BinaryOp, PreluOp, Sum, Concat,
                 Shuffle, Softmax, Normalization, Attention, Convolution, Pooling, Resampling, LocalResponseNorm,
                 Backward<Convolution>, Backward<InnerProduct>, Backward<UnaryOp>, Backward<PreluOp>, Backward<Shuffle>,
                 Backward<Softmax>, Backward<Normalization>, Backward<Pooling>, Backward<Resampling>,
                 Backward<LocalResponseNorm>, Backward<Attention>, Recurrent, Backward<Recurrent>>;

/// The products have these members in common.
template <class To, class From>
To product_as(const From& from) {
  return {from.src, from.weights, from.bias, from.dst, from.post_ops, from.quantization, from.numerics};
}

/// The field of `Arguments` that takes a buffer.
enum class Slot : uint8_t {
  src,
  weights,
  bias,
  dst,
  src_scales,
  dst_scales,
  src_zero_points,
  dst_zero_points,
  weights_scales,
  weights_zero_points,
  computed_scales,
  rounding_seed,
  group_ends,
  s8s8_compensation,
  zero_point_compensation,
  post_op,
  source,
  src1,
  src1_scales,
  condition,
  mean,
  variance,
  query,
  key,
  value,
  mask,
  key_lengths,
  block_table,
  depthwise_weights,
  depthwise_bias,
  depthwise_weights_scales,
  depthwise_dst_scales,
  // These two go among the post-ops' tensors.
  dropout_seed,
  dropout_mask,
  // The rest are in the order of their roles.
  src_state,
  src_cell,
  dst_state,
  dst_cell,
  state_weights,
  peephole_weights,
  projection_weights,
  attention,
  dst_gradient,
  src_gradient,
  weights_gradient,
  bias_gradient,
  addend_gradient,
  query_gradient,
  key_gradient,
  value_gradient,
  src_state_gradient,
  src_cell_gradient,
  dst_state_gradient,
  dst_cell_gradient,
  state_weights_gradient,
  peephole_weights_gradient,
  projection_weights_gradient,
  attention_gradient,
};

/// One buffer of a call.
struct Operand {
  Slot slot;
  /// Its dimensions are all known, even those that the description withholds. Its layout may be `any`.
  Tensor tensor;
  /// Empty for an output whose old values are not read.
  Fill fill;
  /// Which of the post-ops' tensors, or of the sources, it is.
  size_t index = 0;
  /// For scales and zero points: the axes that they vary along, and how many neighbours share one along the last few.
  uint32_t mask = 0;
  Dims groups;
  /// A backward pass reads it as the forward pass left it.
  bool is_saved = false;

  /// What --input and --output call it.
  std::string name() const;
  bool is_output() const;
};

/// A case in Kiln's terms.
struct Problem {
  Description description;
  std::vector<Operand> operands;
  /// Twice the multiply-adds.
  double operations = 0;
  /// The type that a sum post-op reads the destination's bits as, if not their own.
  std::optional<DataType> sum_type;
  /// Where the destination's scales come from.
  ScaleRule scale_rule = ScaleRule::given;
  /// The probability of its dropout, if it has one.
  double dropout = 0;
  /// A GPU's instructions may round in ways that a CPU's do not.
  bool is_on_gpu = false;
  /// The plan uses Winograd's algorithm, whose error has a bound of its own.
  bool is_winograd = false;
  /// The first operand is read from the destination's buffer, which starts with its values.
  bool is_in_place = false;
  /// What stands for the destination: in a backward problem, the first gradient that it writes.
  Slot result = Slot::dst;

  bool is_backward() const { return result != Slot::dst; }

  /// The operand whose buffer a call gives for this one.
  size_t holder_of(size_t operand) const {
    if (!is_in_place || operand != 0) return operand;
    while (operands[operand].slot != result) ++operand;
    return operand;
  }

  /// Null if there is no such operand.
  const Operand* find(Slot slot) const;
  const Operand& dst() const { return *find(result); }
  DataType old_dst_type() const { return sum_type.value_or(dst().tensor.type); }
};

/// The values of a problem's operands.
class Inputs {
 public:
  /// `arrays` has an entry for each operand.
  Inputs(const Problem& problem, std::vector<Array> arrays) : problem_(&problem), arrays_(std::move(arrays)) {}

  const Problem& problem() const { return *problem_; }
  const std::vector<Array>& arrays() const { return arrays_; }
  /// Null if the problem has no such operand.
  const Array* find(Slot slot, size_t index = 0) const;
  const Array& operator[](Slot slot) const { return *find(slot); }

 private:
  const Problem* problem_;
  std::vector<Array> arrays_;
};

}  // namespace kiln::bench
