#pragma once

#include <gmock/gmock.h>

#include <cmath>
#include <numeric>
#include <string>
#include <vector>

#include "drivers/driver.hpp"
#include "oracle/gradients.hpp"
#include "oracle/outputs.hpp"
#include "run/operands.hpp"
#include "text.hpp"

namespace kiln::bench {

/// The oracle's view of one case, such as "matmul dt=s8 2x3:3x4", with data that a test may change.
class Trial {
 public:
  explicit Trial(const std::string& text, bool is_on_gpu = false, Purpose purpose = Purpose::check) {
    const std::vector<std::string> words = split(text, ' ');
    driver_ = find_driver(words.front());
    Case bench_case(driver_->options, driver_->parse_descriptor(words.back(), driver_->form));
    for (size_t i = 1; i + 1 < words.size(); ++i) bench_case.set(split(words[i], '=')[0], split(words[i], '=')[1]);
    problem_ = driver_->describe(bench_case, purpose);
    problem_.is_on_gpu = is_on_gpu;
    arrays_ = make_inputs(problem_, {}, true).arrays();
  }

  const Problem& problem() const { return problem_; }
  Problem& problem() { return problem_; }
  Inputs inputs() const { return {problem_, arrays_}; }
  Description& description() { return problem_.description; }
  std::vector<double>& operator[](const std::string& name) { return arrays_[operand_named(problem_, name)].values; }

  std::vector<Bounds> expected(Slot output = Slot::dst) const {
    const Inputs inputs(problem_, arrays_);
    if (problem_.is_backward()) return expected_gradients(inputs)[output];
    Expected all = expected_outputs(inputs, driver_->oracle(inputs));
    if (driver_->side_oracle != nullptr) all.merge(driver_->side_oracle(inputs));
    return all[output];
  }

  /// The middle of each result's bounds.
  std::vector<double> middles(Slot output = Slot::dst) const {
    std::vector<double> values;
    for (const Bounds& x : expected(output)) values.push_back(x.has_numbers() ? std::midpoint(x.low, x.high) : NAN);
    return values;
  }

 private:
  const Driver* driver_;
  Problem problem_;
  std::vector<Array> arrays_;
};

inline void expect_values(const Trial& trial, const std::vector<double>& values, Slot output = Slot::dst) {
  EXPECT_THAT(trial.middles(output), testing::Pointwise(testing::NanSensitiveDoubleNear(1e-4), values));
}

}  // namespace kiln::bench
