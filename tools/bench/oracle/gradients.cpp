#include "oracle/gradients.hpp"

#include <numbers>
#include <stdexcept>

#include "data/indexing.hpp"
#include "oracle/estimate.hpp"
#include "oracle/sets.hpp"

namespace kiln::bench {
namespace {

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

/// Of a function that is made of exponentials, and whose slope is near 1 or less.
Estimate smooth(double slope) { return {slope, 1e-6 * std::max(1.0, std::abs(slope))}; }

/// Rounding decides which side of a corner `alpha * x + beta` is on, so near one either slope is right.
Estimate hard_slope(double gate, double at_zero, double at_one, double beyond) {
  const auto side = [&](double v) { return v <= 0 ? 0 : v >= 1 ? beyond : at_zero + v * (at_one - at_zero); };
  const double doubt = gate == static_cast<float>(gate) ? 0 : 2 * unit_roundoff * std::abs(gate);
  const double slope = side(gate);
  return Estimate::of(
      slope, std::abs(side(gate + doubt) - side(gate - doubt)) + (gate > 0 && gate < 1 ? 4 * unit_roundoff : 0));
}

Estimate slope_at(const Eltwise& eltwise, double x) {
  using enum Eltwise::Function;
  const double alpha = eltwise.alpha;
  const double beta = eltwise.beta;
  switch (eltwise.function) {
    case abs: return x > 0 ? 1 : x < 0 ? -1 : 0;
    case clip: return x > alpha && x <= beta ? 1 : 0;
    case elu: return x > 0 ? 1 : Estimate::of(std::exp(x), 0, 4) * alpha;
    case exp: return Estimate::of(std::exp(x), 0, 4);
    case gelu_erf:
      return smooth(std::erfc(-x / std::numbers::sqrt2) / 2 +
                    x * std::exp(-x * x / 2) / std::sqrt(2 * std::numbers::pi));
    case gelu_tanh: {
      const double scale = std::sqrt(2 / std::numbers::pi);
      const double t = std::tanh(scale * (x + 0.044715 * x * x * x));
      return smooth((1 + t) / 2 + x / 2 * (1 - t * t) * scale * (1 + 3 * 0.044715 * x * x));
    }
    case hardsigmoid: return hard_slope(alpha * x + beta, alpha, alpha, 0);
    case hardswish: return hard_slope(alpha * x + beta, -beta, 2 - beta, 1);
    case linear: return alpha;
    case log: return Estimate::of(1 / x, 0);
    case logistic: return smooth(sigmoid(x) * sigmoid(-x));
    case mish: {
      const double t = std::tanh(std::log1p(std::exp(x)));
      return smooth(t + x * (1 - t * t) * sigmoid(x));
    }
    case pow: return alpha == 0 || beta == 0 ? 0 : Estimate::of(std::pow(x, beta - 1), 0, 8) * (alpha * beta);
    case relu: return x > 0 ? 1 : alpha;
    case round: return 0;
    case soft_relu: return smooth(sigmoid(alpha * x));
    case sqrt: return Estimate::of(0.5 / std::sqrt(x), 0);
    case square: return 2 * x;
    case swish: return smooth(sigmoid(alpha * x) * (1 + alpha * x * sigmoid(-alpha * x)));
    case tanh: return smooth(1 - std::tanh(x) * std::tanh(x));
  }
  throw std::logic_error("an element-wise function has no slope");
}

Estimate slope_from_result(const Eltwise& eltwise, double y) {
  using enum Eltwise::Function;
  switch (eltwise.function) {
    case clip: return y > eltwise.alpha && y < eltwise.beta ? 1 : 0;
    case elu: return y > 0 ? 1 : Estimate(y) + eltwise.alpha;
    case exp: return y;
    case logistic: return y * (1 - Estimate(y));
    case sqrt: return Estimate::of(0.5 / y, 0);
    case tanh: return 1 - Estimate(y) * y;
    default: return slope_at(eltwise, y);
  }
}

}  // namespace

Expected expected_gradients(const Inputs& inputs) {
  const Problem& problem = inputs.problem();
  Expected all = std::visit(
      [&](const auto& description) -> Expected {
        if constexpr (requires { gradients_of(description, inputs); }) return gradients_of(description, inputs);
        throw std::logic_error("a forward problem has no gradients");
      },
      problem.description);
  Expected expected;
  for (const Operand& operand : problem.operands) {
    if (!operand.is_output()) continue;
    std::vector<Bounds>& bounds = expected[operand.slot] = std::move(all.at(operand.slot));
    const bool accumulates = operand.fill && !(problem.is_in_place && operand.slot == problem.result);
    for (size_t i = 0; i < bounds.size(); ++i)
      bounds[i] =
          stored_as(operand.tensor.type, accumulates ? bounds[i] + exactly(inputs[operand.slot].values[i]) : bounds[i]);
  }
  return expected;
}

Expected gradients_of(const Backward<UnaryOp>& backward, const Inputs& inputs) {
  const std::vector<double>& saved = inputs[backward.from_dst ? Slot::dst : Slot::src].values;
  const std::vector<double>& given = inputs[Slot::dst_gradient].values;
  std::vector<Estimate> results(given.size());
  for (size_t i = 0; i < given.size(); ++i)
    results[i] = given[i] * (backward.from_dst ? slope_from_result : slope_at)(backward.forward.function, saved[i]);
  return {{Slot::src_gradient, bounds_of(results)}};
}

Expected gradients_of(const Backward<PreluOp>& /*backward*/, const Inputs& inputs) {
  const Array& src = inputs[Slot::src];
  const Array& weights = inputs[Slot::weights];
  const std::vector<double>& given = inputs[Slot::dst_gradient].values;
  std::vector<Estimate> of_src(given.size());
  std::vector<EstimatedSum> of_weights(weights.values.size());
  IndexMap::broadcast(src.dims, weights.dims).walk(0, std::ssize(given), [&](int64_t position, int64_t offset) {
    const double x = src.values[position];
    of_src[position] = x > 0 ? given[position] : Estimate(given[position]) * weights.values[offset];
    if (x <= 0) of_weights[offset] += Estimate(given[position]) * x;
  });
  return {{Slot::src_gradient, bounds_of(of_src)}, {Slot::weights_gradient, bounds_of(of_weights)}};
}

Expected gradients_of(const Backward<Shuffle>& backward, const Inputs& inputs) {
  const Array& given = inputs[Slot::dst_gradient];
  const Lines lines(given.dims, backward.forward.axis);
  const int64_t size = backward.forward.group_size;
  std::vector<Bounds> results(given.values.size());
  for (int64_t position = 0; position < std::ssize(results); ++position) {
    const int64_t index = lines.index_of(position);
    results[position] = exactly(
        given.values[lines.position(lines.line_of(position), index % size * (lines.length / size) + index / size)]);
  }
  return {{Slot::src_gradient, std::move(results)}};
}

Expected gradients_of(const Backward<Softmax>& backward, const Inputs& inputs) {
  const Array& dst = inputs[Slot::dst];
  const std::vector<double>& given = inputs[Slot::dst_gradient].values;
  const bool is_log = backward.forward.algorithm == Softmax::Algorithm::log_softmax;
  const Lines lines(dst.dims, backward.forward.axis);
  std::vector<EstimatedSum> totals(given.empty() ? 0 : given.size() / lines.length);
  for (int64_t i = 0; i < std::ssize(given); ++i)
    totals[lines.line_of(i)] += is_log ? given[i] : Estimate(given[i]) * dst.values[i];
  std::vector<Estimate> results(given.size());
  for (int64_t i = 0; i < std::ssize(given); ++i) {
    const Estimate total = totals[lines.line_of(i)];
    const double y = dst.values[i];
    results[i] = is_log ? given[i] - Estimate::of(std::exp(y), 0x1p-126, 6 + 2 * std::min(std::abs(y), 200.0)) * total
                        : y * (given[i] - total);
  }
  return {{Slot::src_gradient, bounds_of(results)}};
}

Expected gradients_of(const Backward<Normalization>& backward, const Inputs& inputs) {
  const Normalization& norm = backward.forward;
  const Array& src = inputs[Slot::src];
  const Sets sets(norm.kind, src.dims, norm.groups);
  const auto element = [&](Slot slot, int64_t index, double absent) {
    return inputs.find(slot) != nullptr ? inputs[slot].values[index] : absent;
  };
  std::vector<Estimate> of_src(src.values.size());
  std::vector<Estimate> of_addend(src.values.size());
  std::vector<EstimatedSum> of_weights(sets.channels.length);
  std::vector<EstimatedSum> of_bias(sets.channels.length);
  for (int64_t set = 0; set < sets.count; ++set) {
    const Estimate factor = power_of(Estimate(inputs[Slot::variance].values[set]) + norm.epsilon, -0.5);
    const auto normalised = [&](int64_t position) {
      return (Estimate(src.values[position]) - element(Slot::mean, set, 0)) * factor;
    };
    EstimatedSum total;
    EstimatedSum along;
    for (int64_t i = 0; i < sets.size(); ++i) {
      const int64_t position = sets.position(set, i);
      const int64_t channel = sets.channels.index_of(position);
      const Estimate given = of_addend[position] =
          element(Slot::dst, position, 1) > 0 ? inputs[Slot::dst_gradient].values[position] : 0;
      of_weights[channel] += given * normalised(position);
      of_bias[channel] += given;
      total += of_src[position] = given * element(Slot::weights, channel, 1);
      along += of_src[position] * normalised(position);
    }
    const double share = norm.statistics_are_given ? 0 : 1 / static_cast<double>(sets.size());
    const Estimate mean = norm.kind == Normalization::Kind::rms ? 0 : Estimate(total) * share;
    for (int64_t i = 0; i < sets.size(); ++i) {
      const int64_t position = sets.position(set, i);
      of_src[position] =
          factor * of_src[position] - factor * mean - factor * normalised(position) * (Estimate(along) * share);
    }
  }
  return {{Slot::src_gradient, bounds_of(of_src)},
          {Slot::addend_gradient, bounds_of(of_addend)},
          {Slot::weights_gradient, bounds_of(of_weights)},
          {Slot::bias_gradient, bounds_of(of_bias)}};
}

}  // namespace kiln::bench
