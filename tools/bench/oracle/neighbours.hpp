// Which elements of an image each result of pooling, resampling and local response normalisation comes from.
#pragma once

#include <algorithm>
#include <array>
#include <utility>

#include "data/indexing.hpp"
#include "kiln/pooling.hpp"
#include "oracle/windows.hpp"

namespace kiln::bench {

inline Dims spatial_dims(const Dims& dims) { return {dims.begin() + 2, dims.end()}; }

/// The taps that an average counts are those inside an image which includes the padding, or does not.
inline Windows counted_windows(const Pooling& pool, Dims src, const Dims& dst) {
  Geometry geometry = pool.geometry;
  for (size_t axis = 0; pool.algorithm != Pooling::Algorithm::average && axis < pool.kernel.size(); ++axis)
    src[axis + 2] += std::exchange(geometry.padding[axis], 0) + std::exchange(geometry.padding_after[axis], 0);
  return {src, dst, pool.kernel, geometry};
}

/// Where an output reads along one axis, in exact integers.
struct Place {
  Place(int64_t output, int64_t inputs, int64_t outputs) : nearest((2 * output + 1) * inputs / (2 * outputs)) {
    // The position, plus one so that it is positive, in steps of 1 / (2 * outputs).
    const int64_t steps = (2 * output + 1) * inputs + outputs;
    const int64_t above = steps / (2 * outputs);
    const double fraction = static_cast<double>(steps % (2 * outputs)) / static_cast<double>(2 * outputs);
    neighbours = {std::max<int64_t>(above - 1, 0), std::min(above, inputs - 1)};
    weights = {1 - fraction, fraction};
  }

  int64_t nearest;
  std::array<int64_t, 2> neighbours{};
  std::array<double, 2> weights{};
};

/// Across channels, each sample is an image of channels x pixels, under a window that is one pixel wide.
struct Neighbourhood {
  Neighbourhood(const LocalResponseNorm& norm, const Dims& src) : windows(src, src, {}, {}) {
    const bool is_across = norm.region == LocalResponseNorm::Region::across_channels;
    const Dims dims = is_across ? Dims{src[0], 1, src[1], count_of(spatial_dims(src))} : src;
    const size_t axes = dims.size() - 2;
    Dims kernel(axes, 1);
    Geometry geometry{Dims(axes, 1), Dims(axes, 1), Dims(axes, 0)};
    for (size_t axis = 0; axis < (is_across ? 1 : axes); ++axis) {
      geometry.padding[axis] = std::min((norm.size - 1) / 2, dims[axis + 2]);
      kernel[axis] = 2 * geometry.padding[axis] + 1;
      count *= static_cast<double>(norm.size);
    }
    windows = Windows(dims, dims, kernel, geometry);
  }

  Windows windows;
  double count = 1;  ///< What the sum of the squares is divided by.
};

}  // namespace kiln::bench
