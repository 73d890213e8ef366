// Processes that may not map executable memory, from their start or from later on.
#include <cstdlib>

#include "jobs.hpp"
#include "support/errors.hpp"
#include "support/seccomp.hpp"

namespace kiln {
namespace {

// From Linux 6.3's prctl.h.
constexpr int set_mdwe = 65, get_mdwe = 66, refuse_exec_gain = 1;

class Sandbox : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (GetParam() == "mdwe" && prctl(get_mdwe, 0L, 0L, 0L, 0L) < 0) GTEST_SKIP() << "this kernel has no PR_SET_MDWE";
  }

  static void begin_policy() {
    if (GetParam() == "seccomp") return refuse(SYS_mprotect, PROT_EXEC, EPERM);
    ASSERT_EQ(prctl(set_mdwe, long{refuse_exec_gain}, 0L, 0L, 0L), 0);
  }

  static void expect_one_warning_from(const std::function<void()>& body) {
    expect_in_a_new_process(
        [&] {
          unsetenv("KILN_MAX_ISA");
          body();
        },
        testing::AllOf(is_one_warning("may not map executable memory"), testing::HasSubstr("simple:any")));
  }
};

INSTANTIATE_TEST_SUITE_P(Policies, Sandbox, testing::Values("seccomp", "mdwe"),
                         [](const auto& policy) { return policy.param; });

TEST_P(Sandbox, FromTheStartLeavesTheInterpreter) {
  expect_one_warning_from([] {
    begin_policy();
    for (const int length : {10, 11}) EXPECT_EQ(checked_sum(length).name(), "simple:any");
    expect_right_sgemm(3, 4, 5);
    expect_doubling(doubling_kernel(Device::cpu()), 2);
    EXPECT_EQ(Device::cpu().isa(), "none");
    EXPECT_THAT(
        implementations(Reduction{{f32, {3}}, {f32, {1}}}, Device::cpu()),
        testing::Contains(testing::Property(&Candidate::why_not, "this process may not map executable memory")));
  });
}

TEST_P(Sandbox, ThatBeginsLaterKeepsOldKernelsAndInterpretsNewOnes) {
  expect_one_warning_from([] {
    const Device device = Device::cpu();
    const std::vector<Job> jobs = varied_jobs();
    std::vector<Plan> old_plans;
    for (const Job& job : jobs) old_plans.push_back(job.make(device));
    clear_cache();
    checked_sum(10);

    begin_policy();
    for (size_t which = 0; which < jobs.size(); ++which) {
      const Job& job = jobs[which];
      const Plan plan = job.make(device);
      EXPECT_EQ(plan.name(), "simple:any") << job.name;
      EXPECT_TRUE(job.run(plan) == job.run(old_plans[which])) << job.name;
    }
    const Plan fresh = checked_sum(11);
    EXPECT_EQ(fresh.name(), "simple:any");
    EXPECT_EQ(fresh.listing(Listing::assembly), fresh.listing(Listing::ir));
    EXPECT_THAT(checked_sum(10).name(), testing::StartsWith("jit:")) << "its kernel is in the cache";
    expect_right_sgemm(3, 4, 5);
    expect_doubling(doubling_kernel(device), 2);
  });
}

TEST_P(Sandbox, ThatBeginsLaterChangesNoPackedLayoutAndPassesNoFilter) {
  expect_one_warning_from([] {
    const auto packed_weights = [](int64_t rows) {
      const Matmul matmul{
          .src = {f32, {rows, 64}}, .weights = {f32, {64, 96}, Layout::any()}, .dst = {f32, {rows, 96}}};
      return make_plan(matmul, Device::cpu()).tensor(Role::weights);
    };
    const Tensor before = packed_weights(5);
    begin_policy();
    for (const int rows : {6, 7}) EXPECT_EQ(packed_weights(rows), before);
    const PlanOptions only_generated{.filter = [](std::string_view name) { return name != "simple:any"; }};
    EXPECT_THAT([&] { checked_sum(10, Device::cpu(), only_generated); },
                fails_with(Error::Kind::no_implementation, "may not map executable memory"));
  });
}

TEST(FatalSandbox, IsNeverProvokedIfTheInstructionSetIsCappedAtNone) {
  expect_in_a_new_process([] {
    intercept(SYS_mprotect, PROT_EXEC, SECCOMP_RET_KILL_PROCESS);
    setenv("KILN_MAX_ISA", "none", 1);
    checked_sum(10);
    expect_right_sgemm(3, 4, 5);
    expect_doubling(doubling_kernel(Device::cpu()), 2);
  });
}

}  // namespace
}  // namespace kiln
