#include "oracle/convolution.hpp"

#include <array>
#include <map>
#include <utility>

#include "data/indexing.hpp"
#include "oracle/outputs.hpp"
#include "oracle/post_ops.hpp"
#include "oracle/product.hpp"
#include "oracle/windows.hpp"

namespace kiln::bench {
namespace {

// What Winograd's algorithm may lose besides, relative to the sum of each weight's magnitude times the largest in its
// channel of the source: its transforms mix a whole tile, so a small window gets its large neighbours' errors. They
// enlarge a rounding up to 176 times. This allows six of those, not the C + 20 of the worst case with C channels, which
// would hide a missing term. Roundings have either sign, so they add up as the root of their number, as do the terms.
constexpr double winograd_error = 0x1p-14;

/// The source is batch x groups x inputs x pixels, the weights groups x outputs x inputs x taps.
struct ConvolutionSizes {
  int64_t batch, groups, inputs, outputs;
};

/// The sums of a few pixels of a few output channels, which stay in cache.
class Patch {
 public:
  static constexpr int64_t most_pixels = 16, most_outputs = 64;

  Patch(const Windows& windows, int64_t first_pixel)
      : windows_(windows), taps_(std::min(most_pixels, windows.outputs - first_pixel)) {
    for (int64_t i = 0; i < std::ssize(taps_); ++i)
      windows.for_each_tap(first_pixel + i, [&](const Windows::Tap& tap) { taps_[i].push_back(tap); });
  }

  /// `weights` is inputs x taps x `sizes.outputs`, of which this takes `width`.
  void compute(const double* src, const double* weights, const ConvolutionSizes& sizes, int64_t width,
               double* dst) const {
    const int64_t plane = windows_.inputs;
    const int64_t filter = windows_.taps * sizes.outputs;
    std::array<double, most_pixels * most_outputs> all;
    std::fill_n(all.begin(), std::ssize(taps_) * width, 0);
    for (int64_t input = 0, step = 0; input < sizes.inputs; input += step) {
      step = sizes.inputs - input >= 4 ? 4 : 1;
      double* sums = all.data();
      for (const std::vector<Windows::Tap>& taps : taps_) {
        for (const Windows::Tap& tap : taps) {
          const double* x = src + input * plane + tap.pixel;
          const double* w = weights + input * filter + tap.index * sizes.outputs;
          if (step == 4) {
            add_four(sums, {x[0], x[plane], x[2 * plane], x[3 * plane]}, w, filter, width);
          } else {
            for (int64_t o = 0; o < width; ++o) sums[o] += *x * w[o];
          }
        }
        sums += width;
      }
    }
    for (int64_t o = 0; o < width; ++o) {
      for (int64_t i = 0; i < std::ssize(taps_); ++i) dst[o * windows_.outputs + i] = all[i * width + o];
    }
  }

 private:
  static void add_four(double* sums, const std::array<double, 4>& x, const double* w, int64_t stride, int64_t width) {
    const double a = x[0];
    const double b = x[1];
    const double c = x[2];
    const double d = x[3];
#pragma omp simd
    for (int64_t o = 0; o < width; ++o)
      sums[o] += (a * w[o] + b * w[stride + o]) + (c * w[2 * stride + o] + d * w[3 * stride + o]);
  }

  const Windows& windows_;
  std::vector<std::vector<Windows::Tap>> taps_;
};

/// The bare sums, batch x groups x outputs x pixels.
std::vector<double> convolve(const std::vector<double>& src, const std::vector<double>& weights, const Windows& windows,
                             const ConvolutionSizes& sizes) {
  std::vector<double> dst(sizes.batch * sizes.groups * sizes.outputs * windows.outputs);
  if (src.empty()) return dst;
  const int64_t depth = sizes.inputs * windows.taps;
  std::vector<double> outputs_last(weights.size());
  IndexMap({f32, {sizes.groups, depth, sizes.outputs}, Layout::strided({depth * sizes.outputs, 1, depth})})
      .for_each([&](int64_t position, int64_t offset) { outputs_last[position] = weights[offset]; });

#pragma omp parallel for collapse(2) schedule(dynamic) if (std::ssize(dst) * depth > 1 << 16)
  for (int64_t image = 0; image < sizes.batch; ++image) {
    for (int64_t pixel = 0; pixel < windows.outputs; pixel += Patch::most_pixels) {
      const Patch patch(windows, pixel);
      for (int64_t group = 0; group < sizes.groups; ++group) {
        const int64_t part = image * sizes.groups + group;
        for (int64_t first = 0; first < sizes.outputs; first += Patch::most_outputs) {
          patch.compute(&src[part * sizes.inputs * windows.inputs],
                        &outputs_last[group * depth * sizes.outputs + first], sizes,
                        std::min(Patch::most_outputs, sizes.outputs - first),
                        &dst[(part * sizes.outputs + first) * windows.outputs + pixel]);
        }
      }
    }
  }
  return dst;
}

double finite_size(double value) { return std::isfinite(value) ? std::abs(value) : 0; }

/// Two bounds on the sum of |src * weights| over a window, neither of which costs a second convolution.
class WindowReach {
 public:
  WindowReach(const std::vector<double>& src, const std::vector<double>& weights, const Windows& windows,
              const ConvolutionSizes& sizes)
      : peaks_(sizes.groups * sizes.outputs), filter_squares_(peaks_.size()) {
    std::vector<double> src_peaks(sizes.groups * sizes.inputs);
    std::vector<double> pixel_squares(sizes.batch * sizes.groups * windows.inputs);
    for (int64_t plane = 0; plane < sizes.batch * std::ssize(src_peaks); ++plane) {
      double& peak = src_peaks[plane % std::ssize(src_peaks)];
      const int64_t first = plane / sizes.inputs * windows.inputs;
      for (int64_t pixel = 0; pixel < windows.inputs; ++pixel) {
        const double size = finite_size(src[plane * windows.inputs + pixel]);
        peak = std::max(peak, size);
        pixel_squares[first + pixel] += size * size;
      }
    }
    window_squares_ = convolve(pixel_squares, std::vector<double>(sizes.groups * windows.taps, 1), windows,
                               {sizes.batch, sizes.groups, 1, 1});
    auto weight = weights.begin();
    for (int64_t channel = 0; channel < std::ssize(peaks_); ++channel) {
      for (int64_t input = 0; input < sizes.inputs; ++input) {
        const double peak = src_peaks[channel / sizes.outputs * sizes.inputs + input];
        for (int64_t tap = 0; tap < windows.taps; ++tap) {
          const double size = finite_size(*weight++);
          peaks_[channel] += size * peak;
          filter_squares_[channel] += size * size;
        }
      }
    }
  }

  /// The sum of an output channel's weights' magnitudes, each times the largest in its channel of the source.
  double of_peaks(int64_t channel) const { return peaks_[channel]; }
  /// The lesser of that and the Cauchy-Schwarz bound. `window` counts through batch x groups x pixels.
  double at(int64_t channel, int64_t window) const {
    return std::min(peaks_[channel], std::sqrt(filter_squares_[channel] * window_squares_[window]));
  }

 private:
  std::vector<double> peaks_, filter_squares_, window_squares_;
};

/// How far the sums may be out, if each element of the source may be by its `radii`.
std::vector<double> doubts_of(std::vector<double> radii, std::vector<double> weights, const Inputs& inputs,
                              const Factor& src, const Windows& windows, const ConvolutionSizes& sizes) {
  if (src.has_inner_scales) {
    const Array& scales = inputs[Slot::src_scales];
    IndexMap::broadcast(src.elements->tensor.dims, scales.dims).for_each([&](int64_t position, int64_t offset) {
      radii[position] *= std::abs(scales.values[offset]);
    });
  }
  for (double& weight : weights) weight = std::abs(weight);
  return convolve(radii, weights, windows, sizes);
}

/// The results of a convolution that no other follows. `radii` is empty if the source is known exactly.
std::vector<Bounds> results_of_one(const Inputs& inputs, const std::vector<double>& radii) {
  const Problem& problem = inputs.problem();
  const auto& convolution = std::get<Convolution>(problem.description);
  const Dims& src_dims = inputs[Slot::src].dims;
  const Dims& dims = problem.dst().tensor.dims;
  std::vector<Bounds> results(count_of(dims));
  if (results.empty()) return results;

  const Dims& filters = convolution.weights.dims;
  const auto kernel = filters.end() - (std::ssize(dims) - 2);
  const ConvolutionSizes sizes{dims[0], dims[1] / kernel[-2], kernel[-1], kernel[-2]};
  const Windows windows(src_dims, dims, {kernel, filters.end()}, convolution.geometry, convolution.transposed);
  const Product product = *product_of(problem);
  const Summation summation(inputs, product);
  const std::vector<double>& weights = summation.weights.values;
  const std::vector<double> totals = convolve(summation.src.values, weights, windows, sizes);
  const std::vector<double> doubts =
      radii.empty() ? radii : doubts_of(radii, weights, inputs, product.src, windows, sizes);
  const WindowReach reach(summation.src.values, weights, windows, sizes);
  const Array* bias = inputs.find(Slot::bias);

#pragma omp parallel for if (results.size() > 1 << 14)
  for (int64_t plane = 0; plane < dims[0] * dims[1]; ++plane) {
    const int64_t channel = plane % dims[1];
    const int64_t image = plane / dims[1];
    const int64_t first_window = plane / sizes.outputs * windows.outputs;
    const double transforms = problem.is_winograd ? winograd_error * reach.of_peaks(channel) : 0;
    for (int64_t pixel = 0; pixel < windows.outputs; ++pixel) {
      const int64_t position = plane * windows.outputs + pixel;
      const double doubt = doubts.empty() ? 0 : doubts[position];
      const Total total{totals[position], reach.at(channel, first_window + pixel) + doubt, doubt + transforms};
      results[position] = std::isfinite(doubt)
                              ? summation.result(total, bias != nullptr ? bias->values[channel] : 0, image, channel)
                              : Bounds{-HUGE_VAL, HUGE_VAL, true};
    }
  }
  apply_post_ops(convolution.post_ops, inputs, results);
  return results;
}

/// One of two fused convolutions, as a problem of its own.
struct Stage {
  Stage(const Problem& whole, const Convolution& convolution)
      : problem{.description = convolution, .sum_type = whole.sum_type, .is_on_gpu = whole.is_on_gpu} {}

  void add(Operand operand, Slot slot, Array array) {
    operand.slot = slot;
    operand.index = std::ranges::count(problem.operands, slot, &Operand::slot);
    problem.operands.push_back(std::move(operand));
    arrays.push_back(std::move(array));
  }

  Problem problem;
  std::vector<Array> arrays;
};

size_t count_tensors(const PostOps& post_ops) {
  size_t count = 0;
  for (const PostOp& op : post_ops) {
    count += std::holds_alternative<Binary>(op) || std::holds_alternative<Prelu>(op) ? 1 : 0;
    count += std::holds_alternative<Select>(op) ? 2 : 0;
  }
  return count;
}

/// What passes between the two is stored as the first's destination would be, and dequantised by the second. Near a tie
/// it may be either of two values, so the second gets their middle and a radius.
std::vector<Bounds> results_of_two(const Inputs& inputs) {
  const Problem& whole = inputs.problem();
  Convolution c = std::get<Convolution>(whole.description);
  const Depthwise d = *std::exchange(c.depthwise, std::nullopt);
  Stage first(whole, c);
  first.problem.is_winograd = whole.is_winograd;
  Stage second(whole, {.src = c.dst,
                       .weights = d.weights,
                       .bias = d.bias,
                       .dst = d.dst,
                       .geometry = d.geometry,
                       .post_ops = d.post_ops,
                       .quantization = {.src_scales = c.quantization.dst_scales,
                                        .weights_scales = d.weights_scales,
                                        .dst_scales = d.dst_scales,
                                        .src_zero_points = c.quantization.dst_zero_points},
                       .numerics = c.numerics});
  const std::map<Slot, Slot> slots_in_second = {{Slot::dst_scales, Slot::src_scales},
                                                {Slot::dst_zero_points, Slot::src_zero_points},
                                                {Slot::depthwise_weights, Slot::weights},
                                                {Slot::depthwise_bias, Slot::bias},
                                                {Slot::depthwise_weights_scales, Slot::weights_scales},
                                                {Slot::dst, Slot::dst}};
  for (size_t i = 0; i < whole.operands.size(); ++i) {
    const Operand& operand = whole.operands[i];
    const Slot slot = operand.slot;
    const Array& array = inputs.arrays()[i];
    if (slot == Slot::post_op) {
      (operand.index < count_tensors(c.post_ops) ? first : second).add(operand, slot, array);
      continue;
    }
    if (slots_in_second.contains(slot)) second.add(operand, slots_in_second.at(slot), array);
    if (slot != Slot::dst && slot != Slot::depthwise_weights) first.add(operand, slot, array);
  }

  Operand between{.slot = Slot::dst, .tensor = c.dst};
  between.tensor.dims[0] = whole.dst().tensor.dims[0];
  Array middles{between.tensor.dims};
  first.add(between, Slot::dst, middles);
  const Inputs first_inputs(first.problem, std::move(first.arrays));
  const Expected stored = expected_outputs(first_inputs, results_of_one(first_inputs, {}));
  std::vector<double> radii;
  for (const Bounds& x : stored.at(Slot::dst)) {
    middles.values.push_back(x.has_numbers() ? (x.low + x.high) / 2 : NAN);
    radii.push_back(x.nan && x.has_numbers() ? HUGE_VAL : x.low < x.high ? (x.high - x.low) / 2 : 0);
  }
  second.add(between, Slot::src, std::move(middles));
  return results_of_one({second.problem, std::move(second.arrays)}, radii);
}

}  // namespace

std::vector<Bounds> convolution_results(const Inputs& inputs) {
  return std::get<Convolution>(inputs.problem().description).depthwise ? results_of_two(inputs)
                                                                       : results_of_one(inputs, {});
}

}  // namespace kiln::bench
