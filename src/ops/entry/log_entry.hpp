// A description in the words of oneDNN's log. That is its line under KILN_VERBOSE, and its name in a tuning file.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "kiln/kiln.hpp"
#include "runtime/verbose.hpp"

namespace kiln::ops {

/// The columns in the making. It points into a description that has passed its checks.
class Outline {
 public:
  explicit Outline(std::string_view kind, std::string_view pass = "undef") : kind_(kind), pass_(pass) {}

  Outline& tensor(std::string_view role, const Tensor& tensor, std::string suffix = "");
  Outline& tensor(std::string_view role, const std::optional<Tensor>& tensor);
  /// Adds to the attribute of that name, after a `+`.
  Outline& attribute(std::string_view name, std::string_view value);
  Outline& scales(std::string_view argument, const std::optional<Coefficients>& scales, std::string_view rule = "");
  Outline& zero_points(std::string_view argument, const std::optional<Coefficients>& zero_points);
  Outline& post_ops(const PostOps& post_ops);
  Outline& parameter(std::string_view name, std::string_view value);
  Outline& number(std::string_view name, double value);

  // These add to the problem.
  Outline& text(std::string_view text);
  /// A run-time one is the same axis of that role.
  Outline& size(std::string_view key, int64_t size, Role role = Role::src, int axis = 0);
  Outline& dims(const Dims& dims, Role role = Role::src);

  /// Makes it the backward pass: each tensor that has a gradient gives way to that.
  Outline& backward(const Gradients& gradients, bool accumulates, bool from_dst);

  LogEntry log_entry(const PlanOptions& options) const;

 private:
  struct Entry {
    std::string role;
    const Tensor* tensor;
    std::string suffix;
  };
  using Pairs = std::vector<std::pair<std::string_view, std::string>>;

  std::string_view kind_, pass_;
  std::vector<Entry> tensors_;
  Pairs attributes_, parameters_;
  std::string problem_;
  std::vector<int> slots_;
};

/// A bit for each axis that is not 1.
uint32_t varying_axes(const Dims& dims);
/// A bit for each that is `run_time`.
uint32_t run_time_axes(const Dims& dims);
/// The word at that place in a list with spaces between.
std::string_view word_at(std::string_view words, size_t place);
std::string log_name(Eltwise::Function function);
std::string log_name(Binary::Operation operation);

// In outlines.cpp.
Outline outline_of(const Reduction& reduction);
Outline outline_of(const Reorder& reorder);
Outline outline_of(const Matmul& matmul);
Outline outline_of(const GroupedMatmul& matmul);
Outline outline_of(const InnerProduct& product);
Outline outline_of(const UnaryOp& unary);
Outline outline_of(const BinaryOp& binary);
Outline outline_of(const PreluOp& prelu);
Outline outline_of(const Sum& sum);
Outline outline_of(const Concat& concat);
Outline outline_of(const Shuffle& shuffle);
Outline outline_of(const Softmax& softmax);
Outline outline_of(const Normalization& norm);
Outline outline_of(const Attention& attention);
Outline outline_of(const Convolution& convolution);
Outline outline_of(const Pooling& pooling);
Outline outline_of(const Resampling& resampling);
Outline outline_of(const LocalResponseNorm& norm);
Outline outline_of(const Recurrent& layers);

template <class Forward>
Outline outline_of(const Backward<Forward>& backward) {
  return outline_of(backward.forward).backward(backward.gradients, backward.accumulates, backward.from_dst);
}

}  // namespace kiln::ops
