// The derivatives of the element-wise functions. Each takes its limit at infinity.
#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "core/check.hpp"
#include "kiln/tile/math.hpp"
#include "ops/common/eltwise.hpp"
#include "tile/math_internal.hpp"

namespace kiln::ops {
namespace {

using tile::Tile;

/// logistic(x), and its slope. Neither cancels.
struct Logistic {
  explicit Logistic(const Tile& x) : value(x), slope(x) {
    const Tile power = quick_exp(-abs(x));
    const Tile larger = 1 / (1 + power);
    const Tile smaller = power * larger;
    value = select(x < 0, smaller, larger);
    slope = smaller * larger;
  }
  Tile value, slope;
};

/// Beyond this, every slope here has reached its limit.
Tile within_reach(const Tile& x) { return clamp(x, -100, 100); }

/// The normal distribution's tail is its density times a polynomial: Abramowitz and Stegun, 26.2.17.
Tile gelu_erf_slope(const Tile& x) {
  const Tile size = min(abs(x), 100);
  const Tile t = 1 / fma(size, 0.2316419, 1);
  const Tile density = quick_exp(fma(size * -0.5, size, -0.5 * std::log(2 * std::numbers::pi)));
  const Tile series = polynomial(t, std::array{0.319381530, -0.356563782, 1.781477937, -1.821255978, 1.330274429});
  const Tile below = density * fma(t, series, -size);
  return select(x < 0, below, 1 - below);
}

Tile gelu_tanh_slope(const Tile& given) {
  const double scale = 2 * std::sqrt(2 / std::numbers::pi);
  const Tile x = within_reach(given);
  const Logistic gate(x * fma(x * x, scale * 0.044715, scale));
  return fma(x * fma(x * x, 3 * scale * 0.044715, scale), gate.slope, gate.value);
}

/// With e = exp(x) and n = e * (e + 2), tanh(log(1 + e)) is n / (n + 2).
Tile mish_slope(const Tile& given) {
  const Tile x = clamp(given, -100, 20);
  const Tile e = quick_exp(x);
  const Tile n = e * (e + 2);
  const Tile share = 1 / (n + 2);
  return fma(4 * x * e * (e + 1), share, n) * share;
}

}  // namespace

Tile gradient(const Eltwise& eltwise, const Tile& x, const Tile& given) {
  using Function = Eltwise::Function;
  const auto [function, alpha, beta] = eltwise;
  switch (function) {
    case Function::abs: return select(x > 0, given, select(x < 0, -given, 0));
    case Function::clip: return select(x > alpha && x <= beta, given, 0);
    case Function::elu: return select(x > 0, given, given * alpha * exp(x));
    case Function::exp: return given * exp(x);
    case Function::gelu_erf: return given * gelu_erf_slope(x);
    case Function::gelu_tanh: return given * gelu_tanh_slope(x);
    case Function::hardsigmoid:
    case Function::hardswish: {
      const Tile gate = evaluate({Function::linear, alpha, beta}, x);
      const bool is_swish = function == Function::hardswish;
      const Tile between = given * (is_swish ? 2 * gate - beta : Tile::constant(x.type(), alpha));
      return select(gate <= 0, 0, select(gate >= 1, is_swish ? given : Tile::constant(x.type(), 0), between));
    }
    case Function::linear: return given * alpha;
    case Function::log: return given / x;
    case Function::logistic: return given * Logistic(x).slope;
    case Function::mish: return given * mish_slope(x);
    case Function::pow:
      return beta == 0 || alpha == 0 ? given * 0 : given * (double{alpha} * beta) * pow(x, double{beta} - 1);
    case Function::relu: return select(x > 0, given, alpha == 0 ? Tile::constant(x.type(), 0) : given * alpha);
    case Function::round: return given * 0;
    case Function::soft_relu: return given * Logistic(x * alpha).value;
    case Function::sqrt: return given * 0.5 / sqrt(x);
    case Function::square: return given * (x + x);
    case Function::swish: {
      const Tile scaled = within_reach(evaluate({Function::linear, alpha}, x));
      const Logistic gate(scaled);
      return given * fma(scaled, gate.slope, gate.value);
    }
    case Function::tanh: return given * 4 * Logistic(x + x).slope;
  }
  reject("eltwise: {} is not one of Eltwise::Function's values", static_cast<int>(function));
}

bool has_slope_in_result(const Eltwise& eltwise) {
  using enum Eltwise::Function;
  if (eltwise.function == elu || eltwise.function == relu) return eltwise.alpha >= 0;
  return std::ranges::count(std::array{clip, exp, logistic, sqrt, tanh}, eltwise.function) > 0;
}

Tile gradient_from_result(const Eltwise& eltwise, const Tile& y, const Tile& given) {
  using Function = Eltwise::Function;
  switch (eltwise.function) {
    case Function::clip: return select(y > eltwise.alpha && y < eltwise.beta, given, 0);
    case Function::elu: return select(y > 0, given, given * (y + eltwise.alpha));
    case Function::exp: return given * y;
    case Function::logistic: return given * (y * (1 - y));
    case Function::sqrt: return given * 0.5 / y;
    case Function::tanh: return given * fma(-y, y, 1);
    default: return gradient(eltwise, y, given);
  }
}

}  // namespace kiln::ops
