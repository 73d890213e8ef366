#include <cmath>

#include "support/errors.hpp"
#include "support/plans.hpp"

namespace kiln {
namespace {

using enum Reduction::Algorithm;  // But `mul` is also a post-op, and needs its full name.
using testing::Each;
using testing::ElementsAre;
using testing::FloatEq;
using testing::IsNan;

TEST(Reduction, EachAlgorithmFollowsItsFormula) {
  const Floats src{3, -4, 1, 0, 0, 0.5};
  const auto expect = [&](Reduction::Algorithm algorithm, float p, float first, float second) {
    expect_result(Reduction{.src = {f32, {2, 3}}, .dst = {f32, {2, 1}}, .algorithm = algorithm, .p = p, .eps = 1},
                  {.src = src.data()}, ElementsAre(FloatEq(first), FloatEq(second)));
  };
  expect(sum, 2, 0, 0.5);
  expect(mean, 2, 0, 0.5F / 3);
  expect(Reduction::Algorithm::mul, 2, -12, 0);
  expect(max, 2, 3, 0.5);
  expect(min, 2, -4, 0);
  expect(norm_lp_max, 2, std::sqrt(26.0F), 1);
  expect(norm_lp_sum, 2, std::sqrt(27.0F), std::sqrt(1.25F));
  expect(norm_lp_power_p_max, 1, 8, 1);
  expect(norm_lp_power_p_sum, 3, 93, 1.125);
}

TEST(Reduction, AHugeIntegerSumThatCancelsIsExact) {
  std::vector<int32_t> src(1 << 22, 2147450000);
  for (size_t at = src.size() / 2; at < src.size(); at += 2)
    std::tie(src[at], src[at + 1]) = std::pair(lowest_s32, -2147416352);
  src[5] -= 12345;
  const auto to = [](DataType type) { return Reduction{{s32, {1 << 22}}, {type, {1}}}; };
  expect_result<int32_t>(to(s32), {.src = src.data()}, ElementsAre(-12345), {.filter = is_fast});
  expect_result(to(f32), {.src = src.data()}, ElementsAre(-12345), {.filter = is_fast});
}

TEST(Reduction, AnEmptyAxisGivesTheIdentityAndNeedsNoSource) {
  for (const Dims& dims : {Dims{0, 6, 3}, Dims{3, 6, 0}, Dims{3, 0, 6}}) {
    const auto expect = [&](Reduction::Algorithm algorithm, const auto& matcher) {
      const Dims kept{dims[0] == 3 ? 3 : 1, 1, dims[2] == 3 ? 3 : 1};
      expect_result(Reduction{{f32, dims}, {f32, kept}, algorithm}, {}, ElementsAre(matcher, matcher, matcher));
    };
    expect(sum, 0);
    expect(Reduction::Algorithm::mul, 1);
    expect(max, -infinity);
    expect(min, infinity);
    expect(mean, IsNan());
  }
}

TEST(Reduction, TheMaximumOfNoIntegersIsTheDestinationsLowestValue) {
  expect_result(Reduction{{u8, {0, 5}}, {f32, {1, 1}}, max}, {}, ElementsAre(-infinity));
  expect_result<int32_t>(Reduction{{u8, {0, 5}}, {s32, {1, 1}}, max}, {}, ElementsAre(lowest_s32));
}

TEST(Reduction, SumsManyRowsOfEveryShortLength) {
  for (int64_t length = 2; length <= 40; ++length) {
    const Floats ones(35 * length, 1);
    expect_result(Reduction{{f32, {35, length}}, {f32, {35, 1}}}, {.src = ones.data()}, Each(length));
  }
}

TEST(Reduction, NanAtAnyPositionComesThroughMaxAndMin) {
  constexpr int64_t size = 67;
  Floats src = whole_numbers(size * size);
  for (int64_t at = 0; at < size; ++at) src[at * size + at] = not_a_number;
  for (const Reduction::Algorithm algorithm : {max, min}) {
    for (const Dims& kept : {Dims{size, 1}, Dims{1, size}, Dims{1, 1}}) {
      expect_result(Reduction{{f32, {size, size}}, {f32, kept}, algorithm}, {.src = src.data()}, Each(IsNan()));
    }
  }
}

TEST(Reduction, ALongSumOfOnesDoesNotStallAlongAnyAxis) {
  constexpr int64_t length = 1 << 25;
  const Floats ones(2 * length, 1);
  for (const int threads : {1, 3}) {
    for (const auto& [from, to] :
         {std::pair<Dims, Dims>{{length}, {1}}, {{length, 2}, {1, 2}}, {{2, length}, {2, 1}}}) {
      const Plan plan = make_plan(Reduction{{f32, from}, {f32, to}}, Device::cpu(), {.threads = threads});
      EXPECT_THAT(result_of(plan, {.src = ones.data()}), Each(33554432)) << to_string(from);
    }
  }
}

TEST(Reduction, TheMeanOfFiftyMillionRowsKeepsItsAccuracy) {
  // A stride of 0 repeats 1000 rows, which spares 600 MB.
  constexpr int64_t rows = 1000;
  Floats src = noise(rows * 3);
  std::vector<double> means(3);
  for (int64_t at = 0; at < rows * 3; ++at) {
    src[at] = 0.5F + src[at] / 16;
    means[at % 3] += src[at] / double{rows};
  }
  const Reduction reduction{{f32, {51200, rows, 3}, Layout::strided({0, 3, 1})}, {f32, {1, 1, 3}}, mean};
  // Each of the three levels of a sum has at most 512 terms, and each addition is off by 2^-24 at most.
  const Floats result = result_of(make_plan(reduction, Device::cpu(), {.threads = 1}), {.src = src.data()});
  for (int column = 0; column < 3; ++column) EXPECT_NEAR(result[column], means[column], 0.5 * 3 * 512 * 0x1p-24);
}

TEST(Reduction, IntegerSumsAreExactBeyondF32AndSaturateBeyondS32) {
  const std::vector<int32_t> src{1 << 30,     1,           2,           highest_s32, highest_s32, -highest_s32,
                                 highest_s32, highest_s32, highest_s32, lowest_s32,  lowest_s32,  -1};
  expect_result<int32_t>(Reduction{{s32, {4, 3}}, {s32, {4, 1}}}, {.src = src.data()},
                         ElementsAre((1 << 30) + 3, highest_s32, highest_s32, lowest_s32));
  expect_result(Reduction{{s32, {4, 3}}, {f32, {4, 1}}}, {.src = src.data()},
                ElementsAre(0x1p30, 0x1p31, 0x3p31, -0x1p32));
}

TEST(Reduction, ASumOfBytesMayPassS32) {
  const std::vector<uint8_t> src(1 << 12, 255);
  const Tensor repeated{u8, {1 << 13, 1 << 12}, Layout::strided({0, 1})};
  expect_result(Reduction{repeated, {f32, {1, 1}}}, {.src = src.data()}, ElementsAre(255 * 0x1p25),
                {.filter = is_fast});
  expect_result<uint8_t>(Reduction{repeated, {u8, {1, 1}}, mean}, {.src = src.data()}, ElementsAre(255),
                         {.filter = is_fast});
}

TEST(Reduction, IntegerProductsAreExactOrSaturate) {
  const std::vector<int8_t> src{127, 127, 127, 127, 7, -128, 127, 127, 127, 127, 64, 64, 64, 64, 64};
  expect_result<int32_t>(Reduction{{s8, {3, 5}}, {s32, {3, 1}}, Reduction::Algorithm::mul}, {.src = src.data()},
                         ElementsAre(127 * 127 * 127 * 127 * 7, lowest_s32, 1 << 30));
}

TEST(Reduction, AProductThatOverflowsBeforeItMeetsZeroIsZero) {
  std::vector<int32_t> src(200, 1 << 30);
  src.back() = 0;
  expect_result<int32_t>(Reduction{{s32, {200}}, {s32, {1}}, Reduction::Algorithm::mul}, {.src = src.data()},
                         ElementsAre(0));
  expect_result(Reduction{{s32, {200}}, {f32, {1}}, Reduction::Algorithm::mul}, {.src = src.data()}, ElementsAre(0));
}

TEST(Reduction, NarrowResultsSaturate) {
  const Floats src{100, 100, -100, -100, 1.25, 1.25};
  expect_result<int8_t>(Reduction{{f32, {3, 2}}, {s8, {3, 1}}}, {.src = src.data()}, ElementsAre(127, -128, 2));
  expect_result<uint8_t>(Reduction{{f32, {3, 2}}, {u8, {3, 1}}}, {.src = src.data()}, ElementsAre(200, 0, 2));
}

TEST(Reduction, IgnoresTheSourcesPaddingAndZeroesTheDestinations) {
  const Floats src{-1, -2, -3, not_a_number};
  const Layout padded = Layout::tag("A4a");
  expect_result(Reduction{.src = {f32, {3}, padded}, .dst = {f32, {1}, padded}, .algorithm = max}, {.src = src.data()},
                ElementsAre(-1, 0, 0, 0));
}

TEST(Reduction, DeterministicSumsHaveTheSameBitsForAnyThreadCount) {
  const Floats src = noise(1 << 20);
  const std::vector<std::pair<Dims, Dims>> shapes{{{1 << 20}, {1}},          {{3, 333333}, {3, 1}},
                                                  {{333333, 3}, {1, 3}},     {{1000, 1001}, {1, 1001}},
                                                  {{1000, 1001}, {1000, 1}}, {{70, 50, 290}, {1, 50, 1}}};
  for (const auto& [from, to] : shapes) {
    const auto sums = [&, reduction = Reduction{{f32, from}, {f32, to}}](int threads) {
      const Plan plan = make_plan(reduction, Device::cpu(), {.threads = threads, .deterministic = true});
      return result_of(plan, {.src = src.data()});
    };
    const Floats serial = sums(1);
    for (const int threads : {2, 3, 7, 16, 100}) EXPECT_EQ(sums(threads), serial) << to_string(from) << ", " << threads;
  }
}

TEST(Reduction, BadDescriptionsAreRejectedWithTheirCause) {
  const auto planning = [](const Reduction& reduction) { return [=] { make_plan(reduction, Device::cpu()); }; };
  const Tensor src{f32, {4, 6}};
  EXPECT_THAT(planning({src, {f32, {4, 2}}}), is_rejected_with("reduction: src is 4x6 but dst is 4x2"));
  EXPECT_THAT(planning({src, {f32, {4}}}), is_rejected_with("dst needs src's rank"));
  EXPECT_THAT(planning({src, {f32, {4, 1}}, norm_lp_sum, 0.5}), is_rejected_with("p is 0.5"));
  EXPECT_THAT(planning({src, {f32, {4, 1}}, norm_lp_sum, not_a_number}), is_rejected_with("p is nan"));
  EXPECT_THAT(planning({src, {f32, {4, 1}}, static_cast<Reduction::Algorithm>(99)}), is_rejected_with("99"));
  EXPECT_THAT(planning({src, {f32, {4, 1}, Layout::strided({0, 1})}}), is_rejected_with("two elements at one address"));
  EXPECT_THAT(planning({.src = src, .dst = {f32, {4, 1}}, .post_ops = {add(src)}}),
              is_rejected_with("post-op 0 is 4x6 but dst is 4x1"));
  EXPECT_THAT(planning({{f32, {run_time, 6}}, {f32, {1, 6}}}),
              fails_with(Error::Kind::unimplemented, "run-time dimensions"));
}

}  // namespace
}  // namespace kiln
