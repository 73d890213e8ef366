#pragma once

#include "kiln/tensor.hpp"

#pragma GCC visibility push(default)
namespace kiln {

/// How a window slides over an image, which is batch x channels x 1, 2 or 3 spatial axes. Along each of those, tap t of
/// output o reads position o * stride + t * dilation - padding.
///
/// Each list is empty, or has an entry for each spatial axis.
struct Geometry {
  Dims strides;        ///< 1 by default.
  Dims dilations;      ///< 1 by default, which leaves no gaps between the taps.
  Dims padding;        ///< Before the first position; 0 by default. A negative one crops.
  Dims padding_after;  ///< The same as `padding` by default.
};

}  // namespace kiln
#pragma GCC visibility pop
