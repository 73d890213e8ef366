#pragma once

#include <span>
#include <vector>

#include "ops/common/space.hpp"

namespace kiln::ops {

/// A tensor, and where it is in a plan's buffers. Its views share its memory, and need dimensions that are known.
struct Placed {
  Tensor tensor;
  Space::Home home;

  const Dims& dims() const { return tensor.dims; }
  bool has_blocks() const { return !tensor.layout.blocks().empty(); }

  /// Axis i of the view is `axes[i]`.
  Placed permuted(const std::vector<int>& axes) const;
  Placed swapped(int a, int b) const;
  /// One position of the first axis, without that axis. If there are blocks, it is the slowest and has none.
  Placed operator[](const Size& position) const;

  // These are for tensors with no blocks, whose elements are whole bytes.
  Dims strides() const;
  Placed strided(Dims dims, Dims strides) const;
  /// `count` positions of an axis.
  Placed narrowed(int axis, const Size& first, int64_t count) const;
  /// The axis as two, of which the first has `outer` positions.
  Placed split(int axis, int64_t outer) const;
  /// Whether it has one stride along the axis and the next, and the two as one.
  bool can_merge(int axis) const;
  Placed merged(int axis) const;
  /// With `count` more axes of 1, before `axis`.
  Placed with_axes(int axis, int count = 1) const;
  /// Each element stands for `count` positions of an axis of 1.
  Placed repeated(int axis, int64_t count) const;
};

/// The same memory, with axis i of the result as its `axes[i]`. The layout may be `any`.
Tensor permuted(const Tensor& tensor, const std::vector<int>& axes);
/// 0, 1, ... with two exchanged.
std::vector<int> swapped_axes(int rank, int a, int b);

}  // namespace kiln::ops
