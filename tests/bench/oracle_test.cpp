#include <cmath>
#include <numeric>

#include "data/buffer.hpp"
#include "data/numbers.hpp"
#include "drivers/driver.hpp"
#include "harness.hpp"
#include "oracle/post_ops.hpp"
#include "run/operands.hpp"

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

TEST(Numbers, EverySixteenBitValueSurvivesARoundTrip) {
  EXPECT_EQ(decode(f16, 0xC100), -2.5);
  EXPECT_EQ(decode(bf16, 0x4020), 2.5);
  for (DataType type : {f16, bf16}) {
    for (uint32_t bits = 0; bits < 1 << 16; ++bits) {
      const double value = decode(type, bits);
      if (!std::isnan(value)) {
        ASSERT_EQ(encode(type, round_to(type, value)), bits);
      }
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

TEST(Buffers, InputsHavePoisonInTheirGapsAndZerosInTheirPadding) {
  const std::vector<double> values = {1, 2, 3};
  PoisonedTensor strided({f32, {3}, Layout::strided({2})}, values, Placement::at_end, PoisonedTensor::Padding::zero);
  EXPECT_THAT(gather({f32, {5}}, strided.buffer().data()), ElementsAre(1, testing::IsNan(), 2, testing::IsNan(), 3));
  PoisonedTensor blocked({s8, {3}, Layout::tag("A4a")}, values, Placement::at_end, PoisonedTensor::Padding::zero);
  EXPECT_THAT(gather({s8, {4}}, blocked.buffer().data()), ElementsAre(1, 2, 3, 0));
}

}  // namespace
}  // namespace kiln::bench
