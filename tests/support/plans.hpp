// What the tests of the primitives share.
#pragma once

#include <gmock/gmock.h>

#include <cstdint>
#include <limits>
#include <memory>
#include <vector>

#include "kiln/kiln.hpp"
#include "support/random.hpp"

namespace kiln {

using Floats = std::vector<float>;

inline constexpr float not_a_number = std::numeric_limits<float>::quiet_NaN();
inline constexpr float infinity = std::numeric_limits<float>::infinity();
inline constexpr int32_t highest_s32 = std::numeric_limits<int32_t>::max();
inline constexpr int32_t lowest_s32 = std::numeric_limits<int32_t>::min();

/// A plan for each implementation that applies and passes the filter.
template <class Description>
std::vector<Plan> all_plans(const Description& description, const PlanOptions& options = {}) {
  std::vector<Plan> plans;
  for (const Candidate& candidate : implementations(description, Device::cpu(), options)) {
    if (candidate.applies() && (!options.filter || options.filter(candidate.name()))) {
      plans.push_back(candidate.compile());
    }
  }
  EXPECT_FALSE(plans.empty());
  return plans;
}

/// A filter for large problems: it drops the interpreter, unless there is nothing else.
inline bool is_fast(std::string_view name) { return name != "simple:any" || Device::cpu().isa() == "none"; }

/// Runs a plan into a destination that starts full of `fill`.
template <class Result = float>
std::vector<Result> result_of(const Plan& plan, Arguments arguments, Result fill = 77) {
  std::vector<Result> result(plan.tensor(Role::dst).bytes() / sizeof(Result), fill);
  arguments.dst = result.data();
  plan.run(arguments);
  return result;
}

/// Expects the same of every implementation.
template <class Result = float, class Description, class Matcher>
void expect_result(const Description& description, const Arguments& arguments, const Matcher& matcher,
                   const PlanOptions& options = {}) {
  for (const Plan& plan : all_plans(description, options)) {
    EXPECT_THAT(result_of<Result>(plan, arguments), matcher) << plan.name();
  }
}

/// Small whole numbers, whose products and sums are exact in any order.
inline Floats whole_numbers(int64_t count, uint64_t seed = 1) {
  Random random(seed);
  Floats values(count);
  for (float& value : values) value = static_cast<float>(random.between(-8, 8));
  return values;
}

/// Full mantissas, so that any change in the order or the rounding of a sum shows.
inline Floats noise(int64_t count, uint64_t seed = 1) {
  Random random(seed);
  Floats values(count);
  for (float& value : values) value = random.uniform(-1, 1);
  return values;
}

/// Of row-major matrices.
inline Floats plain_product(const float* src, const float* weights, int64_t m, int64_t k, int64_t n) {
  Floats product(m * n);
  for (int64_t row = 0; row < m; ++row) {
    for (int64_t depth = 0; depth < k; ++depth) {
      for (int64_t column = 0; column < n; ++column) {
        product[row * n + column] += src[row * k + depth] * weights[depth * n + column];
      }
    }
  }
  return product;
}

/// While it lives, plans run their parts on the calling thread, last first, and it notes how many they had.
class RecordedParts {
 public:
  explicit RecordedParts(int threads) {
    recorder_->default_threads = threads;
    set_executor(recorder_);
  }
  RecordedParts(const RecordedParts&) = delete;
  RecordedParts& operator=(const RecordedParts&) = delete;
  ~RecordedParts() { set_executor(nullptr); }

  /// One entry for each call of the executor since the last time that this was asked.
  std::vector<int> take() {
    std::vector<int> calls;
    calls.swap(recorder_->calls);
    return calls;
  }

 private:
  struct Recorder final : Executor {
    int default_threads = 1;
    std::vector<int> calls;

    int threads() const override { return default_threads; }
    void run(int parts, Job job, void* context) override {
      calls.push_back(parts);
      for (int part = parts - 1; part >= 0; --part) job(context, part);
    }
  };

  std::shared_ptr<Recorder> recorder_ = std::make_shared<Recorder>();
};

}  // namespace kiln
