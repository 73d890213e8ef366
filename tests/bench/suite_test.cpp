// oneDNN's smoke suites. CMake registers these once for each instruction set, with KILN_MAX_ISA set.

#include <unistd.h>

#include <cstdlib>

#include "../support/random.hpp"
#include "harness.hpp"
#include "kiln/device.hpp"

namespace kiln::bench {
namespace {

class Suite : public testing::Test {
 protected:
  void SetUp() override {
    const char* wanted = std::getenv("KILN_MAX_ISA");
    const std::string_view isa = Device::cpu().isa();
    if (isa == "none" || (wanted != nullptr && *wanted != '\0' && isa != wanted))
      GTEST_SKIP() << "this host has only " << isa;
  }

  static std::string smoke_file(const std::string& driver) {
    return fmt::format("{0}/benchdnn-inputs/{1}/test_{1}_smoke", KILN_SHARED_DIR, driver);
  }
  static bool exists(const std::string& path) { return access(path.c_str(), R_OK) == 0; }

  static void expect_generated_passes(const Transcript& result, size_t count) {
    const std::vector<std::string> passes = result.lines_with(":PASSED ");
    EXPECT_EQ(passes.size(), count) << result.out.substr(0, 2000);
    EXPECT_THAT(passes, testing::Each(ContainsRegex(fmt::format("--impl=jit:[^ ]*:{} ", Device::cpu().isa()))));
    EXPECT_THAT(result.lines_with(":FAILED "), testing::IsEmpty());
  }

  /// The short form runs one in `step` of the cases. Only rounding, other than forward in f32, is invalid,
  /// and an average that leaves out padding as wide as the kernel.
  static void expect_passes(const std::string& driver, size_t count, size_t step) {
    if (!exists(smoke_file(driver))) GTEST_SKIP() << "no ../shared";
    const std::vector<std::string> cases =
        run_bench(fmt::format("--mode=L --{} --batch={}", driver, smoke_file(driver))).cases();
    ASSERT_EQ(cases.size(), count);

    std::string command = "--" + driver;
    size_t chosen = 0;
    for (size_t i = 0; i < count; i += full_tests() ? 1 : step, ++chosen) command += " --reset " + cases[i];
    const Transcript result = run_bench(command);
    const std::vector<std::string> invalid = result.lines_with("SKIPPED (Invalid case)");
    EXPECT_THAT(invalid, testing::Each(ContainsRegex("(f16|BWD_D) .*--alg=round|--alg=avg_np .*kh_equals_ph")));
    // No logarithm of a probability is above 0.
    const std::vector<std::string> zeros = result.lines_with(":MISTRUSTED ");
    EXPECT_THAT(zeros, testing::Each(ContainsRegex("--ddt=u8 .*--alg=logsoftmax")));
    expect_generated_passes(result, chosen - invalid.size() - zeros.size());
  }
};

TEST_F(Suite, ReductionSmoke) {
  if (!exists(smoke_file("reduction"))) GTEST_SKIP() << "no ../shared";
  const Transcript result = run_bench("--reduction --batch=" + smoke_file("reduction"));
  EXPECT_THAT(result.out, HasSubstr("tests:784 passed:784 "));
  expect_generated_passes(result, 784);
}

TEST_F(Suite, ReorderSmoke) {
  if (!exists(smoke_file("reorder"))) GTEST_SKIP() << "no ../shared";
  const Transcript result = run_bench("--reorder --batch=" + smoke_file("reorder"));
  EXPECT_THAT(result.out, HasSubstr("tests:1152 passed:648 skipped:504 "));
  EXPECT_EQ(result.lines_with("SKIPPED (Invalid case)").size(), 504);
  expect_generated_passes(result, 648);
}

TEST_F(Suite, MatmulSmoke) { expect_passes("matmul", 208, 7); }

TEST_F(Suite, InnerProductSmoke) { expect_passes("ip", 48, 1); }

TEST_F(Suite, MatmulGpuSmoke) {
  const std::string file = KILN_SHARED_DIR "/benchdnn-inputs/matmul/test_matmul_gpu_smoke";
  if (!exists(file)) GTEST_SKIP() << "no ../shared";
  expect_generated_passes(run_bench("--matmul --batch=" + file), 559);
}

TEST_F(Suite, EltwiseSmoke) { expect_passes("eltwise", 210, 1); }
TEST_F(Suite, BinarySmoke) { expect_passes("binary", 250, 1); }
TEST_F(Suite, PreluSmoke) { expect_passes("prelu", 32, 1); }
TEST_F(Suite, SumSmoke) { expect_passes("sum", 52, 1); }
TEST_F(Suite, ConcatSmoke) { expect_passes("concat", 150, 7); }
TEST_F(Suite, ShuffleSmoke) { expect_passes("shuffle", 20, 1); }
TEST_F(Suite, SoftmaxSmoke) { expect_passes("softmax", 104, 1); }
TEST_F(Suite, LayerNormSmoke) { expect_passes("lnorm", 188, 13); }
TEST_F(Suite, GroupNormSmoke) { expect_passes("gnorm", 188, 1); }
TEST_F(Suite, BatchNormSmoke) { expect_passes("bnorm", 100, 17); }
TEST_F(Suite, AttentionSmoke) { expect_passes("sdpa", 16, 1); }
TEST_F(Suite, ConvolutionSmoke) { expect_passes("conv", 252, 7); }
TEST_F(Suite, DeconvolutionSmoke) { expect_passes("deconv", 224, 7); }
TEST_F(Suite, PoolingSmoke) { expect_passes("pool", 396, 13); }
TEST_F(Suite, ResamplingSmoke) { expect_passes("resampling", 72, 5); }
TEST_F(Suite, ResponseNormSmoke) { expect_passes("lrn", 144, 7); }

}  // namespace
}  // namespace kiln::bench
