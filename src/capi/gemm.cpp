// The calls in BLAS's style. Each thread keeps the plans that it has made lately.
#include <algorithm>
#include <bit>
#include <cctype>
#include <map>

#include "capi/status.hpp"
#include "kiln/executor.hpp"
#include "kiln/matmul.hpp"

namespace kiln::capi {
namespace {

constexpr size_t most_kept_plans = 256;

struct Gemm {
  char transpose_a, transpose_b;
  int64_t m, n, k, lda, ldb, ldc;
  DataType a = f32;
  bool has_scale = false, has_a_zero = false, has_b_zero = false, has_bias = false;
  uint32_t beta_bits = 0;
  int threads = 0;  ///< The executor's count, which a plan keeps.

  auto operator<=>(const Gemm&) const = default;
};

Tensor matrix_of(char name, DataType type, char transpose, int64_t rows, int64_t columns, int64_t pitch) {
  const int letter = std::toupper(static_cast<unsigned char>(transpose));
  if (letter != 'N' && letter != 'T')
    reject("gemm: transpose_{} is '{}'; it must be 'N' or 'T'", name, std::isprint(letter) != 0 ? transpose : '?');
  const int64_t least = letter == 'T' ? rows : columns;
  if (pitch < least) reject("gemm: ld{} is {}, but the stored rows have {} elements", name, pitch, least);
  return {type, {rows, columns}, Layout::strided(letter == 'T' ? Dims{1, pitch} : Dims{pitch, 1})};
}

Matmul matmul_of(const Gemm& g) {
  if (std::min({g.m, g.n, g.k}) < 0) reject("gemm: m, n and k are {}, {} and {}; none may be negative", g.m, g.n, g.k);
  Matmul matmul{.src = matrix_of('a', g.a, g.transpose_a, g.m, g.k, g.lda),
                .weights = matrix_of('b', g.a == f32 ? f32 : s8, g.transpose_b, g.k, g.n, g.ldb),
                .dst = matrix_of('c', g.a == f32 ? f32 : s32, 'N', g.m, g.n, g.ldc)};
  if (g.has_scale) matmul.post_ops.push_back(mul({f32, {1, 1}}));
  if (const auto beta = std::bit_cast<float>(g.beta_bits); beta != 0) matmul.post_ops.emplace_back(Accumulate{beta});
  if (g.has_a_zero) matmul.quantization.src_zero_points = Coefficients{{g.a}};
  if (g.has_b_zero) matmul.quantization.weights_zero_points = Coefficients{{s8}};
  if (g.has_bias) matmul.bias = {s32, {1, g.n}};
  return matmul;
}

// It has no destructor, so a call from a later destructor, or from `atexit`, can still read it.
thread_local bool kept_plans_are_gone = false;

struct KeptPlans {
  ~KeptPlans() { kept_plans_are_gone = true; }
  std::map<Gemm, Plan> plans;
};

/// A copy, because an executor may make other calls on this thread while it waits, and those may drop the kept one.
Plan plan_for(Gemm gemm) {
  if (kept_plans_are_gone) return make_plan(matmul_of(gemm), Device::cpu());
  thread_local KeptPlans kept;
  gemm.threads = current_executor().threads();
  if (const auto found = kept.plans.find(gemm); found != kept.plans.end()) return found->second;
  if (kept.plans.size() == most_kept_plans) kept.plans.clear();
  return kept.plans.emplace(gemm, make_plan(matmul_of(gemm), Device::cpu())).first->second;
}

template <class Byte>
kiln_status multiply_bytes(Gemm gemm, const Byte* a, Byte a_zero, const int8_t* b, int8_t b_zero, const int32_t* bias,
                           int32_t* c) {
  gemm.has_a_zero = a_zero != 0;
  gemm.has_b_zero = b_zero != 0;
  gemm.has_bias = bias != nullptr;
  return guarded([&] {
    plan_for(gemm).run(
        {.src = a, .weights = b, .bias = bias, .dst = c, .src_zero_points = &a_zero, .weights_zero_points = &b_zero});
  });
}

}  // namespace
}  // namespace kiln::capi

using namespace kiln;
using namespace kiln::capi;

kiln_status kiln_sgemm(char transpose_a, char transpose_b, int64_t m, int64_t n, int64_t k, float alpha, const float* a,
                       int64_t lda, const float* b, int64_t ldb, float beta, float* c, int64_t ldc) {
  Gemm gemm{transpose_a, transpose_b, m, n, alpha == 0 ? std::min<int64_t>(k, 0) : k, lda, ldb, ldc};
  gemm.has_scale = alpha != 1 && gemm.k != 0;
  gemm.beta_bits = std::bit_cast<uint32_t>(beta);
  const void* const scale = &alpha;
  return guarded([&] {
    plan_for(gemm).run({.src = a, .weights = b, .dst = c, .post_op_inputs = {&scale, gemm.has_scale ? 1U : 0U}});
  });
}

kiln_status kiln_gemm_u8s8s32(char transpose_a, char transpose_b, int64_t m, int64_t n, int64_t k, const uint8_t* a,
                              int64_t lda, uint8_t a_zero, const int8_t* b, int64_t ldb, int8_t b_zero,
                              const int32_t* bias, int32_t* c, int64_t ldc) {
  return multiply_bytes({transpose_a, transpose_b, m, n, k, lda, ldb, ldc, u8}, a, a_zero, b, b_zero, bias, c);
}

kiln_status kiln_gemm_s8s8s32(char transpose_a, char transpose_b, int64_t m, int64_t n, int64_t k, const int8_t* a,
                              int64_t lda, int8_t a_zero, const int8_t* b, int64_t ldb, int8_t b_zero,
                              const int32_t* bias, int32_t* c, int64_t ldc) {
  return multiply_bytes({transpose_a, transpose_b, m, n, k, lda, ldb, ldc, s8}, a, a_zero, b, b_zero, bias, c);
}
