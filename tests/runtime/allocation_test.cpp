// A warm run allocates nothing. To see that, this file replaces the whole test program's operator new.
#include <array>
#include <atomic>
#include <cstdlib>
#include <new>

#include "support/plans.hpp"

namespace {

std::atomic<int64_t> allocations = 0;

}  // namespace

[[gnu::noinline]] void* operator new(size_t bytes) {
  ++allocations;
  void* const memory = std::malloc(bytes > 0 ? bytes : 1);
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

}  // namespace
}  // namespace kiln
