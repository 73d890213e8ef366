#include <cmath>
#include <numeric>

#include "data/buffer.hpp"
#include "data/numbers.hpp"
#include "drivers/driver.hpp"
#include "harness.hpp"
#include "oracle/outputs.hpp"
#include "oracle/post_ops.hpp"
#include "run/operands.hpp"
#include "trial.hpp"

namespace kiln::bench {
namespace {

using Function = Eltwise::Function;

std::pair<double, double> range_of(const Bounds& bounds) { return {bounds.low, bounds.high}; }
std::pair<double, double> only(double value) { return {value, value}; }

TEST(Numbers, RoundToNearestEvenAndSaturate) {
  EXPECT_EQ(round_to(s8, 2.5), 2);
  EXPECT_EQ(round_to(s8, -3.5), -4);
  EXPECT_EQ(round_to(u8, -1), 0);
  EXPECT_EQ(round_to(s32, 3e9), 2147483647);
  EXPECT_EQ(round_to(s32, NAN), 0);
  EXPECT_EQ(round_to(bf16, 257), 256);
  EXPECT_EQ(round_to(bf16, 259), 260);
  EXPECT_EQ(round_to(f16, 65519), 65504);
  EXPECT_EQ(round_to(f16, 65520), HUGE_VAL);
  EXPECT_EQ(round_to(f16, 0x1p-25), 0);
  EXPECT_EQ(round_to(f16, 0x1.8p-24), 0x1p-23);
}

TEST(Numbers, SmallFormatsSaturateAndTakeNanAsTheyCan) {
  EXPECT_EQ(round_to(f8_e4m3, 1e9), 448);
  EXPECT_EQ(round_to(f8_e4m3, 17), 16);
  EXPECT_EQ(round_to(f8_e4m3, 0x1.8p-9), 0x1p-8);
  EXPECT_EQ(round_to(f8_e5m2, -HUGE_VAL), -57344);
  EXPECT_EQ(round_to(f4_e2m1, 0.25), 0);
  EXPECT_EQ(round_to(f4_e2m1, 5), 4);
  EXPECT_EQ(round_to(f4_e2m1, NAN), 0);
  EXPECT_EQ(round_to(e8m0, -7.9), 4);
  EXPECT_EQ(round_to(e8m0, 0), 0x1p-127);
  EXPECT_EQ(round_to(s2, -9), -2);
  EXPECT_EQ(round_to(boolean, -0.1), 1);
  EXPECT_EQ(encode(s64, round_to(s64, 1e30)), INT64_MAX);
  EXPECT_EQ(encode(u64, round_to(u64, 1e30)), UINT64_MAX);
}

TEST(Numbers, CodesHaveTheirDefinedValues) {
  EXPECT_EQ(decode(f16, 0xC100), -2.5);
  EXPECT_EQ(decode(bf16, 0x4020), 2.5);
  EXPECT_EQ(decode(f8_e5m2, 0x7C), HUGE_VAL);
  EXPECT_EQ(decode(f8_e4m3, 0x7E), 448);
  EXPECT_THAT(decode(f8_e4m3, 0xFF), testing::IsNan());
  EXPECT_EQ(decode(f4_e2m1, 0xB), -1.5);
  EXPECT_EQ(decode(e8m0, 130), 8);
  EXPECT_EQ(decode(s4, 8), -8);
}

TEST(Numbers, EveryValueOfSixteenBitsOrFewerSurvivesARoundTrip) {
  for (const DataType type : data_types()) {
    const Format& format = format_of(type);
    EXPECT_EQ(format.bits, size_in_bits(type));
    EXPECT_EQ(format.highest, largest_value(type));
    for (uint64_t bits = 0; format.bits <= 16 && type != boolean && bits >> format.bits == 0; ++bits) {
      const double value = decode(type, bits);
      if (std::isnan(value)) continue;
      ASSERT_EQ(encode(type, std::isinf(value) ? value : round_to(type, value)), bits) << name_of(type);
    }
  }
}

TEST(Indexing, AgreesWithTheLibraryOnEveryKindOfLayout) {
  for (const Layout& layout :
       {Layout(), Layout::tag("cab"), Layout::tag("aBc8b"), Layout::tag("BAc4b16a2b"), Layout::strided({200, 1, 37})}) {
    const Tensor tensor{f32, {17, 11, 3}, layout};
    EXPECT_EQ(bytes_of(tensor), tensor.bytes());
    int64_t visited = 0;
    IndexMap(tensor).walk(0, tensor.elements(), [&](int64_t position, int64_t offset) {
      EXPECT_EQ(offset, tensor.offset(coordinates_of(tensor.dims, position)));
      ++visited;
    });
    EXPECT_EQ(visited, 17 * 11 * 3);
  }
}

TEST(Bounds, ExactArithmeticLeavesOneAnswerEvenAtATie) {
  EXPECT_EQ(range_of(stored_as(s8, (exactly(1.5) * exactly(3) + exactly(0.5)) / 2)), only(2));
  EXPECT_EQ(range_of(f32_sum(100.25, 1000, 0x1p22, 0.25)), only(100.25));
}

TEST(Bounds, InexactArithmeticAdmitsBothSidesOfATieAndNoMore) {
  EXPECT_EQ(range_of(stored_as(s8, exactly(15) / 6)), std::pair(2.0, 3.0));
  EXPECT_EQ(range_of(stored_as(s8, exactly(16) / 6)), only(3));
  const Bounds third = stored_as(f32, exactly(1) / 3);
  EXPECT_TRUE(third.contains(1.0F / 3));
  EXPECT_LT(third.high - third.low, 4e-7);
}

TEST(Bounds, ALongSumThatStallsIsOutOfBounds) {
  const Bounds mean = f32_sum(25.6e6, 51'200'000, 25.6e6, 0x1p-24) / 51.2e6;
  EXPECT_TRUE(mean.contains(0.5001));
  EXPECT_FALSE(mean.contains(0.498));
}

TEST(Bounds, FunctionsPropagateNanAndHaveTheirLimitsAtInfinity) {
  for (int function = 0; function <= static_cast<int>(Function::tanh); ++function) {
    const Bounds result = evaluate({static_cast<Function>(function), 1, 2}, exactly(NAN));
    EXPECT_TRUE(result.nan && !result.has_numbers()) << function;
  }
  for (const Eltwise eltwise : {Eltwise{Function::relu},
                                {Function::gelu_erf},
                                {Function::gelu_tanh},
                                {Function::swish, 1},
                                {Function::mish},
                                {Function::hardswish, 1, 1}}) {
    const Bounds low = evaluate(eltwise, exactly(-HUGE_VAL));
    EXPECT_TRUE(low.contains(0) && !low.nan && !low.contains(-1e-30));
    EXPECT_EQ(range_of(evaluate(eltwise, exactly(HUGE_VAL))), only(HUGE_VAL));
  }
}

TEST(Bounds, AreTightEnoughToTellSimilarFunctionsApart) {
  const Bounds exact = evaluate({Function::gelu_erf}, exactly(1));
  EXPECT_TRUE(exact.contains(0.8413447));
  EXPECT_FALSE(exact.contains(0.8411920));
  EXPECT_FALSE(evaluate({Function::logistic}, exactly(1e30)).contains(0.9999));
  EXPECT_TRUE(evaluate({Function::gelu_tanh}, exactly(1)).contains(0.8411920));
}

TEST(Bounds, AnIntervalAcrossZeroKeepsTheMinimumOfAbs) {
  EXPECT_EQ(range_of(evaluate({Function::abs}, Bounds{-1, 2})), std::pair(0.0, 2.0));
}

TEST(Bounds, AWideIntervalKeepsTheMinimumOfAGatedFunction) {
  for (const Eltwise eltwise : {Eltwise{Function::gelu_erf},
                                {Function::gelu_tanh},
                                {Function::mish},
                                {Function::swish, 2},
                                {Function::hardswish, 0.25, 0.5}}) {
    const double least = evaluate(eltwise, Bounds{-30, 30}).low;
    for (int step = 0; step < 200; ++step) EXPECT_LE(least, evaluate(eltwise, exactly(-0.01 * step)).high);
  }
}

TEST(Data, ADroppedFirstOrLastTermChangesTheResult) {
  const Driver driver = reduction_driver();
  for (const char* type : {"f32", "bf16", "f16", "s32", "s8", "u8"}) {
    for (const auto& [algorithm, at_end] : {std::pair{"sum", false}, {"sum", true}, {"max", true}, {"min", true}}) {
      for (const char* sizes : {"7:1", "100:1", "100000:1"}) {
        Case bench_case(driver.options, parse_dimension_lists(sizes, driver.form));
        bench_case.set("alg", algorithm);
        for (const char* option : {"sdt", "ddt"}) bench_case.set(option, type);
        const Problem problem = driver.describe(bench_case, Purpose::check);
        const Inputs inputs = make_inputs(problem, {}, true);

        std::vector<Array> arrays = inputs.arrays();
        std::vector<double>& src = arrays[operand_named(problem, "src")].values;
        (at_end ? src.back() : src.front()) = bench_case["alg"] == "sum" ? 0 : src.front();
        const auto result = [&](const Inputs& of) {
          return stored_as(problem.dst().tensor.type, driver.oracle(of)[0]);
        };
        EXPECT_FALSE(result(inputs).contains(result({problem, arrays}).low)) << bench_case.text(false);
      }
    }
  }
}

std::vector<double> exact_values(const std::vector<Bounds>& all) {
  std::vector<double> values;
  for (const Bounds& bounds : all) values.push_back(bounds.low == bounds.high ? bounds.low : NAN);
  return values;
}

TEST(Products, OfIntegersAreExactAndWrap) {
  Trial trial("matmul dt=s16:s16:s32 bia-dt=s32 attr-zero-points=dst:common:2 1x3:3x2");
  trial["src"] = {32767, 32767, 32767};
  trial["wei"] = {1001, 32767, 0, 32767, 0, 32767};
  trial["bia"] = {4, 0};
  EXPECT_THAT(exact_values(trial.expected()), ElementsAre(32799773, 3.0 * 32767 * 32767 - 0x1p32 + 2));
}

TEST(Products, TakeEachGroupsScaleAndZeroPoint) {
  Trial trial(
      "matmul dt=f32:u4:f32 attr-scales=wei:per_ocic:f32:2x1+dst:common:4 attr-zero-points=wei:1:u4:2x1 1x4:4x2");
  trial["src"] = {1, 10, 100, 1000};
  trial["wei"] = {1, 2, 3, 4, 5, 6, 7, 8};
  trial["wei_scales"] = {1, 2, 3, 4};
  trial["wei_zero_points"] = {1, 5};
  EXPECT_THAT(exact_values(trial.expected()), ElementsAre((20 + 3 * 2000) / 4.0, (2 * 31 + 4 * 3100) / 4.0));
}

TEST(Products, QuantiseEachRowOfTheSourceOnItsOwn) {
  Trial trial("matmul dt=f32:s8:f32 quantize-src=s8 2x2:2x1");
  trial["src"] = {127, 1.25, 5.25, -254};
  trial["wei"] = {1, 10};
  const std::vector<Bounds> results = trial.expected();
  EXPECT_TRUE(results[0].contains(137) && !results[0].contains(137.01));
  EXPECT_TRUE(results[1].contains(-2534) && !results[1].contains(-2534.1));
}

TEST(Products, AreLooseOnlyWhereANarrowingIsAllowedAndLosesBits) {
  const auto result = [](const std::string& options, double src, double weight, bool is_on_gpu = false) {
    Trial trial("matmul " + options + " 1x4:4x1", is_on_gpu);
    trial["src"] = {src, 1, 0, 0};
    trial["wei"] = {weight, 0, 1, 0};
    return trial.expected()[0];
  };
  EXPECT_EQ(range_of(result("attr-fpmath=strict", 257, 1)), only(257));
  EXPECT_EQ(range_of(result("attr-fpmath=f16", 257, 1)), only(257));
  EXPECT_TRUE(result("attr-fpmath=bf16", 257, 1).contains(256));
  EXPECT_FALSE(result("attr-fpmath=bf16", 257, 1).contains(255));
  EXPECT_TRUE(result("attr-fpmath=tf32", 2049.75, 1).contains(2048));
  EXPECT_TRUE(result("dt=bf16:u8:f32 attr-zero-points=wei:common:-2", 1, 255).contains(256 + 2));
  EXPECT_EQ(range_of(result("dt=f32:u8:f32 attr-zero-points=wei:common:-2", 1, 255)), only(257 + 2));
  EXPECT_FALSE(result("dt=f8_e4m3:f8_e4m3:f32", 448, 448).contains(448 * 448 - 8));
  EXPECT_TRUE(result("dt=f8_e4m3:f8_e4m3:f32", 448, 448, true).contains(448 * 448 - 8));
}

TEST(Outputs, ComputedScalesFollowTheirRules) {
  const auto trial = [](const std::string& scales) {
    Trial made("matmul dt=f32:f32:f4_e2m1 attr-scales=" + scales + " 1x1:1x4");
    made["src"] = {1};
    made["wei"] = {-24, 6, 0.375, 0.125};
    return made;
  };
  EXPECT_THAT(exact_values(trial("dst:mx:e8m0:1x2").expected(Slot::computed_scales)), ElementsAre(4, 0.0625));
  EXPECT_THAT(exact_values(trial("dst:mx:e8m0:1x2").expected()), ElementsAre(-6, 1.5, 6, 2));
  EXPECT_THAT(exact_values(trial("dst:dynamic_fp:f8_e4m3:1x2").expected(Slot::computed_scales)), ElementsAre(4, 0.125));
}

TEST(Outputs, CompensationSumsTheStoredValues) {
  Trial trial("reorder ddt=s8 oflag=s8s8_comp:1+zp_comp:2 2x2");
  trial["src"] = {1.5, 300, -3, 4};
  EXPECT_THAT(exact_values(trial.expected(Slot::s8s8_compensation)), ElementsAre(-128 * 129, -128));
  EXPECT_THAT(exact_values(trial.expected(Slot::zero_point_compensation)), ElementsAre(1, -131));
}

TEST(Outputs, StochasticRoundingGivesEitherNeighbourAndNoOther) {
  EXPECT_EQ(range_of(stored_as(f8_e4m3, exactly(-16.5), Rounding::stochastic)), std::pair(-18.0, -16.0));
  EXPECT_EQ(range_of(stored_as(f8_e4m3, exactly(18), Rounding::stochastic)), only(18));
}

TEST(Data, OfQuantisedProductsIsExactAndShowsEachKindOfFault) {
  using Fault = void (*)(std::vector<double>&);
  const Fault swap_neighbours = [](auto& values) {
    for (size_t i = 0; i + 1 < values.size(); i += 2) std::swap(values[i], values[i + 1]);
  };
  const Fault take_the_next_group = [](auto& values) { std::ranges::rotate(values, values.begin() + 16); };
  const Fault forget = [](auto& values) { std::ranges::fill(values, 0); };
  const Fault narrow = [](auto& values) {
    for (double& value : values) value = round_to(bf16, value);
  };
  for (const std::string types :
       {"f32:s4:f32", "bf16:u4:bf16", "bf16:s8:bf16", "f16:u2:f16", "u8:s8:f32", "f8_e4m3:u4:f8_e4m3"}) {
    const Trial right(
        "matmul dt=" + types + " attr-scales=wei:per_ocic:f16:32x1 attr-zero-points=wei:per_ocic:u4:32x1 8x64:64x16",
        true);
    const std::vector<double> values = exact_values(right.expected());
    EXPECT_THAT(values, testing::Each(Not(testing::IsNan()))) << types;
    for (const auto& [name, fault] : {std::pair{"wei", swap_neighbours},
                                      {"wei_scales", take_the_next_group},
                                      {"wei_zero_points", take_the_next_group},
                                      {"wei_zero_points", forget},
                                      {"src", narrow}}) {
      if (fault == narrow && !types.starts_with("f32")) continue;
      Trial wrong = right;
      fault(wrong[name]);
      const int same = std::inner_product(values.begin(), values.end(), exact_values(wrong.expected()).begin(), 0,
                                          std::plus(), std::equal_to());
      EXPECT_LT(same, 64) << types << ' ' << name;
    }
  }
}

TEST(Data, OfBytesHasPairsOfProductsThatSixteenBitsCannotHold) {
  Trial trial("matmul dt=u8:s8:s32 1x4096:4096x1");
  double peak = 0;
  for (size_t k = 0; k < 4096; k += 2)
    peak = std::max(peak, trial["src"][k] * trial["wei"][k] + trial["src"][k + 1] * trial["wei"][k + 1]);
  EXPECT_GT(peak, INT16_MAX);
}

TEST(Buffers, ElementsShareBytesWithTheEarlierInTheLowBits) {
  const std::vector<double> values = {1, -2, -1};
  std::array<uint8_t, 2> bytes = {0, 0xA0};
  scatter({s4, {3}}, values, reinterpret_cast<std::byte*>(bytes.data()));
  EXPECT_THAT(bytes, ElementsAre(0xE1, 0xAF));
  bytes = {};
  const Tensor strided{s2, {3}, Layout::strided({3})};
  scatter(strided, values, reinterpret_cast<std::byte*>(bytes.data()));
  EXPECT_THAT(bytes, ElementsAre(0x81, 0x30));
  EXPECT_EQ(gather(strided, reinterpret_cast<std::byte*>(bytes.data())), values);
  EXPECT_EQ(bytes_of(strided), 2);
}

TEST(Buffers, InputsHavePoisonInTheirGapsAndZerosInTheirPadding) {
  const std::vector<double> values = {1, 2, 3};
  PoisonedTensor strided({f32, {3}, Layout::strided({2})}, values, Placement::at_end, PoisonedTensor::Padding::zero);
  EXPECT_THAT(gather({f32, {5}}, strided.buffer().data()), ElementsAre(1, testing::IsNan(), 2, testing::IsNan(), 3));
  PoisonedTensor blocked({s8, {3}, Layout::tag("A4a")}, values, Placement::at_end, PoisonedTensor::Padding::zero);
  EXPECT_THAT(gather({s8, {4}}, blocked.buffer().data()), ElementsAre(1, 2, 3, 0));
}

}  // namespace
}  // namespace kiln::bench
