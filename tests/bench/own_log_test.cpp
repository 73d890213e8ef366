// Kiln's own log replays, and what is tuned from it serves the application that wrote it.

#include <fstream>
#include <set>
#include <sstream>

#include "../support/random.hpp"
#include "harness.hpp"
#include "random_problem.hpp"
#include "replay/log.hpp"
#include "run/tuner.hpp"
#include "text.hpp"

namespace kiln::bench {
namespace {

std::string own_log_of(const std::string& command) {
  setenv("KILN_VERBOSE", "1", 1);
  testing::internal::CaptureStderr();
  const Transcript transcript = run_bench("--mode=R " + command);
  unsetenv("KILN_VERBOSE");
  return testing::internal::GetCapturedStderr() + transcript.out + transcript.err;
}

/// Without the implementations, which a tuning may change.
std::set<std::string> calls_in(const std::string& log) {
  std::istringstream stream(log);
  std::set<std::string> calls;
  for (const LoggedCall& call : read_log(stream).calls) {
    std::vector<std::string> columns = split(call.columns, ',');
    columns.erase(columns.begin() + 1);
    calls.insert(join(columns, ","));
  }
  return calls;
}

TEST(OwnLog, ReplayingAnyProblemLogsThatProblemAgain) {
  const TemporaryFolder folder;
  size_t calls = 0;
  const int count = full_tests() ? 10000 : 300;
  for (int seed = 0; seed < count; ++seed) {
    const std::string command = random_problem(seed, 300);
    const std::string log = own_log_of(command);
    if (calls_in(log).empty()) continue;  // It has no elements.
    const std::string again = own_log_of("--replay=" + folder.write("log", log));
    // The drivers cannot describe every mix of these tensors, and take the nearest.
    if (command.starts_with("--rnn") || command.find("--gradients") != std::string::npos) {
      EXPECT_THAT(again, HasSubstr("with 100.0% of the log's")) << command;
    } else {
      EXPECT_THAT(calls_in(again), testing::IsSupersetOf(calls_in(log))) << command << '\n' << again;
    }
    ++calls;
  }
  EXPECT_GT(calls, count * 3 / 4);
}

TEST(Tune, WhatIsSavedFromALogIsFoundByTheProblemInIt) {
  const TemporaryFolder folder;
  const std::string problem = "--conv --stag=axb --dtag=axb --attr-post-ops=relu mb1ic8ih9oc8kh3ph1";
  const std::string file = folder.path("new/tuning.txt");
  const Transcript tuned =
      run_bench("--mode=F --tune=" + file + " --replay=" + folder.write("log", own_log_of(problem)));
  EXPECT_THAT(tuned.out,
              ContainsRegex("tuned: .* is the best of [0-9]+, at [0-9.]+ times the default's speed; saved in"));

  // Which tuning won is a matter of timing, so a known one takes its place.
  std::string text;
  std::getline(std::ifstream(file), text, '=');
  setenv("KILN_TUNING_FILE", folder.write("known.txt", text + "= l2=-1\n").c_str(), 1);
  EXPECT_THAT(run_bench("-v5 " + problem).out, HasSubstr("tuning: l2=-1\n"));
  EXPECT_THAT(run_bench("-v5 --tuning=default " + problem).out, Not(HasSubstr("tuning: ")));
  unsetenv("KILN_TUNING_FILE");
}

TEST(Tune, RunTimeDimensionsAreTunedForTheirFirstSize) {
  const TemporaryFolder folder;
  const Transcript tuned =
      run_bench("--mode=F --tune=" + folder.path("tuning") + " --eltwise --runtime-dim-mask=1 64x8 2x8 2x9");
  EXPECT_THAT(tuned.lines_with("tuned: "),
              ElementsAre(StartsWith("tuned"), StartsWith("not tuned"), StartsWith("tuned")));
}

TEST(OwnLog, ReplaysWhatBenchdnnCannotDescribe) {
  const TemporaryFolder folder;
  for (const char* command :
       {"--ip --runtime-dim-mask=1 --stag=ab --dtag=ab mb3ic4oc5", "--eltwise --ddt=bf16 3x4",
        "--bnorm --dt=f32:bf16 --flags=C --ss_dt=f16 mb2ic3", "--gnorm --flags=CH --ss_dt=bf16 g1mb2ic3iw2"}) {
    EXPECT_TRUE(run_bench(command).is_right()) << command;
    const std::string log = own_log_of(command);
    const std::string again = own_log_of("--replay=" + folder.write("log", log));
    EXPECT_THAT(calls_in(log), testing::SizeIs(1));
    EXPECT_EQ(calls_in(again), calls_in(log));
  }
}

TEST(OwnLog, ARecurrentBackwardPassKeepsTheTypeOfItsGradients) {
  const TemporaryFolder folder;
  const std::string log = own_log_of("--rnn --prop=BWD_DW --cfg=bf16 --diff-dt=f16 l1t2mb2sic4");
  EXPECT_THAT(own_log_of("--replay=" + folder.write("log", log)),
              ContainsRegex("EXECUTED.* --prop=BWD_DW --cfg=bf16 .*--diff-dt=f16 "));
}

TEST(Tune, MisuseIsNamed) {
  EXPECT_THAT(run_bench("--tune=unused --mode=C --reorder 4").err, HasSubstr("--tune needs --mode=P"));
  EXPECT_THAT(run_bench("--tuning=l2=9 --reorder 4").err, HasSubstr("l2=9; it must be from -3 to 3"));
}

TEST(Tune, ChangesThatPayAddUpAndAFlukeDoesNotCount) {
  int fluke_contests = 0;
  const auto time_of = [&](const Plan& plan) {
    const Tuning& tuning = plan.tuning();
    const bool is_fluke = tuning.threads == 4 && fluke_contests++ == 0;
    return (tuning.threads == 2 ? 0.8 : 1) * (tuning.overrating.l2 == -2 ? 0.5 : 1) * (is_fluke ? 0.1 : 1);
  };
  const Matmul layer{.src = {f32, {300, 3000}}, .weights = {f32, {3000, 500}}, .dst = {f32, {300, 500}}};
  const Champion champion =
      tune({.threads = 8,
            .make_plan =
                [&](const Tuning& tuning) {
                  return make_plan(layer, Device::for_target("avx2"), {.threads = 8, .tuning = tuning});
                },
            .time_ratio = [&](const Plan& first, const Plan& second) { return time_of(first) / time_of(second); }});
  EXPECT_EQ(to_string(champion.plan.tuning()), "threads=2+l2=-2");
  EXPECT_DOUBLE_EQ(champion.speedup, 2.5);
  EXPECT_EQ(fluke_contests, 2);
}

}  // namespace
}  // namespace kiln::bench
