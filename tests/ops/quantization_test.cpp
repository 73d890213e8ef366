// Quantised sources, computed scales, small destinations and packed weights.
#include <cmath>
#include <cstring>

#include "ops/products.hpp"
#include "runtime/plan_state.hpp"
#include "support/guarded_pages.hpp"
#include "support/paper_gpu.hpp"

namespace kiln {
namespace {

using testing::ElementsAre;
using testing::IsNan;

Floats identity(int64_t side) {
  Floats values(side * side);
  for (int64_t at = 0; at < side; ++at) values[at * side + at] = 1;
  return values;
}

/// With `identity` for weights, its results are its source.
Matmul square(int64_t m, int64_t side, DataType dst) {
  return {{f32, {m, side}}, {f32, {side, side}}, {}, {dst, {m, side}}};
}

class Quantizing : public ProductTest {
 protected:
  Arguments passing_on(const Matmul& matmul, const Floats& src) {
    const int64_t side = matmul.weights.dims[0];
    dims_ = {std::ssize(src) / side, side};
    return {.src = put({f32, dims_}, src), .weights = put(matmul.weights, identity(side)), .src_dims = dims_};
  }

  /// The destination, then the scales.
  std::pair<Floats, Floats> scaled(const Matmul& matmul, const Floats& src, const Dims& scales_dims) {
    Tensor scales = matmul.quantization.dst_scales->tensor;
    scales.dims = scales_dims;
    Arguments arguments = passing_on(matmul, src);
    arguments.computed_scales = filled(scales, 1);
    Floats dst = result(plan_for(matmul), arguments, dims_);
    return {std::move(dst), get(scales, arguments.computed_scales)};
  }

 private:
  Dims dims_;
};
KILN_TEST_PRODUCTS(Quantizing);

TEST_P(Quantizing, EachRowOfTheSourceGetsItsOwnScale) {
  Matmul matmul = square(run_time, 4, f32);
  matmul.weights.type = s8;
  matmul.quantization.quantize_src = s8;
  const Plan plan = plan_for(matmul);
  const Floats src{127, 2.5, -3.5, 0.4, 5, -254, 7, 0.9, 0, 0, 0, 0, 1, not_a_number, 2, 3};
  EXPECT_THAT(result(plan, passing_on(matmul, src), {4, 4}),
              ElementsAre(127, 2, -4, 0, 4, -254, 8, 0, 0, 0, 0, 0, IsNan(), IsNan(), IsNan(), IsNan()));
  EXPECT_THAT(result(plan, passing_on(matmul, {-63.5, 0.3, 0, 1}), {1, 4}), ElementsAre(-63.5, 0.5, 0, 1));
}

TEST_P(Quantizing, TheSourceMayBecomeFp8) {
  if (!runs_every_case()) GTEST_SKIP() << "only in the full tests";
  Matmul matmul = square(1, 3, f32);
  matmul.weights.type = f8_e4m3;
  matmul.quantization.quantize_src = f8_e4m3;
  EXPECT_THAT(result(plan_for(matmul), passing_on(matmul, {-896, 34.2, 3}), {1, 3}), ElementsAre(-896, 36, 3));
  matmul.quantization.quantize_src = f8_e5m2;
  EXPECT_THAT(result(plan_for(matmul), passing_on(matmul, {28672, 4.6, -3}), {1, 3}), ElementsAre(28672, 5, -3));
}

TEST_P(Quantizing, LongRowsInBatchesAreQuantized) {
  if (!runs_every_case()) GTEST_SKIP() << "only in the full tests";
  constexpr int64_t rows = 6, k = 2100, n = 5;
  Matmul matmul{{bf16, {2, 3, k}, Layout::tag("bac")}, {s8, {1, k, n}, Layout::any()}, {}, {f32, {2, 3, n}}};
  matmul.quantization.quantize_src = s8;
  Floats src = whole_numbers(rows * k);
  for (int64_t row = 0; row < rows; ++row) src[row * k + k - 1 - 400 * row] = -127;
  for (int64_t at = 0; at < rows * k; ++at) src[at] = std::ldexp(src[at], static_cast<int>(at / k));
  const Floats weights = whole_numbers(k * n, 2);
  const Plan plan = plan_for(matmul);
  EXPECT_EQ(result(plan, {.src = put(matmul.src, src), .weights = put(plan.tensor(Role::weights), weights)}, {2, 3, n}),
            plain_product(src.data(), weights.data(), rows, k, n));
}

TEST_P(Quantizing, MxScalesArePowersOfTwo) {
  Matmul matmul = square(run_time, 4, f4_e2m1);
  matmul.quantization = {.dst_scales = {{{e8m0, {run_time, 2}}, {1, 2}}}, .dst_scale_rule = ScaleRule::mx};
  const auto [dst, scales] = scaled(matmul, {31, -5, 0, 0, 0.75, 0.2, -8, 1, 4, 4, 100, 40}, {3, 2});
  EXPECT_THAT(scales, ElementsAre(4, 0x1p-127, 0.125, 2, 1, 16));
  EXPECT_THAT(dst, ElementsAre(6, -1, 0, 0, 6, 1.5, -4, 0.5, 4, 4, 6, 2));
}

TEST_P(Quantizing, DynamicScalesTakeAnyGroups) {
  if (!runs_every_case()) GTEST_SKIP() << "only in the full tests";
  const Floats src{254, 3, 0, 0, -10, 1, 0, 0, 1, 2, -508, 6, 127, -5, 10, 2};
  Matmul matmul = square(4, 4, s8);
  matmul.quantization = {.dst_scales = {{{f16, {2, 2}}, {2, 2}}}, .dst_scale_rule = ScaleRule::dynamic};
  EXPECT_THAT(scaled(matmul, src, {2, 2}),
              testing::Pair(ElementsAre(127, 2, 0, 0, -5, 0, 0, 0, 1, 2, -127, 2, 127, -5, 2, 0),
                            ElementsAre(2, 0x1p-10, 1, 4)));
  matmul.quantization.dst_scales = Coefficients{{f32}};
  EXPECT_THAT(scaled(matmul, src, {}).second, ElementsAre(4));

  matmul = {{f32, {run_time, 4}}, {f32, {4, run_time}}, {}, {s8, {run_time, run_time}}};
  const Tensor scales{f32, {2, 2}};
  matmul.quantization = {.dst_scales = {{{f32, matmul.dst.dims}, {2, 2}}}, .dst_scale_rule = ScaleRule::dynamic};
  const Dims side{4, 4};
  const Arguments arguments{.src = put({f32, side}, src),
                            .weights = put({f32, side}, identity(4)),
                            .computed_scales = filled(scales, 7),
                            .src_dims = side,
                            .weights_dims = side};
  result(plan_for(matmul), arguments, side);
  EXPECT_THAT(get(scales, arguments.computed_scales), ElementsAre(2, 0x1p-23, 1, 4));

  // The post-ops come first, and read the old destination, which is all 3.
  matmul = square(run_time, 2, s8);
  matmul.post_ops = {Accumulate{}};
  matmul.quantization = {.dst_scales = {{{f32, {1, 2}}}}, .dst_scale_rule = ScaleRule::dynamic};
  EXPECT_THAT(scaled(matmul, {251, 1, 7, -130}, {1, 2}),
              testing::Pair(ElementsAre(127, 4, 5, -127), ElementsAre(2, 1)));
  EXPECT_THAT(scaled(matmul, {not_a_number, 1}, {1, 2}).second, ElementsAre(IsNan(), IsNan()));
}

TEST_P(Quantizing, DestinationsMayShareBytes) {
  Matmul matmul = square(3, 3, s4);
  matmul.quantization.dst_scales = Coefficients{{f32}};
  Arguments arguments = passing_on(matmul, {1, 3, 5, -100, 100, 14, -16, 0, -3});
  arguments.dst_scales = filled({f32}, 2);
  EXPECT_THAT(result(plan_for(matmul), arguments, {3, 3}), ElementsAre(0, 2, 2, -8, 7, 7, -8, 0, -2));
  if (!runs_every_case()) return;
  matmul.dst = {u2, {3, 3}, Layout::tag("ba")};
  matmul.post_ops = {Accumulate{}};
  EXPECT_THAT(result(plan_for(matmul), arguments, {3, 3}, 1), ElementsAre(1, 2, 3, 0, 3, 3, 0, 0, 0));
}

TEST_P(Quantizing, AnEmptySumNeedsNoScales) {
  for (const int64_t k : {int64_t{0}, run_time}) {
    if (k == run_time && !runs_every_case()) continue;
    Matmul matmul{{u8, {2, k}}, {s8, {k, 2}}, Tensor{f32, {1, 2}}, {f32, {2, 2}}};
    const Tensor scales{f32, {1, 2}};
    matmul.quantization = {.weights_scales = {{scales}}, .src_zero_points = {{{s32}}}};
    const Plan plan = plan_for(matmul);
    const void* const bias = put(*matmul.bias, {4, 5});
    EXPECT_THAT(result(plan, {.bias = bias, .src_dims = Dims{2, 0}, .weights_dims = Dims{0, 2}}, {2, 2}),
                ElementsAre(4, 5, 4, 5));
    if (k == 0) continue;
    const Dims src_dims{2, 1}, weights_dims{1, 2};
    const Arguments arguments{.src = put({u8, src_dims}, {2, 3}),
                              .weights = put({s8, weights_dims}, {1, -1}),
                              .bias = bias,
                              .weights_scales = put(scales, {10, 100}),
                              .src_zero_points = filled({s32}, 1),
                              .src_dims = src_dims,
                              .weights_dims = weights_dims};
    EXPECT_THAT(result(plan, arguments, {2, 2}), ElementsAre(14, -95, 24, -195));
  }
}

/// Weights as another tool has left them: 4-bit values in 32-bit words, with a scale and a zero point for each group.
class Checkpoints : public ProductTest {
 protected:
  static constexpr int64_t k = 128, n = 24, group = 64;

  /// `nibble_of(row, column)` tells where the tool puts each value, and `stored` describes that to Kiln.
  void expect_round_trip(const Tensor& stored, const std::function<int64_t(int64_t, int64_t)>& nibble_of) {
    const Floats values = integers(k * n, 0, 15, 1);
    std::vector<std::byte> bytes(k * n / 2);
    for (int64_t at = 0; at < k * n; ++at) {
      const int64_t nibble = nibble_of(at / n, at % n);
      bytes[nibble / 2] |= static_cast<std::byte>(values[at]) << (nibble % 2 * 4);
    }
    const Tensor scales{f16, {k / group, n}}, zero_points{u4, scales.dims};
    const Plan plan = plan_for(Matmul{.src = {f16, {2, k}},
                                      .weights = {u4, {k, n}, Layout::any()},
                                      .dst = {f32, {2, n}},
                                      .quantization = {.weights_scales = {{scales, {group, 1}}},
                                                       .weights_zero_points = {{zero_points, {group, 1}}}}});
    const Tensor& packed = plan.tensor(Role::weights);
    const Tensor plain{u4, {k, n}};
    const auto reordered = [&](const Tensor& from, const Tensor& to, const void* src) {
      void* const dst = put_bytes(std::vector<std::byte>(to.bytes()));
      run(plan_for(Reorder{from, to}), {.src = src, .dst = dst});
      return dst;
    };
    // A tensor that splits an axis goes by way of a plain one of the same shape, which is also a plain matrix.
    const bool is_matrix = stored.rank() == 2;
    const void* given = put_bytes(bytes);
    if (!is_matrix) given = reordered(stored, {u4, stored.dims}, given);
    const void* const weights = reordered(is_matrix ? stored : plain, packed, given);

    const Floats factors = powers_of_two(scales.elements(), 2), zeros = integers(scales.elements(), 0, 15, 3);
    const Floats src = whole_numbers(2 * k, 4);
    Floats meant = values;
    for (int64_t at = 0; at < k * n; ++at)
      meant[at] = (values[at] - zeros[at / n / group * n + at % n]) * factors[at / n / group * n + at % n];
    const Arguments arguments{.src = put(plan.tensor(Role::src), src),
                              .weights = weights,
                              .weights_scales = put(scales, factors),
                              .weights_zero_points = put(zero_points, zeros)};
    EXPECT_EQ(result(plan, arguments, {2, n}), plain_product(src.data(), meant.data(), 2, k, n));

    const void* back = reordered(packed, is_matrix ? stored : plain, weights);
    if (!is_matrix) back = reordered({u4, stored.dims}, stored, back);
    EXPECT_EQ(get_bytes(back), bytes);
  }
};
KILN_TEST_PRODUCTS(Checkpoints);

TEST_P(Checkpoints, GptqWordsHoldEightOfAColumn) {
  expect_round_trip({u4, {k, n}, Layout::tag("Ab8a")},
                    [](int64_t row, int64_t column) { return (row / 8 * n + column) * 8 + row % 8; });
}

TEST_P(Checkpoints, AwqWordsHoldEightOfARowWithTheEvenOnesFirst) {
  if (!runs_every_case()) GTEST_SKIP() << "only in the full tests";
  constexpr std::array nibbles{0, 4, 1, 5, 2, 6, 3, 7};
  expect_round_trip({u4, {k, n / 8, 4, 2}, Layout::tag("abdc")},
                    [&](int64_t row, int64_t column) { return row * n + column / 8 * 8 + nibbles[column % 8]; });
}

TEST(PackedWeights, AreTheSameForAnyMAndForAQuantizedSource) {
  const auto packed = [](DataType src, DataType weights, int64_t m, std::optional<DataType> quantize_src = {}) {
    const Matmul matmul{
        {src, {m, 64}}, {weights, {64, 80}, Layout::any()}, {}, {f32, {m, 80}}, {}, {.quantize_src = quantize_src}};
    return make_plan(matmul, Device::cpu()).tensor(Role::weights);
  };
  for (const auto& [src, weights] : {std::pair(bf16, bf16), {u8, s8}, {f32, u4}}) {
    EXPECT_FALSE(packed(src, weights, 1).layout.is_any());
    for (const int64_t m : {int64_t{300}, run_time}) EXPECT_EQ(packed(src, weights, m), packed(src, weights, 1));
  }
  EXPECT_EQ(packed(f32, s8, 1, s8), packed(s8, s8, 1));
}

TEST(Scratch, GrowsWithTheRowsThatAreQuantized) {
  constexpr int64_t side = 64;
  Matmul matmul = square(run_time, side, f32);
  matmul.quantization.quantize_src = s8;
  const Plan plan = make_plan(matmul, Device::cpu(), {.threads = 2});
  EXPECT_THAT([&] { plan.scratch_bytes(); }, is_rejected_with("give scratch_bytes the call's arguments"));
  for (const int64_t m : {1, 2000}) {
    const Dims dims{m, side};
    const Floats src(m * side, 127), weights = identity(side);
    Arguments arguments{.src = src.data(), .weights = weights.data(), .src_dims = dims};
    const int64_t bytes = plan.scratch_bytes(arguments);
    EXPECT_GT(bytes, m * side);
    const GuardedPages scratch(bytes);
    arguments.scratch = scratch.bytes().last(bytes).data();
    Floats dst(m * side);
    arguments.dst = dst.data();
    plan.run(arguments);
    EXPECT_EQ(dst, src);
  }
}

TEST(Scratch, HoldsTheOperandsOfHoppersPipeline) {
  GpuTest::SetUpTestSuite();
  PaperGpu gpu(typical_gpu("sm_90a"));
  {
    Matmul matmul{{bf16, {run_time, 4096}}, {f8_e4m3, {4096, 4096}, Layout::any()}, {}, {f8_e4m3, {run_time, 4096}}};
    matmul.quantization = {
        .dst_scales = {{{e8m0, {run_time, 128}}, {1, 32}}}, .dst_scale_rule = ScaleRule::mx, .quantize_src = f8_e4m3};
    const Plan plan = make_plan(matmul, Device(gpu));
    plan.run({.src = PaperGpu::buffer(0),
              .weights = PaperGpu::buffer(1),
              .dst = PaperGpu::buffer(2),
              .computed_scales = PaperGpu::buffer(3),
              .src_dims = Dims{2048, 4096}});
    EXPECT_THAT(gpu.launched, ElementsAre("kiln_quantize_rows", "kiln_pipeline", "kiln_scales", "kiln_store"));
    for (const codegen::Source& source : gpu.compiled) {
      if (!source.maps.empty()) {
        EXPECT_EQ(source.maps[0].slot, slot::first_temporary);
      } else if (full_tests() && has_ptxas()) {
        EXPECT_TRUE(assembles(source.text, "sm_90a")) << source.entry;
      }
    }
  }
  clear_cache();
}

TEST(Quantization, ErrorsTellWhatWouldWork) {
  const auto planning = [](DataType type, const Quantization& quantization, Numerics numerics = {}) {
    return [=] {
      make_plan(Matmul{{type, {4, 96}}, {s8, {96, 8}}, {}, {f32, {4, 8}}, {}, quantization, numerics}, Device::cpu());
    };
  };
  EXPECT_THAT(
      planning(f32, {.weights_scales = {{{f32, {1, 8}}, {64, 1}}}}),
      is_rejected_with("matmul: weights is 96x8, but weights_scales has groups of 64x1; 64 does not divide 96"));
  EXPECT_THAT(planning(f32, {.weights_scales = {{{f32, {8, 3}}, {32, 1}}}}),
              is_rejected_with("matmul: weights_scales is 8x3, but weights is 96x8 in groups of 32x1; it must be 3x8"));
  EXPECT_THAT(planning(f32, {.dst_scale_rule = ScaleRule::mx}), is_rejected_with("there are no dst_scales"));
  EXPECT_THAT(planning(f32, {.dst_scales = {{{s8}}}, .dst_scale_rule = ScaleRule::dynamic}),
              is_rejected_with("must be of a float type"));
  EXPECT_THAT(planning(u8, {.quantize_src = s8}), is_rejected_with("it needs a float source"));
  EXPECT_THAT(planning(f32, {.quantize_src = u4}), is_rejected_with("it must be s8, f8_e4m3 or f8_e5m2"));
  EXPECT_THAT(planning(f32, {.src_scales = {{{f32}}}, .quantize_src = s8}), is_rejected_with("and so is src_scales"));

  const Numerics exact{.accumulation = Accumulation::s32};
  EXPECT_THAT(planning(f32, {}, exact), is_rejected_with("s32 sums need two integer types"));
  EXPECT_THAT(planning(u8, {.weights_scales = {{{f32, {3, 8}}, {32, 1}}}}, exact),
              is_rejected_with("weights_scales is 3x8, and so varies along the sum"));
  EXPECT_NO_THROW(planning(f32, {.weights_scales = {{{f32, {1, 8}}}}, .quantize_src = s8}, exact)());
}

}  // namespace
}  // namespace kiln
