// What a plan promises about its calls, its scratch memory, its threads and its caller's state.
#include <algorithm>
#include <array>
#include <cfenv>
#include <thread>

#include "support/errors.hpp"
#include "support/guarded_pages.hpp"
#include "support/plans.hpp"

namespace kiln {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Le;
using testing::Not;

/// Transposed weights, which are packed into scratch memory.
Matmul product(int64_t m, int64_t k, int64_t n) {
  return {.src = {f32, {m, k}}, .weights = {f32, {k, n}, Layout::tag("ba")}, .dst = {f32, {m, n}}};
}

class Plans : public testing::Test {
 protected:
  /// One of each kind of scratch memory, all large enough for threads.
  static std::vector<Plan> large_plans(int threads) {
    const PlanOptions options{.threads = threads};
    return {make_plan(product(60, 700, 130), Device::cpu(), options),
            make_plan(product(500, 1000, 500), Device::cpu(), options),  // Long enough for threads to share out groups.

            make_plan(Reduction{{f32, {1 << 19}}, {f32, {1}}}, Device::cpu(), options),
            make_plan(Reduction{{f32, {500, 1000}}, {f32, {1, 1000}}}, Device::cpu(), options),
            make_plan(Reorder{{f32, {500, 1000}}, {f32, {500, 1000}, Layout::tag("ba")}}, Device::cpu(), options)};
  }

  const Floats src = noise(1 << 19);
  const Floats weights = noise(1 << 19, 2);
  const Arguments inputs{.src = src.data(), .weights = weights.data()};
};

TEST_F(Plans, BadCallsAreRejectedBeforeAnythingIsWritten) {
  Matmul matmul = product(run_time, 4, 3);
  matmul.bias = {f32, {1, 3}};
  matmul.post_ops = {add({f32, {1, 1}})};
  const Plan plan = make_plan(matmul, Device::cpu());
  Floats dst(6, 77);
  const Dims dims{2, 4};
  const std::array<const void*, 2> operands{src.data(), nullptr};
  const Arguments good{.src = src.data(),
                       .weights = weights.data(),
                       .bias = src.data(),
                       .dst = dst.data(),
                       .post_op_inputs = std::span(operands).first(1),
                       .src_dims = dims};
  const auto expect_rejection = [&]<class Member>(Member Arguments::* member, const std::type_identity_t<Member>& value,
                                                  const std::string& words) {
    Arguments bad = good;
    bad.*member = value;
    EXPECT_THAT([&] { plan.run(bad); }, is_rejected_with(words));
    EXPECT_THAT(dst, Each(77)) << words;
  };
  expect_rejection(&Arguments::src, nullptr, "matmul: the argument src is null");
  expect_rejection(&Arguments::weights, nullptr, "weights is null");
  expect_rejection(&Arguments::bias, nullptr, "bias is null");
  expect_rejection(&Arguments::dst, nullptr, "dst is null");
  expect_rejection(&Arguments::post_op_inputs, {}, "post_op_inputs has 0 buffers, but the description names 1");
  expect_rejection(&Arguments::post_op_inputs, std::span(operands).last(1), "post_op_inputs[0] is null");
  expect_rejection(&Arguments::src_dims, {}, "src was described as ?x4, but src_dims is empty");
  expect_rejection(&Arguments::src_dims, Dims{2, 5}, "src_dims is 2x5");
  expect_rejection(&Arguments::src_dims, Dims{-2, 4}, "none negative");
  expect_rejection(&Arguments::src_dims, Dims{int64_t{1} << 62, 4}, "does not fit in 64 bits");
  plan.run(good);
  EXPECT_THAT(dst, Each(Not(77)));
}

TEST_F(Plans, BadQuestionsAndOptionsAreRejected) {
  const Plan plan = make_plan(product(2, 2, 2), Device::cpu());
  EXPECT_THAT([&] { plan.tensor(Role::bias); }, is_rejected_with("the plan has no bias"));
  EXPECT_THAT([&] { plan.post_op_input(0); }, is_rejected_with("no post-op input 0"));
  EXPECT_THAT([] { make_plan(product(2, 2, 2), Device::cpu(), {.threads = -1}); }, is_rejected_with("threads is -1"));
}

TEST_F(Plans, TheCallersScratchMayHaveAnyAlignmentAndContents) {
  int users = 0;
  for (const Plan& plan : large_plans(3)) {
    const Floats expected = result_of(plan, inputs);
    const GuardedPages pages(plan.scratch_bytes() + 128);
    const std::span<std::byte> memory = pages.bytes();
    const auto is_untouched = [](std::span<std::byte> bytes) {
      return std::ranges::count(bytes, std::byte{0xFF}) == std::ssize(bytes);
    };
    for (const int shift : {0, 1, 4, 63, 127}) {
      std::ranges::fill(memory, std::byte{0xFF});
      Arguments arguments = inputs;
      arguments.scratch = &memory[shift];
      EXPECT_EQ(result_of(plan, arguments), expected) << plan.name();
      EXPECT_TRUE(is_untouched(memory.first(shift)) && is_untouched(memory.subspan(shift + plan.scratch_bytes())));
    }
    users += is_untouched(memory) ? 0 : 1;
  }
  EXPECT_GT(users, 0);
}

TEST_F(Plans, ScratchIsBoundedByTheCachesAndNotByTheTensors) {
  constexpr int threads = 4;
  constexpr int64_t bound = threads * (int64_t{8} << 20);
  const auto scratch = [](const auto& description, bool deterministic = false) {
    return make_plan(description, Device::cpu(), {.threads = threads, .deterministic = deterministic}).scratch_bytes();
  };
  constexpr int64_t huge = 1 << 24;
  for (const int64_t other : {3, 100, 5000}) {
    for (const Matmul& matmul : {product(huge, other, other), product(other, huge, other), product(other, other, huge),
                                 product(run_time, other, 4096)}) {
      EXPECT_LE(scratch(matmul), bound) << to_string(matmul.src.dims) << " by " << to_string(matmul.weights.dims);
    }
    for (const bool deterministic : {false, true}) {
      EXPECT_LE(scratch(Reduction{{f32, {other, huge}}, {f32, {1, huge}}}, deterministic), bound) << other;
      EXPECT_LE(scratch(Reduction{{f32, {huge, other}}, {f32, {huge, 1}}}, deterministic), bound) << other;
    }
    EXPECT_LE(scratch(Reorder{{f32, {huge, other}}, {f32, {huge, other}, Layout::tag("ba")}}), bound) << other;
  }
  EXPECT_LE(scratch(product(1 << 18, 1 << 18, 1 << 18)), bound);
  for (const int64_t kept : {266240, 449 * 1024, 449 * 4096}) {
    EXPECT_LE(scratch(Reduction{{f32, {512, kept}}, {f32, {1, kept}}}, true), bound) << kept;
  }
}

TEST_F(Plans, SmallProblemsNeverReachTheExecutor) {
  RecordedParts parts(16);
  const Tensor square{f32, {8, 8}};
  result_of(make_plan(product(8, 8, 8), Device::cpu()), inputs);
  result_of(make_plan(Reduction{square, {f32, {1, 1}}}, Device::cpu()), inputs);
  result_of(make_plan(Reorder{square, square}, Device::cpu()), inputs);
  EXPECT_THAT(parts.take(), IsEmpty());
}

TEST_F(Plans, RunTimeSizesDecideTheThreadsOfEachCall) {
  RecordedParts parts(4);
  const Plan plan = make_plan(product(run_time, 32, 32), Device::cpu());
  Floats dst(16384 * 32);
  plan.run({.src = src.data(), .weights = weights.data(), .dst = dst.data(), .src_dims = Dims{1, 32}});
  EXPECT_THAT(parts.take(), IsEmpty());
  plan.run({.src = src.data(), .weights = weights.data(), .dst = dst.data(), .src_dims = Dims{16384, 32}});
  EXPECT_THAT(parts.take(), ElementsAre(4));
}

TEST_F(Plans, APlansThreadCountOverridesTheExecutors) {
  RecordedParts parts(2);
  for (const auto& [asked, expected] : {std::pair(0, 2), {3, 3}}) {
    for (const Plan& plan : large_plans(asked)) {
      result_of(plan, inputs);
      EXPECT_THAT(parts.take(), testing::AllOf(testing::Contains(expected), Each(Le(expected)))) << plan.name();
    }
  }
  for (const Plan& plan : large_plans(1)) result_of(plan, inputs);
  EXPECT_THAT(parts.take(), IsEmpty());
}

TEST_F(Plans, PartsMayRunInAnyOrderOnOneThread) {
  for (const Plan& plan : large_plans(7)) {
    const Floats expected = result_of(plan, inputs);
    const RecordedParts parts(1);
    EXPECT_EQ(result_of(plan, inputs), expected) << plan.name();
  }
}

/// Runs only the first part, and then whatever it was given, as a pool does while it waits.
class BusyExecutor : public Executor {
 public:
  BusyExecutor(std::function<void()> other_work, bool finishes)
      : other_work_(std::move(other_work)), finishes_(finishes) {}

  int threads() const override { return 2; }
  void run(int parts, Job job, void* context) override {
    job(context, 0);
    if (other_work_) std::exchange(other_work_, nullptr)();
    for (int part = 1; part < parts && finishes_; ++part) job(context, part);
  }

 private:
  std::function<void()> other_work_;
  bool finishes_;
};

TEST_F(Plans, AnExecutorMayRunAnotherPlanWhileItWaits) {
  for (const Plan& plan : large_plans(2)) {
    const Floats expected = result_of(plan, inputs);
    set_executor(
        std::make_shared<BusyExecutor>([&] { result_of(plan, {.src = weights.data(), .weights = src.data()}); }, true));
    EXPECT_EQ(result_of(plan, inputs), expected) << plan.name();
    set_executor(nullptr);
  }
}

TEST_F(Plans, OneThreadTakesOverTheWorkOfOneThatNeverStarts) {
  const Plan plan = make_plan(product(500, 1000, 500), Device::cpu(), {.threads = 2});
  const Floats expected = result_of(plan, inputs);
  set_executor(std::make_shared<BusyExecutor>(nullptr, false));
  EXPECT_EQ(result_of(plan, inputs), expected);
  set_executor(nullptr);
}

TEST_F(Plans, APlanRunsWhileItsThreadIsEnding) {
  struct Late {
    std::function<void()> work;
    ~Late() { work(); }
  };
  const Plan plan = large_plans(1).front();
  Floats early;
  Floats late;
  std::thread([&] {
    // Made before the first run, so destroyed after whatever that run makes.
    thread_local const Late last{[&] { late = result_of(plan, inputs); }};
    early = result_of(plan, inputs);
  }).join();
  EXPECT_EQ(late, early);
}

TEST_F(Plans, AnAbsurdThreadLimitCostsNoMemory) {
  const Plan plan =
      make_plan(product(run_time, 4096, 4096), Device::cpu(), {.threads = std::numeric_limits<int>::max()});
  EXPECT_LT(plan.scratch_bytes(), int64_t{1} << 31);
}

TEST_F(Plans, OnePlanRunsFromManyThreadsAtOnce) {
  for (const Plan& plan : large_plans(2)) {
    std::vector<std::jthread> callers;
    for (int caller = 0; caller < 4; ++caller) {
      const Arguments own{.src = caller % 2 == 0 ? src.data() : weights.data(), .weights = weights.data()};
      callers.emplace_back([&plan, own, expected = result_of(plan, own)] {
        for (int turn = 0; turn < 20; ++turn) ASSERT_EQ(result_of(plan, own), expected) << plan.name();
      });
    }
  }
}

TEST_F(Plans, TheCallersRoundingModeNeitherMattersNorChanges) {
  Matmul matmul = product(20, 30, 40);
  matmul.post_ops = {gelu_erf(), silu(), Eltwise{Eltwise::Function::soft_relu, 0.3F},
                     Eltwise{Eltwise::Function::pow, 0.7F, 1.3F}};
  const Reduction norm{{f32, {77, 13}}, {f32, {77, 1}}, Reduction::Algorithm::norm_lp_sum, 3, 0.1F};
  const Reduction mean{{f32, {77, 13}}, {f32, {77, 1}}, Reduction::Algorithm::mean};
  const auto results = [&] {
    clear_cache();
    std::vector<Floats> all;
    for (const auto& plans : {all_plans(matmul), all_plans(norm), all_plans(mean)}) {
      for (const Plan& plan : plans) all.push_back(result_of(plan, inputs));
    }
    return all;
  };
  const std::vector<Floats> expected = results();
  for (const int mode : {FE_UPWARD, FE_DOWNWARD, FE_TOWARDZERO}) {
    std::fesetround(mode);
    const std::vector<Floats> found = results();
    const int after = std::fegetround();
    std::fesetround(FE_TONEAREST);
    EXPECT_TRUE(found == expected) << mode;
    EXPECT_EQ(after, mode);
  }
}

TEST_F(Plans, TheCallersExceptionFlagsAndTrapsAreLeftAlone) {
  // Inexact, overflowing and invalid.
  const Floats values{0.1F, 0.7F, 3e38F, 3e38F, infinity, -infinity};
  const Matmul matmul = product(run_time, 2, 1);
  const Floats factors{1.1F, 1.1F};
  const Dims dims{3, 2};
  for (const int raised : {0, FE_UNDERFLOW}) {
    Floats dst(3);
    std::feclearexcept(FE_ALL_EXCEPT);
    std::feraiseexcept(raised);
    const int before = std::fetestexcept(FE_ALL_EXCEPT);  // Raising an underflow may be inexact too.
    feenableexcept(FE_INVALID | FE_OVERFLOW | FE_DIVBYZERO);
    const int traps = fegetexcept();  // Most Arm cores cannot trap.
    for (const Plan& plan : all_plans(matmul)) {
      plan.run({.src = values.data(), .weights = factors.data(), .dst = dst.data(), .src_dims = dims});
    }
    const int flags = std::fetestexcept(FE_ALL_EXCEPT);
    EXPECT_EQ(fedisableexcept(FE_ALL_EXCEPT), traps);
    EXPECT_EQ(flags, before);
    EXPECT_THAT(dst, ElementsAre(testing::FloatEq(0.88F), infinity, testing::IsNan()));
  }
}

#if defined(__x86_64__)
constexpr unsigned flush_to_zero = 0x8040;
unsigned& float_modes(std::fenv_t& state) { return state.__mxcsr; }
#elif defined(__aarch64__)
constexpr unsigned flush_to_zero = 1U << 24;
unsigned& float_modes(std::fenv_t& state) { return state.__fpcr; }
#endif

#if defined(__x86_64__) || defined(__aarch64__)
TEST_F(Plans, TheCallersFlushToZeroNeitherMattersNorChanges) {
  const Floats subnormals{0x1p-140F, 0x1p-141F};
  std::fenv_t usual;
  std::fegetenv(&usual);
  std::fenv_t flushing = usual;
  float_modes(flushing) |= flush_to_zero;
  for (const Plan& plan : all_plans(Reduction{{f32, {2}}, {f32, {1}}})) {
    std::fesetenv(&flushing);
    const Floats sum = result_of(plan, {.src = subnormals.data()});
    std::fenv_t after;
    std::fegetenv(&after);
    std::fesetenv(&usual);
    EXPECT_THAT(sum, ElementsAre(0x3p-141F)) << plan.name();
    EXPECT_EQ(float_modes(after), float_modes(flushing));
  }
}
#endif

TEST_F(Plans, TheInterpreterShowsItsIrForBothListings) {
  const Plan plan = make_plan(product(8, 8, 8), Device::cpu("none"));
  EXPECT_THAT(plan.listing(Listing::ir), HasSubstr("store"));
  EXPECT_EQ(plan.listing(Listing::assembly), plan.listing(Listing::ir));
}

}  // namespace
}  // namespace kiln
