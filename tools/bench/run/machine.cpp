#include "run/machine.hpp"

#ifdef __x86_64__
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <fstream>
#include <functional>
#include <map>

#include "data/buffer.hpp"
#include "kiln/device.hpp"
#include "run/timing.hpp"
#include "text.hpp"

namespace kiln::bench {
namespace {

// Enough independent chains to cover the latency of an FMA on every port.
#ifdef __aarch64__
constexpr int chains = 24;
#else
constexpr int chains = 12;
#endif
// One stream leaves the prefetchers idle.
constexpr int streams = 8;

template <int Lanes>
struct Floats {
  using Vector [[gnu::vector_size(Lanes * sizeof(float))]] = float;
};

/// Reads `count` floats, a multiple of 1024. The result only keeps the loop alive.
template <int Lanes>
[[gnu::always_inline]] inline float read_streams(const float* data, int64_t count) {
  using Vector = typename Floats<Lanes>::Vector;
  // Whole pages apart, the streams would all fall in one cache set.
  const int64_t length = count / streams;
  const int64_t stagger = 4 * Lanes;
  Vector sums[streams] = {};
  for (int64_t i = 0; i < length; i += Lanes) {
#pragma GCC unroll 8
    for (int stream = 0; stream < streams; ++stream) {
      Vector loaded;
      std::memcpy(&loaded, data + stream * (length - stagger) + i, sizeof loaded);
      sums[stream] += loaded;
    }
  }
#pragma GCC unroll 8
  for (int stream = 1; stream < streams; ++stream) sums[0] += sums[stream];
  float total = 0;
  for (int lane = 0; lane < Lanes; ++lane) total += sums[0][lane];
  return total;
}

/// The probes' loops for one instruction set.
struct Loops {
  int lanes;
  float (*multiply_add)(int64_t steps, float factor);
  float (*read)(const float* data, int64_t count);
};

// A function's target cannot come from a template parameter, so each instruction set has its own multiply-add loop.

#ifdef __aarch64__
// Neoverse cores do as much arithmetic with NEON as with SVE.
float multiply_add_baseline(int64_t steps, float factor) {
  const float32x4_t factors = vdupq_n_f32(factor);
  float32x4_t sums[chains];
  for (int i = 0; i < chains; ++i) sums[i] = vdupq_n_f32(static_cast<float>(i));
  for (int64_t step = 0; step < steps; ++step) {
#pragma GCC unroll 24
    for (float32x4_t& sum : sums) sum = vfmaq_f32(sum, factors, factors);
  }
  for (const float32x4_t& sum : sums) factor += sum[0];
  return factor;
}
#else
float multiply_add_baseline(int64_t steps, float factor) {
  Floats<4>::Vector sums[chains] = {};
  for (int i = 0; i < chains; ++i) sums[i] += static_cast<float>(i);
  for (int64_t step = 0; step < steps; ++step) {
#pragma GCC unroll 12
    for (auto& sum : sums) sum = sum * factor + factor;
  }
  for (const auto& sum : sums) factor += sum[0] + sum[1] + sum[2] + sum[3];
  return factor;
}
#endif

float read_baseline(const float* data, int64_t count) { return read_streams<4>(data, count); }

#ifdef __x86_64__
[[gnu::target("avx2,fma")]] float multiply_add_avx2(int64_t steps, float factor) {
  const __m256 factors = _mm256_set1_ps(factor);
  __m256 sums[chains];
  for (int i = 0; i < chains; ++i) sums[i] = _mm256_set1_ps(static_cast<float>(i));
  for (int64_t step = 0; step < steps; ++step) {
#pragma GCC unroll 12
    for (__m256& sum : sums) sum = _mm256_fmadd_ps(sum, factors, factors);
  }
  for (const __m256& sum : sums) factor += sum[0];
  return factor;
}

[[gnu::target("avx512f")]] float multiply_add_avx512(int64_t steps, float factor) {
  const __m512 factors = _mm512_set1_ps(factor);
  __m512 sums[chains];
  for (int i = 0; i < chains; ++i) sums[i] = _mm512_set1_ps(static_cast<float>(i));
  for (int64_t step = 0; step < steps; ++step) {
#pragma GCC unroll 12
    for (__m512& sum : sums) sum = _mm512_fmadd_ps(sum, factors, factors);
  }
  for (const __m512& sum : sums) factor += sum[0];
  return factor;
}

[[gnu::target("avx2")]] float read_avx2(const float* data, int64_t count) { return read_streams<8>(data, count); }
[[gnu::target("avx512f")]] float read_avx512(const float* data, int64_t count) { return read_streams<16>(data, count); }
#endif

Loops best_loops() {
#ifdef __x86_64__
  const std::string_view isa = Device::cpu().isa();
  if (isa.starts_with("avx512") || isa == "amx") return {16, multiply_add_avx512, read_avx512};
  if (isa.starts_with("avx2")) return {8, multiply_add_avx2, read_avx2};
#endif
  return {4, multiply_add_baseline, read_baseline};
}

/// The least time that `threads` threads take to do `work` each, in several tries.
double best_ms(int threads, double budget_ms, const std::function<float(int thread)>& work) {
  constexpr int least_tries = 5;
  double best = HUGE_VAL;
  const double end = now_ms() + budget_ms;
  for (int tries = 0; tries < least_tries || now_ms() < end; ++tries) {
    const double start = now_ms();
#pragma omp parallel for num_threads(threads)
    for (int thread = 0; thread < threads; ++thread) {
      [[maybe_unused]] const volatile float result = work(thread);
    }
    best = std::min(best, now_ms() - start);
  }
  return best;
}

}  // namespace

int64_t physical_memory_bytes() { return sysconf(_SC_PHYS_PAGES) * page_bytes(); }

int64_t uncached_bytes() {
  // sysconf() adds up the caches of a whole socket on some chips; these files give the ones that a core can use.
  int64_t cached = 0;
  for (int index = 0;; ++index) {
    std::ifstream file(fmt::format("/sys/devices/system/cpu/cpu0/cache/index{}/size", index));
    int64_t kibibytes = 0;
    if (!(file >> kibibytes)) break;
    cached += kibibytes << 10;
  }
  return std::max<int64_t>(3 * cached, 128 << 20);
}

double probe_arithmetic(int threads, double budget_ms) {
  constexpr int64_t steps = 1 << 18;
  const Loops loops = best_loops();
  const double ms = best_ms(threads, budget_ms, [&](int /*thread*/) { return loops.multiply_add(steps, 0.5F); });
  return 2.0 * steps * chains * loops.lanes * threads / ms / 1e6;
}

double probe_bandwidth(int threads, int64_t bytes) {
  constexpr int64_t least_traffic = 16 << 20;  // Per thread and try, so that starting the threads does not count.
  constexpr double budget_ms = 40;
  const int64_t share = round_up_to_pages(bytes / threads + 1);
  const int64_t passes = least_traffic / share + 1;
  const HostBuffer buffer(share * threads);
  std::memset(buffer.data(), 0x3C, buffer.size());

  const Loops loops = best_loops();
  const double ms = best_ms(threads, budget_ms, [&](int thread) {
    const auto* data = reinterpret_cast<const float*>(buffer.data() + thread * share);
    float total = 0;
    for (int64_t pass = 0; pass < passes; ++pass) total += loops.read(data, share / int64_t{sizeof(float)});
    return total;
  });
  return static_cast<double>(buffer.size() * passes) / ms / 1e6;
}

double cache_lines_of(const Tensor& tensor) {
  constexpr double line_bits = 512;
  const Dims& strides = tensor.layout.strides();
  if (strides.empty() || tensor.bytes() == 0) return std::ceil(8 * static_cast<double>(tensor.bytes()) / line_bits);
  std::multimap<int64_t, int64_t> sizes;  // By stride.
  for (int axis = 0; axis < tensor.rank(); ++axis) sizes.emplace(strides[axis], tensor.dims[axis]);
  double run_bits = size_in_bits(tensor.type);
  double runs = 1;
  for (const auto& [stride, size] : sizes) {
    const double step_bits = static_cast<double>(stride) * size_in_bits(tensor.type);
    if (step_bits < run_bits + line_bits) {
      run_bits += step_bits * static_cast<double>(size - 1);
    } else {
      runs *= static_cast<double>(size);
    }
  }
  return runs * std::ceil(run_bits / line_bits);
}

}  // namespace kiln::bench
