// A warm run allocates nothing, and a failed allocation harms nothing. To see that, this file replaces the whole test
// program's operator new.
#include <array>
#include <atomic>
#include <cstdlib>
#include <new>

#include "support/plans.hpp"

namespace {

std::atomic<int64_t> allocations = 0;
/// The number of the one that is to fail.
std::atomic<int64_t> doomed = -1;

}  // namespace

[[gnu::noinline]] void* operator new(size_t bytes) {
  void* const memory = allocations++ == doomed ? nullptr : std::malloc(bytes > 0 ? bytes : 1);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, size_t /*bytes*/) noexcept { std::free(memory); }

namespace kiln {
namespace {

template <class Description>
void expect_no_allocation(const Description& description, const Arguments& arguments) {
  const int64_t before_planning = allocations;
  for (const Plan& plan : all_plans(description, {.threads = 2})) {
    ASSERT_GT(allocations, before_planning) << "the library's allocations are not being counted";
    plan.run(arguments);
    const int64_t warm = allocations;
    plan.run(arguments);
    EXPECT_EQ(allocations - warm, 0) << plan.name();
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

/// Fails allocations all through the making of a plan and its first run, one at a time: in the long form, every one.
template <class Description>
void expect_recovery(const Description& description) {
  const Floats src = noise(4096);
  const auto compute = [&](Floats& dst) {
    make_plan(description, Device::cpu(), {.threads = 1})
        .run({.src = src.data(),
              .weights = src.data(),
              .dst = dst.data(),
              .dst_gradient = src.data(),
              .weights_gradient = dst.data()});
  };
  Floats expected(4096);
  compute(expected);
  clear_cache();
  const int64_t before = allocations;
  compute(expected);
  const int64_t count = allocations - before;

  int failures = 0;
  for (int64_t which = 0; which < count; which += full_tests() ? 1 : count / 60 + 1) {
    Floats dst(4096);
    clear_cache();
    doomed = allocations + which;
    try {
      compute(dst);
    } catch (const std::bad_alloc&) {
      ++failures;
      compute(dst);
    }
    doomed = -1;
    ASSERT_TRUE(dst == expected) << "after allocation " << which;
  }
  EXPECT_GT(failures, 50);
}

TEST(Allocation, AFailedOneIsAnErrorAndTheNextCallWorks) {
  const Tensor image{f32, {1, 3, 9}};
  const Convolution layer{.src = image, .weights = {f32, {2, 3, 3}}, .dst = {f32, {1, 2, 7}}};
  expect_recovery(Softmax{image, image});
  expect_recovery(Matmul{.src = {f32, {5, 9}}, .weights = {f32, {9, 11}}, .dst = {f32, {5, 11}}, .post_ops = {relu()}});
  expect_recovery(Backward<Convolution>{layer, {.dst = layer.dst, .weights = layer.weights}});
}

}  // namespace
}  // namespace kiln
