// Holds the bounds that math.hpp states. Each test records its worst error as a property, which
// `--gtest_output=json` shows.
#include "kiln/tile/math.hpp"

#include <fmt/core.h>
#include <gmock/gmock.h>

#include <cmath>
#include <numbers>

#include "kiln/error.hpp"
#include "kiln/tile/control.hpp"
#include "support/accuracy.hpp"
#include "support/random.hpp"
#include "tile/convert.hpp"
#include "tile/math_internal.hpp"

namespace kiln::tile {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr double composite_bound = 4e-7;
constexpr double tail_bound = 2e-5;

double exact_sin(double x) { return std::sin(x); }
double exact_cos(double x) { return std::cos(x); }
double exact_logistic(double x) { return 1 / (1 + std::exp(-x)); }
double exact_soft_relu(double x) { return std::max(x, 0.0) + std::log1p(std::exp(-std::fabs(x))); }
/// x * gate, where a gate of 0 wins over an infinite x.
double gated(double x, double gate) { return gate == 0 ? 0 : x * gate; }
double exact_gelu_erf(double x) { return gated(x, std::erfc(-x / std::numbers::sqrt2) / 2); }

double exact_gelu_tanh(double x) {
  return gated(x, exact_logistic(2 * std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
}
double exact_mish(double x) { return gated(x, std::tanh(exact_soft_relu(x))); }

Tile bounded_quick_exp(const Tile& x) { return quick_exp(min(x, 80)); }
double bounded_exp(double x) { return std::exp(std::min(x, 80.0)); }
/// As a fraction of the bound that `quick_exp` states.
double quick_exp_error(float got, double exact) {
  if (!(exact >= 0x1p-126)) return std::isnan(exact) == std::isnan(got) && !(got > 0x1p-126) ? 0 : INFINITY;
  return std::fabs(got / exact - 1) / (3e-7 + 8e-8 * std::fabs(std::log(exact)));
}

class Math : public TargetTest {
 protected:
  ArrayFunction compile(const ArrayFunction::Function& function) const { return {GetParam(), function}; }

  /// Tries the sample, and in the full tests every `full_stride`-th bit pattern, unless that would be interpreted.
  void expect_within(double bound, ErrorMeasure measure, const std::string& name,
                     const ArrayFunction::Function& function, const Reference& reference, int full_stride = 61) const {
    const ArrayFunction compiled = compile(function);
    WorstError worst = worst_error(compiled, reference, measure, sampled_floats());
    if (full_tests() && GetParam().back_end != BackEnd::interpreter) {
      const WorstError swept = worst_error(compiled, reference, measure, full_stride);
      if (swept.error > worst.error) worst = swept;
    }
    RecordProperty(name, testing::PrintToString(worst));
    EXPECT_LE(worst.error, bound) << name << ": " << worst;
  }

  void expect_composite(const std::string& name, const ArrayFunction::Function& function, const Reference& reference,
                        int full_stride = 61) const {
    expect_within(composite_bound, mixed_error, name, function, reference, full_stride);
    expect_within(tail_bound, relative_error, name + " relative", function, reference, full_stride);
  }

  /// f(-x) has the bits of sign * f(x), and |f(x)| <= 1.
  void expect_symmetric_and_bounded(Tile (*f)(Operand), int sign, const std::vector<float>& inputs) const {
    const ArrayFunction difference = compile([=](const Tile& x) { return bitcast(f(-x)) ^ bitcast(f(x) * sign); });
    EXPECT_THAT(difference.operator()<uint32_t>(inputs), Each(0));
    EXPECT_THAT(compile([=](const Tile& x) { return abs(f(x)); })(inputs), Each(testing::Le(1)));
  }

  void expect_as_pow(double exponent) const {
    const auto power = [=](const Tile& x) { return pow(x, exponent); };
    const auto exact = [=](double x) { return std::pow(x, exponent); };
    expect_within(4, ulp_error, fmt::format("pow {}", exponent), power, exact, 1021);
    for (const float x : {0.0F, -0.0F, 1.0F, -1.0F, INFINITY, -INFINITY}) {
      if (std::isnan(exact(x))) continue;
      const float got = compile(power)({x})[0];
      EXPECT_EQ(got, exact(x)) << x << " to the power " << exponent;
      EXPECT_EQ(std::signbit(got), std::signbit(exact(x))) << x << " to the power " << exponent;
    }
  }
};
KILN_TEST_ON_HOST_TARGETS(Math);

TEST_P(Math, ExpIsWithin2Ulp) {
  expect_within(2, ulp_error, "exp", exp, [](double x) { return std::exp(x); }, 3);
}

TEST_P(Math, LogIsWithin2Ulp) {
  // Setting errno for half of all inputs would take most of the time.
  expect_within(2, ulp_error, "log", log, [](double x) { return x < 0 ? NAN : std::log(x); }, 3);
}

TEST_P(Math, Exp2IsWithin2Ulp) {
  expect_within(2, ulp_error, "exp2", exp2, [](double x) { return std::exp2(x); });
}

TEST_P(Math, Log2IsWithin2Ulp) {
  expect_within(2, ulp_error, "log2", log2, [](double x) { return x < 0 ? NAN : std::log2(x); });
}

TEST_P(Math, RsqrtIsWithin2Ulp) {
  expect_within(2, ulp_error, "rsqrt", rsqrt, [](double x) { return x < 0 ? NAN : 1 / std::sqrt(x); });
}

TEST_P(Math, ErfIsWithin2Ulp) {
  expect_within(2, ulp_error, "erf", erf, [](double x) { return std::erf(x); });
}

TEST_P(Math, SinIsWithin4Ulp) { expect_within(4, ulp_error, "sin", sin, exact_sin); }

TEST_P(Math, CosIsWithin4Ulp) { expect_within(4, ulp_error, "cos", cos, exact_cos); }

TEST_P(Math, SinAndCosOfOrdinaryAnglesAreWithin2Ulp) {
  std::vector<float> angles = sampled_floats();
  std::erase_if(angles, [](float x) { return std::fabs(x) >= 0x1p20; });
  EXPECT_LE(worst_error(compile(sin), exact_sin, ulp_error, angles).error, 2);
  EXPECT_LE(worst_error(compile(cos), exact_cos, ulp_error, angles).error, 2);
}

TEST_P(Math, SinAndCosKeepTheirDigitsNextToTheirZeros) {
  // The first is the float that lies closest to a multiple of pi / 2.
  std::vector<float> angles{0x1.f37c8ap95F};
  for (int64_t n = 1; n < 10'000'000; n += 1 + n / 2000) {
    angles.push_back(static_cast<float>(static_cast<double>(n) * std::numbers::pi / 2));
  }
  EXPECT_LE(worst_error(compile(sin), exact_sin, ulp_error, angles).error, 4);
  EXPECT_LE(worst_error(compile(cos), exact_cos, ulp_error, angles).error, 4);
}

TEST_P(Math, TanhIsWithin4Ulp) {
  expect_within(4, ulp_error, "tanh", tanh, [](double x) { return std::tanh(x); });
}

TEST_P(Math, LogisticIsWithin4Ulp) { expect_within(4, ulp_error, "logistic", logistic, exact_logistic); }

TEST_P(Math, EluIsWithin4Ulp) {
  for (const float alpha : {1.0F, 1.6732632F, -0.1F}) {
    expect_within(
        4, ulp_error, fmt::format("elu {}", alpha), [=](const Tile& x) { return elu(x, alpha); },
        [=](double x) { return x > 0 ? x : alpha * std::expm1(x); });
  }
}

TEST_P(Math, ShortPowersAreAsInC) {
  for (const double exponent : {0.0, 1.0, 2.0, 3.0, 4.0, -1.0, -2.0, 0.5, -0.5, 1.5}) expect_as_pow(exponent);
}

TEST_P(Math, SmallPowersAreAsInC) {
  for (const double exponent : {1e-40, 1e-3, 0.25, 1.0 / 3, -0.75, 0.999, 1.3, -1.5, 1.9999, -1.97}) {
    expect_as_pow(exponent);
  }
}

TEST_P(Math, LargePowersAreAsInC) {
  for (const double exponent : {2.2, 2.5, -3.0, 5.0, 6.0, -17.3, 100.0, 255.0, -290.7, 12345.678, 16777215.0, -1e9}) {
    expect_as_pow(exponent);
  }
}

TEST_P(Math, ExtremePowersAreAsInC) {
  for (const double exponent : std::array<double, 6>{0x1p40 + 1, 0x1p40 + 0.5, -1e300, INFINITY, -INFINITY, NAN}) {
    expect_as_pow(exponent);
  }
}

TEST_P(Math, GeluErfKeepsItsBounds) {
  expect_within(composite_bound, mixed_error, "gelu_erf", gelu_erf, exact_gelu_erf);
  for (const auto& [from, bound] : {std::pair(-1.0, 1.1e-6), std::pair(-4.0, 2e-3)}) {
    expect_within(
        bound, relative_error, fmt::format("gelu_erf relative from {}", from),
        [from = from](const Tile& x) { return gelu_erf(max(x, from)); },
        [from = from](double x) { return exact_gelu_erf(std::max(x, from)); });
  }
}

TEST_P(Math, GeluTanhKeepsItsBounds) { expect_composite("gelu_tanh", gelu_tanh, exact_gelu_tanh); }

TEST_P(Math, MishKeepsItsBounds) { expect_composite("mish", mish, exact_mish); }

TEST_P(Math, QuickExpKeepsItsBound) { expect_within(1, quick_exp_error, "quick_exp", bounded_quick_exp, bounded_exp); }

TEST_P(Math, SwishKeepsItsBounds) {
  for (const float alpha : {1.0F, 1.702F, -1.0F, 0.1F, 1e30F}) {
    expect_composite(
        fmt::format("swish {}", alpha), [=](const Tile& x) { return swish(x, alpha); },
        [=](double x) { return gated(x, exact_logistic(alpha * x)); }, 251);
  }
}

TEST_P(Math, SoftReluKeepsItsBounds) {
  for (const float alpha : {1.0F, -1.0F, 0.1F, 20.0F, 3e38F}) {
    expect_composite(
        fmt::format("soft_relu {}", alpha), [=](const Tile& x) { return soft_relu(x, alpha); },
        [=](double x) { return exact_soft_relu(alpha * x) / alpha; }, 251);
  }
}

TEST_P(Math, ExactValuesAreExact) {
  EXPECT_THAT(compile(exp)({0, -0.0F, -INFINITY, -104, 89, INFINITY}), ElementsAre(1, 1, 0, 0, INFINITY, INFINITY));
  EXPECT_THAT(compile(log)({1, 0, -0.0F, INFINITY}), ElementsAre(0, -INFINITY, -INFINITY, INFINITY));
  EXPECT_THAT(compile(logistic)({-INFINITY, 0, 18, INFINITY}), ElementsAre(0, 0.5, 1, 1));
  EXPECT_THAT(compile(tanh)({9.5, 12, 1e30, INFINITY}), Each(1));
  EXPECT_THAT(compile(erf)({4, 1e30, INFINITY}), Each(1));
  EXPECT_THAT(compile(rsqrt)({0, -0.0F, 4, INFINITY}), ElementsAre(INFINITY, -INFINITY, 0.5, 0));
  EXPECT_THAT(compile(exp2)({-INFINITY, -150, 128, INFINITY}), ElementsAre(0, 0, INFINITY, INFINITY));
  EXPECT_THAT(compile(log2)({0, -0.0F, INFINITY}), ElementsAre(-INFINITY, -INFINITY, INFINITY));
  EXPECT_THAT(compile(cos)({0, -0.0F}), Each(1));
}

TEST_P(Math, Exp2AndLog2AreExactForPowersOfTwo) {
  std::vector<float> exponents;
  std::vector<float> powers;
  for (int exponent = -149; exponent <= 127; ++exponent) {
    exponents.push_back(static_cast<float>(exponent));
    powers.push_back(std::ldexp(1.0F, exponent));
  }
  EXPECT_EQ(compile(exp2)(exponents), powers);
  EXPECT_EQ(compile(log2)(powers), exponents);
}

TEST_P(Math, TanhAndErfAreOddAndNeverBeyondOne) {
  std::vector<float> inputs = sampled_floats();
  std::erase_if(inputs, [](float x) { return std::isnan(x); });
  for (const auto function : {tanh, erf}) expect_symmetric_and_bounded(function, -1, inputs);
}

TEST_P(Math, SinIsOddAndCosIsEvenAndNeitherIsBeyondOne) {
  std::vector<float> inputs = sampled_floats();
  std::erase_if(inputs, [](float x) { return !std::isfinite(x); });
  expect_symmetric_and_bounded(sin, -1, inputs);
  expect_symmetric_and_bounded(cos, 1, inputs);
}

struct Bounded {
  std::string name;
  double bound;
  ErrorMeasure measure;
  ArrayFunction::Function function;
  Reference reference;
  ArrayFunction::Function in_f64 = function;
};
void PrintTo(const Bounded& bounded, std::ostream* out) { *out << bounded.name; }

Tile erf_in_f64(const Tile& x) {
  const Tile stretched = clamp(x, -9, 9) * std::numbers::sqrt2;
  return select(abs(x) < 1e-3, x * fma(x * x, -1.0 / 3, 1) * (2 * std::numbers::inv_sqrtpi),
                2 * gelu_erf(stretched) / stretched - 1);
}

/// sin(x + 2 * pi * turns), for an x that was an f32.
Tile sine_in_f64(const Tile& x, double turns) {
  // 1 / (2 * pi), in parts whose products with x are exact.
  constexpr std::array parts{0x1.45f3068p-3,   0x1.727220ap-29,  0x1.29fc274p-58, 0x1.7d1f534p-86,
                             0x1.bb81b68p-115, 0x1.14acc9ep-141, 0x1.0e4107p-172, 0x1.f28b1d4p-197};
  Tile total = Tile::constant(Type::f64, turns);
  for (const double part : parts) total = total + (x * part - round(x * part));
  const Tile half_turns = round(total * 2);
  const Tile rest = fma(half_turns, -0.5, total) * (2 * std::numbers::pi);
  std::array<double, 10> series{1};
  for (int power = 1; power < 10; ++power) series[power] = series[power - 1] / (-2 * power * (2 * power + 1));
  const Tile sine = rest * polynomial(rest * rest, series);
  return select(round(half_turns * 0.5) * 2 == half_turns, sine, -sine);
}

std::vector<Bounded> bounded_functions() {
  return {
      {"exp", 2, ulp_error, exp, [](double x) { return std::exp(x); }},
      {"log", 2, ulp_error, log, [](double x) { return std::log(x); }},
      {"exp2", 2, ulp_error, exp2, [](double x) { return std::exp2(x); },
       [](const Tile& x) { return exp(x * std::numbers::ln2); }},
      {"log2", 2, ulp_error, log2, [](double x) { return std::log2(x); },
       [](const Tile& x) { return log(x) * std::numbers::log2e; }},
      {"rsqrt", 2, ulp_error, rsqrt, [](double x) { return 1 / std::sqrt(x); }},
      {"erf", 2, ulp_error, erf, [](double x) { return std::erf(x); }, erf_in_f64},
      {"sin", 4, ulp_error, sin, exact_sin, [](const Tile& x) { return sine_in_f64(x, 0); }},
      {"cos", 4, ulp_error, cos, exact_cos, [](const Tile& x) { return sine_in_f64(x, 0.25); }},
      {"tanh", 4, ulp_error, tanh, [](double x) { return std::tanh(x); }},
      {"logistic", 4, ulp_error, logistic, exact_logistic},
      {"elu", 4, ulp_error, [](const Tile& x) { return elu(x, 1); },
       [](double x) { return x > 0 ? x : std::expm1(x); }},
      {"small_pow", 4, ulp_error, [](const Tile& x) { return pow(x, 1.9); }, [](double x) { return std::pow(x, 1.9); }},
      {"large_pow", 4, ulp_error, [](const Tile& x) { return pow(x, -17.3); },
       [](double x) { return std::pow(x, -17.3); }},
      {"gelu_erf", composite_bound, mixed_error, gelu_erf, exact_gelu_erf},
      {"gelu_tanh", composite_bound, mixed_error, gelu_tanh, exact_gelu_tanh},
      {"mish", composite_bound, mixed_error, mish, exact_mish},
      {"swish", composite_bound, mixed_error, [](const Tile& x) { return swish(x, 1); },
       [](double x) { return gated(x, exact_logistic(x)); }},
      {"soft_relu", composite_bound, mixed_error, [](const Tile& x) { return soft_relu(x, 1); }, exact_soft_relu},
      {"quick_exp", 1, quick_exp_error, bounded_quick_exp, bounded_exp},
  };
}

/// What the function's measure would give, against its f64 form.
Tile estimated_error(const Bounded& bounded, const Tile& x) {
  const Tile wide = convert_to(x, Type::f64);
  const Tile got = clamp(convert_to(bounded.function(x), Type::f64), -0x1p128, 0x1p128);
  const Tile exact = clamp(bounded.in_f64(wide), -0x1p128, 0x1p128);
  const Tile magnitude = min(abs(exact), std::numeric_limits<float>::max());
  Tile unit = max(magnitude, 1);
  if (bounded.measure == ulp_error) unit = max(bitcast(bitcast(magnitude) & 0x7ffp52) * 0x1p-23, 0x1p-149);
  if (bounded.measure == quick_exp_error)
    unit = select(magnitude < 0x1p-126, 1, magnitude * fma(min(abs(wide), 88), 8e-8, 3e-7));
  return select(is_nan(got) ^ is_nan(exact), INFINITY, to_float(abs(got - exact) / unit));
}

/// Of each 65,536 floats in a row, the one whose estimated error is the worst. It is far faster than the C library.
std::vector<float> suspects(const Bounded& bounded) {
  constexpr int run = 1 << 16;
  const ArrayFunction search(
      host_targets().front(),
      [&](const Tile& first) {
        Var worst(to_float(first) * 0);
        Var found(first);
        loop(run, [&](const Index& turn) {
          const Tile bits = first + to_tile(turn);
          const Tile error = estimated_error(bounded, bitcast(bits));
          const Tile is_worse = error > worst;
          worst = select(is_worse, error, worst);
          found = select(is_worse, bits, found);
        });
        return bitcast(found);
      },
      s32, f32);
  std::vector<uint32_t> firsts(run);
  for (uint32_t which = 0; which < run; ++which) firsts[which] = which * run;
  return search(firsts);
}

using EveryFloat = testing::TestWithParam<Bounded>;
INSTANTIATE_TEST_SUITE_P(Functions, EveryFloat, testing::ValuesIn(bounded_functions()),
                         testing::PrintToStringParamName());

// Together they take some minutes, so docs/accuracy.md says how to ask for them.
TEST_P(EveryFloat, DISABLED_IsWithinItsBound) {
  const auto& [name, bound, measure, function, reference, in_f64] = GetParam();

  const WorstError worst =
      worst_error(ArrayFunction(host_targets().front(), function), reference, measure, suspects(GetParam()));
  fmt::print("{}: {}\n", name, testing::PrintToString(worst));
  EXPECT_LE(worst.error, bound);
}

/// Seeded draws from all bit patterns, from the ranges where exponentials turn, and from ever closer to 1.
std::vector<double> sampled_doubles() {
  using Limits = std::numeric_limits<double>;
  std::vector<double> doubles{NAN};
  for (const double value : {0.0, Limits::denorm_min(), Limits::min(), 1.0, Limits::max(), Limits::infinity()})
    doubles.insert(doubles.end(), {value, -value});
  Random random(1);
  const auto centred = [&] { return 0x1p-63 * static_cast<double>(static_cast<int64_t>(random.bits())); };
  for (int draw = 0; draw < (full_tests() ? 100'000 : 1500); ++draw) {
    doubles.push_back(std::bit_cast<double>(random.bits()));
    for (const double range : {2, 40, 750}) doubles.push_back(range * centred());
    doubles.push_back(1 + std::ldexp(centred(), -(draw % 50)));
  }
  return doubles;
}

class WideMath : public TargetTest {
 protected:
  using Long = long double;

  /// In ULP of the result, or of `least` where that is greater.
  void expect_within(double bound, const std::string& name, const ArrayFunction::Function& function,
                     const std::function<Long(Long)>& reference, Long least = 0x1p-1022) const {
    const std::vector<double> inputs = sampled_doubles();
    const std::vector<double> outputs = ArrayFunction(GetParam(), function, f64, f64).operator()<double>(inputs);
    Long worst = 0;
    for (size_t which = 0; which < inputs.size(); ++which) {
      const Long exact = reference(inputs[which]);
      if (outputs[which] == static_cast<double>(exact) || (std::isnan(outputs[which]) && std::isnan(exact))) continue;
      const Long error =
          std::ldexp(std::fabs(outputs[which] - exact), 52 - std::ilogb(std::max(std::fabs(exact), least)));
      ASSERT_LE(error, bound) << fmt::format("{} of {} is {}, not {}", name, inputs[which], outputs[which], exact);
      worst = std::max(worst, error);
    }
    RecordProperty(name, fmt::format("{:.3g}", worst));
  }
};
KILN_TEST_ON_HOST_TARGETS(WideMath);

TEST_P(WideMath, ElementaryFunctionsKeepTheirBounds) {
  expect_within(2, "exp", exp, [](Long x) { return std::exp(x); });
  expect_within(2, "log", log, [](Long x) { return std::log(x); });
  expect_within(2, "rsqrt", rsqrt, [](Long x) { return 1 / std::sqrt(x); });
  expect_within(4, "tanh", tanh, [](Long x) { return std::tanh(x); });
  expect_within(4, "logistic", logistic, [](Long x) { return 1 / (1 + std::exp(-x)); });
  expect_within(
      4, "elu", [](const Tile& x) { return elu(x, 1.5); }, [](Long x) { return x > 0 ? x : 1.5 * std::expm1(x); });
  for (const double y : {0.0, 3.0, -0.5, 0.3, -7.0, 100.5, 2001.0, 1e15, -1e300}) {
    expect_within(
        4, fmt::format("pow {}", y), [=](const Tile& x) { return pow(x, y); },
        [=](Long x) { return std::pow(x, Long{y}); });
  }
}

TEST_P(WideMath, CompositesKeepTheirBounds) {
  const auto times = [](Long x, Long gate) { return gate == 0 ? 0 : x * gate; };
  const auto sigmoid = [](Long x) { return 1 / (1 + std::exp(-x)); };
  const auto ramp = [](Long x) { return std::max<Long>(x, 0) + std::log1p(std::exp(-std::fabs(x))); };
  const Long slope = std::sqrt(8 / std::numbers::pi_v<Long>);
  expect_within(4, "gelu_erf", gelu_erf, [&](Long x) { return times(x, std::erfc(-x / std::sqrt(2.0L)) / 2); }, 1);
  expect_within(
      4, "gelu_tanh", gelu_tanh, [&](Long x) { return times(x, sigmoid(slope * (x + 0.044715L * x * x * x))); }, 1);
  expect_within(4, "mish", mish, [&](Long x) { return times(x, std::tanh(ramp(x))); }, 1);
  for (const float alpha : {1.0F, -1.702F}) {
    expect_within(
        4, fmt::format("swish {}", alpha), [=](const Tile& x) { return swish(x, alpha); },
        [&](Long x) { return times(x, sigmoid(alpha * x)); }, 1);
    expect_within(
        4, fmt::format("soft_relu {}", alpha), [=](const Tile& x) { return soft_relu(x, alpha); },
        [&](Long x) { return ramp(alpha * x) / alpha; }, 1);
  }
}

TEST(MathMisuse, NamesTheFunctionAndTheCallersLine) {
  const auto expect_rejected = [](const std::string& words, const Body& body, Where where = Where::current()) {
    const std::string message = fmt::format("math_test.cpp:{}: {}", where.line(), words);
    EXPECT_THAT([&] { trace("misuse", target_named("any"), body); }, testing::ThrowsMessage<Error>(HasSubstr(message)));
  };
  const auto integer = [] { return Tile::constant(Type::s32, 1); };
  const auto ended = [] {
    std::optional<Tile> made;
    if_(parameter(0) > 0, [&] { made = to_float(to_tile(parameter(1))); });
    return made.value();
  };
  expect_rejected("exp does not take s32", [&] { exp(integer()); });
  expect_rejected("pow does not take s32", [&] { pow(integer(), 1); });
  expect_rejected("cos does not take s32", [&] { cos(integer()); });
  expect_rejected("this value was made inside a loop or branch", [&] { swish(ended(), 1); });
}

TEST(MathCost, SinAndCosOfOneAngleShareTheirWork) {
  const auto size = [](const ArrayFunction::Function& function) {
    return ArrayFunction(target_named("any"), function).program().nodes.size();
  };
  EXPECT_LE(size([](const Tile& x) { return sin(x) + cos(x); }), size(sin) + 12);
}

TEST(MathCost, GeluErfTakesUnderTwentyOperationsAndNoSelect) {
  const ArrayFunction function(target_named("any"), gelu_erf);
  const auto is_arithmetic = [](const ir::Node& node) {
    return is_vector(node.type) && node.op >= ir::Op::add && node.op < ir::Op::bitcast;
  };
  EXPECT_LT(std::ranges::count_if(function.program().nodes, is_arithmetic), 20);
  EXPECT_EQ(count_of(function.program(), ir::Op::select), 0);
}

}  // namespace
}  // namespace kiln::tile
