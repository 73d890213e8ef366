#include "ops/common/eltwise.hpp"

#include <fmt/core.h>
#include <gmock/gmock.h>

#include <cmath>
#include <numbers>

#include "support/accuracy.hpp"
#include "support/errors.hpp"

namespace kiln::ops {
namespace {

using Function = Eltwise::Function;
using testing::Each;
using testing::ElementsAre;
using testing::IsNan;

std::vector<Eltwise> every_function(float alpha, float beta) {
  std::vector<Eltwise> all;
  for (int function = 0; function <= static_cast<int>(Function::tanh); ++function) {
    all.push_back({static_cast<Function>(function), alpha, beta});
  }
  return all;
}

std::string describe_function(const Eltwise& eltwise) {
  return fmt::format("function {}, alpha {}, beta {}", static_cast<int>(eltwise.function), eltwise.alpha, eltwise.beta);
}

/// The formulas as they are documented, for moderate arguments.
double definition(const Eltwise& eltwise, double x) {
  const double alpha = eltwise.alpha;
  const double beta = eltwise.beta;
  const double gate = std::min(std::max(alpha * x + beta, 0.0), 1.0);
  switch (eltwise.function) {
    case Function::abs: return std::fabs(x);
    case Function::clip: return std::min(std::max(x, alpha), beta);
    case Function::elu: return x > 0 ? x : alpha * (std::exp(x) - 1);
    case Function::exp: return std::exp(x);
    case Function::gelu_erf: return x / 2 * (1 + std::erf(x / std::numbers::sqrt2));
    case Function::gelu_tanh:
      return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
    case Function::hardsigmoid: return gate;
    case Function::hardswish: return x * gate;
    case Function::linear: return alpha * x + beta;
    case Function::log: return std::log(x);
    case Function::logistic: return 1 / (1 + std::exp(-x));
    case Function::mish: return x * std::tanh(std::log(1 + std::exp(x)));
    case Function::pow: return alpha * std::pow(x, beta);
    case Function::relu: return x > 0 ? x : alpha * x;
    case Function::round: return std::nearbyint(x);
    case Function::soft_relu: return std::log1p(std::exp(alpha * x)) / alpha;
    case Function::sqrt: return std::sqrt(x);
    case Function::square: return x * x;
    case Function::swish: return x / (1 + std::exp(-alpha * x));
    case Function::tanh: return std::tanh(x);
  }
  return NAN;
}

constexpr std::array<std::pair<float, float>, 7> parameters{
    {{0, 0}, {1, 0}, {0, 0.25}, {1.0F / 6, 0.5}, {-2, 3}, {0.75, -1.3}, {2, 2}}};

class EltwiseFunctions : public TargetTest {
 protected:
  ArrayFunction compile(const Eltwise& eltwise) const {
    return {GetParam(), [&](const tile::Tile& x) { return evaluate(eltwise, x); }};
  }
  std::vector<float> at_infinities(const Eltwise& eltwise) const { return compile(eltwise)({-INFINITY, INFINITY}); }
};
KILN_TEST_ON_HOST_TARGETS(EltwiseFunctions);

TEST_P(EltwiseFunctions, FollowTheirDefinitions) {
  std::vector<float> inputs;
  for (int step = -2000; step < 2000; ++step) inputs.push_back((static_cast<float>(step) + 0.5F) / 97);
  for (const auto& [alpha, beta] : parameters) {
    for (const Eltwise& eltwise : every_function(alpha, beta)) {
      const WorstError worst =
          worst_error(compile(eltwise), [&](double x) { return definition(eltwise, x); }, mixed_error, inputs);
      EXPECT_LE(worst.error, 4e-7) << describe_function(eltwise) << ": " << worst;
    }
  }
}

TEST_P(EltwiseFunctions, PropagateNanExceptToThePowerZero) {
  for (const auto& [alpha, beta] : parameters) {
    for (const Eltwise& eltwise : every_function(alpha, beta)) {
      const std::vector<float> results =
          compile(eltwise)({NAN, -NAN, std::bit_cast<float>(0x7fffffff), std::bit_cast<float>(0x7f800001)});
      if (eltwise.function == Function::pow && beta == 0) {
        EXPECT_THAT(results, Each(alpha));
      } else {
        EXPECT_THAT(results, Each(IsNan())) << describe_function(eltwise);
      }
    }
  }
}

TEST_P(EltwiseFunctions, MakeNoNanInsideTheirDomains) {
  std::vector<float> inputs = special_floats();
  std::erase_if(inputs, [](float x) { return std::isnan(x); });
  for (const float alpha : {0.0F, 1e-45F, -1e-30F, 1.0F, -1.0F, 3e38F}) {
    for (const Eltwise& eltwise : every_function(alpha, 2)) {
      if (eltwise.function == Function::log || eltwise.function == Function::sqrt) continue;
      EXPECT_THAT(compile(eltwise)(inputs), Each(Not(IsNan()))) << describe_function(eltwise);
    }
  }
}

TEST_P(EltwiseFunctions, RectifiersGoToZeroAndInfinity) {
  for (const Eltwise& eltwise : std::initializer_list<Eltwise>{{Function::relu},
                                                               {Function::gelu_erf},
                                                               {Function::gelu_tanh},
                                                               {Function::mish},
                                                               {Function::exp},
                                                               {Function::elu, 0},
                                                               {Function::swish, 1},
                                                               {Function::swish, 1e-42F},
                                                               {Function::soft_relu, 2},
                                                               {Function::hardswish, 0.2F, 0.5F}}) {
    EXPECT_THAT(at_infinities(eltwise), ElementsAre(0, INFINITY)) << describe_function(eltwise);
  }
}

TEST_P(EltwiseFunctions, ANegativeAlphaMirrorsTheLimits) {
  for (const Function function : {Function::swish, Function::hardswish, Function::soft_relu}) {
    EXPECT_THAT(at_infinities({function, -0.5F, 0.5F}), ElementsAre(-INFINITY, 0)) << static_cast<int>(function);
  }
  EXPECT_THAT(at_infinities({Function::hardsigmoid, -0.5F, 0.5F}), ElementsAre(1, 0));
  EXPECT_THAT(at_infinities({Function::elu, -2}), ElementsAre(2, INFINITY));
  EXPECT_THAT(at_infinities({Function::relu, -2}), ElementsAre(INFINITY, INFINITY));
  EXPECT_THAT(at_infinities({Function::relu, 2}), ElementsAre(-INFINITY, INFINITY));
}

TEST_P(EltwiseFunctions, AZeroAlphaHoldsAtInfinity) {
  EXPECT_THAT(at_infinities({Function::linear, 0, 3}), Each(3));
  EXPECT_THAT(at_infinities({Function::pow, 0, 3}), Each(0));
  EXPECT_THAT(at_infinities({Function::hardsigmoid, 0, 0.25}), Each(0.25));
  EXPECT_THAT(at_infinities({Function::hardswish, 0, 0}), Each(0));
  EXPECT_THAT(at_infinities({Function::hardswish, 0, 0.25}), ElementsAre(-INFINITY, INFINITY));
  EXPECT_THAT(at_infinities({Function::swish, 0}), ElementsAre(-INFINITY, INFINITY));
}

TEST_P(EltwiseFunctions, RoundSendsTiesToEven) {
  EXPECT_THAT(compile({Function::round})({-2.5, -0.5, 0.49999997F, 0.5, 1.5, 8388607.5, 3e9}),
              ElementsAre(-2, 0, 0, 0, 2, 8388608, 3e9));
}

TEST_P(EltwiseFunctions, TanhReachesExactlyOneInF16) {
  const ArrayFunction to_f16(GetParam(), [](const tile::Tile& x) { return evaluate({Function::tanh}, x); }, f32, f16);
  EXPECT_THAT(to_f16.operator()<uint16_t>({5, 6, 9, 12}), Each(0x3c00));
}

TEST_P(EltwiseFunctions, PlainReluIsOneMax) {
  const ArrayFunction function = compile({Function::relu});
  const auto computes = [](const ir::Node& node) { return is_vector(node.type) && node.arguments[1] != ir::none; };
  EXPECT_EQ(std::ranges::count_if(function.program().nodes, computes), 1);
  EXPECT_THAT(function({NAN, -1, 0, 1, INFINITY}), ElementsAre(IsNan(), 0, 0, 1, INFINITY));
}

TEST_P(EltwiseFunctions, AnUnknownFunctionIsRejected) {
  EXPECT_THAT([&] { compile({static_cast<Function>(200)}); }, is_rejected_with("200"));
}

}  // namespace
}  // namespace kiln::ops
