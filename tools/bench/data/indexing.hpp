#pragma once

// Where elements lie, worked out from a layout's definition so that nothing is shared with the library's indexing.

#include <algorithm>
#include <cstdint>
#include <optional>
#include <vector>

#include "kiln/tensor.hpp"

namespace kiln::bench {

int64_t count_of(const Dims& dims);
/// The coordinates of the element that is `position` places into the row-major order.
Dims coordinates_of(const Dims& dims, int64_t position);

/// Nothing if `axis`, which counts from the last if it is negative, is out of range.
std::optional<size_t> place_of_axis(int axis, const Dims& dims);

/// A row-major array as the lines that run along one axis. With an axis out of range, each element is a line.
struct Lines {
  Lines(const Dims& dims, int axis);

  int64_t line_of(int64_t position) const { return position / stride / length * stride + position % stride; }
  int64_t index_of(int64_t position) const { return position / stride % length; }
  int64_t position(int64_t line, int64_t index) const {
    return (line / stride * length + index) * stride + line % stride;
  }

  int64_t length = 1;
  int64_t stride = 1;
};

/// Maps the row-major order of some dimensions to offsets, in elements.
class IndexMap {
 public:
  /// To the memory of a tensor.
  explicit IndexMap(const Tensor& tensor);
  /// To a row-major array of `source` dimensions, which repeats along those that are 1. Along the last few axes,
  /// `groups` neighbours share an element.
  static IndexMap broadcast(const Dims& dims, const Dims& source, const Dims& groups = {});
  /// To the corner of a row-major array of `source` dimensions.
  static IndexMap corner(const Dims& dims, const Dims& source);

  int64_t count() const { return count_; }
  /// The length of the memory that the offsets lie in, block padding included.
  int64_t extent() const { return extent_; }

  int64_t offset_of(int64_t position) const {
    int64_t offset = 0;
    for (size_t axis = axes_.size(); axis-- > 0; position /= axes_[axis].size) {
      offset += axes_[axis].offset_of(position % axes_[axis].size);
    }
    return offset;
  }

  /// Calls `visit(position, offset)` for each position from `begin` up to `end`, in order.
  template <class Visit>
  void walk(int64_t begin, int64_t end, Visit&& visit) const {
    const Axis& last = axes_.back();
    while (begin < end) {
      int64_t index = begin % last.size;
      const int64_t row = offset_of(begin - index);
      for (; index < last.size && begin < end; ++index, ++begin) visit(begin, row + last.offset_of(index));
    }
  }

  /// The same for every position, on all threads.
  template <class Visit>
  void for_each(Visit&& visit) const {
    constexpr int64_t chunk = 1 << 14;
#pragma omp parallel for if (count_ > chunk)
    for (int64_t begin = 0; begin < count_; begin += chunk) walk(begin, std::min(begin + chunk, count_), visit);
  }

 private:
  struct Axis {
    int64_t size = 1;
    int64_t stride = 0;                   ///< From one block to the next.
    std::vector<int64_t> in_block = {0};  ///< The offset of each index of a block.

    int64_t offset_of(int64_t index) const {
      const auto block = std::ssize(in_block);
      return block == 1 ? index * stride : index / block * stride + in_block[index % block];
    }
  };

  IndexMap(std::vector<Axis> axes, int64_t count, int64_t extent);
  void drop_unit_axes();

  std::vector<Axis> axes_;  // Those of size 1 are left out, unless there is no other.
  int64_t count_;
  int64_t extent_ = 1;
};

}  // namespace kiln::bench
