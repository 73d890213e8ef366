// A few cases from each of oneDNN's smoke suites, for emulators, which are too slow for the suites themselves.

#include <unistd.h>

#include <cmath>
#include <numeric>

#include "bench/harness.hpp"
#include "kiln/device.hpp"
#include "support/random.hpp"

namespace kiln::bench {
namespace {

constexpr size_t most_cases = 10;
/// For all of a driver's cases: the bytes of their tensors, and a tenth of their operations.
constexpr double most_work = 1.5e6;

/// Infinite for a case that is invalid.
double work_of(const std::string& command) {
  const std::string out = run_bench("--mode=I --jsonl=- " + command).out;
  if (out.starts_with("0:SKIPPED (Invalid case)")) return HUGE_VAL;
  const auto number = [&](const std::string& key) { return std::stod(out.substr(out.find(key) + key.size())); };
  return number("\"bytes\":") + number("\"operations\":") / 10;
}

class SmokeSample : public testing::TestWithParam<const char*> {};

// Each instruction set draws its own cases, and `--gtest_random_seed=N` draws others.
TEST_P(SmokeSample, PassesInGeneratedCode) {
  const std::string file = fmt::format("{0}/benchdnn-inputs/{1}/test_{1}_smoke", KILN_SHARED_DIR, GetParam());
  if (access(file.c_str(), R_OK) != 0) GTEST_SKIP() << "no ../shared";
  std::vector<std::string> cases = run_bench(fmt::format("--mode=L --{} --batch={}", GetParam(), file)).cases();
  const std::string_view isa = Device::cpu().isa();
  kiln::Random random(std::accumulate(isa.begin(), isa.end(), int64_t{GTEST_FLAG_GET(random_seed)} << 32));

  size_t checked = 0;
  for (double left = most_work; checked < most_cases && !cases.empty() && left > most_work / 2;) {
    std::swap(cases.back(), cases[random.bits() % cases.size()]);
    const std::string command = fmt::format("--{} {}", GetParam(), cases.back());
    cases.pop_back();
    const double work = work_of(command);
    if (work > left) continue;
    left -= work;
    ++checked;
    const Transcript result = run_bench(command);
    EXPECT_TRUE(result.is_right()) << result.out << result.err;
    EXPECT_THAT(result.out, ContainsRegex(fmt::format("--impl=jit:[^ ]*:{} ", isa)));
  }
  EXPECT_GT(checked, 0);
}

INSTANTIATE_TEST_SUITE_P(Drivers, SmokeSample,
                         testing::Values("binary", "bnorm", "concat", "conv", "deconv", "eltwise", "gnorm", "ip",
                                         "lnorm", "lrn", "matmul", "pool", "prelu", "reduction", "reorder",
                                         "resampling", "sdpa", "shuffle", "softmax", "sum"),
                         [](const auto& info) { return info.param; });

}  // namespace
}  // namespace kiln::bench
