// A child of `fork` has one thread, and every lock as the parent's other threads held it.
#include <atomic>
#include <semaphore>
#include <thread>

#include "allocations.hpp"
#include "jobs.hpp"

namespace kiln {
namespace {

void use_each_entrance() {
  expect_right_sgemm(3, 4, 5);
  checked_sum(10);
  expect_doubling(doubling_kernel(Device::cpu()), 2);
  EXPECT_FALSE(Device::for_target("sm_80").is_present());
}

TEST(Fork, AChildRunsOldPlansAndMakesNewOnesAfterOpenMpHasStarted) {
  expect_right_sgemm(48, 64, 256);
  for (const Job& job : varied_jobs()) {
    const Plan plan = job.make(Device::cpu());
    const Floats expected = job.run(plan);
    Child child([&] {
      EXPECT_TRUE(job.run(plan) == expected);
      clear_cache();
      EXPECT_TRUE(job.run(job.make(Device::cpu())) == expected);
      expect_right_sgemm(48, 64, 256);
      EXPECT_EQ(Child(use_each_entrance).finish(), "") << "in a grandchild";
    });
    EXPECT_EQ(child.finish(), "") << job.name;
  }
}

class ForkAmongThreads : public testing::Test {
 protected:
  void SetUp() override {
    if (is_sanitized) GTEST_SKIP() << "a sanitizer's own locks do not survive a fork among busy threads";
  }
};

TEST_F(ForkAmongThreads, ThatMakePlansAndCallGemm) {
  const auto repeat = [](void (*work)(int turn)) {
    return std::jthread([work](const std::stop_token& stop) {
      for (int turn = 0; !stop.stop_requested(); ++turn) work(turn % 500);
    });
  };
  const std::array threads{repeat([](int turn) { checked_sum(2 + turn); }),
                           repeat([](int turn) { expect_right_sgemm(48, 1 + turn, 256); }),
                           repeat([](int /*turn*/) { clear_cache(); })};  // Nearly always holds the cache's lock.
  for (int turn = 0; turn < (full_tests() ? 1000 : 40); ++turn) ASSERT_EQ(Child(use_each_entrance).finish(), "");
}

// Whatever is set up on first use allocates, so stopping a thread at its allocations catches it in the middle.
TEST_F(ForkAmongThreads, OneOfWhichIsTheFirstToUseKiln) {
  expect_in_a_new_process([] {
    std::counting_semaphore<> has_stopped(0), is_forking(0), has_forked(0);
    std::atomic<bool> is_done = false;
    bool is_fork_waiting = false;
    const auto stop_for_a_fork = [&](int64_t allocation) {
      if (!full_tests() && allocation > 200 && allocation % 101 != 0) return true;
      if (is_fork_waiting && !has_forked.try_acquire()) return true;
      has_stopped.release();
      is_forking.acquire();
      // A fork rightly waits for a lock that this thread may hold.
      is_fork_waiting = !has_forked.try_acquire_for(std::chrono::milliseconds(50));
      return true;
    };
    const std::jthread first([&] {
      watch_allocations(stop_for_a_fork, use_each_entrance);
      is_done = true;
      has_stopped.release();
    });
    int forks = 0;
    for (has_stopped.acquire(); !is_done; has_stopped.acquire()) {
      is_forking.release();
      Child child(use_each_entrance);
      has_forked.release();
      if (!HasFailure()) {
        EXPECT_EQ(child.finish(), "") << "at stop " << forks;
      }
      ++forks;
    }
    EXPECT_GT(forks, 100);
  });
}

}  // namespace
}  // namespace kiln
