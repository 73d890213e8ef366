// A warm run allocates nothing, and a failed allocation harms nothing.
#include <malloc.h>
#include <sys/resource.h>

#include <array>
#include <cstdlib>
#include <new>
#include <thread>

#include "allocations.hpp"
#include "jobs.hpp"
#include "tuning_folder.hpp"

namespace kiln {
namespace {

template <class Description>
void expect_no_allocation(const Description& description, const Arguments& arguments) {
  const int64_t before_planning = allocation_count();
  for (const Plan& plan : all_plans(description, {.threads = 2})) {
    ASSERT_GT(allocation_count(), before_planning) << "the library's allocations are not being counted";
    plan.run(arguments);
    const int64_t warm = allocation_count();
    plan.run(arguments);
    EXPECT_EQ(allocation_count() - warm, 0) << plan.name();
  }
}

TEST(Allocation, AWarmRunHasNone) {
  const Floats src = noise(1 << 18);
  Floats dst(1 << 18);
  const std::array<const void*, 1> operands{src.data()};
  const Dims dims{100, 600};
  const Arguments arguments{
      .src = src.data(), .weights = src.data(), .dst = dst.data(), .post_op_inputs = operands, .src_dims = dims};
  const Tensor rows{f32, {run_time, 600}};
  expect_no_allocation(Reduction{{f32, {1 << 18}}, {f32, {1}}}, arguments);
  expect_no_allocation(Reorder{rows, {f32, rows.dims, Layout::strided({640, 1})}}, arguments);
  expect_no_allocation(
      Matmul{.src = rows, .weights = {f32, {600, 40}}, .dst = {f32, {run_time, 40}}, .post_ops = {add({f32, {1, 40}})}},
      arguments);
}

/// Runs `work` with one of its allocations failing, or none for -1. Returns how many it made, or -1 if it threw.
int64_t fail_allocation(int64_t doomed, const std::function<void()>& work) {
  try {
    return watch_allocations([&](int64_t which) { return which != doomed; }, work);
  } catch (const std::bad_alloc&) {
    return -1;
  }
}

/// Fails allocations all through `compute`, one at a time: in the long form, every one. Each turn has a new thread,
/// which has no scratch memory and keeps no plans.
void expect_recovery(const std::function<void(Floats& dst)>& compute) {
  const auto attempt = [&](int64_t doomed, Floats& dst) {
    int64_t count = 0;
    clear_cache();
    std::thread([&] {
      count = fail_allocation(doomed, [&] { compute(dst); });
      if (count < 0) compute(dst);
    }).join();
    return count;
  };
  Floats expected(4096);
  attempt(-1, expected);
  const int64_t count = attempt(-1, expected);
  ASSERT_TRUE(expected != Floats(4096));

  int failures = 0;
  // The last few are the cache's, the plan's and the scratch memory's.
  for (int64_t left = 1; left <= count; left += full_tests() || left < 20 ? 1 : count / 60 + 1) {
    Floats dst(4096);
    if (attempt(count - left, dst) < 0) ++failures;
    ASSERT_TRUE(dst == expected) << "after allocation " << count - left;
  }
  EXPECT_GT(failures, 50);
}

template <class Description>
void expect_plan_to_recover(const Description& description, const Device& device = Device::cpu()) {
  const Floats src = noise(4096);
  expect_recovery([&](Floats& dst) {
    make_plan(description, device, {.threads = 1})
        .run({.src = src.data(),
              .weights = src.data(),
              .dst = dst.data(),
              .dst_gradient = src.data(),
              .weights_gradient = dst.data()});
  });
}

TEST(Allocation, AFailedOneIsAnErrorAndTheNextCallWorks) {
  const Tensor image{f32, {1, 3, 9}};
  const Convolution layer{.src = image, .weights = {f32, {2, 3, 3}}, .dst = {f32, {1, 2, 7}}};
  expect_plan_to_recover(Softmax{image, image});
  expect_plan_to_recover(Softmax{image, image}, Device::cpu("none"));
  expect_plan_to_recover(
      Matmul{.src = {f32, {5, 9}}, .weights = {f32, {9, 11}}, .dst = {f32, {5, 11}}, .post_ops = {relu()}});
  expect_plan_to_recover(Backward<Convolution>{layer, {.dst = layer.dst, .weights = layer.weights}});
}

TEST(Allocation, AFailedOneInAUsersKernelIsTheSame) {
  expect_recovery([](Floats& dst) {
    dst[0] = 1;
    doubling_kernel(Device::cpu()).launch({1}, {{dst.data(), {1, 16}}});
  });
}

void throw_unless_ok(kiln_status status) {
  if (status == KILN_OK) return;
  EXPECT_EQ(status, KILN_OUT_OF_MEMORY);
  EXPECT_THAT(kiln_last_error(), testing::StartsWith("out of memory"));
  throw std::bad_alloc();
}

TEST(Allocation, AFailedOneIsAStatusInC) {
  const Floats src = noise(4096);
  expect_recovery([&](Floats& dst) {
    throw_unless_ok(kiln_sgemm('N', 'T', 20, 30, 40, 2, src.data(), 40, src.data(), 40, 0, dst.data(), 30));
  });
  expect_recovery([&](Floats& dst) {
    const kiln_softmax softmax{.src = {KILN_F32, 2, {3, 9}}, .dst = {KILN_F32, 2, {3, 9}}, .axis = 1};
    kiln_plan* plan = nullptr;
    throw_unless_ok(kiln_plan_softmax(&softmax, nullptr, &plan));
    const kiln_arguments arguments{.src = src.data(), .dst = dst.data()};
    const kiln_status status = kiln_run(plan, &arguments);
    kiln_destroy(plan);
    throw_unless_ok(status);
  });
}

TEST(Allocation, AFailedOneOnFirstUseLeavesNoWrongIdeaOfTheHost) {
  expect_in_a_new_process([] {
    // Its blocks follow the caches' sizes.
    const Matmul matmul{.src = {f32, {900, 9000}}, .weights = {f32, {9000, 900}}, .dst = {f32, {900, 900}}};
    const auto code_after = [&](int64_t doomed) {
      return Child([&] {
               const bool has_failed = fail_allocation(doomed, [] { Device::cpu(); }) < 0;
               const Plan plan = make_plan(matmul, Device::cpu());
               std::fprintf(stderr, "%s %zx %s", plan.name().c_str(),
                            std::hash<std::string>()(plan.listing(Listing::ir)), has_failed ? "failed" : "");
             })
          .finish();
    };
    const std::string expected = code_after(-1);
    int64_t doomed = 0;
    for (std::string found; (found = code_after(doomed)) != expected; ++doomed) ASSERT_EQ(found, expected + "failed");
    EXPECT_EQ(doomed, fail_allocation(-1, [] { Device::cpu(); })) << "a failure was swallowed";
    EXPECT_GT(doomed, 10);
  });
}

TEST(Allocation, AFailedOneLosesNoTuning) {
  expect_in_a_new_process([] {
    const TuningFolder folder;
    const Tensor line{f32, {8}};
    const Softmax softmax{line, line};
    const Tuning tuning{.threads = 1, .overrating = {.l2 = 1}};
    ASSERT_EQ(Child([&] { save_tuning(make_plan(softmax, Device::cpu(), {.tuning = tuning})); }).finish(), "");
    const Device device = Device::cpu();
    const auto list = [&] { implementations(softmax, device); };
    // Each child is the first to read the file, and to ask for the processor's name.
    const auto attempt = [&](int64_t doomed) {
      return Child([&] {
               const int64_t count = fail_allocation(doomed, list);
               EXPECT_EQ(make_plan(softmax, device).tuning(), tuning);
               if (doomed < 0) std::fprintf(stderr, "%ld", count);
             })
          .finish();
    };
    const int64_t count = std::stol(attempt(-1));
    for (int64_t doomed = 0; doomed < count; ++doomed) ASSERT_EQ(attempt(doomed), "") << "at allocation " << doomed;
  });
}

TEST(Allocation, AFailedOneDoesNotCutATuningsTextShort) {
  const Tuning tuning{"jit:transpose:avx512_bf16", 4};
  const std::string text = to_string(tuning);
  int64_t doomed = 0;
  for (Tuning found; found != tuning; ++doomed) {
    if (fail_allocation(doomed, [&] { found = parse_tuning(text); }) < 0) continue;
    ASSERT_EQ(found, tuning);
  }
  EXPECT_GT(doomed, 1);
}

TEST(Allocation, ALoggedCallThatFailsHasWrittenNothing) {
  expect_in_a_new_process(
      [] {
        setenv("KILN_VERBOSE", "1", 1);
        const float three = 3;
        float sum = 0;
        const auto add_nine = [&] {
          throw_unless_ok(kiln_sgemm('N', 'N', 1, 1, 1, 1, &three, 1, &three, 1, 1, &sum, 1));
        };
        add_nine();
        int64_t doomed = 0;
        for (; fail_allocation(doomed, add_nine) < 0; ++doomed) ASSERT_EQ(sum, 9);
        EXPECT_EQ(sum, 18);
        EXPECT_GT(doomed, 0);
      },
      testing::MatchesRegex("(kiln_verbose,[^\n]*,1x1:1x1,[0-9.]+\n){2}"));
}

TEST(Allocation, AForwardCallThatFailsLeavesItsWorkspaceUnfilled) {
  const kiln_tensor steps{KILN_F32, 3, {2, 3, 4}}, gates{KILN_F32, 5, {1, 1, 4, 4, 4}};
  const kiln_recurrent layer{
      .cell = KILN_LSTM, .src = steps, .weights = gates, .state_weights = gates, .dst = steps, .keeps_workspace = true};
  kiln_plan* plan = nullptr;
  throw_unless_ok(kiln_plan_recurrent(&layer, nullptr, &plan));
  const Floats x = noise(64);
  Floats y(24), memory(4096);
  kiln_workspace workspace{memory.data(), std::ssize(memory) * 4};
  const kiln_arguments call{
      .src = x.data(), .weights = x.data(), .dst = y.data(), .state_weights = x.data(), .workspace = &workspace};
  const auto run = [&] { throw_unless_ok(kiln_run(plan, &call)); };
  run();
  EXPECT_NE(workspace.filled_for, 0);
  std::thread([&] { EXPECT_LT(fail_allocation(0, run), 0); }).join();  // A new thread has no scratch memory.
  EXPECT_EQ(workspace.filled_for, 0);
  kiln_destroy(plan);
}

auto lacks_memory_for(const std::string& purpose) {
  return testing::ThrowsMessage<std::bad_alloc>(testing::HasSubstr("bytes for " + purpose));
}

class AddressLimit : public testing::Test {
 protected:
  void SetUp() override {
    if (is_sanitized) GTEST_SKIP() << "a sanitizer needs address space of its own";
  }

  /// Meanwhile nothing can be mapped, but the heap has a few megabytes to spare.
  static void with_none_left(const std::function<void()>& work) {
    mallopt(M_MMAP_MAX, 0);
    mallopt(M_TRIM_THRESHOLD, 1 << 30);
    operator delete(operator new(4 << 20));
    rlimit usual{};
    ASSERT_EQ(getrlimit(RLIMIT_AS, &usual), 0);
    const rlimit none{0, usual.rlim_max};
    ASSERT_EQ(setrlimit(RLIMIT_AS, &none), 0);
    work();
    ASSERT_EQ(setrlimit(RLIMIT_AS, &usual), 0);
  }
};

TEST_F(AddressLimit, DeniesCodeItsPagesForAWhileAndIsNotTakenForAPolicy) {
  expect_in_a_new_process([] {
    unsetenv("KILN_MAX_ISA");
    with_none_left([] { EXPECT_THAT([] { Device::cpu(); }, lacks_memory_for("generated code")); });
    checked_sum(10);
    expect_right_sgemm(2, 2, 2);
    with_none_left([] {
      EXPECT_THAT([] { checked_sum(11); }, lacks_memory_for("generated code"));
      Floats data(40);
      EXPECT_EQ(kiln_sgemm('N', 'N', 3, 4, 5, 1, &data[0], 5, &data[0], 4, 0, &data[20], 4), KILN_OUT_OF_MEMORY);
      EXPECT_THAT(kiln_last_error(), testing::HasSubstr("generated code"));
    });
    EXPECT_THAT(checked_sum(11).name(), testing::StartsWith("jit:"));
    expect_right_sgemm(3, 4, 5);
  });
}

TEST_F(AddressLimit, DeniesScratchMemoryAndBuffersForAWhile) {
  expect_in_a_new_process([] {
    constexpr int64_t rows = 8192, depth = 1024;
    Matmul matmul{.src = {f32, {rows, depth}}, .weights = {s8, {depth, 1}}, .dst = {f32, {rows, 1}}};
    matmul.quantization.quantize_src = s8;
    const Plan plan = make_plan(matmul, Device::cpu(), {.threads = 1});
    const Floats src(rows * depth, 127);
    const std::vector<int8_t> weights(depth, 1);
    Floats dst(rows);
    const auto run = [&] { plan.run({.src = src.data(), .weights = weights.data(), .dst = dst.data()}); };
    const auto make_buffer = [] { return Buffer(Device::cpu(), 8 << 20); };
    with_none_left([&] {
      EXPECT_THAT(run, lacks_memory_for("scratch memory"));
      EXPECT_THAT(make_buffer, lacks_memory_for("a buffer"));
    });
    EXPECT_THAT(dst, testing::Each(0));
    run();
    EXPECT_THAT(dst, testing::Each(testing::FloatEq(127 * depth)));
    EXPECT_NE(make_buffer().handle(), nullptr);
  });
}

}  // namespace
}  // namespace kiln
