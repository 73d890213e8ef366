#include <thread>

#include "runtime/absent_gpu.hpp"
#include "support/child.hpp"
#include "support/errors.hpp"
#include "support/plans.hpp"

namespace kiln {
namespace {

using testing::ElementsAre;

/// One kernel for each length.
Plan sum_of(int64_t length) { return make_plan(Reduction{{f32, {length}}, {f32, {1}}}, Device::cpu()); }

/// Makes that plan, and tells whether its kernel was in the cache.
bool hits(int64_t length) {
  const CacheStatistics before = cache_statistics();
  sum_of(length);
  const CacheStatistics after = cache_statistics();
  EXPECT_EQ(after.hits + after.misses, before.hits + before.misses + 1);
  return after.hits > before.hits;
}

class Cache : public testing::Test {
 protected:
  Cache() { clear_cache(); }
  ~Cache() override { set_cache_budget(budget_); }

  const Floats ones = Floats(100, 1);

 private:
  int64_t budget_ = cache_statistics().budget_bytes;
};

TEST_F(Cache, ASecondPlanSharesTheFirstOnesKernel) {
  EXPECT_FALSE(hits(10));
  EXPECT_TRUE(hits(10));
  EXPECT_FALSE(hits(11));
  EXPECT_EQ(cache_statistics().kernels, 2);
}

TEST_F(Cache, ProblemsThatDifferOnlyInRankShareAKernel) {
  make_plan(Reorder{{f32, {6, 35}}, {bf16, {6, 35}}}, Device::cpu());
  make_plan(Reorder{{f32, {2, 3, 1, 35}}, {bf16, {2, 3, 1, 35}}}, Device::cpu());
  EXPECT_EQ(cache_statistics().kernels, 1);
}

TEST_F(Cache, ProblemsThatDifferOnlyInAConstantDoNot) {
  const float src = -8;
  for (const float slope : {0.5F, 0.25F}) {
    expect_result(Reorder{.src = {f32, {1}}, .dst = {f32, {1}}, .post_ops = {relu(slope)}}, {.src = &src},
                  ElementsAre(src * slope));
  }
}

TEST_F(Cache, TheLeastRecentlyUsedKernelGoesFirst) {
  for (const int length : {10, 11, 12, 10}) sum_of(length);
  set_cache_budget(cache_statistics().used_bytes - 1);
  EXPECT_EQ(cache_statistics().kernels, 2);
  EXPECT_TRUE(hits(10));
  EXPECT_TRUE(hits(12));
  EXPECT_FALSE(hits(11));
}

TEST_F(Cache, StaysWithinItsBudget) {
  sum_of(100);
  const int64_t budget = 4 * cache_statistics().used_bytes;
  set_cache_budget(budget);
  for (int length = 50; length < 100; ++length) {
    sum_of(length);
    ASSERT_LE(cache_statistics().used_bytes, budget);
  }
  EXPECT_TRUE(hits(99));
  EXPECT_FALSE(hits(50));
}

TEST_F(Cache, ABudgetOfZeroTurnsItOffAndANegativeOneIsRejected) {
  set_cache_budget(0);
  EXPECT_FALSE(hits(10));
  EXPECT_FALSE(hits(10));
  EXPECT_EQ(cache_statistics().used_bytes, 0);
  EXPECT_THAT([] { set_cache_budget(-1); }, is_rejected_with("bytes is -1"));
}

TEST_F(Cache, APlanOutlivesTheEvictionOfItsKernel) {
  const Plan plan = sum_of(10);
  clear_cache();
  EXPECT_EQ(cache_statistics().kernels, 0);
  // These would take over the evicted kernel's memory.
  for (int length = 11; length < 30; ++length) sum_of(length);
  EXPECT_THAT(result_of(plan, {.src = ones.data()}), ElementsAre(10));
}

TEST_F(Cache, ThreadsMayMakeRunAndEvictPlansAtOnce) {
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (int turn = 0; turn < 200; ++turn) {
        const int length = 2 + turn % 17;
        ASSERT_THAT(result_of(sum_of(length), {.src = ones.data()}), ElementsAre(length));
        if (turn % 30 == 0) clear_cache();
      }
    });
  }
}

TEST_F(Cache, UnloadsGpuKernelsOutsideItsLockAndNeverInAChildOfFork) {
  static int unloaded = 0;
  struct Kernel final : GpuKernel {
    ~Kernel() override { unloaded += cache_statistics().kernels == 0 ? 1 : 0; }
    Blocks largest_grid() const override { return {}; }
    void launch(const int64_t* /*parameters*/, const Blocks& /*blocks*/, void* /*stream*/) const override {}
    std::string binary() const override { return ""; }
  };
  struct Driver final : AbsentGpu {
    using AbsentGpu::AbsentGpu;
    std::unique_ptr<GpuKernel> compile(const codegen::Source& /*source*/) override {
      return std::make_unique<Kernel>();
    }
  } driver(typical_gpu("opencl"));

  unloaded = 0;
  make_plan(Reduction{{f32, {10}}, {f32, {1}}}, Device(driver));
  Child child([] {
    clear_cache();
    EXPECT_EQ(unloaded, 0);
  });
  EXPECT_EQ(child.finish(), "");
  clear_cache();
  EXPECT_GT(unloaded, 0);
}

}  // namespace
}  // namespace kiln
