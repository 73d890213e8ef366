#pragma once

// Which taps of a sliding window fall inside an image, worked out from the definition.

#include <algorithm>
#include <cstdint>
#include <vector>

#include "kiln/geometry.hpp"

namespace kiln::bench {

/// Taps and pixels are numbered in the row-major order of the spatial axes.
class Windows {
 public:
  struct Tap {
    int64_t index;
    int64_t pixel;  ///< Of the source.
  };

  /// `src` and `dst` are whole images' dimensions. The geometry's lists are full, but `padding_after` may be empty.
  Windows(const Dims& src, const Dims& dst, const Dims& kernel, const Geometry& geometry, bool transposed = false) {
    for (size_t axis = 0; axis < kernel.size(); ++axis) {
      const int64_t after = transposed || geometry.padding_after.empty() ? 0 : geometry.padding_after[axis];
      axes_.push_back({src[axis + 2], dst[axis + 2], kernel[axis], geometry.strides[axis], geometry.dilations[axis],
                       geometry.padding[axis], std::max<int64_t>(0, -after), transposed});
      inputs *= src[axis + 2];
      outputs *= dst[axis + 2];
      taps *= kernel[axis];
    }
  }

  /// Calls `visit(tap)` for each tap of an output pixel that reads the source.
  template <class Visit>
  void for_each_tap(int64_t output, const Visit& visit) const {
    walk(0, output, outputs, {0, 0}, visit);
  }

  // The pixels of one channel of the source and of the destination, and the taps of a whole window.
  int64_t inputs = 1, outputs = 1, taps = 1;

 private:
  struct Axis {
    int64_t inputs, outputs, taps, stride, dilation, padding;
    int64_t cropped;  ///< From its end.
    bool transposed;

    /// Negative if it reads none.
    int64_t input_of(int64_t output, int64_t tap) const {
      int64_t input = output * stride + tap * dilation - padding;
      if (transposed) {
        const int64_t start = output + padding - tap * dilation;
        input = start % stride == 0 ? start / stride : -1;
      }
      return input < inputs - cropped ? input : -1;
    }
  };

  /// `output` is one of the `count` pixels of the axes from `level` on.
  template <class Visit>
  void walk(size_t level, int64_t output, int64_t count, const Tap& outer, const Visit& visit) const {
    if (level == axes_.size()) {
      visit(outer);
      return;
    }
    const Axis& axis = axes_[level];
    count /= axis.outputs;
    const int64_t own = output / count;
    const int64_t rest = output % count;
    for (int64_t tap = 0; tap < axis.taps; ++tap) {
      const int64_t input = axis.input_of(own, tap);
      if (input >= 0)
        walk(level + 1, rest, count, {outer.index * axis.taps + tap, outer.pixel * axis.inputs + input}, visit);
    }
  }

  std::vector<Axis> axes_;
};

}  // namespace kiln::bench
