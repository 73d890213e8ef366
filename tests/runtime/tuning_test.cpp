#include <gmock/gmock.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <regex>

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
    std::filesystem::remove_all(folder_);
  }

  /// A process reads a file once, so an edit needs a new name.
  void use_another_file() { setenv("KILN_TUNING_FILE", (folder_ / std::to_string(++files_)).c_str(), 1); }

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
  std::filesystem::path folder_ = std::filesystem::temp_directory_path() / ("kiln-tunings-" + std::to_string(getpid()));
  int files_ = 0;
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

TEST_F(Tunings, ANamedFileIsForOthersToReadAndTheCachesOwnIsPrivate) {
  using std::filesystem::perms;
  const Plan tuned = plan_for({.threads = 4, .tuning = saved()});
  const std::filesystem::path named = tuning_file();
  EXPECT_THAT(warnings(), HasSubstr("cannot read " + named.string()));
  save_tuning(tuned);
  EXPECT_NE(std::filesystem::status(named).permissions() & perms::others_read, perms::none);

  unsetenv("KILN_TUNING_FILE");
  const std::filesystem::path cache = named.parent_path() / "cache";
  setenv("KILN_CACHE_DIR", cache.c_str(), 1);
  save_tuning(tuned);
  EXPECT_EQ(plan_for({.threads = 4}).tuning(), saved());
  save_tuning(tuned);
  std::filesystem::permissions(cache, perms::all);
  EXPECT_THAT(warnings(), HasSubstr("lets other users write to it"));
  setenv("KILN_CACHE_DIR", "", 1);
}

}  // namespace
}  // namespace kiln
