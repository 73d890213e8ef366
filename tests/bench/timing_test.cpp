// The timer runs here against a simulated clock, so nothing depends on the machine's speed.

#include "run/timing.hpp"

#include "harness.hpp"

namespace kiln::bench {
namespace {

class Turns : public testing::Test {
 protected:
  /// Calls that take `ms` each, times the machine's slowness at that moment.
  Calls rival(char name, double ms) {
    return [this, name, ms](size_t first_set, int64_t count) {
      order += name;
      first_sets.push_back(first_set);
      for (int64_t i = 0; i < count; ++i) time += ms * slowness(time);
    };
  }

  std::vector<Timing> contest(const std::vector<Calls>& rivals, TimingPolicy policy) {
    constexpr double clock_cost_ms = 30e-6;
    policy.clock = [this] { return time += clock_cost_ms; };
    return time_in_turns(rivals, policy);
  }

  double time = 0;
  std::function<double(double)> slowness = [](double) { return 1; };
  std::string order;
  std::vector<size_t> first_sets;
};

TEST_F(Turns, TheClocksCostDoesNotShowInShortCalls) {
  EXPECT_NEAR(contest({rival('k', 20e-6)}, {.budget_ms = 10})[0].median, 20e-6, 0.1e-6);
}

TEST_F(Turns, EachSetIsRestoredBeforeItIsUsedAgainAndThatIsNotTimed) {
  std::vector<bool> is_used(3);
  const auto mark = [&](bool used, double ms) {
    return [&, used, ms](size_t first_set, int64_t count) {
      for (size_t set = first_set; set < first_set + count; ++set) {
        EXPECT_NE(is_used[set % 3], used);
        is_used[set % 3] = used;
        time += ms;
      }
    };
  };
  EXPECT_NEAR(contest({mark(true, 1e-3)}, {.budget_ms = 1, .sets = 3, .restore = mark(false, 0.01)})[0].median, 1e-3,
              1e-4);
}

TEST_F(Turns, ADevicesTimerGivesTheTimesWhileTheClockKeepsTheBudget) {
  const auto half = [this](const std::function<void()>& batch) {
    const double start = time;
    batch();
    return (time - start) / 2;
  };
  EXPECT_NEAR(contest({rival('k', 1)}, {.budget_ms = 100, .timer = half})[0].median, 0.5, 1e-6);
  EXPECT_LT(time, 110);
}

TEST_F(Turns, CallsThatTakeNoneOfADevicesTimeStillEnd) {
  const auto idle = [](const std::function<void()>& batch) {
    batch();
    return 0.0;
  };
  EXPECT_EQ(contest({rival('k', 0.01)}, {.budget_ms = 10, .timer = idle, .most_batch_calls = 16})[0].median, 0);
}

TEST_F(Turns, DriftFallsOnBothRivals) {
  slowness = [](double now) { return 1 + now / 1000; };
  const std::vector<Timing> timings = contest({rival('k', 1), rival('p', 2)}, {.budget_ms = 1000});
  EXPECT_NEAR(timings[1].median / timings[0].median, 2, 0.03);
  EXPECT_GE(timings[0].rounds.size(), 20);
  EXPECT_LT(time, 1100);
}

TEST_F(Turns, NeitherRivalPaysForTheOthersCacheState) {
  const auto cold_after_other = [this](char name) -> Calls {
    return [this, name](size_t, int64_t) {
      time += order.ends_with(name) ? 5 : 15;
      order += name;
    };
  };
  for (const Timing& timing : contest({cold_after_other('k'), cold_after_other('p')}, {.budget_ms = 200})) {
    EXPECT_NEAR(timing.slowest, 5, 1e-3);
  }
}

TEST_F(Turns, AVerySlowPeerRunsOnce) {
  const std::vector<Timing> timings = contest({rival('k', 1), rival('p', 20000)}, {.budget_ms = 100});
  EXPECT_EQ(std::ranges::count(order, 'p'), 1);
  EXPECT_NEAR(timings[1].median, 20000, 1);
  EXPECT_GE(timings[0].rounds.size(), 5);
}

TEST_F(Turns, SlowEqualsBothGetFiveRuns) {
  for (const Timing& timing : contest({rival('k', 200), rival('p', 300)}, {.budget_ms = 10})) {
    EXPECT_EQ(timing.rounds.size(), 5);
  }
}

TEST_F(Turns, AFixedCountIsExactAndRivalsShareTheRotation) {
  contest({rival('k', 1), rival('p', 1)}, {.fixed_calls = 3, .warm_up = false, .sets = 4});
  EXPECT_EQ(order, "kpkpkp");
  EXPECT_THAT(first_sets, ElementsAre(0, 1, 2, 3, 0, 1));
}

}  // namespace
}  // namespace kiln::bench
