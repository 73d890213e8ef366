#include "kiln/executor.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <omp.h>
#include <unistd.h>

#include <atomic>
#include <memory>
#include <set>
#include <thread>
#include <vector>

#include "support/child.hpp"

namespace kiln {
namespace {

using testing::Each;
using testing::ElementsAre;

std::vector<int> calls_of_each_part(int parts) {
  std::vector<int> calls(parts);
  const auto count = [](void* context, int part) { ++std::atomic_ref(static_cast<int*>(context)[part]); };
  current_executor().run(parts, count, calls.data());
  return calls;
}

bool runs_each_part_once(int parts) { return calls_of_each_part(parts) == std::vector<int>(parts, 1); }

std::vector<pid_t> thread_of_each_part(int parts) {
  std::vector<pid_t> threads(parts);
  const auto record = [](void* context, int part) { static_cast<pid_t*>(context)[part] = gettid(); };
  current_executor().run(parts, record, threads.data());
  return threads;
}

size_t threads_used(int parts) {
  const std::vector<pid_t> threads = thread_of_each_part(parts);
  return std::set(threads.begin(), threads.end()).size();
}

bool holds_in_a_child(bool (*check)()) {
  return Child([check] { EXPECT_TRUE(check()); }).finish().empty();
}

class BackwardsExecutor final : public Executor {
 public:
  int threads() const override { return 7; }
  void run(int parts, Job job, void* context) override {
    ++runs;
    for (int part = parts - 1; part >= 0; --part) job(context, part);
  }

  std::atomic<int> runs = 0;
};

class ExecutorTest : public testing::Test {
 protected:
  void SetUp() override { omp_set_num_threads(4); }
  void TearDown() override {
    set_executor(nullptr);
    omp_set_num_threads(threads_);
    omp_set_max_active_levels(levels_);
  }

 private:
  int threads_ = omp_get_max_threads();
  int levels_ = omp_get_max_active_levels();
};

TEST_F(ExecutorTest, TheDefaultFollowsOpenMpsThreadCount) {
  EXPECT_EQ(current_executor().threads(), 4);
  omp_set_num_threads(3);
  EXPECT_EQ(current_executor().threads(), 3);
}

TEST_F(ExecutorTest, RunsEachPartOnce) {
  for (const int parts : {0, 1, 2, 4, 3, 5, 10000}) EXPECT_TRUE(runs_each_part_once(parts)) << parts;
}

TEST_F(ExecutorTest, OnePartStaysOnTheCallingThread) { EXPECT_THAT(thread_of_each_part(1), ElementsAre(gettid())); }

TEST_F(ExecutorTest, EachPartKeepsItsOwnThreadAcrossSmallerRuns) {
  EXPECT_EQ(threads_used(4), 4);
  const std::vector<pid_t> threads = thread_of_each_part(4);
  EXPECT_THAT(thread_of_each_part(2), ElementsAre(gettid(), threads[1]));
  EXPECT_EQ(thread_of_each_part(4), threads);
}

TEST_F(ExecutorTest, APlanMayAskForEveryProcessorAndNoMore) {
  omp_set_num_threads(1);
  EXPECT_EQ(threads_used(omp_get_num_procs() + 3), omp_get_num_procs());
}

TEST_F(ExecutorTest, RunsEachPartWhenOpenMpGivesFewerThreadsThanAsked) {
  omp_set_max_active_levels(0);
  EXPECT_EQ(threads_used(4), 1);
  EXPECT_TRUE(runs_each_part_once(4));
}

TEST_F(ExecutorTest, StaysOnEachThreadOfTheApplicationsParallelRegion) {
  omp_set_max_active_levels(2);
#pragma omp parallel num_threads(3)
  {
    EXPECT_TRUE(runs_each_part_once(5));
    EXPECT_THAT(thread_of_each_part(5), Each(gettid()));
  }
}

TEST_F(ExecutorTest, TheApplicationsExecutorServesUntilNullRestoresTheDefault) {
  const auto own = std::make_shared<BackwardsExecutor>();
  set_executor(own);
  EXPECT_EQ(current_executor().threads(), 7);
  EXPECT_TRUE(runs_each_part_once(3));
  set_executor(nullptr);
  EXPECT_EQ(threads_used(4), 4);
  EXPECT_EQ(own->runs, 1);
}

TEST_F(ExecutorTest, AReplacedExecutorIsKeptAliveOnce) {
  const auto own = std::make_shared<BackwardsExecutor>();
  for (int turn = 0; turn < 3; ++turn) {
    set_executor(own);
    set_executor(nullptr);
  }
  EXPECT_EQ(own.use_count(), 2);
}

TEST_F(ExecutorTest, CanBeReplacedWhileOtherThreadsRun) {
  std::vector<std::jthread> threads(3);
  for (std::jthread& thread : threads) {
    thread = std::jthread([] {
      for (int turn = 0; turn < 100; ++turn) {
        set_executor(turn % 2 == 0 ? std::make_shared<BackwardsExecutor>() : nullptr);
        EXPECT_TRUE(runs_each_part_once(2));
      }
    });
  }
}

TEST_F(ExecutorTest, AChildOfForkIsSerialAfterOpenMpHasStartedThreads) {
  ASSERT_EQ(threads_used(4), 4);
  EXPECT_TRUE(holds_in_a_child([] { return current_executor().threads() == 1 && runs_each_part_once(4); }));
  EXPECT_EQ(threads_used(4), 4);
}

TEST_F(ExecutorTest, AChildOfForkDropsItsParentsExecutorAndMaySetAnother) {
  ASSERT_EQ(threads_used(4), 4);
  set_executor(std::make_shared<BackwardsExecutor>());
  EXPECT_TRUE(holds_in_a_child([] {
    const bool dropped = current_executor().threads() == 1;
    set_executor(std::make_shared<BackwardsExecutor>());
    const bool replaced = current_executor().threads() == 7;
    set_executor(nullptr);
    return dropped && replaced && threads_used(4) == 1;
  }));
  EXPECT_EQ(current_executor().threads(), 7);
}

}  // namespace
}  // namespace kiln
