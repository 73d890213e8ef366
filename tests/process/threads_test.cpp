// `make test-tsan` runs the suite called Threads, so none of its tests may start OpenMP's threads, which
// ThreadSanitizer misreads. It sees the interpreter's accesses; a race in generated code shows as a wrong result.
#include <omp.h>

#include <atomic>
#include <cstdlib>
#include <latch>
#include <thread>

#include "jobs.hpp"

namespace kiln {
namespace {

constexpr int callers = 16;

class StdThreadExecutor final : public Executor {
 public:
  int threads() const override { return 3; }
  void run(int parts, Job job, void* context) override {
    if (parts > 1) shared_runs.fetch_add(1, std::memory_order_relaxed);
    std::vector<std::jthread> others;
    for (int part = 1; part < parts; ++part) others.emplace_back(job, context, part);
    job(context, 0);
  }

  std::atomic<int> shared_runs = 0;
};

void on_each_caller(const std::function<void(int)>& work) {
  std::latch start(callers);
  std::vector<std::jthread> threads;
  for (int caller = 0; caller < callers; ++caller) {
    threads.emplace_back([&, caller] {
      start.arrive_and_wait();
      work(caller);
    });
  }
}

/// Makes, evicts and destroys plans, `job`'s among them, until it is destroyed itself.
std::jthread churn(const Job& job, const Device& device) {
  return std::jthread([&job, device](const std::stop_token& stop) {
    const int64_t budget = cache_statistics().budget_bytes;
    for (int turn = 0; turn < 3 || !stop.stop_requested(); ++turn) {
      job.make(device);
      if (turn % 3 == 0) clear_cache();
      if (turn % 3 == 1) set_cache_budget(cache_statistics().used_bytes / 2);
      checked_sum(2 + turn % 50, device);
      set_cache_budget(budget);
    }
  });
}

void expect_one_plan_serves_all_callers(const Job& job, const Device& device) {
  const Plan plan = job.make(device);
  std::vector<Floats> expected;
  for (int caller = 0; caller < callers; ++caller) expected.push_back(job.run(plan, caller));
  ASSERT_TRUE(expected[0] != expected[1]) << job.name;
  const int turns = plan.name() == "simple:any" ? 1 : 10;
  const std::jthread evicting = churn(job, device);
  on_each_caller([&](int caller) {
    for (int turn = 0; turn < turns; ++turn)
      ASSERT_TRUE(job.run(plan, caller, caller % 4 == 0) == expected[caller]) << job.name << ", " << plan.name();
    if (caller % 4 != 1) return;
    EXPECT_TRUE(job.run(job.make(device), caller) == expected[caller]) << job.name << ", made again";
  });
}

class Threads : public testing::Test {
 protected:
  Threads() { set_executor(executor); }
  ~Threads() override { set_executor(nullptr); }

  void expect_each_job_serves_all_callers(const Device& device) {
    for (const Job& job : varied_jobs()) {
      executor->shared_runs = 0;
      expect_one_plan_serves_all_callers(job, device);
      EXPECT_GT(executor->shared_runs, 0) << job.name << " is too small for threads";
    }
  }

  const std::shared_ptr<StdThreadExecutor> executor = std::make_shared<StdThreadExecutor>();
};

TEST_F(Threads, ShareAGeneratedPlanWhileOthersAreMadeAndEvicted) { expect_each_job_serves_all_callers(Device::cpu()); }

TEST_F(Threads, ShareAnInterpretedPlanWhileOthersAreMadeAndEvicted) {
  expect_each_job_serves_all_callers(Device::cpu("none"));
}

TEST_F(Threads, ShareAUsersKernel) {
  for (const Device& device : {Device::cpu(), Device::cpu("none")}) {
    const tile::Kernel kernel = doubling_kernel(device);
    on_each_caller([&](int caller) {
      expect_doubling(kernel, 2000 + caller);
      expect_doubling(doubling_kernel(device), 1 + caller);
    });
  }
  EXPECT_GT(executor->shared_runs, 0);
}

TEST_F(Threads, CallGemmAndEachKeepsItsOwnError) {
  const auto work = [](int caller) {
    EXPECT_STREQ(kiln_last_error(), "");
    ASSERT_EQ(kiln_sgemm('N', 'N', 1, 1, 100, 1, nullptr, caller, nullptr, 1, 0, nullptr, 1), KILN_INVALID_ARGUMENT);
    for (int turn = 0; turn < 2; ++turn) {
      expect_right_sgemm(48, 64, 256);
      expect_right_sgemm(1 + caller, 5, 7);
      clear_cache();
    }
    const auto number = static_cast<int8_t>(caller);
    const uint8_t three = 3;
    std::array<int32_t, 2> products{};
    kiln_gemm_u8s8s32('N', 'N', 1, 1, 1, &three, 1, 1, &number, 1, 0, nullptr, &products[0], 1);
    kiln_gemm_s8s8s32('N', 'N', 1, 1, 1, &number, 1, 0, &number, 1, 0, nullptr, &products[1], 1);
    EXPECT_THAT(products, testing::ElementsAre(2 * caller, caller * caller));
    EXPECT_THAT(kiln_last_error(), testing::HasSubstr("lda is " + std::to_string(caller) + ","));
  };
  expect_in_a_new_process([&] {
    on_each_caller(work);
    setenv("KILN_MAX_ISA", "none", 1);
    on_each_caller(work);
    EXPECT_GT(executor->shared_runs, 0);
  });
}

TEST_F(Threads, MayAllBeTheFirstToUseKiln) {
  expect_in_a_new_process([] {
    std::array<const Gpu*, callers> gpus{};
    on_each_caller([&](int caller) {
      checked_sum(10 + caller % 2);
      gpus[caller] = Device::for_target("sm_80").driver();
    });
    EXPECT_THAT(gpus, testing::Each(gpus[0]));
    EXPECT_EQ(cache_statistics().kernels, 2);
  });
}

TEST_F(Threads, MayCallGemmWhileTheyEndAndWhileTheProcessDoes) {
  struct Late {
    ~Late() { expect_right_sgemm(3, 4, 5); }
  };
  expect_in_a_new_process([] {
    std::thread([] {
      thread_local const Late last;  // Made before the first call, so destroyed after whatever that makes.
      expect_right_sgemm(3, 4, 5);
    }).join();
    // Registered before the next call, so run after the destructors of the main thread's plans.
    std::atexit([] { run_and_exit([] { expect_right_sgemm(3, 4, 5); }, 60); });
    expect_right_sgemm(3, 4, 5);
    std::exit(1);
  });
}

TEST_F(Threads, AnExecutorMayCallGemmWhileItWaits) {
  /// Makes so many plans that the thread drops the one that is running.
  struct Busy final : Executor {
    int threads() const override { return 2; }
    void run(int parts, Job job, void* context) override {
      for (int rows = 1; rows <= 300; ++rows, ++calls) expect_right_sgemm(rows, 1, 1);
      clear_cache();
      for (int part = 0; part < parts; ++part) job(context, part);
    }
    int calls = 0;
  };
  const auto busy = std::make_shared<Busy>();
  set_executor(busy);
  std::thread([] { expect_right_sgemm(48, 64, 256); }).join();
  EXPECT_GT(busy->calls, 0);
}

TEST(OpenMp, EachOfManyCallersHasATeamOfItsOwn) {
  for (const Job& job : varied_jobs()) expect_one_plan_serves_all_callers(job, Device::cpu());
}

TEST(OpenMp, TheApplicationsParallelRegionMayMakeAndRunPlans) {
  constexpr int team = 4;
  for (const Device& device : {Device::cpu(), Device::cpu("none")}) {
    for (const Job& job : varied_jobs()) {
      const Plan plan = job.make(device);
      std::array<Floats, team> expected;
      for (int member = 0; member < team; ++member) expected[member] = job.run(plan, member);
#pragma omp parallel num_threads(team)
      {
        const int member = omp_get_thread_num();
        EXPECT_TRUE(job.run(plan, member) == expected[member]) << job.name;
        // Only some call, so a barrier in Kiln that bound to this team would hang.
        if (member % 2 == 1) {
          clear_cache();
          EXPECT_TRUE(job.run(job.make(device), member) == expected[member]) << job.name;
          expect_right_sgemm(48 + member, 64, 256);
        }
      }
    }
  }
}

}  // namespace
}  // namespace kiln
