#pragma once

#include <algorithm>

#include "data/indexing.hpp"
#include "kiln/normalization.hpp"

namespace kiln::bench {

inline bool is_over_last_axis(Normalization::Kind kind) {
  return kind == Normalization::Kind::layer || kind == Normalization::Kind::rms;
}

/// The sets of elements that share statistics. In row-major order the source is `runs` x `count` x `run_length`.
struct Sets {
  Sets(Normalization::Kind kind, const Dims& src, int64_t groups) : channels(src, is_over_last_axis(kind) ? -1 : 1) {
    if (is_over_last_axis(kind)) {
      dims = Dims(src.begin(), src.end() - 1);
      run_length = channels.length;
    } else if (kind == Normalization::Kind::group) {
      dims = {src[0], groups};
      run_length = count_of({channels.length / std::max<int64_t>(groups, 1), channels.stride});
    } else {
      dims = {src[1]};
      runs = src[0];
      run_length = channels.stride;
    }
    count = count_of(dims);
  }

  int64_t size() const { return runs * run_length; }
  int64_t set_of(int64_t position) const { return position / run_length % count; }
  int64_t position(int64_t set, int64_t index) const {
    return (index / run_length * count + set) * run_length + index % run_length;
  }

  /// Along the axis that the weights and the bias have.
  Lines channels;
  /// Those of the statistics.
  Dims dims;
  int64_t runs = 1, count = 0, run_length = 0;
};

}  // namespace kiln::bench
