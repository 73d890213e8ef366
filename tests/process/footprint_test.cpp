// What a long-lived process holds after very many shapes, as Linux counts it.
#include <malloc.h>

#include <algorithm>
#include <cstdio>
#include <fstream>
#include <iterator>

#include "jobs.hpp"
#include "tuning_folder.hpp"

namespace kiln {
namespace {

constexpr int64_t mebibyte = 1 << 20;

int64_t resident_bytes() {
  int64_t all_pages = 0;
  int64_t resident_pages = 0;
  std::ifstream("/proc/self/statm") >> all_pages >> resident_pages;
  return resident_pages * sysconf(_SC_PAGESIZE);
}

int64_t mapping_count() {
  std::ifstream maps("/proc/self/maps");
  return std::count(std::istreambuf_iterator<char>(maps), {}, '\n');
}

class Footprint : public testing::Test {
 protected:
  void SetUp() override {
    if (is_sanitized) GTEST_SKIP() << "a sanitizer holds freed memory back";
  }

  /// `compute` makes and drops a plan for a shape. `kept_kernels` may outlive their eviction.
  static void expect_to_level_off(void (*compute)(int64_t m, int64_t n, int64_t k), int64_t kept_kernels) {
    const int shapes = full_tests() ? 100000 : 3000;
    if (!full_tests()) set_cache_budget(4 * mebibyte);
    // All differ, and each stretch of them has the same mix of sizes.
    const auto compute_shape = [&](int shape) { compute(1 + shape % 47, 1 + shape % 49, 1 + shape % 53); };
    for (int shape = shapes; shape < shapes + 100; ++shape) compute_shape(shape);  // Pages the library in.
    clear_cache();
    const int64_t bytes_before = resident_bytes();
    const int64_t mappings_before = mapping_count();

    std::vector<int64_t> growth;
    for (int shape = 1; shape <= shapes; ++shape) {
      compute_shape(shape);
      if (shape % (shapes / 10) != 0) continue;
      const CacheStatistics cache = cache_statistics();
      const int64_t mappings = mapping_count() - mappings_before;
      growth.push_back(resident_bytes() - bytes_before);
      std::printf("%6d shapes: %5ld kernels, %6ld KiB in the cache, %6ld KiB more resident, %5ld more mappings\n",
                  shape, cache.kernels, cache.used_bytes / 1024, growth.back() / 1024, mappings);
      EXPECT_LE(mappings, cache.kernels + kept_kernels + 50);
    }

    const CacheStatistics cache = cache_statistics();
    ASSERT_GT(cache.misses, 4 * cache.kernels) << "too few were evicted to show anything";
    const int64_t kept_bytes = kept_kernels * (cache.used_bytes / cache.kernels + 16384);
    EXPECT_LT(std::ranges::max(growth), cache.budget_bytes * 5 / 4 + kept_bytes + 2 * mebibyte);
    EXPECT_LT(growth.back() - *std::max_element(growth.begin(), growth.begin() + 5),
              cache.budget_bytes / 32 + mebibyte);
  }
};

TEST_F(Footprint, OfPlansLevelsOffAtTheCachesBudget) {
  expect_in_a_new_process([] {
    expect_to_level_off(
        [](int64_t m, int64_t n, int64_t k) {
          static const Floats ones(64 * 64, 1);
          const Tensor src{f32, {m, k}};
          const Tensor cube{f32, {1 + m % 2, m, n + 49 * k}};
          const Device device = Device::cpu();
          if (n % 2 == 0) {
            const Plan plan = make_plan(Matmul{.src = src, .weights = {f32, {k, n}}, .dst = {f32, {m, n}}}, device);
            ASSERT_EQ(result_of(plan, {.src = ones.data(), .weights = ones.data()}).back(), k);
          } else if (n % 4 == 1) {
            make_plan(Softmax{cube, cube}, device);
          } else {
            make_plan(Reduction{cube, {f32, {1, m, 1}}}, device);
          }
        },
        0);
  });
}

TEST_F(Footprint, OfGemmCallsLevelsOffAtTheBudgetAndTheThreadsPlans) {
  expect_in_a_new_process([] { expect_to_level_off(expect_right_sgemm, 256); });
}

TEST_F(Footprint, OfTheTuningFileIsOneCopyHoweverOftenItIsSaved) {
  expect_in_a_new_process([] {
    const TuningFolder folder;
    const Tensor line{f32, {8}};
    const Plan tuned = make_plan(Softmax{line, line}, Device::cpu(), {.tuning = Tuning{.threads = 1}});
    const auto heap_after = [&](int saves) {
      for (int save = 0; save < saves; ++save) {
        save_tuning(tuned);
        EXPECT_EQ(make_plan(Softmax{line, line}, Device::cpu()).tuning(), tuned.tuning());
      }
      return static_cast<int64_t>(mallinfo2().uordblks);
    };
    const int64_t with_none = heap_after(1);
    {
      std::ofstream file(tuning_file(), std::ios::app);
      for (int problem = 0; problem < 5000; ++problem) file << problem << " = l2=1\n";
    }
    const int64_t with_one = heap_after(1);
    EXPECT_LT(heap_after(10) - with_one, (with_one - with_none) / 2);
  });
}

}  // namespace
}  // namespace kiln
