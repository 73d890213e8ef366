#pragma once

#include <string_view>

#include "kiln/tensor.hpp"

namespace kiln {

// These throw `Error::Kind::invalid_argument`, with a message that starts with the operation.

/// Rejects a description that is no tensor's. `Layout::any()` and run-time dimensions pass.
///
/// Afterwards, byte counts, offsets and products of dimensions fit in 64 bits. That holds with each empty or run-time
/// axis counted as 1, so the strides of an empty tensor do not overflow either.
void check_tensor(std::string_view operation, std::string_view name, const Tensor& tensor);

/// Rejects strides that put two elements of a destination at one address. `tensor` has passed `check_tensor`.
///
/// A run-time dimension counts as 1, so check again once it is known. Axes may interleave, as 3x2 with strides 2x3
/// does; strides so entangled that a bounded search cannot clear them are rejected too.
void check_no_self_overlap(std::string_view operation, std::string_view name, std::span<const int64_t> dims,
                           const Layout& layout);
inline void check_no_self_overlap(std::string_view operation, std::string_view name, const Tensor& tensor) {
  check_no_self_overlap(operation, name, tensor.dims, tensor.layout);
}

/// Rejects an axis that the tensor lacks. Returns it as counted from the first; a negative one counts from the last.
int check_axis(std::string_view operation, int axis, std::string_view name, const Tensor& tensor);
/// Rejects two tensors whose dimensions differ.
void check_same_dims(std::string_view operation, const Tensor& src, const Tensor& dst);

}  // namespace kiln
