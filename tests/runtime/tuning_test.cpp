#include <gmock/gmock.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <regex>
#include <thread>

#include "runtime/tuning_file.hpp"
#include "support/child.hpp"
#include "support/errors.hpp"
#include "support/plans.hpp"

namespace kiln {
namespace {

using testing::HasSubstr;

Tuning saved() { return {.threads = 2, .overrating = {.l1 = -1, .l2 = -2}}; }

class Tunings : public testing::Test {
 protected:
  void SetUp() override {
    std::filesystem::create_directories(folder_);
    use_another_file();
  }
  void TearDown() override {
    unsetenv("KILN_TUNING_FILE");
    setenv("KILN_CACHE_DIR", "", 1);
    std::filesystem::remove_all(folder_);
  }

  /// A process reads a file once, so an edit needs a new name.
  void use_another_file() { setenv("KILN_TUNING_FILE", new_path().c_str(), 1); }

  /// The same for the file in the cache's folder, which this gives but does not make.
  std::filesystem::path use_another_cache() {
    unsetenv("KILN_TUNING_FILE");
    std::filesystem::path cache = new_path();
    setenv("KILN_CACHE_DIR", cache.c_str(), 1);
    return cache;
  }

  static int mode_of(const std::filesystem::path& path) {
    return static_cast<int>(std::filesystem::status(path).permissions());
  }

  static std::string contents() {
    std::ostringstream text;
    text << std::ifstream(tuning_file()).rdbuf();
    return text.str();
  }

  void edit(const std::string& pattern, const std::string& replacement) {
    const std::string text = std::regex_replace(contents(), std::regex(pattern), replacement);
    use_another_file();
    std::ofstream(tuning_file()) << text;
  }

  static Plan plan_for(const PlanOptions& options, int64_t rows = 300) {
    return make_plan(Matmul{.src = {f32, {rows, 3000}}, .weights = {f32, {3000, 500}}, .dst = {f32, {rows, 500}}},
                     Device::cpu(), options);
  }

  /// What making two plans prints. Neither may be tuned.
  static std::string warnings() {
    testing::internal::CaptureStderr();
    for (int turn = 0; turn < 2; ++turn) EXPECT_EQ(plan_for({.threads = 4}).tuning(), Tuning());
    return testing::internal::GetCapturedStderr();
  }

 private:
  std::filesystem::path new_path() const {
    static int paths = 0;
    return folder_ / std::to_string(++paths);
  }

  std::filesystem::path folder_ = std::filesystem::temp_directory_path() / ("kiln-tunings-" + std::to_string(getpid()));
};

TEST_F(Tunings, TextGoesBothWaysAndBadNumbersAreNamed) {
  const Tuning tuning{"jit:packed:avx2", 4, {1, -2, 3, -3}};
  EXPECT_EQ(to_string(tuning), "jit:packed:avx2+threads=4+l1=1+l2=-2+l3=3+processors=-3");
  EXPECT_EQ(parse_tuning(to_string(tuning)), tuning);
  EXPECT_EQ(parse_tuning(to_string(Tuning())), Tuning());
  EXPECT_THAT([] { parse_tuning("l2=1x"); }, is_rejected_with("'l2=1x' does not end with a whole number"));
  EXPECT_THAT([] { parse_tuning("l4=1"); }, is_rejected_with("'l4=1' is no part of a tuning"));
  EXPECT_THAT([] { plan_for({.tuning = Tuning{.overrating = {.l3 = 4}}}); },
              is_rejected_with("l3=4; it must be from -3"));
  EXPECT_THAT([] { save_tuning(plan_for({})); }, is_rejected_with("not made with PlanOptions::tuning"));
}

TEST_F(Tunings, EveryImplementationsNameIsReadBack) {
  const Tensor square{f32, {4, 4}};
  for (const Candidate& own : implementations(Matmul{.src = square, .weights = square, .dst = square}, Device::cpu()))
    EXPECT_EQ(parse_tuning(to_string(Tuning{own.name(), 2})), (Tuning{own.name(), 2}));
  save_tuning(plan_for({.tuning = Tuning{"simple:any"}}));
  EXPECT_EQ(plan_for({}).name(), "simple:any");
}

TEST_F(Tunings, EachPartChangesThePlan) {
  EXPECT_NE(plan_for({.tuning = Tuning{.overrating = {.l1 = -2, .l2 = -2}}}).listing(Listing::ir),
            plan_for({}).listing(Listing::ir));
  EXPECT_EQ(plan_for({.tuning = Tuning{"simple:any"}}).name(), "simple:any");
  EXPECT_THAT([] { plan_for({.tuning = Tuning{"jit:absent:avx2"}}); }, is_rejected_with("names 'jit:absent:avx2'"));

  RecordedParts parts(8);
  const Floats x(100000);
  const Tensor line{f32, {std::ssize(x)}};
  result_of(make_plan(UnaryOp{line, line, {Eltwise::Function::exp}}, Device::cpu(), {.tuning = Tuning{.threads = 3}}),
            {.src = x.data()});
  EXPECT_THAT(parts.take(), testing::ElementsAre(3));
}

TEST_F(Tunings, ASavedOneServesOnlyItsProblemAndThreadLimit) {
  const Plan tuned = plan_for({.threads = 4, .tuning = saved()});
  EXPECT_EQ(plan_for({.threads = 4}).tuning(), Tuning());
  save_tuning(tuned);
  EXPECT_EQ(plan_for({.threads = 4}).tuning(), saved());
  EXPECT_EQ(plan_for({.threads = 4}).listing(Listing::ir), tuned.listing(Listing::ir));
  for (const Plan& other :
       {plan_for({.threads = 4}, 301), plan_for({.threads = 5}), plan_for({.threads = 4, .deterministic = true}),
        plan_for({.threads = 4, .tuning = Tuning()})}) {
    EXPECT_EQ(other.tuning(), Tuning());
  }
  edit("\n", "\r\n");
  edit("^Kiln tunings", "\xEF\xBB\xBFKiln tunings");
  EXPECT_EQ(plan_for({.threads = 4}).tuning(), saved());
}

TEST_F(Tunings, AnotherMachinesOrVersionsAreIgnoredWithOneWarningAndKept) {
  for (const auto& [pattern, replacement] :
       {std::pair("\\[Kiln [0-9.]+", "[Kiln 0.0.1"), {"caches of", "caches of 1"}}) {
    use_another_file();
    save_tuning(plan_for({.threads = 4, .tuning = saved()}));
    edit(pattern, replacement);
    EXPECT_THAT(warnings(), testing::MatchesRegex("kiln: warning: the tuning file is ignored: [^\n]* is for [^\n]*\n"));
    save_tuning(plan_for({.threads = 4, .tuning = Tuning{.threads = 3}}));
    EXPECT_EQ(plan_for({.threads = 4}).tuning().threads, 3);
    EXPECT_THAT(contents(), HasSubstr(to_string(saved())));
  }
}

TEST_F(Tunings, AFileThatCannotBeReadIsIgnoredAndNeverOverwritten) {
  for (const auto& [pattern, replacement, cause] :
       {std::array{"format 1", "format 2", ":1: it does not begin with 'Kiln tunings, format 1'"},
        {"l2=-2", "l2=-9", ":4: the tuning has l2=-9"},
        {" = ", " ", ":4: it must be [MACHINE]"}}) {
    use_another_file();
    const Plan tuned = plan_for({.threads = 4, .tuning = saved()});
    save_tuning(tuned);
    edit(pattern, replacement);
    const std::string before = contents();
    const std::string printed = warnings();
    EXPECT_THAT(printed, HasSubstr("the tuning file is ignored: " + tuning_file() + cause));
    EXPECT_EQ(std::ranges::count(printed, '\n'), 1);
    EXPECT_THAT([&] { save_tuning(tuned); }, is_rejected_with(cause));
    EXPECT_EQ(contents(), before);
  }
}

TEST_F(Tunings, OnceTheFileIsReadPlansOpenNoOther) {
  if (is_sanitized) GTEST_SKIP() << "a sanitizer needs descriptors of its own";
  save_tuning(plan_for({.threads = 4, .tuning = saved()}));
  plan_for({.threads = 4});
  Child child([] {
    const rlimit none{};
    ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &none), 0);
    EXPECT_EQ(plan_for({.threads = 4}).tuning(), saved());
  });
  EXPECT_EQ(child.finish(), "");
}

TEST_F(Tunings, AMissingFileIsOneWarningWhateverIsSavedElsewhere) {
  EXPECT_THAT(warnings(), is_one_warning("cannot read " + tuning_file()));
  save_tuning(plan_for({.threads = 4, .tuning = saved()}), tuning_file() + ".other");
  EXPECT_EQ(warnings(), "");
}

TEST_F(Tunings, ANamedFileMayBeALinkThatOthersCanWrite) {
  const std::string file = tuning_file();
  save_tuning(plan_for({.threads = 4, .tuning = saved()}));
  std::filesystem::permissions(file, std::filesystem::perms::all);
  use_another_file();
  std::filesystem::create_symlink(file, tuning_file());
  EXPECT_EQ(plan_for({.threads = 4}).tuning(), saved());
  save_tuning(plan_for({.threads = 4, .tuning = Tuning{.threads = 3}}), file);
  EXPECT_EQ(plan_for({.threads = 4}).tuning().threads, 3);
}

TEST_F(Tunings, AFileIsForAllToReadUnlessItIsInTheCache) {
  const Plan tuned = plan_for({.threads = 4, .tuning = saved()});
  const std::filesystem::path outside = tuning_file();
  const std::filesystem::path cache = use_another_cache();
  const mode_t usual = umask(0077);
  save_tuning(tuned, outside / "new" / "file");
  umask(0);
  save_tuning(tuned, cache / "." / "tuning.txt");
  umask(usual);
  EXPECT_EQ(mode_of(outside), 0755);
  EXPECT_EQ(mode_of(outside / "new"), 0755);
  EXPECT_EQ(mode_of(outside / "new" / "file"), 0644);
  EXPECT_EQ(mode_of(cache), 0700);
  EXPECT_EQ(mode_of(tuning_file()), 0600);
  EXPECT_EQ(plan_for({.threads = 4}).tuning(), saved());
}

TEST_F(Tunings, ACacheThatCannotBeEnteredIsNoCauseForAWarning) {
  std::ofstream(use_another_cache()) << "a file, where a folder should be";
  EXPECT_EQ(warnings(), "");
  ASSERT_EQ(mkdir(use_another_cache().c_str(), 0600), 0);
  Child child([] {
    if (geteuid() == 0) std::ignore = seteuid(1234);  // Root can enter any folder.
    plan_for({});
  });
  EXPECT_EQ(child.finish(), "");
}

TEST_F(Tunings, TheCachesFileIsTrustedNoMoreThanItsKernels) {
  namespace fs = std::filesystem;
  const Plan tuned = plan_for({.threads = 4, .tuning = saved()});
  const auto expect_refusal = [&](const std::string& cause, void (*spoil)(const fs::path& file)) {
    use_another_cache();
    save_tuning(tuned);
    spoil(tuning_file());
    // In a child, whose alarm ends a wait for the pipe's writer.
    EXPECT_THAT(Child([] { EXPECT_EQ(plan_for({.threads = 4}).tuning(), Tuning()); }).finish(), is_one_warning(cause));
    EXPECT_EQ(Child([&] { EXPECT_THAT([&] { save_tuning(tuned); }, fails_with(Error::Kind::system, cause)); }).finish(),
              "");
  };
  expect_refusal("its mode, 0777", [](const fs::path& file) { fs::permissions(file.parent_path(), fs::perms::all); });
  expect_refusal("its mode, 0666", [](const fs::path& file) { chmod(file.c_str(), 0666); });
  expect_refusal("symbolic link", [](const fs::path& file) {
    fs::rename(file, file.parent_path() / "other");
    fs::create_symlink("other", file);
  });
  expect_refusal("not a regular file", [](const fs::path& file) {
    fs::remove(file);
    mkfifo(file.c_str(), 0600);
  });
}

TEST_F(Tunings, ASaveIsSeenAtOnceAndAForkIsSafeWhileOtherThreadsRead) {
  const Device device = Device::cpu();
  const auto save_and_find = [&](int threads) {
    const Tensor line{f32, {8}};
    save_tuning(make_plan(Softmax{line, line}, device, {.tuning = Tuning{.threads = threads}}));
    EXPECT_EQ(make_plan(Softmax{line, line}, device).tuning().threads, threads);
  };
  save_and_find(1);
  const std::jthread reader([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) EXPECT_NE(saved_tunings(device), nullptr);
  });
  for (int turn = 2; turn < 200 && !HasFailure(); ++turn) {
    save_and_find(turn);
    if (is_sanitized) continue;  // Its own locks do not survive a fork among busy threads.
    EXPECT_EQ(Child([&] { EXPECT_NE(saved_tunings(device), nullptr); }).finish(), "");
  }
}

}  // namespace
}  // namespace kiln
