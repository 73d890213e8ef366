// Pooling, resampling and local response normalisation.
#include "data/indexing.hpp"
#include "oracle/estimate.hpp"
#include "oracle/gradients.hpp"
#include "oracle/neighbours.hpp"

namespace kiln::bench {

Expected gradients_of(const Backward<Pooling>& backward, const Inputs& inputs) {
  const Pooling& pool = backward.forward;
  const std::vector<double>& given = inputs[Slot::dst_gradient].values;
  const Windows windows(pool.src.dims, pool.dst.dims, pool.kernel, pool.geometry);
  const Windows counted = counted_windows(pool, pool.src.dims, pool.dst.dims);
  const double* src = pool.algorithm == Pooling::Algorithm::max ? inputs[Slot::src].values.data() : nullptr;
  std::vector<EstimatedSum> totals(count_of(pool.src.dims));
  for (int64_t i = 0; i < std::ssize(given); ++i) {
    const int64_t first = i / windows.outputs * windows.inputs;
    const int64_t pixel = i % windows.outputs;
    if (pool.algorithm == Pooling::Algorithm::max) {
      int64_t winner = -1;
      windows.for_each_tap(pixel, [&](const Windows::Tap& tap) {
        const double x = src[first + tap.pixel];
        if (winner < 0 || x > src[winner] || (std::isnan(x) && !std::isnan(src[winner]))) winner = first + tap.pixel;
      });
      if (winner >= 0) totals[winner] += given[i];
      continue;
    }
    double count = 0;
    counted.for_each_tap(pixel, [&](const Windows::Tap&) { ++count; });
    windows.for_each_tap(
        pixel, [&](const Windows::Tap& tap) { totals[first + tap.pixel] += Estimate(given[i]) * (1 / count); });
  }
  return {{Slot::src_gradient, bounds_of(totals)}};
}

Expected gradients_of(const Backward<Resampling>& backward, const Inputs& inputs) {
  const Resampling& resampling = backward.forward;
  const std::vector<double>& given = inputs[Slot::dst_gradient].values;
  const Dims from = spatial_dims(resampling.src.dims);
  const Dims to = spatial_dims(resampling.dst.dims);
  const bool is_linear = resampling.algorithm == Resampling::Algorithm::linear;
  std::vector<EstimatedSum> totals(count_of(resampling.src.dims));
  for (int64_t i = 0; i < std::ssize(given); ++i) {
    const Dims coordinates = coordinates_of(to, i % count_of(to));
    for (size_t corner = 0; corner < (is_linear ? size_t{1} << to.size() : 1); ++corner) {
      int64_t position = i / count_of(to);
      Estimate share = given[i];
      for (size_t axis = 0; axis < to.size(); ++axis) {
        const Place place(coordinates[axis], from[axis], to[axis]);
        position = position * from[axis] + (is_linear ? place.neighbours[corner >> axis & 1] : place.nearest);
        if (is_linear) share = share * Estimate::of(place.weights[corner >> axis & 1], 0);
      }
      totals[position] += share;
    }
  }
  return {{Slot::src_gradient, bounds_of(totals)}};
}

Expected gradients_of(const Backward<LocalResponseNorm>& backward, const Inputs& inputs) {
  const LocalResponseNorm& norm = backward.forward;
  const std::vector<double>& src = inputs[Slot::src].values;
  const Neighbourhood around(norm, norm.src.dims);
  const double share = norm.alpha / around.count;
  std::vector<EstimatedSum> totals(src.size());
  for (int64_t i = 0; i < std::ssize(src); ++i) {
    const int64_t own = i % around.windows.outputs;
    EstimatedSum squares;
    around.windows.for_each_tap(own, [&](const Windows::Tap& tap) {
      squares += Estimate(src[i - own + tap.pixel]) * src[i - own + tap.pixel];
    });
    const Estimate base = norm.k + share * Estimate(squares);
    const Estimate given = inputs[Slot::dst_gradient].values[i];
    totals[i] += given * power_of(base, -norm.beta);
    const Estimate of_squares = given * src[i] * power_of(base, -norm.beta - 1.0) * (-norm.beta * share);
    around.windows.for_each_tap(own, [&](const Windows::Tap& tap) {
      totals[i - own + tap.pixel] += of_squares * (2 * src[i - own + tap.pixel]);
    });
  }
  return {{Slot::src_gradient, bounds_of(totals)}};
}

}  // namespace kiln::bench
