#include <algorithm>
#include <bit>
#include <numeric>

#include "support/errors.hpp"
#include "support/plans.hpp"

namespace kiln {
namespace {

using testing::ElementsAre;
using testing::ElementsAreArray;

TEST(Reorder, BlocksAnAxisAndZeroesItsPadding) {
  const Floats src{1, 2, 3, 4, 5, 6};
  expect_result(Reorder{{f32, {3, 2}}, {f32, {3, 2}, Layout::tag("Ab2a")}}, {.src = src.data()},
                ElementsAre(1, 3, 2, 4, 5, 0, 6, 0));
}

TEST(Reorder, LeavesTheGapsBetweenInterleavedStridesUntouched) {
  const Tensor tensor{f32, {2, 2, 3, 2}, Layout::strided({48, 100, 8, 3})};
  Floats src(tensor.bytes() / sizeof(float));
  std::iota(src.begin(), src.end(), 1000.0F);
  Floats expected(src.size(), 77);
  for (int element = 0; element < 24; ++element) {
    const int at = element / 12 * 48 + element / 6 % 2 * 100 + element / 2 % 3 * 8 + element % 2 * 3;
    expected[at] = src[at];
  }
  expect_result(Reorder{tensor, tensor}, {.src = src.data()}, ElementsAreArray(expected));
}

TEST(Reorder, RoundsALargeIntegerOnce) {
  // 2^24 + 2^16 is halfway between two bf16 values, and f32 cannot tell its neighbours from it.
  const std::vector<int32_t> src{16842753, 16842752, -16842753, 257, lowest_s32};
  expect_result<uint16_t>(Reorder{{s32, {5}}, {bf16, {5}}}, {.src = src.data()},
                          ElementsAre(0x4b81, 0x4b80, 0xcb81, 0x4380, 0xcf00));
  const int32_t zero_point = 16842752;
  expect_result(Reorder{.src = {s32, {2}}, .dst = {f32, {2}}, .src_zero_points = Coefficients{{s32}}},
                {.src = src.data(), .src_zero_points = &zero_point}, ElementsAre(1, 0));
}

TEST(Reorder, RoundsTiesToEvenSaturatesAndTurnsNanIntoZero) {
  const Floats src{0.5, 1.5, -2.5, 300, -300, 3e9, -infinity, not_a_number};
  const auto to = [](DataType type) { return Reorder{{f32, {8}}, {type, {8}}}; };
  expect_result<int8_t>(to(s8), {.src = src.data()}, ElementsAre(0, 2, -2, 127, -128, 127, -128, 0));
  expect_result<uint8_t>(to(u8), {.src = src.data()}, ElementsAre(0, 2, 0, 255, 0, 255, 0, 0));
  expect_result<int32_t>(to(s32), {.src = src.data()}, ElementsAre(0, 2, -2, 300, -300, highest_s32, lowest_s32, 0));
}

TEST(Reorder, KeepsEveryBitWhenTheTypeStaysTheSame) {
  // A signalling NaN, a negative zero, and the least subnormal.
  const std::vector<uint32_t> wide{0x7F800001, 0x80000000, 1, 0x3F800000};
  expect_result<uint32_t>(Reorder{{f32, {2, 2}}, {f32, {2, 2}, Layout::tag("ba")}}, {.src = wide.data()},
                          ElementsAre(wide[0], wide[2], wide[1], wide[3]));
  const std::vector<uint16_t> narrow{0x7F81, 0x8000, 1, 0x7C01};
  for (const DataType type : {bf16, f16}) {
    expect_result<uint16_t>(Reorder{{type, {2, 2}}, {type, {2, 2}, Layout::tag("ba")}}, {.src = narrow.data()},
                            ElementsAre(narrow[0], narrow[2], narrow[1], narrow[3]));
  }
}

TEST(Reorder, ShiftsLargeIntegersExactly) {
  const std::vector<int32_t> src{(1 << 30) + 1, highest_s32 - 1, lowest_s32};
  const int32_t from = 4;
  const int32_t to = 7;
  const Reorder shift{.src = {s32, {3}},
                      .dst = {s32, {3}},
                      .src_zero_points = Coefficients{{s32}},
                      .dst_zero_points = Coefficients{{s32}}};
  expect_result<int32_t>(shift, {.src = src.data(), .src_zero_points = &from, .dst_zero_points = &to},
                         ElementsAre((1 << 30) + 4, highest_s32, lowest_s32 + 3));
}

TEST(Reorder, AppliesScalesZeroPointsAndPostOpsInTheDocumentedOrder) {
  const std::vector<uint8_t> src{10, 20, 30, 0};
  const Floats row_scales{1, 2};
  const Floats column_scales{4, 0.5};
  const int32_t src_zero_point = 10;
  const int32_t dst_zero_point = -3;
  const Reorder reorder{.src = {u8, {2, 2}},
                        .dst = {s8, {2, 2}},
                        .src_scales = Coefficients{{f32, {2, 1}}},
                        .dst_scales = Coefficients{{f32, {1, 2}}},
                        .src_zero_points = Coefficients{{s32}},
                        .dst_zero_points = Coefficients{{s32}},
                        .post_ops = {relu()}};
  expect_result<int8_t>(reorder,
                        {.src = src.data(),
                         .src_scales = row_scales.data(),
                         .dst_scales = column_scales.data(),
                         .src_zero_points = &src_zero_point,
                         .dst_zero_points = &dst_zero_point},
                        ElementsAre(-3, 17, 7, -3));
}

TEST(Reorder, OnePlanServesEveryRunTimeSize) {
  const Dims unknown{run_time, run_time};
  for (const Plan& plan : all_plans(Reorder{{f32, unknown}, {f32, unknown, Layout::tag("Ba8b")}})) {
    for (const Dims& dims : {Dims{0, 5}, Dims{1, 1}, Dims{3, 8}, Dims{17, 33}, Dims{70, 129}}) {
      const Floats src = noise(dims[0] * dims[1]);
      Floats expected(dims[0] * ((dims[1] + 7) / 8 * 8));
      for (int64_t at = 0; at < std::ssize(src); ++at) {
        const int64_t column = at % dims[1];
        expected[(column / 8 * dims[0] + at / dims[1]) * 8 + column % 8] = src[at];
      }
      Floats dst(expected.size(), 77);
      plan.run({.src = src.data(), .dst = dst.data(), .src_dims = dims});
      EXPECT_EQ(dst, expected) << plan.name() << ", " << to_string(dims);
    }
  }
}

TEST(Reorder, AnEmptyTensorNeedsNoBuffers) {
  for (const Dims& dims : {Dims{0, 20}, Dims{0, run_time}, Dims{run_time, 0}}) {
    const Dims given{dims[0] == 0 ? 0 : 20, dims[1] == 0 ? 0 : 20};
    const Reorder reorder{{f32, dims, Layout::strided({20, 1})}, {f32, dims, Layout::strided({1, 20})}};
    for (const Plan& plan : all_plans(reorder, {.threads = 2})) EXPECT_NO_THROW(plan.run({.src_dims = given}));
  }
}

TEST(Reorder, ADestinationMayHaveStrideZeroWhereARunTimeDimensionIsOne) {
  const Dims described{3, run_time};
  const Floats src{1, 2, 3, 4, 5, 6};
  for (const Plan& plan : all_plans(Reorder{{f32, described}, {f32, described, Layout::strided({1, 0})}})) {
    Floats dst(3);
    plan.run({.src = src.data(), .dst = dst.data(), .src_dims = Dims{3, 1}});
    EXPECT_THAT(dst, ElementsAre(1, 2, 3)) << plan.name();
    EXPECT_THAT([&] { plan.run({.src = src.data(), .dst = dst.data(), .src_dims = Dims{3, 2}}); },
                is_rejected_with("two elements at one address"));
  }
}

// A destination that is larger than the caches is written around them, but only if it starts on a line.
TEST(Reorder, AHugeDestinationMayStartAtAnyElement) {
  constexpr int64_t rows = 4096;
  constexpr int64_t columns = 4112;
  std::vector<int32_t> src(rows * columns);
  std::iota(src.begin(), src.end(), 0);
  std::vector<int32_t> memory(src.size() + 32);
  const int64_t to_line = -std::bit_cast<uint64_t>(memory.data()) % 64 / sizeof(int32_t);
  for (const bool transposes : {false, true}) {
    const Reorder reorder{{s32, {rows, columns}, Layout::tag(transposes ? "ba" : "ab")}, {s32, {rows, columns}}};
    const Plan plan = make_plan(reorder, Device::cpu());
    for (const int64_t start : {to_line, to_line + 1}) {
      std::ranges::fill(memory, -1);
      plan.run({.src = src.data(), .dst = &memory[start]});
      int64_t wrong = 0;
      for (int64_t at = 0; at < rows * columns; ++at) {
        wrong += memory[start + at] != (transposes ? at % columns * rows + at / columns : at) ? 1 : 0;
      }
      EXPECT_EQ(wrong, 0) << plan.name();
      EXPECT_EQ(std::ranges::count(memory, -1), 32) << plan.name();
    }
  }
}

TEST(Reorder, BadDescriptionsAreRejectedWithTheirCause) {
  const auto planning = [](const Reorder& reorder) { return [=] { make_plan(reorder, Device::cpu()); }; };
  const Tensor tensor{s8, {4, 6}};
  EXPECT_THAT(planning({tensor, {s8, {6, 4}}}), is_rejected_with("reorder: src is 4x6 but dst is 6x4"));
  EXPECT_THAT(planning({tensor, {s8, {4, 6}, Layout::any()}}), is_rejected_with("dst's layout is any"));
  EXPECT_THAT(planning({tensor, {s8, {4, 6}, Layout::tag("abc")}}), is_rejected_with("has 3 axes"));
  EXPECT_THAT(planning({tensor, tensor, Coefficients{{f32, {6}}}}),
              is_rejected_with("src_scales is 6, but src is 4x6; it must be 4x6"));
  EXPECT_THAT(planning({.src = tensor, .dst = tensor, .dst_zero_points = Coefficients{{f32}}}),
              is_rejected_with("dst_zero_points are f32"));
  EXPECT_THAT(planning({.src = tensor, .dst = tensor, .post_ops = {Accumulate{.type = f32}}}),
              is_rejected_with("must have the same size"));
  EXPECT_THAT(planning({.src = tensor, .dst = tensor, .post_ops = PostOps(65, add(tensor))}),
              is_rejected_with("the post-ops name 65 tensors"));
}

}  // namespace
}  // namespace kiln
