// Every primitive has one ranked list of implementations, and a filter drops only what it matches.
#include <algorithm>
#include <set>

#include "support/errors.hpp"
#include "support/plans.hpp"

namespace kiln {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::MatchesRegex;
using Names = std::vector<std::string>;
using List = std::vector<Candidate>;

const Reorder transposition{{f32, {32, 32}}, {f32, {32, 32}, Layout::tag("ba")}};

std::vector<List> lists(const Device& device) {
  const Tensor square{f32, {32, 32}};
  return {implementations(transposition, device), implementations(Reduction{square, {f32, {32, 1}}}, device),
          implementations(Matmul{.src = square, .weights = square, .dst = square}, device)};
}

Names applicable(const List& list) {
  Names names;
  for (const Candidate& candidate : list) {
    if (candidate.applies()) names.push_back(candidate.name());
  }
  return names;
}

TEST(Ranking, GeneratedKernelsComeFirstUnderDistinctNamesAndTheInterpreterLast) {
  for (const List& list : lists(Device::cpu())) {
    EXPECT_EQ(list.back().name(), "simple:any");
    EXPECT_TRUE(list.back().applies());
    std::set<std::string> names;
    for (const Candidate& candidate : std::span(list).first(list.size() - 1)) {
      EXPECT_THAT(candidate.name(), MatchesRegex("jit:[a-z_]+:[a-z0-9_]+"));
      EXPECT_TRUE(names.insert(candidate.name()).second) << candidate.name();
    }
  }
}

TEST(Ranking, ListingCompilesNothing) {
  const CacheStatistics before = cache_statistics();
  lists(Device::cpu());
  EXPECT_EQ(cache_statistics().hits + cache_statistics().misses, before.hits + before.misses);
}

TEST(Ranking, SkippingEachChoiceInTurnWalksTheWholeList) {
  for (const List& list : lists(Device::cpu())) {
    Names skipped;
    const PlanOptions options{.filter = [&](std::string_view name) { return std::ranges::count(skipped, name) == 0; }};
    for (const std::string& name : applicable(list)) {
      EXPECT_EQ(make_plan(std::span(list), options).name(), name);
      skipped.push_back(name);
    }
    EXPECT_THAT([&] { make_plan(std::span(list), options); }, fails_with(Error::Kind::no_implementation, "simple:any"));
  }
}

TEST(Ranking, SkippingOneGeneratedKernelPicksTheNextGeneratedOne) {
  const std::string isa(Device::cpu().isa());
  if (isa == "none") GTEST_SKIP() << "there is no generated code";
  const std::string best = make_plan(transposition, Device::cpu()).name();
  EXPECT_EQ(best, "jit:transpose:" + isa);
  const Plan next = make_plan(transposition, Device::cpu(), {.filter = [&](auto name) { return name != best; }});
  EXPECT_THAT(next.name(), MatchesRegex("jit:.*:" + isa));
  EXPECT_NE(next.name(), best);
}

TEST(Ranking, ACandidateThatDeclinesSaysWhyAndWillNotCompile) {
  const std::string isa(Device::cpu().isa());
  if (isa == "none") GTEST_SKIP() << "there is no generated code";
  const List list = implementations(Reorder{transposition.src, transposition.src}, Device::cpu());
  const auto candidate = std::ranges::find(list, "jit:transpose:" + isa, &Candidate::name);
  ASSERT_NE(candidate, list.end());
  EXPECT_THAT(candidate->why_not(), HasSubstr("same fastest axis"));
  EXPECT_THAT([&] { candidate->compile(); }, fails_with(Error::Kind::unimplemented, candidate->why_not()));
}

TEST(Ranking, ACapLeavesTheNamesOnTheListAndDeclinesThem) {
  const std::vector<List> uncapped = lists(Device::cpu());
  const std::vector<List> capped = lists(Device::cpu("none"));
  for (size_t which = 0; which < capped.size(); ++which) {
    EXPECT_TRUE(std::ranges::equal(capped[which], uncapped[which], {}, &Candidate::name, &Candidate::name));
    EXPECT_THAT(applicable(capped[which]), ElementsAre("simple:any"));
    for (size_t entry = 0; entry + 1 < capped[which].size(); ++entry) {
      if (uncapped[which][entry].applies()) {
        EXPECT_THAT(capped[which][entry].why_not(), HasSubstr("capped at none"));
      }
    }
  }
}

TEST(Ranking, AProblemThatNothingServesIsUnimplemented) {
  const List list{{"jit:first:chip", "it is too wide", {}}, {"simple:any", "it is too long", {}}};
  EXPECT_THAT([&] { make_plan(std::span(list)); },
              fails_with(Error::Kind::unimplemented, "simple:any declines: it is too long"));
}

TEST(Ranking, ACandidateOutlivesItsDescriptionAndItsList) {
  const Candidate candidate = implementations(Reduction{{f32, {3}}, {f32, {1}}}, Device::cpu()).back();
  const Floats src{1, 2, 3};
  EXPECT_THAT(result_of(candidate.compile(), {.src = src.data()}), ElementsAre(6));
}

TEST(Ranking, AnAxisMayBeEmptyBesideARunTimeOne) {
  const Dims dims{5, 0};
  const Tensor empty{f32, {run_time, 0}};
  const auto expect_runs = [&](const auto& description, const Dims& given) {
    for (const Plan& plan : all_plans(description)) EXPECT_NO_THROW(plan.run({.src_dims = given})) << plan.name();
  };
  expect_runs(UnaryOp{empty, empty}, dims);
  expect_runs(Reorder{empty, {bf16, empty.dims}}, dims);
  expect_runs(Softmax{empty, empty}, dims);
  expect_runs(Matmul{.src = {f32, {run_time, 3}}, .weights = {f32, {3, 0}}, .dst = empty}, {5, 3});
}

}  // namespace
}  // namespace kiln
