// Work for the tests of this folder, with ways to check it.
#pragma once

#include <numeric>
#include <string>

#include "kiln/kiln.h"
#include "kiln/tile.hpp"
#include "support/child.hpp"
#include "support/plans.hpp"

namespace kiln {

struct Job {
  std::string name;
  std::function<Plan(const Device&)> make;
  Dims src_dims;

  /// Each `variant`, below 64, has inputs of its own.
  Floats run(const Plan& plan, int variant = 0, bool gives_scratch = false) const {
    static const Floats inputs = noise((1 << 18) + 64);
    const float* const data = inputs.data() + variant;
    Floats result(1 << 15);
    Floats other(1 << 14);
    Arguments arguments{.src = data,
                        .weights = data,
                        .dst = result.data(),
                        .query = data,
                        .key = data,
                        .value = data,
                        .state_weights = data,
                        .dst_gradient = data,
                        .src_gradient = other.data(),
                        .weights_gradient = result.data(),
                        .src_dims = src_dims};
    std::vector<std::byte> scratch(gives_scratch ? plan.scratch_bytes(arguments) : 0);
    arguments.scratch = scratch.data();
    plan.run(arguments);
    result.insert(result.end(), other.begin(), other.end());
    return result;
  }
};

/// One for each way in which a plan uses memory, and each just large enough for threads.
inline std::vector<Job> varied_jobs() {
  const auto job = [](const char* name, const auto& description, const Dims& src_dims = {}) {
    return Job{name, [=](const Device& device) { return make_plan(description, device, {.threads = 3}); }, src_dims};
  };
  const Tensor rows{f32, {run_time, 256}};
  const Matmul packing{.src = rows, .weights = {f32, {256, 64}, Layout::tag("ba")}, .dst = {f32, {run_time, 64}}};
  Matmul quantising{.src = rows, .weights = {s8, {256, 64}}, .dst = packing.dst};
  quantising.quantization.quantize_src = s8;
  const Tensor heads{f32, {1, 4, 32, 32}};
  const Convolution layer{
      .src = {f32, {2, 16, 12, 12}}, .weights = {f32, {16, 16, 3, 3}}, .dst = {f32, {2, 16, 10, 10}}};
  const Tensor steps{f32, {2, 16, 64}};
  const Tensor gates{f32, {1, 1, 64, 4, 64}};
  return {job("packing into scratch memory", packing, {48, 256}),
          job("a temporary of run-time size", quantising, {96, 256}),
          job("partial sums and a second launch", Reduction{{f32, {1 << 18}}, {f32, {1}}}),
          job("softmax of run-time rows", Softmax{rows, rows}, {100, 256}),
          job("attention", Attention{heads, heads, heads, heads}),
          job("a backward pass", Backward<Convolution>{layer, {layer.dst, layer.src, layer.weights}}),
          job("launches in a loop", Recurrent{.src = steps, .weights = gates, .state_weights = gates, .dst = steps})};
}

inline void expect_right_sgemm(int64_t m, int64_t n, int64_t k) {
  const Floats a = whole_numbers(m * k, m);
  const Floats b = whole_numbers(k * n, n);
  Floats c(m * n);
  ASSERT_EQ(kiln_sgemm('N', 'N', m, n, k, 1, a.data(), k, b.data(), n, 0, c.data(), n), KILN_OK) << kiln_last_error();
  EXPECT_TRUE(c == plain_product(a.data(), b.data(), m, k, n)) << m << "x" << k << " by " << k << "x" << n;
}

/// Makes a plan for each `length`, checks it, and returns it.
inline Plan checked_sum(int64_t length, const Device& device = Device::cpu(), const PlanOptions& options = {}) {
  const Floats src = whole_numbers(length);
  Plan plan = make_plan(Reduction{{f32, {length}}, {f32, {1}}}, device, options);
  EXPECT_EQ(result_of(plan, {.src = src.data()})[0], std::accumulate(src.begin(), src.end(), 0.0F)) << length;
  return plan;
}

/// A user's kernel that doubles rows of 16, one in each group.
inline tile::Kernel doubling_kernel(const Device& device) {
  return {"doubling", device, [] {
            const tile::TensorView data = tile::output("data", {f32, {run_time, 16}});
            data.store({tile::group_id(0), 0}, data.load({tile::group_id(0), 0}, {1, 16}) * 2);
          }};
}

inline void expect_doubling(const tile::Kernel& kernel, int64_t rows) {
  const auto start = static_cast<float>(rows);
  Floats data(rows * 16, start);
  kernel.launch({rows}, {{data.data(), {rows, 16}}});
  EXPECT_TRUE(data == Floats(rows * 16, 2 * start));
}

}  // namespace kiln
