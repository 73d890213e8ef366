#include <cstring>

#include "ops/products.hpp"
#include "support/guarded_pages.hpp"
#include "support/paper_gpu.hpp"

namespace kiln {
namespace {

using Ends = std::vector<int32_t>;

constexpr float untouched = 3;

/// Of row-major operands, with a row of `bias` for each expert.
Floats routed_product(const Floats& src, const Floats& weights, const Floats& bias, const Ends& ends, int64_t k) {
  const int64_t n = std::ssize(bias) / std::ssize(ends);
  Floats result(src.size() / k * n, untouched);
  int64_t row = 0;
  for (int64_t expert = 0; expert < std::ssize(ends); ++expert) {
    for (; row < ends[expert]; ++row) {
      const Floats sums = plain_product(&src[row * k], &weights[expert * k * n], 1, k, n);
      for (int64_t column = 0; column < n; ++column)
        result[row * n + column] = sums[column] + bias[expert * n + column];
    }
  }
  return result;
}

GroupedMatmul mixture(int64_t experts, int64_t m, int64_t k, int64_t n, DataType src = f32, DataType weights = f32) {
  return {.src = {src, {m, k}},
          .weights = {weights, {experts, k, n}, Layout::any()},
          .bias = Tensor{f32, {experts, n}},
          .dst = {f32, {m, n}}};
}

class GroupedMatmuls : public ProductTest {
 protected:
  void* put_ends(const Ends& ends) { return put_bytes(std::as_bytes(std::span(ends))); }

  void expect_right(const Plan& plan, int64_t m, const Ends& ends) {
    Tensor src = plan.tensor(Role::src);
    src.dims[0] = m;
    const Tensor& weights = plan.tensor(Role::weights);
    const Floats left = integers(src.elements(), -8, 7, 1);
    const Floats right = integers(weights.elements(), -8, 7, 2);
    const Floats bias = whole_numbers(plan.tensor(Role::bias).elements(), 3);
    const Arguments arguments{.src = put(src, left),
                              .weights = put(weights, right),
                              .bias = put(plan.tensor(Role::bias), bias),
                              .group_ends = put_ends(ends),
                              .src_dims = src.dims};
    EXPECT_EQ(result(plan, arguments, {m, weights.dims[2]}, untouched),
              routed_product(left, right, bias, ends, src.dims[1]))
        << plan.name() << testing::PrintToString(ends);
  }
};
KILN_TEST_PRODUCTS(GroupedMatmuls);

TEST_P(GroupedMatmuls, OnePlanServesAnyRouting) {
  const Plan plan = plan_for(mixture(5, run_time, 24, 37));
  expect_right(plan, 150, {1, 1, 4, 20, 150});
  expect_right(plan, 150, {0, 0, 140, 140, 141});
  expect_right(plan, 3, {0, 1, 1, 2, 3});
  expect_right(plan, 7, {0, 0, 0, 0, 0});
}

TEST_P(GroupedMatmuls, LayoutsAndTypesAreFree) {
  if (!runs_every_case()) GTEST_SKIP() << "only in the full tests";
  for (const DataType type : {f32, bf16, s8, s4}) {
    for (const std::string_view tag : {"abc", "acb", "bac", "aCb16c", "bAc2a"}) {
      GroupedMatmul grouped = mixture(3, tag == "abc" ? 1 : 50, 21, 19, type, type);
      grouped.weights.layout = Layout::tag(tag);
      grouped.src.layout = grouped.dst.layout = grouped.bias->layout = Layout::tag(tag == "acb"     ? "ba"
                                                                                   : tag == "bAc2a" ? "Ab4a"
                                                                                                    : "ab");
      expect_right(plan_for(grouped), grouped.src.dims[0], tag == "abc" ? Ends{0, 1, 1} : Ends{3, 4, 49});
    }
  }
}

TEST_P(GroupedMatmuls, EachExpertHasItsOwnScalesAndZeroPoints) {
  constexpr int64_t experts = 3, m = 12, k = 64, n = 18, group = 32;
  GroupedMatmul grouped = mixture(experts, m, k, n, f32, u4);
  const Tensor scales{f32, {experts, k / group, n}};
  const Tensor zero_points{u4, scales.dims};
  const Tensor added{f32, {m, 1}};
  grouped.quantization = {
      .weights_scales = {{scales, {group, 1}}}, .weights_zero_points = {{zero_points, {group, 1}}}, .quantize_src = s8};
  grouped.post_ops = {add(added)};
  const Plan plan = plan_for(grouped);

  // A largest magnitude of 127 gives each row a scale of 1, or of 2 if it is doubled.
  Floats src = whole_numbers(m * k);
  for (int64_t row = 0; row < m; ++row) src[row * k + row] = 127;
  for (int64_t at = 0; at < m * k; ++at) src[at] *= at / k % 2 == 0 ? 1 : 2;
  const Floats stored = integers(experts * k * n, 0, 15, 2);
  const Floats factors = powers_of_two(scales.elements(), 3);
  const Floats zeros = integers(scales.elements(), 0, 15, 4);
  Floats weights = stored;
  for (int64_t at = 0; at < std::ssize(weights); ++at)
    weights[at] = (stored[at] - zeros[at / n / group * n + at % n]) * factors[at / n / group * n + at % n];
  const Floats bias = whole_numbers(experts * n, 5);
  const Floats terms = whole_numbers(m, 6);
  const Ends ends{1, 4, 11};
  Floats expected = routed_product(src, weights, bias, ends, k);
  for (int64_t at = 0; at < ends.back() * n; ++at) expected[at] += terms[at / n];

  const std::array<const void*, 1> inputs{put(added, terms)};
  const Arguments arguments{.src = put(grouped.src, src),
                            .weights = put(plan.tensor(Role::weights), stored),
                            .bias = put(*grouped.bias, bias),
                            .weights_scales = put(scales, factors),
                            .weights_zero_points = put(zero_points, zeros),
                            .group_ends = put_ends(ends),
                            .post_op_inputs = inputs};
  EXPECT_EQ(result(plan, arguments, {m, n}, untouched), expected);
}

TEST_P(GroupedMatmuls, ComputedScalesAndSmallResultsStopAtTheLastExpert) {
  if (!runs_every_case()) GTEST_SKIP() << "only in the full tests";
  GroupedMatmul grouped{{f32, {4, 1}}, {f32, {2, 1, 3}}, {}, {s4, {4, 3}}};
  Arguments arguments{.src = put(grouped.src, {1, 2, 4, 64}),
                      .weights = put(grouped.weights, {7, 1, -2, 0, -7, 4}),
                      .group_ends = put_ends({1, 3})};
  EXPECT_EQ(result(plan_for(grouped), arguments, {4, 3}), (Floats{7, 1, -2, 0, -8, 7, 0, -8, 7, 3, 3, 3}));

  const Tensor by_rows{f32, {4, 1}};
  grouped.quantization = {.dst_scales = {{by_rows}}, .dst_scale_rule = ScaleRule::dynamic};
  arguments.computed_scales = filled(by_rows, untouched);
  EXPECT_EQ(result(plan_for(grouped), arguments, {4, 3}), (Floats{7, 1, -2, 0, -7, 4, 0, -7, 4, 3, 3, 3}));
  EXPECT_EQ(get(by_rows, arguments.computed_scales), (Floats{1, 2, 4, untouched}));

  grouped.quantization.dst_scales = {{f32, {2, 1}}, {2, 1}};
  EXPECT_EQ(result(plan_for(grouped), arguments, {4, 3}), (Floats{4, 0, -1, 0, -7, 4, 0, -7, 4, 3, 3, 3}));

  grouped.quantization.dst_scales = Coefficients{{f32}};
  EXPECT_EQ(result(plan_for(grouped), arguments, {4, 3}), (Floats{2, 0, 0, 0, -4, 2, 0, -7, 4, 3, 3, 3}));
  EXPECT_EQ(get(by_rows, arguments.computed_scales)[0], 4);
}

TEST(GroupedMatmul, EndsThatMakeNoSenseStayInsideTheTensors) {
  // Each tensor fills its pages, so it has a guard at both ends.
  constexpr int64_t m = 32, k = 32, n = 32;
  const GuardedPages src(m * k * 4), weights(4 * k * n * 4), dst(m * n * 4);
  const Floats ones(4 * k * n, 1);
  std::memcpy(src.bytes().data(), ones.data(), m * k * 4);
  std::memcpy(weights.bytes().data(), ones.data(), 4 * k * n * 4);
  const GroupedMatmul grouped{{f32, {m, k}}, {f32, {4, k, n}}, {}, {f32, {m, n}}, {Accumulate{}}};
  for (const Plan& plan : all_plans(grouped)) {
    for (const Ends& ends : {Ends{9, 2, 20, 33}, Ends{-5, INT32_MAX, INT32_MIN, 7}, Ends{40, 50, 60, 70}}) {
      std::ranges::fill(dst.bytes(), std::byte{0});
      plan.run({.src = src.bytes().data(),
                .weights = weights.bytes().data(),
                .dst = dst.bytes().data(),
                .group_ends = ends.data()});
      Floats result(m * n);
      std::memcpy(result.data(), dst.bytes().data(), m * n * 4);
      EXPECT_THAT(result, testing::Each(k)) << plan.name();
    }
  }
}

TEST(GroupedMatmul, StochasticRoundingFollowsTheRowAndNotItsPlaceInAnExpert) {
  const Floats src(8, 0.5);
  const Floats weights(2UL * 64, 1);
  const int32_t seed = 5;
  const std::array<int32_t, 2> ends{3, 8};
  const Arguments arguments{
      .src = src.data(), .weights = weights.data(), .rounding_seed = &seed, .group_ends = ends.data()};
  const Numerics numerics{.rounding = Rounding::stochastic};
  const Matmul whole{.src = {f32, {8, 1}}, .weights = {f32, {1, 64}}, .dst = {s8, {8, 64}}, .numerics = numerics};
  const GroupedMatmul grouped{.src = whole.src, .weights = {f32, {2, 1, 64}}, .dst = whole.dst, .numerics = numerics};
  EXPECT_EQ(result_of<int8_t>(make_plan(grouped, Device::cpu()), arguments),
            result_of<int8_t>(make_plan(whole, Device::cpu()), arguments));
}

TEST(GroupedMatmul, LongRunsOfEmptyExpertsAreSkipped) {
  constexpr int64_t experts = 77, k = 2, n = 3;
  const Floats src = whole_numbers(9 * k, 1), weights = whole_numbers(experts * k * n, 2),
               bias = whole_numbers(experts * n, 3);
  // The last end is the last word before a guard page.
  const GuardedPages pages(experts * sizeof(int32_t));
  void* const guarded = pages.bytes().last(experts * sizeof(int32_t)).data();
  GroupedMatmul grouped = mixture(experts, 9, k, n);
  grouped.weights.layout = {};
  for (const Plan& plan : all_plans(grouped)) {
    for (const std::vector<int>& busy : {std::vector{8, 16, 17, 50, 76}, {33}}) {
      Ends ends(experts);
      for (const int expert : busy) std::for_each(ends.begin() + expert, ends.end(), [](int32_t& end) { ++end; });
      std::memcpy(guarded, ends.data(), experts * sizeof(int32_t));
      const Arguments arguments{
          .src = src.data(), .weights = weights.data(), .bias = bias.data(), .group_ends = guarded};
      EXPECT_EQ(result_of(plan, arguments, untouched), routed_product(src, weights, bias, ends, k)) << plan.name();
    }
  }
}

TEST(GroupedMatmul, EveryNumberOfThreadsDoesEachRowOnce) {
  constexpr int64_t experts = 40, m = 200, k = 256, n = 24;
  GroupedMatmul grouped = mixture(experts, m, k, n);
  grouped.weights.layout = {};
  grouped.post_ops = {Accumulate{.zero_point = 3}};
  const Floats src = whole_numbers(m * k, 1), weights = whole_numbers(experts * k * n, 2), bias(experts * n);
  Ends ends;
  for (int expert = 1; expert <= experts; ++expert) ends.push_back(expert * expert / 8);
  for (const int threads : {2, 7}) {
    RecordedParts parts(threads);
    const Arguments arguments{
        .src = src.data(), .weights = weights.data(), .bias = bias.data(), .group_ends = ends.data()};
    EXPECT_EQ(result_of(make_plan(grouped, Device::cpu()), arguments, untouched),
              routed_product(src, weights, bias, ends, k));
    EXPECT_THAT(parts.take(), testing::ElementsAre(threads));
  }
}

TEST(GroupedMatmul, AGpuLaunchesOnlyTheRangesThatMCanReach) {
  GpuTest::SetUpTestSuite();
  PaperGpu gpu(typical_gpu("sm_90a"));
  {
    const Plan plan = make_plan(mixture(64, run_time, 256, 256, bf16, bf16), Device(gpu));
    const void* const read = PaperGpu::buffer(0);
    for (const auto& [rows, launches] : {std::pair(1, 1), {8, 2}, {4096, 3}}) {
      gpu.launched.clear();
      plan.run({.src = read,
                .weights = read,
                .bias = read,
                .dst = PaperGpu::buffer(1),
                .group_ends = read,
                .src_dims = Dims{rows, 256}});
      EXPECT_THAT(gpu.launched, testing::SizeIs(launches));
    }
    if (has_ptxas()) {
      EXPECT_TRUE(assembles(gpu.compiled.back().text, "sm_90a"));
    }
  }
  clear_cache();
}

TEST(GroupedMatmul, SmallWeightsGetAGpusKernelsForThem) {
  GpuTest::SetUpTestSuite();
  PaperGpu gpu(typical_gpu("sm_80"));
  {
    GroupedMatmul grouped = mixture(8, 16, 512, 256, bf16, u4);
    grouped.quantization.weights_scales = {{f16, {8, 4, 256}}, {128, 1}};
    const Plan plan = make_plan(grouped, Device(gpu));
    EXPECT_THAT(plan.listing(Listing::ir), testing::HasSubstr("kernel unpack"));
    for (const codegen::Source& source :
         std::span(gpu.compiled).first(full_tests() && has_ptxas() ? gpu.compiled.size() : 0))
      EXPECT_TRUE(assembles(source.text, "sm_80")) << source.entry;
  }
  clear_cache();
}

TEST(GroupedMatmul, ErrorsNameItsOwnShapes) {
  const auto planning = [](const std::function<void(GroupedMatmul&)>& spoil) {
    GroupedMatmul grouped = mixture(3, 8, 6, 5);
    spoil(grouped);
    return [grouped] { make_plan(grouped, Device::cpu()); };
  };
  EXPECT_THAT(planning([](auto& g) { g.weights.dims = {6, 5}; }),
              is_rejected_with("grouped matmul: src is 8x6 and weights is 6x5; they must be MxK and GxKxN"));
  EXPECT_THAT(planning([](auto& g) { g.bias->dims = {8, 5}; }), is_rejected_with("it must be 3x5"));
  EXPECT_THAT(planning([](auto& g) { g.quantization.weights_scales = Coefficients{{f32, {1, 5}}}; }),
              is_rejected_with("it must be 3x6x5"));
  const Floats data(200);
  Floats dst(40);
  const Plan plan = make_plan(mixture(3, 8, 6, 5), Device::cpu());
  EXPECT_THAT(([&] { plan.run({.src = data.data(), .weights = data.data(), .bias = data.data(), .dst = dst.data()}); }),
              is_rejected_with("grouped matmul: the argument group_ends is null"));
}

}  // namespace
}  // namespace kiln
