#pragma once

#include <cstdint>
#include <optional>

#include "kiln/tensor.hpp"

#pragma GCC visibility push(default)
namespace kiln {

/// The scales or the zero points of a tensor, whose element x stands for scale * (x - zero point).
///
/// Each dimension of `tensor` is 1, or the owner's divided by its group size. For K x N weights, `{{f32}}` is one
/// value, `{{f32, {1, n}}}` one for each column, and `{{f32, {k / 128, n}}, {128, 1}}` one for each 128 of a column.
struct Coefficients {
  Tensor tensor;
  /// How many neighbours share a value, along each of the owner's last few axes.
  Dims groups;
};

/// Where a destination's scales come from. Those that Kiln computes go to `Arguments::computed_scales`. Below, m is
/// the largest magnitude that shares the scale, and top the largest value of the destination's type.
enum class ScaleRule : uint8_t {
  given,
  mx,       ///< m over top, each first converted to the scales' type. For e8m0 that drops their fractions.
  dynamic,  ///< m / top, kept between the epsilon and the largest value of the scales' type.
};

/// A product's operands are dequantised, and its result v is stored as v / dst scale + dst zero point.
struct Quantization {
  std::optional<Coefficients> src_scales, weights_scales, dst_scales;
  std::optional<Coefficients> src_zero_points, weights_zero_points, dst_zero_points;
  ScaleRule dst_scale_rule = ScaleRule::given;
  /// Quantises each row of a float source to this type first, with the scale that gives its largest magnitude the
  /// type's largest value.
  std::optional<DataType> quantize_src;
};

/// What f32 inputs, and dequantised ones, may be narrowed to before they are multiplied.
enum class MathMode : uint8_t { strict, tf32, bf16, f16, any };

/// What sums are kept in. All but `f32` and `s32` only give leave, which Kiln takes where it is faster.
enum class Accumulation : uint8_t {
  strict,   ///< s32 for integers, f64 for f64, and otherwise f32.
  relaxed,  ///< Partial sums may be rounded to the type of the source or the destination.
  any,
  f32,
  s32,  ///< Only for integers whose scales do not vary along the sum.
  f16,
};

/// How a result becomes a value of the destination's type.
enum class Rounding : uint8_t {
  nearest_even,
  /// To either neighbour, with odds that keep the mean. `Arguments::rounding_seed` and the element's index decide.
  stochastic,
};

struct Numerics {
  MathMode math = MathMode::strict;
  Accumulation accumulation = Accumulation::strict;
  Rounding rounding = Rounding::nearest_even;
};

}  // namespace kiln
#pragma GCC visibility pop
