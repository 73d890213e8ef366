#include <algorithm>
#include <array>

#include "support/errors.hpp"
#include "support/plans.hpp"

namespace kiln {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::ElementsAreArray;
using testing::IsNan;

Matmul product(int64_t m, int64_t k, int64_t n, const Layout& weights = {}) {
  return {.src = {f32, {m, k}}, .weights = {f32, {k, n}, weights}, .dst = {f32, {m, n}}};
}

/// Row-major weights, in the layout that the plan wants.
Floats packed_for(const Plan& plan, const Floats& weights) {
  const Tensor& packed = plan.tensor(Role::weights);
  return result_of(make_plan(Reorder{{f32, packed.dims}, packed}, Device::cpu()), {.src = weights.data()});
}

TEST(Matmul, AddsTheBiasBeforeThePostOps) {
  const Floats src{1, 2, 3, 4};
  const Floats weights{1, 0, -1, 0, 1, -1};
  const Floats bias{10, 20, 5};
  const Floats row_factors{1, 0.5};
  const std::array<const void*, 1> inputs{row_factors.data()};
  Matmul matmul = product(2, 2, 3);
  matmul.bias = {f32, {1, 3}};
  matmul.post_ops = {relu(), mul({f32, {2, 1}}), Accumulate{.scale = 2, .zero_point = 76}};
  expect_result(matmul, {.src = src.data(), .weights = weights.data(), .bias = bias.data(), .post_op_inputs = inputs},
                ElementsAre(13, 24, 4, 8.5, 14, 2));
}

TEST(Matmul, SharesOneSourceAmongABatchOfPermutedWeights) {
  const Floats src = whole_numbers(6);
  const Floats weights = whole_numbers(27, 2);
  Floats expected;
  for (int batch = 0; batch < 3; ++batch) {
    for (const float value : plain_product(src.data(), &weights[batch * 9], 2, 3, 3)) expected.push_back(value);
  }
  expect_result(
      Matmul{
          .src = {f32, {1, 1, 2, 3}}, .weights = {f32, {3, 1, 3, 3}, Layout::tag("acbd")}, .dst = {f32, {3, 1, 2, 3}}},
      {.src = src.data(), .weights = weights.data()}, ElementsAreArray(expected));
}

template <class Integer>
std::vector<Integer> as_integers(const Floats& numbers) {
  return {numbers.begin(), numbers.end()};
}

TEST(Matmul, IgnoresTheStrideOfAnAxisOfOne) {
  const Floats src = whole_numbers(512);
  const Floats weights = whole_numbers(512 * 512, 2);
  const Floats expected = plain_product(src.data(), weights.data(), 1, 512, 512);
  Matmul matmul = product(1, 512, 512, Layout::strided({512, 1}));
  matmul.src.layout = matmul.dst.layout = Layout::strided({0, 1});
  expect_result(matmul, {.src = src.data(), .weights = weights.data()}, ElementsAreArray(expected));

  matmul.src.type = matmul.weights.type = s8;
  matmul.dst = {s32, {1, 512}, Layout::strided({512, 1})};
  expect_result<int32_t>(matmul,
                         {.src = as_integers<int8_t>(src).data(), .weights = as_integers<int8_t>(weights).data()},
                         ElementsAreArray(as_integers<int32_t>(expected)));
}

TEST(Matmul, ProductsOfBytesNeverSaturateOnTheWay) {
  // The larger sizes reach the instructions that take several bytes at once.
  for (const auto& [m, k, n] : {std::array<int64_t, 3>{1, 2, 1}, {1, 64, 64}, {40, 128, 48}}) {
    for (const int weight : {127, -128}) {
      const std::vector<uint8_t> src(m * k, 255);
      const std::vector<int8_t> weights(k * n, static_cast<int8_t>(weight));
      expect_result<int32_t>(Matmul{.src = {u8, {m, k}}, .weights = {s8, {k, n}}, .dst = {s32, {m, n}}},
                             {.src = src.data(), .weights = weights.data()},
                             Each(k == 2 && weight > 0 ? 64770 : k * 255 * weight));
    }
  }
}

TEST(Matmul, AResultOfBytesSaturates) {
  const std::vector<int8_t> src(4, 100);
  const std::vector<int8_t> weights(4, 3);
  expect_result<int8_t>(Matmul{.src = {s8, {2, 2}}, .weights = {s8, {2, 2}}, .dst = {s8, {2, 2}}},
                        {.src = src.data(), .weights = weights.data()}, Each(127));
}

TEST(Matmul, IntegerSumsBiasAndZeroPointsStayExactPastTheRangeOfF32) {
  constexpr int k = 1001;
  const std::vector<uint8_t> src(k, 255);
  const std::vector<int8_t> weights(k, 127);
  const int32_t bias = 4;
  const int32_t zero_point = -2;
  const Coefficients one{{s32}};
  expect_result<int32_t>(
      Matmul{.src = {u8, {1, k}},
             .weights = {s8, {k, 1}},
             .bias = {{s32, {1, 1}}},
             .dst = {s32, {1, 1}},
             .quantization = {.src_zero_points = one, .weights_zero_points = one, .dst_zero_points = one}},
      {.src = src.data(),
       .weights = weights.data(),
       .bias = &bias,
       .src_zero_points = &zero_point,
       .weights_zero_points = &zero_point,
       .dst_zero_points = &zero_point},
      ElementsAre(k * 257 * 129 + 2));
}

TEST(Matmul, PostOpsOnAProductOfBytesKeepItsKernel) {
  const Floats src = whole_numbers(6 * 200 * 16);
  const Floats weights = whole_numbers(6 * 16 * 200, 2);
  const std::vector<uint8_t> counts{1, 2, 3, 4, 5, 0};
  const Floats factors{1, -1, 2, 3, -2, 1};
  std::vector<int8_t> expected;
  for (int batch = 0; batch < 6; ++batch) {
    for (const float sum : plain_product(&src[batch * 3200], &weights[batch * 3200], 200, 16, 200))
      expected.push_back(
          static_cast<int8_t>(std::clamp(sum * static_cast<float>(counts[batch]) * factors[batch], -128.0F, 127.0F)));
  }
  const Matmul bare{.src = {s8, {6, 200, 16}}, .weights = {s8, {6, 16, 200}}, .dst = {s8, {6, 200, 200}}};
  Matmul fused = bare;
  fused.post_ops = {mul({u8, {6, 1, 1}}), mul({f32, {6, 1, 1}}), Eltwise{Eltwise::Function::clip, -128, 127}};
  const std::array<const void*, 2> inputs{counts.data(), factors.data()};
  const Plan plan = make_plan(fused, Device::cpu());
  EXPECT_EQ(plan.name(), make_plan(bare, Device::cpu()).name());
  EXPECT_EQ(result_of<int8_t>(plan, {.src = as_integers<int8_t>(src).data(),
                                     .weights = as_integers<int8_t>(weights).data(),
                                     .post_op_inputs = inputs}),
            expected);
}

TEST(Matmul, AWeightThatEqualsItsZeroPointAddsExactlyNothing) {
  for (const int64_t m : {1, 20}) {
    const Floats src = noise(m * 128);
    const std::vector<uint8_t> nines(128 * 64 / 2, 0x99);
    const Floats scales = noise(2 * 64, 2);
    const Matmul matmul{.src = {f32, {m, 128}},
                        .weights = {u4, {128, 64}, Layout::tag("BA32b8a")},
                        .dst = {f32, {m, 64}},
                        .quantization = {.weights_scales = {{{f32, {2, 64}}, {64, 1}}},
                                         .weights_zero_points = {{{u4, {2, 64}}, {64, 1}}}}};
    expect_result(matmul,
                  {.src = src.data(),
                   .weights = nines.data(),
                   .weights_scales = scales.data(),
                   .weights_zero_points = nines.data()},
                  Each(0));
  }
}

TEST(Matmul, NoDepthGivesZerosThenBiasAndPostOps) {
  const float bias = -3;
  Matmul matmul = product(16, 0, 16);
  for (const Plan& plan : all_plans(matmul)) EXPECT_THAT(result_of(plan, {}, not_a_number), Each(0)) << plan.name();
  matmul.bias = {f32, {1, 1}};
  matmul.post_ops = {relu(0.5)};
  for (const Plan& plan : all_plans(matmul)) {
    EXPECT_THAT(result_of(plan, {.bias = &bias}, not_a_number), Each(-1.5)) << plan.name();
  }
}

TEST(Matmul, NoRowsWritesNothing) {
  for (const Plan& plan : all_plans(product(0, 4, 3))) {
    Floats dst(3, 77);
    plan.run({.dst = dst.data()});
    EXPECT_THAT(dst, Each(77)) << plan.name();
  }
}

TEST(Matmul, AnInfinityReachesOnlyItsOwnResults) {
  // Depths that leave a partial vector, whose idle lanes must not multiply it by zero.
  for (const int64_t k : {1, 9, 19, 35}) {
    for (const char* tag : {"ab", "ba"}) {
      Floats src(2 * k, 1);
      src[k - 1] = infinity;
      const Floats weights(2 * k, 1);
      expect_result(product(2, k, 2, Layout::tag(tag)), {.src = src.data(), .weights = weights.data()},
                    ElementsAre(infinity, infinity, k, k));
    }
  }
}

TEST(Matmul, NanComesThroughReluAndIntegersSaturate) {
  const Floats src{100, 100, -100, -100, not_a_number, 0};
  const Floats weights{3, 3};
  Matmul matmul = product(3, 2, 1);
  matmul.dst.type = s8;
  expect_result<int8_t>(matmul, {.src = src.data(), .weights = weights.data()}, ElementsAre(127, -128, 0));
  matmul.dst.type = f32;
  matmul.post_ops = {relu()};
  expect_result(matmul, {.src = src.data(), .weights = weights.data()}, ElementsAre(600, 0, IsNan()));
}

TEST(Matmul, ALongDotOfOnesDoesNotStall) {
  constexpr int64_t k = 1 << 25;
  const float one = 1;
  Matmul matmul = product(1, k, 1, Layout::strided({0, 0}));
  matmul.src.layout = Layout::strided({0, 0});
  expect_result(matmul, {.src = &one, .weights = &one}, ElementsAre(33554432), {.filter = is_fast});
}

TEST(Matmul, OnePlanAndOnePackingServeEveryM) {
  for (const auto& [k, n] : {std::pair<int64_t, int64_t>{70, 83}, {600, 130}, {40, 3}}) {
    const Floats src = whole_numbers(300 * k);
    const Floats weights = whole_numbers(k * n, 2);
    const Floats all_rows = plain_product(src.data(), weights.data(), 300, k, n);
    const Plan plan = make_plan(product(run_time, k, n, Layout::any()), Device::cpu(), {.threads = 3});
    const Floats packed = packed_for(plan, weights);
    const int64_t misses = cache_statistics().misses;
    for (const int64_t m : {0, 1, 2, 3, 4, 5, 6, 7, 8, 11, 12, 13, 31, 64, 300}) {
      Floats dst(all_rows.size(), 77);
      plan.run({.src = src.data(), .weights = packed.data(), .dst = dst.data(), .src_dims = Dims{m, k}});
      Floats expected(all_rows.begin(), all_rows.begin() + m * n);
      expected.resize(dst.size(), 77);
      EXPECT_EQ(dst, expected) << m << "x" << k << "x" << n;
    }
    EXPECT_EQ(cache_statistics().misses, misses);
  }
}

TEST(Matmul, ThePackedLayoutDependsOnNeitherMNorTheThreads) {
  for (const int64_t n : {1, 5, 20, 1000}) {
    const auto weights = [&](int64_t m, int threads) {
      return make_plan(product(m, 300, n, Layout::any()), Device::cpu(), {.threads = threads}).tensor(Role::weights);
    };
    const Tensor packed = weights(run_time, 1);
    EXPECT_FALSE(packed.layout.is_any());
    for (const int64_t m : {0, 1, 7, 4096}) EXPECT_EQ(weights(m, 5), packed) << m << ", " << n;
  }
}

TEST(Matmul, ARunTimeBatchMayTurnOutToBeBroadcast) {
  const Floats src = whole_numbers(3 * 10);
  const Floats weights = whole_numbers(3 * 20, 2);
  const Matmul matmul{
      .src = {f32, {run_time, 2, 5}}, .weights = {f32, {run_time, 5, 4}}, .dst = {f32, {run_time, 2, 4}}};
  for (const Plan& plan : all_plans(matmul)) {
    for (const auto& [left, right] : {std::pair(3, 3), {1, 3}, {3, 1}}) {
      Floats dst(3 * 8);
      plan.run({.src = src.data(),
                .weights = weights.data(),
                .dst = dst.data(),
                .src_dims = Dims{left, 2, 5},
                .weights_dims = Dims{right, 5, 4}});
      for (int batch = 0; batch < 3; ++batch) {
        EXPECT_EQ(Floats(dst.begin() + batch * 8, dst.begin() + batch * 8 + 8),
                  plain_product(&src[batch % left * 10], &weights[batch % right * 20], 2, 5, 4))
            << plan.name();
      }
    }
  }
}

TEST(Matmul, DeterministicProductsHaveTheSameBitsForAnyThreadCount) {
  const Floats src = noise(1 << 20);
  const Floats weights = noise(1 << 20, 2);
  for (const Matmul& matmul : {product(130, 1100, 150), product(1, 1000, 1001), product(1000, 1001, 1),
                               product(3, 100000, 2), product(7, 900, 1000, Layout::tag("ba"))}) {
    const auto sums = [&](int threads) {
      const Plan plan = make_plan(matmul, Device::cpu(), {.threads = threads, .deterministic = true});
      return result_of(plan, {.src = src.data(), .weights = weights.data()});
    };
    const Floats serial = sums(1);
    for (const int threads : {2, 3, 7, 16}) EXPECT_EQ(sums(threads), serial) << to_string(matmul.src.dims);
  }
}

TEST(Matmul, BadDescriptionsAreRejectedWithTheirCause) {
  const auto planning = [](const Dims& src, const Dims& weights, const Dims& dst, const Dims& bias = {}) {
    Matmul matmul{.src = {f32, src}, .weights = {f32, weights}, .dst = {f32, dst}};
    if (!bias.empty()) matmul.bias = {f32, bias};
    return [=] { make_plan(matmul, Device::cpu()); };
  };
  EXPECT_THAT(
      planning({32, 64}, {48, 16}, {32, 16}),
      is_rejected_with("matmul: src is 32x64 but weights is 48x16; src's last dimension must equal weights' first"));
  EXPECT_THAT(planning({4}, {4}, {1}), is_rejected_with("the same rank, of 2 or more"));
  EXPECT_THAT(planning({2, 3, 4}, {5, 4, 6}, {5, 3, 6}), is_rejected_with("batch dimension 0"));
  EXPECT_THAT(planning({3, 4}, {4, 6}, {3, 5}), is_rejected_with("dst is 3x5, but the product of 3x4 and 4x6 is 3x6"));
  EXPECT_THAT(planning({run_time, 4}, {4, 6}, {3, 6}), is_rejected_with("is ?x6"));
  EXPECT_THAT(planning({3, 4}, {4, 6}, {3, 6}, {6}), is_rejected_with("bias is 6 but dst is 3x6"));
  EXPECT_THAT(planning({-3, 4}, {4, 6}, {-3, 6}), is_rejected_with("each dimension must be 0 or more"));
}

}  // namespace
}  // namespace kiln
