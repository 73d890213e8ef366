// What the primitives that take images share. An image is batch x channels x spatial axes.
#pragma once

#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include "kiln/geometry.hpp"
#include "runtime/plan_state.hpp"

namespace kiln::ops {

/// A window's way along one spatial axis.
struct Slide {
  int64_t input = 1, output = 1;
  int64_t taps = 1, stride = 1, dilation = 1;
  int64_t before = 0, after = 0;  ///< The padding.

  /// From the first tap to the last.
  int64_t span() const { return (taps - 1) * dilation + 1; }
  /// Whether some output has a tap outside the input, if it is not transposed.
  bool leaves_input() const { return before > 0 || (output - 1) * stride + span() - before > input; }
};

/// How many outputs an axis gets.
enum class Fit : uint8_t {
  floor,
  ceil,  ///< As `Pooling::ceil_mode` says.
  transposed,
};

/// Rejects a tensor that is no image of `least_axes` to 3 spatial axes, or whose run-time dimension is not its batch.
void check_image(std::string_view operation, std::string_view name, const Tensor& image, int least_axes = 1);

/// One for each spatial axis of `src`, which has passed `check_image`. It rejects a geometry that leaves no output.
std::vector<Slide> slides_of(std::string_view operation, const Tensor& src, std::span<const int64_t> kernel,
                             const Geometry& geometry, Fit fit);
Dims image_dims(int64_t batch, int64_t channels, std::span<const Slide> slides);
/// Rejects a destination that is no tensor of those dimensions, or whose elements overlap.
void check_image_dst(std::string_view operation, const Tensor& dst, const Dims& wanted);

/// Replaces `any`: by the other's layout, or if that is `any` too by channels-last.
void choose_image_layouts(Tensor& src, Tensor& dst);

/// Gives the plan the workload of its batch, or of each call's, which kernels find in `slot::dim(Role::src, 0)`.
/// `threads` is given the count of results, unless that is 0. The plan has its src and dst.
void bind_batch(Plan::State& plan, const std::function<int(double results)>& threads);

}  // namespace kiln::ops
