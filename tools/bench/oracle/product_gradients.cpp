// Convolutions and inner products. Their sums are exact wherever the data lets them be.
#include <algorithm>

#include "data/indexing.hpp"
#include "oracle/gradients.hpp"
#include "oracle/windows.hpp"

namespace kiln::bench {
namespace {

/// Planes x rows x columns, as planes x columns x rows.
std::vector<double> with_axes_exchanged(std::span<const double> values, int64_t rows, int64_t columns) {
  std::vector<double> result(values.size());
  for (int64_t i = 0; i < std::ssize(values); ++i)
    result[i - i % (rows * columns) + i % columns * rows + i / columns % rows] = values[i];
  return result;
}

/// The images' channels come last here, and so do the weights' input channels.
class Layer {
 public:
  Layer(const Inputs& inputs, const Dims& src, int64_t groups, Windows windows, double error)
      : inputs_(inputs),
        windows_(std::move(windows)),
        batch_(src[0]),
        groups_(groups),
        channels_(src[1] / groups),
        filters_(inputs[Slot::dst_gradient].dims[1] / groups),
        error_(error),
        given_(with_axes_exchanged(inputs[Slot::dst_gradient].values, groups * filters_, windows_.outputs)) {}

  Expected gradients() const {
    Expected expected{{Slot::bias_gradient, of_bias()}};
    if (inputs_.find(Slot::src_gradient) != nullptr) expected[Slot::src_gradient] = of_src();
    if (inputs_.find(Slot::weights_gradient) != nullptr) expected[Slot::weights_gradient] = of_weights();
    return expected;
  }

 private:
  /// Calls `visit(gradient, where the source's channels start, where the weights' do)` for each tap of one filter.
  void for_each_use(int64_t sample, int64_t filter, const auto& visit) const {
    for (int64_t output = 0; output < windows_.outputs; ++output) {
      const double gradient = given_[(sample * windows_.outputs + output) * groups_ * filters_ + filter];
      windows_.for_each_tap(output, [&](const Windows::Tap& tap) {
        visit(gradient, ((sample * windows_.inputs + tap.pixel) * groups_ + filter / filters_) * channels_,
              (filter * windows_.taps + tap.index) * channels_);
      });
    }
  }

  std::vector<Bounds> as_sums(const std::vector<double>& totals, int64_t terms, std::span<const double> factors) const {
    const double reach = static_cast<double>(terms) * peak_of(given_) * peak_of(factors);
    const double quantum = quantum_of(given_) * quantum_of(factors);
    std::vector<Bounds> bounds;
    for (const double total : totals) {
      const Bounds sum = f32_sum(total, terms, reach, quantum);
      bounds.push_back({sum.low - error_ * reach, sum.high + error_ * reach, sum.nan});
    }
    return bounds;
  }

  std::vector<Bounds> of_src() const {
    const std::vector<double> weights = with_axes_exchanged(inputs_[Slot::weights].values, channels_, windows_.taps);
    std::vector<double> totals(batch_ * windows_.inputs * groups_ * channels_);
#pragma omp parallel for
    for (int64_t sample = 0; sample < batch_; ++sample) {
      for (int64_t filter = 0; filter < groups_ * filters_; ++filter) {
        for_each_use(sample, filter, [&](double gradient, int64_t src, int64_t own) {
#pragma omp simd
          for (int64_t c = 0; c < channels_; ++c) totals[src + c] += gradient * weights[own + c];
        });
      }
    }
    return as_sums(with_axes_exchanged(totals, windows_.inputs, groups_ * channels_), filters_ * windows_.taps,
                   weights);
  }

  std::vector<Bounds> of_weights() const {
    const std::vector<double> image =
        with_axes_exchanged(inputs_[Slot::src].values, groups_ * channels_, windows_.inputs);
    std::vector<double> totals(groups_ * filters_ * windows_.taps * channels_);
#pragma omp parallel for
    for (int64_t filter = 0; filter < groups_ * filters_; ++filter) {
      for (int64_t sample = 0; sample < batch_; ++sample) {
        for_each_use(sample, filter, [&](double gradient, int64_t src, int64_t own) {
#pragma omp simd
          for (int64_t c = 0; c < channels_; ++c) totals[own + c] += gradient * image[src + c];
        });
      }
    }
    return as_sums(with_axes_exchanged(totals, windows_.taps, channels_),
                   batch_ * std::min(windows_.inputs, windows_.outputs), image);
  }

  std::vector<Bounds> of_bias() const {
    std::vector<double> totals(groups_ * filters_);
    for (size_t i = 0; i < given_.size(); ++i) totals[i % totals.size()] += given_[i];
    return as_sums(totals, batch_ * windows_.outputs, std::array{1.0});
  }

  const Inputs& inputs_;
  Windows windows_;
  int64_t batch_, groups_, channels_, filters_;  // The last two are a group's.
  double error_;                                 // Besides the sums' own, as a share of their reach.
  std::vector<double> given_;
};

/// Both factors may be rounded to a narrower type.
double narrowing_error(MathMode math) {
  return math == MathMode::strict ? 0 : math == MathMode::tf32 || math == MathMode::f16 ? 0x1p-10 : 0x1p-7;
}

}  // namespace

Expected gradients_of(const Backward<Convolution>& backward, const Inputs& inputs) {
  const Convolution& c = backward.forward;
  const Dims kernel(c.weights.dims.end() - (c.src.rank() - 2), c.weights.dims.end());
  // Winograd's transforms spread each rounding over a patch.
  const double winograd = c.algorithm == Convolution::Algorithm::direct ? 0 : 64 * unit_roundoff;
  return Layer(inputs, c.src.dims, c.weights.rank() > c.src.rank() ? c.weights.dims[0] : 1,
               Windows(c.src.dims, c.dst.dims, kernel, c.geometry, c.transposed),
               narrowing_error(c.numerics.math) + winograd)
      .gradients();
}

Expected gradients_of(const Backward<InnerProduct>& backward, const Inputs& inputs) {
  const Dims& dims = backward.forward.src.dims;
  const Dims src{dims[0], count_of({dims.begin() + 1, dims.end()})};
  return Layer(inputs, src, 1, Windows(src, src, {}, {}), narrowing_error(backward.forward.numerics.math)).gradients();
}

}  // namespace kiln::bench
