#include "oracle/post_ops.hpp"

#include <array>
#include <numbers>
#include <stdexcept>

#include "data/indexing.hpp"
#include "data/numbers.hpp"
#include "oracle/philox.hpp"

namespace kiln::bench {
namespace {

/// The relative error allowed to a transcendental function: 16 units in the last place.
double function_error(const Precision& precision) { return 32 * precision.unit(); }

/// A product in which a vanishing factor beats an infinite one, as it does in the limits of these functions.
double limit_product(double factor, double x) { return factor == 0 && std::isinf(x) ? 0 : factor * x; }

Bounds limit_product(const Bounds& factor, const Bounds& x, const Precision& precision) {
  return precision.rounded(
      image(factor, [&](double a) { return image(x, [&](double b) { return limit_product(a, b); }); }));
}

double logistic(double x) { return 1 / (1 + std::exp(-x)); }
double soft_plus(double x) { return x > 0 ? x + std::log1p(std::exp(-x)) : std::log1p(std::exp(x)); }
double maximum(double x, double y) { return std::isnan(x) || x > y ? x : y; }
double minimum(double x, double y) { return std::isnan(x) || x < y ? x : y; }

Bounds leaky(double x, double slope, const Precision& precision) {
  return x > 0 ? exactly(x) : precision.rounded(exactly(limit_product(slope, x)));
}

Bounds evaluate_at(const Eltwise& eltwise, double x, const Precision& precision) {
  using enum Eltwise::Function;
  const double alpha = eltwise.alpha;
  const double beta = eltwise.beta;
  // Where the formula subtracts, the error is relative to the `terms` that cancel.
  const auto approximately = [&](double value, double terms = 0) {
    const double size = std::abs(value) + (std::isfinite(terms) ? std::abs(terms) : 0);
    return around(value, function_error(precision) * size + precision.least_normal());
  };
  // Going through exp(`exponent`) magnifies the rounding of its argument.
  const auto exponentially = [&](double value, double exponent) { return approximately(value, value * exponent / 8); };
  const auto times_alpha = [&](const Bounds& y) { return limit_product(exactly(alpha), y, precision); };
  const auto line = [&] { return precision.sum(times_alpha(exactly(x)), exactly(beta)); };
  const auto ramp = [&] { return image(line(), [](double y) { return minimum(maximum(y, 0), 1); }); };
  switch (eltwise.function) {
    case abs: return exactly(std::abs(x));
    case clip: return exactly(minimum(maximum(x, alpha), beta));
    case elu: return x > 0 ? exactly(x) : approximately(alpha * std::expm1(x), alpha);
    case exp: return exponentially(std::exp(x), x);
    case gelu_erf: return approximately(limit_product(std::erfc(-x / std::numbers::sqrt2) / 2, x), x / 2);
    case gelu_tanh: {
      const double inner = std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x);
      return approximately(limit_product((1 + std::tanh(inner)) / 2, x), x / 2);
    }
    case hardsigmoid: return ramp();
    case hardswish: return limit_product(ramp(), exactly(x), precision);
    case linear: return line();
    case log: return approximately(std::log(x));
    case logistic: return exponentially(bench::logistic(x), std::min(x, 0.0));
    case mish: return approximately(limit_product(std::tanh(soft_plus(x)), x), x / 2);
    case pow: return times_alpha(precision.rounded(exponentially(std::pow(x, beta), beta * std::log(std::abs(x)))));
    case relu: return leaky(x, alpha, precision);
    case round: return exactly(std::rint(x));
    case soft_relu:
      return image(times_alpha(exactly(x)), [&](double y) { return approximately(soft_plus(y) / alpha, 1 / alpha); });
    case sqrt: return exactly(std::sqrt(x));
    case square: return exactly(x * x);
    case swish: {
      const double scaled = limit_product(alpha, x);
      const double gate = bench::logistic(scaled);
      Bounds result = exponentially(limit_product(gate, x), std::min(scaled, 0.0));
      if (gate < 2 * precision.least_normal()) result.include(0);  // The gate may have been flushed.
      return result;
    }
    case tanh: return approximately(std::tanh(x));
  }
  return {};
}

/// Where a gated function turns. The others turn at 0, if at all.
double dip_of(const Eltwise& eltwise) {
  using enum Eltwise::Function;
  switch (eltwise.function) {
    case gelu_erf: return -0.7517915247;
    case gelu_tanh: return -0.7524614221;
    case hardswish: return -0.5 * eltwise.beta / eltwise.alpha;
    case mish: return -1.1924312145;
    case swish: return -1.2784645428 / eltwise.alpha;
    default: return 0;
  }
}

double operate(Binary::Operation operation, double a, double b) {
  using enum Binary::Operation;
  switch (operation) {
    case add: return a + b;
    case sub: return a - b;
    case mul: return a * b;
    case div: return a / b;
    case max: return maximum(a, b);
    case min: return minimum(a, b);
    case eq: return a == b ? 1 : 0;
    case ne: return a != b ? 1 : 0;
    case lt: return a < b ? 1 : 0;
    case le: return a <= b ? 1 : 0;
    case gt: return a > b ? 1 : 0;
    case ge: return a >= b ? 1 : 0;
  }
  return NAN;
}

/// Visits the post-ops in order, and keeps count of the tensors that they have read.
class Applier {
 public:
  Applier(const Inputs& inputs, std::vector<Bounds>& results) : inputs_(inputs), results_(results) {}

  void operator()(const Accumulate& sum) {
    const DataType filled_as = inputs_.problem().old_dst_type();
    const DataType read_as = sum.type.value_or(inputs_.problem().dst().tensor.type);
    combine(results_, inputs_, inputs_[Slot::dst], [&](const Bounds& x, double old) {
      const Bounds value = rounded(exactly(decode(read_as, encode(filled_as, old))));
      return x + exactly(sum.scale) * (value + rounded(exactly(-static_cast<double>(sum.zero_point))));
    });
  }

  void operator()(const Eltwise& eltwise) {
#pragma omp parallel for if (results_.size() > 1 << 12)
    for (Bounds& x : results_) x = evaluate(eltwise, x);
  }

  void operator()(const Binary& binary) {
    combine(results_, inputs_, next_operand(),
            [&](const Bounds& x, double y) { return evaluate(binary.operation, x, rounded(exactly(y))); });
  }

  void operator()(const Select& /*select*/) {
    const Array& otherwise = next_operand();
    const Array& condition = next_operand();
    const Dims& dims = inputs_.problem().dst().tensor.dims;
    const IndexMap otherwise_map = IndexMap::broadcast(dims, otherwise.dims);
    IndexMap::broadcast(dims, condition.dims).for_each([&](int64_t position, int64_t offset) {
      if (condition.values[offset] != 0) return;
      results_[position] = rounded(exactly(otherwise.values[otherwise_map.offset_of(position)]));
    });
  }

  void operator()(const Dropout& dropout) {
    const std::vector<bool> kept = kept_by_dropout(inputs_);
    for (size_t i = 0; i < kept.size(); ++i)
      results_[i] = kept[i] ? results_[i] / (1.0 - dropout.probability) : exactly(0);
    operands_read_ += dropout.mask ? 2 : 1;
  }

  void operator()(const Custom& /*custom*/) { throw std::logic_error("no command line gives a custom post-op"); }

  void operator()(const Prelu& /*prelu*/) {
    combine(results_, inputs_, next_operand(), [](const Bounds& x, double slope) { return prelu(x, slope); });
  }

 private:
  const Array& next_operand() { return *inputs_.find(Slot::post_op, operands_read_++); }

  const Inputs& inputs_;
  std::vector<Bounds>& results_;
  size_t operands_read_ = 0;
};

}  // namespace

Bounds evaluate(const Eltwise& eltwise, const Bounds& x, const Precision& precision) {
  const auto at = [&](double value) { return evaluate_at(eltwise, value, precision); };
  Bounds result = image(x, at);
  if (const double dip = dip_of(eltwise); x.low < dip && dip < x.high) result.include(at(dip));
  return precision.rounded(result);
}

Bounds evaluate(Binary::Operation operation, const Bounds& x, const Bounds& y, const Precision& precision) {
  if (operation == Binary::Operation::div) return image(y, [&](double b) { return precision.quotient(x, b); });
  // A comparison changes where its operands meet.
  const auto with = [&](double b) { return image(x, [&](double a) { return operate(operation, a, b); }, b); };
  return precision.rounded(image(y, with, x.low));
}

Bounds prelu(const Bounds& x, double slope, const Precision& precision) {
  return image(x, [&](double value) { return leaky(value, slope, precision); });
}

std::vector<bool> kept_by_dropout(const Inputs& inputs) {
  const std::vector<double>& given = inputs[Slot::dropout_seed].values;
  const auto word = [&](size_t which) { return encode(s64, given[which]); };
  std::vector<bool> kept(count_of(inputs.problem().dst().tensor.dims));
  for (size_t i = 0; i < kept.size(); ++i)
    kept[i] = philox(word(0), i / 4, word(1)).at(i % 4) >= inputs.problem().dropout * 0x1p32;
  return kept;
}

Precision precision_of(const Problem& problem) {
  const auto is_double = [](const Operand& operand) {
    constexpr std::array data = {Slot::src, Slot::src1, Slot::source, Slot::query, Slot::key, Slot::value, Slot::dst};
    return operand.tensor.type == f64 && std::ranges::find(data, operand.slot) != data.end();
  };
  return {std::ranges::any_of(problem.operands, is_double) ? f64 : f32};
}

void scale_by(Slot scales, const Inputs& inputs, std::vector<Bounds>& results) {
  const Operand* operand = inputs.problem().find(scales);
  if (operand == nullptr) return;
  const Precision precision = precision_of(inputs.problem());
  combine(
      results, inputs, inputs[scales],
      [&](const Bounds& x, double scale) { return precision.product(x, precision.loaded(scale)); }, operand->groups);
}

std::vector<Bounds> finished(std::vector<Bounds> results, const PostOps& post_ops, const Inputs& inputs) {
  if (precision_of(inputs.problem()).type == f64 && format_of(inputs.problem().dst().tensor.type).bits < 32) {
    for (Bounds& x : results) x = rounded(x);
  }
  apply_post_ops(post_ops, inputs, results);
  return results;
}

void apply_post_ops(const PostOps& post_ops, const Inputs& inputs, std::vector<Bounds>& results) {
  if (post_ops.empty()) return;
  // Post-ops work in f32, so an exact integer result is converted first.
  for (Bounds& x : results) x = rounded(x);
  Applier applier(inputs, results);
  for (const PostOp& post_op : post_ops) std::visit(applier, post_op);
}

void combine(std::vector<Bounds>& results, const Inputs& inputs, const Array& operand,
             const std::function<Bounds(const Bounds&, double)>& function, const Dims& groups) {
  IndexMap::broadcast(inputs.problem().dst().tensor.dims, operand.dims, groups)
      .for_each([&](int64_t position, int64_t offset) {
        results[position] = function(results[position], operand.values[offset]);
      });
}

}  // namespace kiln::bench
