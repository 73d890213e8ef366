// Products of every narrow format, through each CPU target's own schedules and instructions. A target that this host
// lacks is interpreted. The numbers are chosen so that every result is exact.
#include <fmt/core.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "codegen/compile.hpp"
#include "ops/matmul/problem.hpp"
#include "runtime/host.hpp"
#include "support/random.hpp"
#include "support/targets.hpp"

namespace kiln::ops::matmul {
namespace {

/// A number of two significant bits, in a float format.
uint32_t float_bits(DataType type, double value) {
  if (type == f32) return std::bit_cast<uint32_t>(static_cast<float>(value));
  const int fraction = type == f16 ? 10 : type == bf16 ? 7 : type == f8_e4m3 ? 3 : type == f8_e5m2 ? 2 : 1;
  const int bias = (1 << (size_in_bits(type) - fraction - 2)) - 1;
  const int exponent = std::ilogb(value);
  const auto field = static_cast<uint32_t>(std::ldexp(std::abs(value), fraction - exponent)) - (1U << fraction);
  return (value < 0 ? 1U << (size_in_bits(type) - 1) : 0) | (exponent + bias) << fraction | field;
}

/// A matrix, both as numbers and as its tensor stores it.
struct Matrix {
  enum class Holds : uint8_t { elements, scales, zero_points };

  Matrix(const Tensor& tensor, Holds holds, Random& random) : dims(tensor.dims), bytes(tensor.bytes() + 1) {
    const int bits = size_in_bits(tensor.type);
    const int range = holds == Holds::zero_points ? 4 : 1 << std::min(bits, 8);
    for (int64_t at = 0; at < tensor.elements(); ++at) {
      const int draw = random.between(0, 767);
      const bool is_shifted = holds == Holds::elements && is_signed(tensor.type);
      values.push_back(holds == Holds::scales    ? 1 << draw % 3
                       : is_integer(tensor.type) ? draw % range - (is_shifted ? range / 2 : 0)
                                                 : std::array{1.0, -1.5, 2.0, -3.0, 3.0, -1.0}[draw % 6]);
      const uint32_t field =
          is_integer(tensor.type) ? static_cast<int>(values.back()) : float_bits(tensor.type, values.back());
      const int64_t first = tensor.offset(std::array{at / dims[1], at % dims[1]}) * bits;
      for (int bit = 0; bit < bits; ++bit) bytes[(first + bit) / 8] |= ((field >> bit) & 1) << ((first + bit) % 8);
    }
  }

  Dims dims;
  std::vector<double> values;
  std::vector<uint8_t> bytes;
};

class Factor {
 public:
  Factor(const Tensor& tensor, const std::optional<Coefficients>& scales,
         const std::optional<Coefficients>& zero_points, Random& random)
      : elements_(tensor, Matrix::Holds::elements, random) {
    if (scales) scales_.emplace(scales->tensor, Matrix::Holds::scales, random);
    if (zero_points) zero_points_.emplace(zero_points->tensor, Matrix::Holds::zero_points, random);
  }

  double at(int64_t row, int64_t column) const {
    const auto of = [&](const Matrix& matrix) {
      return matrix.values[row * matrix.dims[0] / elements_.dims[0] * matrix.dims[1] +
                           column * matrix.dims[1] / elements_.dims[1]];
    };
    return (of(elements_) - (zero_points_ ? of(*zero_points_) : 0)) * (scales_ ? of(*scales_) : 1);
  }
  const void* elements() const { return elements_.bytes.data(); }
  const void* scales() const { return scales_ ? scales_->bytes.data() : nullptr; }
  const void* zero_points() const { return zero_points_ ? zero_points_->bytes.data() : nullptr; }

 private:
  Matrix elements_;
  std::optional<Matrix> scales_, zero_points_;
};

Matmul random_product(Random& random) {
  const DataType src = random.pick({f32, bf16, bf16, bf16, f16, f8_e4m3, u8, u8, s8, s8, s4, s16});
  const DataType weights = random.one_in(3) ? src
                           : is_integer(src)
                               ? random.pick({s8, s8, u8, s4, u4, s2, u2})
                               : random.pick({bf16, f16, f8_e5m2, f8_e4m3, f4_e2m1, s8, u8, s4, s4, u4, s2, u2});
  const int64_t group = random.pick({0, 0, 0, 0, 2, 16, 32, 64});
  const int64_t m = random.pick({1, 1, 2, 3, 7, 16, 19, 32, 45, 70});
  const int64_t n = random.pick({1, 5, 16, 32, 41, 64, 150});
  const int64_t k = group > 0     ? group * random.pick({1, 2, 3})
                    : m * n > 700 ? random.pick({3, 64, 70, 200})
                                  : random.pick({1, 7, 32, 67, 128, 600});
  const auto layout = [&](std::initializer_list<const char*> tags) {
    const std::string_view tag = random.pick(tags);
    return tag == "any" ? Layout::any() : Layout::tag(tag);
  };
  const bool is_whole = is_integer(src) && is_integer(weights) && group == 0;
  Matmul matmul{.src = {src, {m, k}, layout({"ab", "ab", "ab", "ba"})},
                .weights = {weights, {k, n}, layout({"any", "any", "any", "any", "ab", "ba", "BA32b8a"})},
                .dst = {is_whole ? s32 : f32, {m, n}, layout({"ab", "ab", "ab", "ba", "aB16b"})},
                .numerics = {.math = random.pick({MathMode::strict, MathMode::strict, MathMode::bf16})}};

  const int64_t groups = group > 0 ? k / group : 1;
  const int64_t length = std::max<int64_t>(group, 1);
  Quantization& q = matmul.quantization;
  if (group > 0) q.weights_scales = {{random.pick({f32, bf16}), {groups, n}}, {length, 1}};
  // With 8 bits on both sides, one more scale would make the sums too long for f32.
  if (group > 0 && !is_integer(src) && random.one_in(4)) q.src_scales = {{f32, {m, groups}}, {1, length}};
  if (is_integer(weights) && random.one_in(2))
    q.weights_zero_points = {{random.pick({s32, u8, u4}), {groups, random.pick({n, n, int64_t{1}})}}, {length, 1}};
  if (is_integer(src) && random.one_in(2))
    q.src_zero_points = {{s32, {random.pick({m, int64_t{1}}), random.pick({groups, int64_t{1}})}}, {1, length}};
  return matmul;
}

/// One for each kernel that applies. Those that are interpreted must encode too.
std::vector<Plan> plans_for(const std::shared_ptr<const Problem>& problem, const Target& target) {
  const std::vector<Offer> offers = cpu_offers(problem, target);
  const Target& real = target_named(target.name);
  std::vector<Plan> plans;
  for (size_t which = 0; which < offers.size(); ++which) {
    if (!offers[which].why_not.empty()) continue;
    const auto state = std::make_shared<Plan::State>(problem->state);
    state->name = cpu_kernels[which];
    offers[which].add_kernels(*state);
    if (real.back_end != target.back_end) codegen::compile(state->launches[0].kernel->program(), real);
    plans.emplace_back(state);
  }
  return plans;
}

void check_product(uint32_t seed, Target target) {
  Random random(seed);
  // Tiny caches give small products the blocks, stages and prefetches of large ones.
  if (seed % 2 == 0) std::tie(target.l1_bytes, target.l2_bytes, target.l3_is_far) = std::tuple(6144, 16384, true);
  const Matmul known = random_product(random);
  const Quantization& q = known.quantization;
  const auto [m, k, n] = std::tuple(known.src.dims[0], known.src.dims[1], known.dst.dims[1]);
  Matmul matmul = known;
  const bool has_coefficients = q.weights_scales || q.weights_zero_points || q.src_zero_points;
  if (!has_coefficients && random.one_in(5)) matmul.src.dims[1] = matmul.weights.dims[0] = run_time;
  if (!has_coefficients && random.one_in(8)) matmul.src.dims[0] = matmul.dst.dims[0] = run_time;
  if (!has_coefficients && random.one_in(8)) matmul.weights.dims[1] = matmul.dst.dims[1] = run_time;

  const auto problem = std::make_shared<const Problem>(analyse(matmul, Device::cpu(), target, 2));
  const Factor src(known.src, q.src_scales, q.src_zero_points, random);
  const Factor weights({known.weights.type, known.weights.dims, problem->matmul.weights.layout}, q.weights_scales,
                       q.weights_zero_points, random);
  std::vector<int32_t> expected(known.dst.bytes() / 4);
  for (int64_t at = 0; at < m * n; ++at) {
    double sum = 0;
    for (int64_t depth = 0; depth < k; ++depth) sum += src.at(at / n, depth) * weights.at(depth, at % n);
    expected[known.dst.offset(std::array{at / n, at % n})] =
        known.dst.type == s32 ? static_cast<int32_t>(sum) : std::bit_cast<int32_t>(static_cast<float>(sum));
  }

  for (const Plan& plan : plans_for(problem, target)) {
    SCOPED_TRACE(fmt::format("seed {}, {}: {} {} {} by {} {} {} to {}; groups {}, zero points {} {}", seed, plan.name(),
                             name_of(known.src.type), to_string(matmul.src.dims), to_string(known.src.layout),
                             name_of(known.weights.type), to_string(known.weights.dims),
                             to_string(problem->matmul.weights.layout), to_string(known.dst.layout),
                             q.weights_scales ? q.weights_scales->groups[0] : 0, q.src_zero_points.has_value(),
                             q.weights_zero_points.has_value()));
    std::vector<uint8_t> scratch(plan.scratch_bytes(), 0xff);  // What is read before it is written is NaN.
    // Results that start on a cache line may be streamed.
    std::vector<int32_t> memory(expected.size() + 17, -1);
    const size_t to_line = -std::bit_cast<uintptr_t>(memory.data()) % 64 / 4;
    const std::span dst = std::span(memory).subspan(to_line + (seed % 3 == 0 ? 1 : 0), expected.size());
    plan.run({.src = src.elements(),
              .weights = weights.elements(),
              .dst = dst.data(),
              .src_scales = src.scales(),
              .weights_scales = weights.scales(),
              .src_zero_points = src.zero_points(),
              .weights_zero_points = weights.zero_points(),
              .src_dims = known.src.dims,
              .weights_dims = known.weights.dims,
              .scratch = scratch.data()});
    if (known.dst.type == f32) std::ranges::replace(dst, std::bit_cast<int32_t>(-0.0F), 0);
    ASSERT_TRUE(std::ranges::equal(dst, expected))
        << "first at " << std::ranges::mismatch(dst, expected).in1 - dst.begin();
  }
}

class CpuFormats : public testing::TestWithParam<int> {
 protected:
  CpuFormats() {
    if (std::ranges::count(host_targets(), target.name, &Target::name) == 0) target.back_end = BackEnd::interpreter;
  }

  /// Expects every f32 result of every kernel to be that.
  void expect_each(const Matmul& matmul, Arguments arguments, float expected) const {
    for (const Plan& plan :
         plans_for(std::make_shared<const Problem>(analyse(matmul, Device::cpu(), target, 1)), target)) {
      std::vector<float> dst(matmul.dst.elements());
      arguments.dst = dst.data();
      plan.run(arguments);
      EXPECT_EQ(std::ranges::count(dst, expected), std::ssize(dst))
          << plan.name() << " gives " << dst[0] << " for " << to_string(matmul.src.dims);
    }
  }

  Target target = known_targets()[GetParam()];
};

TEST_P(CpuFormats, RandomProductsAreExact) {
  const uint32_t count = full_tests() ? 1000 : 150;
  for (uint32_t seed = 0; seed < count; ++seed) check_product(1000 * GetParam() + seed, target);
}

// These draw bf16 by 4-bit weights in groups, whose copy leaves the scales for the sums.
TEST(CpuFormatsInSquares, RowsAreInterleavedAsACopyOfTheWeightsIs) {
  Target target = target_named("neon_bf16");
  target.back_end = BackEnd::interpreter;
  for (const uint32_t seed : {9288, 9761}) check_product(seed, target);
}

TEST_P(CpuFormats, StrictMathsKeepsEveryBitOfTheSource) {
  const std::vector<float> src(32UL * 64, 1 + 0x1p-16F);
  const std::vector<uint16_t> ones(64UL * 32, 0x3f80);
  expect_each({{f32, {32, 64}}, {bf16, {64, 32}}, {}, {f32, {32, 32}}}, {.src = src.data(), .weights = ones.data()},
              64 + 0x1p-10F);
}

TEST_P(CpuFormats, AnInfinityIsNeverMultipliedByPadding) {
  const std::vector<uint16_t> infinities(33UL * 67, 0x7f80);
  for (const int64_t m : {1, 33}) {
    for (const char* tag : {"ab", "ba"}) {
      expect_each({{bf16, {m, 67}}, {bf16, {67, 33}, Layout::tag(tag)}, {}, {f32, {m, 33}}},
                  {.src = infinities.data(), .weights = infinities.data()}, HUGE_VALF);
    }
  }
}

TEST_P(CpuFormats, IntegersWithScalesAlongTheDepthDoNotWrap) {
  const std::vector<float> scales(2UL * 32, 1);
  const std::vector<int16_t> halves(32UL * 128, 1 << 14);
  Matmul matmul{.src = {s16, {16, 128}},
                .weights = {s16, {128, 32}},
                .dst = {f32, {16, 32}},
                .quantization = {.weights_scales = {{{f32, {2, 32}}, {64, 1}}}}};
  expect_each(matmul, {.src = halves.data(), .weights = halves.data(), .weights_scales = scales.data()}, 0x1p35F);

  const std::vector<uint8_t> bytes(32UL * 128, 64);
  const int32_t zero_point = 64 + (1 << 22);
  matmul.src.type = u8;
  matmul.weights.type = s8;
  matmul.quantization.weights_zero_points = Coefficients{{s32}};
  expect_each(matmul,
              {.src = bytes.data(),
               .weights = bytes.data(),
               .weights_scales = scales.data(),
               .weights_zero_points = &zero_point},
              -0x1p35F);
}

INSTANTIATE_TEST_SUITE_P(Targets, CpuFormats, testing::ValuesIn(sampled_known_targets()),
                         [](const auto& info) { return std::string(known_targets()[info.param].name); });

}  // namespace
}  // namespace kiln::ops::matmul
