#include <sys/mman.h>

#include <algorithm>
#include <cmath>

#include "codegen/compile.hpp"
#include "ops/attention/cpu_schedule.hpp"
#include "ops/attention_cases.hpp"
#include "runtime/host.hpp"
#include "support/errors.hpp"
#include "support/gpus.hpp"
#include "support/plans.hpp"
#include "support/targets.hpp"

namespace kiln {
namespace {

using Causal = Attention::Causal;
using testing::Each;
using testing::FloatNear;

struct Sizes {
  int64_t batch = 1, heads = 1, key_heads = 1, queries = 1, keys = 1, size = 16;
};

Attention plain(const Sizes& sizes, DataType type = f32) {
  const Tensor query{type, {sizes.batch, sizes.heads, sizes.queries, sizes.size}};
  const Tensor cache{type, {sizes.batch, sizes.key_heads, sizes.keys, sizes.size}};
  return {.query = query, .key = cache, .value = cache, .dst = query};
}

class AttentionOn : public testing::TestWithParam<Device> {
 protected:
  static void SetUpTestSuite() { GpuTest::SetUpTestSuite(); }
  static bool is_cpu() { return GetParam().kind() == Device::Kind::cpu; }

  /// Those of the device's best target. The other targets are devices of their own.
  static std::vector<Plan> plans_for(const Attention& attention, const PlanOptions& options = {.threads = 3}) {
    std::vector<Plan> plans;
    const auto target_of = [](const std::string& name) { return name.substr(name.rfind(':')); };
    for (const Candidate& candidate : implementations(attention, GetParam(), options)) {
      if (candidate.applies() && (plans.empty() || target_of(candidate.name()) == target_of(plans[0].name())))
        plans.push_back(candidate.compile());
    }
    EXPECT_FALSE(plans.empty());
    return plans;
  }

  static void check(const AttentionCase& problem) {
    for (const Plan& plan : plans_for(problem.attention())) EXPECT_TRUE(problem.passes(plan, GetParam()));
  }
};

TEST_P(AttentionOn, RandomProblemsAgreeWithTheDefinition) {
  const int count = is_cpu() ? (full_tests() ? 400 : 20) : full_tests() ? 60 : 1;
  for (int seed = 0; seed < count; ++seed) {
    Random random(seed);
    check({random_attention(random), static_cast<uint64_t>(seed)});
  }
}

TEST_P(AttentionOn, OnePlanServesAGrowingCache) {
  Attention attention = plain({.batch = 2, .heads = 4, .key_heads = 1, .keys = 640}, bf16);
  attention.has_key_lengths = true;
  attention.causal = Causal::bottom_right;
  const std::vector<Plan> plans = plans_for(attention);
  for (const int32_t length : {0, 1, 17, 64, 65, 383, 640}) {
    const AttentionCase problem(attention, length, {length, 640 - length});
    for (const Plan& plan : plans) EXPECT_TRUE(problem.passes(plan, GetParam()));
  }
}

TEST_P(AttentionOn, ALongPagedCacheIsCutIntoParts) {
  Attention attention = plain({.heads = 4, .queries = 2, .size = 32}, f16);
  attention.key = attention.value = {f16, {90, 1, 24, 32}};
  attention.block_table = Tensor{s32, {1, 80}};
  attention.has_key_lengths = true;
  attention.causal = Causal::bottom_right;
  attention.post_ops = {add({f32, {1, 4, 1, 32}}), relu()};
  const std::vector<Plan> plans = plans_for(attention);
  EXPECT_THAT(plans[0].listing(Listing::ir), testing::HasSubstr("parts"));
  // With the short ones, some parts have no key.
  for (const int32_t length : {1, 70, 1900}) {
    const AttentionCase problem(attention, length, {length});
    for (const Plan& plan : plans) EXPECT_TRUE(problem.passes(plan, GetParam()));
  }
}

TEST_P(AttentionOn, NoKeysGiveZerosAndNoQueriesNothing) {
  for (const Sizes& sizes : {Sizes{.queries = 3, .keys = 0}, Sizes{.queries = 0}, Sizes{.batch = 0}, Sizes{.heads = 0},
                             Sizes{.heads = 0, .key_heads = 2}})
    check({plain(sizes), 1});
}

TEST_P(AttentionOn, MemoryDoesNotGrowWithTheSquareOfTheLength) {
  const auto bytes = [&](int64_t tokens) {
    Attention attention = plain({.heads = 8, .key_heads = 8, .queries = tokens, .keys = tokens, .size = 64}, bf16);
    attention.causal = Causal::top_left;
    return make_plan(attention, GetParam(), {.threads = 2}).scratch_bytes();
  };
  EXPECT_LE(bytes(20480), 10 * bytes(2048));
  EXPECT_LT(bytes(20480), 4 << 20);
}

INSTANTIATE_TEST_SUITE_P(Devices, AttentionOn, testing::ValuesIn(every_device()), name_of_instance);

/// Each CPU target's own schedules. One that this host lacks is interpreted, and must encode too.
class AttentionOnTarget : public testing::TestWithParam<int> {
 protected:
  static void check(const AttentionCase& problem, int threads, bool has_small_caches) {
    using namespace ops::attention;
    const Target& real = known_targets()[GetParam()];
    Target target = real;
    if (std::ranges::count(host_targets(), target.name, &Target::name) == 0) target.back_end = BackEnd::interpreter;
    // Then a few queries make several tasks.
    if (has_small_caches) target.l2_bytes = 32768;
    const auto analysed =
        std::make_shared<const Problem>(analyse(problem.attention(), Device::cpu(), {.threads = threads}));
    const std::vector<ops::Offer> offers = offers_for(analysed, target);
    for (size_t which = 0; which < offers.size(); ++which) {
      if (!offers[which].why_not.empty()) continue;
      const auto state = std::make_shared<Plan::State>(analysed->state);
      state->name = cpu_kernels()[which];
      offers[which].add_kernels(*state);
      for (const Launch& launch : state->launches) {
        if (real.back_end != target.back_end) codegen::compile(launch.kernel->program(), real);
      }
      EXPECT_TRUE(problem.passes(Plan(state)));
    }
  }
};

TEST_P(AttentionOnTarget, RandomProblemsAgreeWithTheDefinition) {
  const bool has_matrices = !known_targets()[GetParam()].matrix_dots.empty();
  const int count = (has_matrices ? 30 : 6) * (full_tests() ? 20 : 1);
  for (int turn = 0; turn < count; ++turn) {
    const uint64_t seed = 1000 * (GetParam() + 1) + turn;
    Random random(seed);
    Attention attention = random_attention(random);
    if (has_matrices && turn % 2 == 0) attention.query.type = attention.key.type = attention.value.type = bf16;
    check({attention, seed}, random.pick({1, 2, 5}), random.one_in(2));
  }
}

TEST_P(AttentionOnTarget, TheTopFollowsAScoreFarAboveIt) {
  // The scores are hundreds apart, so a top that lagged would overflow the weights.
  Attention attention = plain({.queries = 33, .keys = 600, .size = 8}, bf16);
  attention.scale = 8;
  check({attention, 2}, 1, false);
}

TEST_P(AttentionOnTarget, ManyHeadsOfFewQueriesKeepTheirOwnMasks) {
  Attention attention = plain({.heads = 14, .key_heads = 2, .queries = 3, .keys = 290, .size = 40}, bf16);
  attention.causal = Causal::bottom_right;
  attention.window = 250;
  attention.mask = Tensor{f32, {1, 14, 3, 290}};
  check({attention, 3}, 1, false);
}

TEST_P(AttentionOnTarget, ManyQueriesOfOneHeadShareOutTheirKeys) {
  Attention attention = plain({.queries = 30, .keys = 1100, .size = 24}, bf16);
  attention.causal = Causal::bottom_right;
  attention.dst = {f32, attention.dst.dims, Layout::tag("aBCd2b16c")};
  const ops::attention::Problem problem = ops::attention::analyse(attention, Device::cpu(), {.threads = 4});
  EXPECT_GT(schedule_for_cpu(problem, ops::attention::CpuForm::blocks, known_targets()[GetParam()]).parts, 1);
  check({attention, 1}, 4, false);
}

INSTANTIATE_TEST_SUITE_P(Targets, AttentionOnTarget, testing::ValuesIn(sampled_known_targets()),
                         [](const auto& info) { return std::string(known_targets()[info.param].name); });

TEST(Attention, AWhollyMaskedBlockOfKeysGivesNoNaN) {
  constexpr int64_t tokens = 640;
  const Floats token = noise(16);
  Floats all;
  Floats mask;
  for (int64_t query = 0; query < tokens; ++query) {
    all.insert(all.end(), token.begin(), token.end());
    for (int64_t key = 0; key < tokens; ++key) mask.push_back(key <= query && key > query - 10 ? 0 : -infinity);
  }
  Attention by_window = plain({.queries = tokens, .keys = tokens});
  Attention by_mask = by_window;
  by_window.causal = Causal::top_left;
  by_window.window = 10;
  by_mask.mask = Tensor{f32, {1, 1, tokens, tokens}};
  for (const Attention& attention : {by_window, by_mask}) {
    expect_result(attention, {.query = all.data(), .key = all.data(), .value = all.data(), .mask = mask.data()},
                  testing::Pointwise(FloatNear(1e-6F), all));
  }
}

TEST(Attention, HugeScoresDoNotOverflow) {
  for (const float key : {-1e30F, 1e30F}) {
    const Floats queries(40, 1);
    const Floats keys{key, key};
    const Floats values{1, 2};
    for (const int64_t count : {1, 40}) {
      expect_result(plain({.queries = count, .keys = 2, .size = 1}),
                    {.query = queries.data(), .key = keys.data(), .value = values.data()}, Each(1.5F));
    }
  }
}

TEST(Attention, ANaNReachesOnlyTheQueriesThatSeeIt) {
  for (const int64_t queries : {2, 40}) {
    Attention attention = plain({.queries = queries, .keys = 200, .size = 1});
    attention.causal = Causal::bottom_right;
    const Floats ones(200, 1);
    Floats keys = ones;
    keys.back() = not_a_number;
    Floats expected(queries, 1);
    expected.back() = not_a_number;
    expect_result(attention, {.query = ones.data(), .key = keys.data(), .value = ones.data()},
                  testing::Pointwise(testing::NanSensitiveFloatEq(), expected));
  }
}

TEST(Attention, APageOutsideTheCacheIsTheNearestInside) {
  Attention attention = plain({.batch = 2, .size = 1});
  attention.key = attention.value = {f32, {3, 1, 1, 1}};
  attention.block_table = Tensor{s32, {2, 1}};
  const Floats numbers{1, 2, 3};
  const std::array<int32_t, 2> table{-7, 1 << 30};
  expect_result(attention,
                {.query = numbers.data(), .key = numbers.data(), .value = numbers.data(), .block_table = table.data()},
                testing::ElementsAre(1, 3));
}

TEST(Attention, ALongSumDoesNotDrift) {
  if (Device::cpu().isa() == "none") GTEST_SKIP() << "it is too long to interpret";
  Attention attention = plain({.keys = 1 << 22});
  attention.key.layout = attention.value.layout = Layout::strided({0, 0, 0, 1});
  const Floats token(16, 0.7F);
  const Plan plan = make_plan(attention, Device::cpu(), {.threads = 1});
  EXPECT_THAT(result_of(plan, {.query = token.data(), .key = token.data(), .value = token.data()}),
              Each(FloatNear(0.7F, 3e-5F)));
}

TEST(Attention, TokensMayBeOver2To31BytesApart) {
  const Attention dense = plain({.queries = 3, .keys = 3});
  const Floats numbers = noise(dense.query.elements());
  const Floats expected = result_of(make_plan(dense, Device::cpu()),
                                    {.query = numbers.data(), .key = numbers.data(), .value = numbers.data()});
  constexpr int64_t far = (int64_t{1} << 29) + 5;
  const Tensor spread{f32, dense.query.dims, Layout::strided({0, 0, far, 1})};
  auto* const memory = static_cast<float*>(
      mmap(nullptr, spread.bytes(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  ASSERT_NE(memory, MAP_FAILED);
  for (int64_t token = 0; token < 3; ++token) std::copy_n(&numbers[16 * token], 16, memory + token * far);
  expect_result(Attention{.query = spread, .key = spread, .value = spread, .dst = dense.dst},
                {.query = memory, .key = memory, .value = memory}, testing::Pointwise(FloatNear(1e-6F), expected));
  munmap(memory, spread.bytes());
}

TEST(Attention, LayoutsThatAreLeftOpenAreChosen) {
  Attention attention = plain({.heads = 2, .queries = 3, .keys = 5});
  attention.query.layout = Layout::tag("acbd");
  attention.key.layout = attention.value.layout = attention.dst.layout = Layout::any();
  const Plan plan = make_plan(attention, Device::cpu());
  attention.key = plan.tensor(Role::key);
  attention.value = plan.tensor(Role::value);
  attention.dst = plan.tensor(Role::dst);
  EXPECT_EQ(attention.dst.layout, attention.query.layout);
  EXPECT_TRUE(AttentionCase(attention, 1).passes(plan));
}

TEST(Attention, DeterministicBitsDoNotDependOnTheThreads) {
  for (const Sizes& sizes : {Sizes{.heads = 4, .keys = 3000, .size = 32}, Sizes{.queries = 100, .keys = 600}}) {
    Attention attention = plain(sizes);
    attention.causal = Causal::bottom_right;
    const AttentionCase problem(attention, 1);
    const auto bits = [&](int threads) {
      return problem.run(make_plan(attention, Device::cpu(), {.threads = threads, .deterministic = true}));
    };
    const AttentionCase::Bytes alone = bits(1);
    EXPECT_TRUE(problem.is_right(alone));
    for (const int threads : {2, 7}) EXPECT_EQ(bits(threads), alone) << threads;
  }
}

TEST(Attention, ErrorsNameWhatIsWrong) {
  const auto expect = [](const std::function<void(Attention&)>& spoil, const std::string& words) {
    Attention attention = plain({.batch = 2, .heads = 6, .key_heads = 2, .queries = 3, .keys = 5});
    spoil(attention);
    EXPECT_THAT([&] { make_plan(attention, Device::cpu()); }, is_rejected_with(words));
  };
  expect([](Attention& a) { a.key.dims[1] = a.value.dims[1] = 4; }, "query has 6 heads and key has 4");
  expect([](Attention& a) { a.query.dims.pop_back(); }, "query is 2x6x3; it must be batch x heads x tokens x size");
  expect([](Attention& a) { a.key.dims[3] = 8; }, "query is 2x6x3x16 but key is 2x2x5x8");
  expect([](Attention& a) { a.value.dims[2] = 4; }, "key is 2x2x5x16 but value is 2x2x4x16");
  expect([](Attention& a) { a.key.dims[0] = a.value.dims[0] = 3; }, "query's batch is 2 but key's is 3");
  expect([](Attention& a) { a.value.dims[3] = a.dst.dims[3] = 257; }, "value's is 257");
  expect([](Attention& a) { a.dst.dims[2] = 5; }, "it must be 2x6x3x16");
  expect([](Attention& a) { a.mask = Tensor{f32, {1, 2, 3, 5}}; }, "mask is 1x2x3x5 but the scores are 2x6x3x5");
  expect([](Attention& a) { a.window = 4; }, "window is 4, but causal is none");
  expect([](Attention& a) { a.window = -1; }, "window is -1");
  expect([](Attention& a) { a.scale = infinity; }, "scale is inf");
  expect([](Attention& a) { a.block_table = Tensor{s32, {3, 1}}; }, "block_table is s32 3x1");
  expect([](Attention& a) { a.dst.layout = Layout::strided({0, 48, 16, 1}); }, "dst");

  Attention attention = plain({});
  attention.has_key_lengths = true;
  Floats numbers(16);
  const Arguments call{.dst = numbers.data(), .query = numbers.data(), .key = numbers.data(), .value = numbers.data()};
  EXPECT_THAT([&] { make_plan(attention, Device::cpu()).run(call); }, is_rejected_with("key_lengths is null"));
  attention.key.dims[2] = attention.value.dims[2] = run_time;
  EXPECT_THAT([&] { make_plan(attention, Device::cpu()); }, fails_with(Error::Kind::unimplemented, "has_key_lengths"));
}

}  // namespace
}  // namespace kiln
