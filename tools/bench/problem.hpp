#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "data/fill.hpp"
#include "data/npy.hpp"
#include "kiln/matmul.hpp"
#include "kiln/reduction.hpp"
#include "kiln/reorder.hpp"

namespace kiln::bench {

using Description = std::variant<Reduction, Reorder, Matmul>;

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
  post_op
};

/// One buffer of a call.
struct Operand {
  Slot slot;
  /// Its dimensions are all known, even those that the description withholds. Its layout may be `any`.
  Tensor tensor;
  /// Empty for a destination whose old values are not read.
  Fill fill;
  /// Which of the post-ops' tensors it is.
  size_t index = 0;

  /// What --input and --output call it.
  std::string name() const;
};

/// A case in Kiln's terms.
struct Problem {
  Description description;
  std::vector<Operand> operands;
  /// Twice the multiply-adds.
  double operations = 0;
  /// The type that a sum post-op reads the destination's bits as, if not their own.
  std::optional<DataType> sum_type;

  const Operand& dst() const;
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
