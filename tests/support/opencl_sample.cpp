// PoCL takes a second or more to compile each kernel, so the short run gives it half of the tests that run on every
// device. `--gtest_random_seed=1` picks the other half.
#include <gtest/gtest.h>

#include <numeric>
#include <string_view>

#include "support/random.hpp"

namespace kiln {
namespace {

class OpenClSample : public testing::EmptyTestEventListener {
  void OnTestStart(const testing::TestInfo& test) override {
    const std::string_view name = test.name();
    const bool is_sampled =
        std::string_view(test.test_suite_name()).starts_with("Devices/") && name.ends_with("/opencl_0");
    if (is_sampled && !full_tests() && std::accumulate(name.begin(), name.end(), GTEST_FLAG_GET(random_seed)) % 2 != 0)
      GTEST_SKIP() << "it is outside this run's sample; KILN_TEST_FULL=1 runs it";
  }
};

[[maybe_unused]] const bool samples_opencl = [] {
  testing::UnitTest::GetInstance()->listeners().Append(new OpenClSample);
  return true;
}();

}  // namespace
}  // namespace kiln
