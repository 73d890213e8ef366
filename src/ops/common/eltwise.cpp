#include "ops/common/eltwise.hpp"

#include "core/check.hpp"
#include "kiln/tile/math.hpp"
#include "tile/math_internal.hpp"

namespace kiln::ops {
namespace {

using tile::Tile;

/// With no slope the result is the offset, at infinity too.
Tile linear(const Tile& x, float slope, float offset) {
  const Tile input = slope == 0 ? finite_where_falling(x, slope) : x;
  if (offset == 0) return input * slope;
  return fma(input, slope, offset);
}

Tile relu(const Tile& x, float negative_slope) {
  if (negative_slope == 0) return max(x, 0);
  const Tile negative = min(x, 0);
  return fma(negative, negative_slope, max(x, 0));
}

Tile hardsigmoid(const Tile& x, float slope, float offset) { return clamp(linear(x, slope, offset), 0, 1); }

Tile hardswish(const Tile& x, float slope, float offset) {
  const Tile gate = hardsigmoid(x, slope, offset);
  const bool never_closes = slope == 0 && offset > 0;
  return gate * (never_closes ? x : finite_where_falling(x, slope));
}

}  // namespace

Tile evaluate(const Eltwise& eltwise, const Tile& x) {
  using Function = Eltwise::Function;
  const auto [function, alpha, beta] = eltwise;
  switch (function) {
    case Function::abs: return abs(x);
    case Function::clip: return clamp(x, alpha, beta);
    case Function::elu: return elu(x, alpha);
    case Function::exp: return exp(x);
    case Function::gelu_erf: return tile::gelu_erf(x);
    case Function::gelu_tanh: return tile::gelu_tanh(x);
    case Function::hardsigmoid: return hardsigmoid(x, alpha, beta);
    case Function::hardswish: return hardswish(x, alpha, beta);
    case Function::linear: return linear(x, alpha, beta);
    case Function::log: return log(x);
    case Function::logistic: return logistic(x);
    case Function::mish: return mish(x);
    case Function::pow: return linear(pow(x, beta), alpha, 0);
    case Function::relu: return relu(x, alpha);
    case Function::round: return round(x);
    case Function::soft_relu: return soft_relu(x, alpha);
    case Function::sqrt: return sqrt(x);
    case Function::square: return x * x;
    case Function::swish: return swish(x, alpha);
    case Function::tanh: return tanh(x);
  }
  reject("eltwise: {} is not one of Eltwise::Function's values", static_cast<int>(function));
}

}  // namespace kiln::ops
