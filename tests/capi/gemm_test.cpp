#include <gmock/gmock.h>

#include <cmath>

#include "kiln/kiln.h"
#include "support/plans.hpp"

namespace kiln {
namespace {

constexpr int64_t gemm_m = 5, gemm_n = 19, gemm_k = 23, gemm_pitch = 29;

template <class T>
std::vector<T> varied(int step, int least, int span) {
  std::vector<T> numbers(gemm_pitch * gemm_pitch);
  for (int i = 0; i < std::ssize(numbers); ++i) numbers[i] = static_cast<T>(least + i * step % span);
  return numbers;
}

/// `c`, in which `finish(sum, old, column)` has replaced each element of the result.
template <class A, class B, class C, class Finish>
std::vector<C> by_definition(std::string_view transposes, const std::vector<A>& a, int a_zero, const std::vector<B>& b,
                             int b_zero, std::vector<C> c, const Finish& finish) {
  const auto at = [](char transpose, int64_t row, int64_t column) {
    return transpose == 'N' ? row * gemm_pitch + column : column * gemm_pitch + row;
  };
  for (int64_t i = 0; i < gemm_m * gemm_n; ++i) {
    const int64_t row = i / gemm_n, column = i % gemm_n;
    C sum = 0;
    for (int64_t k = 0; k < gemm_k; ++k)
      sum += (a[at(transposes[0], row, k)] - a_zero) * (b[at(transposes[1], k, column)] - b_zero);
    c[at('N', row, column)] = finish(sum, c[at('N', row, column)], column);
  }
  return c;
}

TEST(Gemm, FloatsFollowTheDefinition) {
  const auto a = varied<float>(7, -5, 11), b = varied<float>(5, -6, 13), old = varied<float>(3, 0, 17);
  for (const std::string_view t : {"NN", "NT", "TN", "TT"}) {
    for (const std::array<float, 2> factors : {std::array{1.0F, 0.0F}, {2, -0.5}, {3, -0.5}}) {
      std::vector<float> c = old;
      ASSERT_EQ(kiln_sgemm(t[0], t[1], gemm_m, gemm_n, gemm_k, factors[0], a.data(), gemm_pitch, b.data(), gemm_pitch,
                           factors[1], c.data(), gemm_pitch),
                KILN_OK)
          << kiln_last_error();
      EXPECT_TRUE(c ==
                  by_definition(t, a, 0, b, 0, old,
                                [&](float sum, float was, int64_t) { return factors[0] * sum + factors[1] * was; }))
          << t << factors[0];
    }
  }
}

TEST(Gemm, AFactorOfZeroLeavesItsMatricesUnread) {
  const float three = 3;
  float c = NAN;
  ASSERT_EQ(kiln_sgemm('n', 't', 1, 1, 1, 1, &three, 1, &three, 1, 0, &c, 1), KILN_OK) << kiln_last_error();
  ASSERT_EQ(kiln_sgemm('N', 'N', 1, 1, 1, 0, nullptr, 1, nullptr, 1, 2, &c, 1), KILN_OK) << kiln_last_error();
  EXPECT_EQ(c, 18);
}

TEST(Gemm, BytesAreExactBeyondTheRangeOfFloats) {
  const auto a = varied<uint8_t>(37, 0, 256);
  const auto b = varied<int8_t>(91, -128, 256);
  const auto bias = varied<int32_t>(1, 1 << 30, 99), old = varied<int32_t>(1, 0, 9);
  std::vector<int32_t> c = old;
  ASSERT_EQ(kiln_gemm_u8s8s32('N', 'T', gemm_m, gemm_n, gemm_k, a.data(), gemm_pitch, 200, b.data(), gemm_pitch, -7,
                              bias.data(), c.data(), gemm_pitch),
            KILN_OK)
      << kiln_last_error();
  EXPECT_TRUE(c == by_definition("NT", a, 200, b, -7, old,
                                 [&](int32_t sum, int32_t, int64_t column) { return sum + bias[column]; }));
  ASSERT_EQ(kiln_gemm_s8s8s32('T', 'N', gemm_m, gemm_n, gemm_k, b.data(), gemm_pitch, -3, b.data(), gemm_pitch, 0,
                              nullptr, c.data(), gemm_pitch),
            KILN_OK)
      << kiln_last_error();
  EXPECT_TRUE(c == by_definition("TN", b, -3, b, 0, old, [](int32_t sum, int32_t, int64_t) { return sum; }));
}

TEST(Gemm, EachCallHasTheThreadsThatTheExecutorHasThen) {
  constexpr int64_t size = 192;
  const Floats a(size * size);
  Floats c(size * size);
  for (const int threads : {2, 4, 3, 2}) {
    RecordedParts parts(threads);
    ASSERT_EQ(kiln_sgemm('N', 'N', size, size, size, 1, a.data(), size, a.data(), size, 0, c.data(), size), KILN_OK);
    EXPECT_THAT(parts.take(), testing::Contains(threads));
  }
}

TEST(Gemm, ABadCallIsNamedAndWritesNothing) {
  const std::array<float, 4> ones{1, 1, 1, 1};
  std::array<float, 4> c{};
  const auto complaint = [&](char transpose, int64_t m, const float* a, int64_t lda) -> std::string {
    return kiln_sgemm(transpose, 'N', m, 2, 2, 1, a, lda, ones.data(), 2, 0, c.data(), 2) == KILN_INVALID_ARGUMENT
               ? kiln_last_error()
               : "";
  };
  EXPECT_THAT(complaint('X', 2, ones.data(), 2), testing::HasSubstr("transpose_a"));
  EXPECT_THAT(complaint('N', -1, ones.data(), 2), testing::HasSubstr("none may be negative"));
  EXPECT_THAT(complaint('N', 2, ones.data(), 1), testing::HasSubstr("lda is 1"));
  EXPECT_THAT(complaint('N', 2, nullptr, 2), testing::HasSubstr("null"));
  EXPECT_THAT(c, testing::Each(0));
}

}  // namespace
}  // namespace kiln
