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

  /// The short form runs one in `step` of the forward cases. Only rounding in types other than f32 is invalid,
  /// and an average that leaves out padding as wide as the kernel.
  static void expect_forward_passes(const std::string& driver, size_t count, size_t forward, size_t step) {
    if (!exists(smoke_file(driver))) GTEST_SKIP() << "no ../shared";
    std::vector<std::string> cases =
        run_bench(fmt::format("--mode=L --{} --batch={}", driver, smoke_file(driver))).cases();
    EXPECT_EQ(cases.size(), count);
    std::erase_if(cases, [](const std::string& text) { return text.starts_with("--dir=BWD"); });
    ASSERT_EQ(cases.size(), forward);

    std::string command = "--" + driver;
    size_t chosen = 0;
    for (size_t i = 0; i < forward; i += full_tests() ? 1 : step, ++chosen) command += " --reset " + cases[i];
    const Transcript result = run_bench(command);
    const std::vector<std::string> invalid = result.lines_with("SKIPPED (Invalid case)");
    EXPECT_THAT(invalid, testing::Each(ContainsRegex("f16 .*--alg=round|--alg=avg_np .*kh_equals_ph")));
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

TEST_F(Suite, MatmulSmoke) { expect_forward_passes("matmul", 208, 208, 7); }

TEST_F(Suite, InnerProductSmokeForward) {
  if (!exists(smoke_file("ip"))) GTEST_SKIP() << "no ../shared";
  const Transcript result = run_bench("--ip --batch=" + smoke_file("ip"));
  EXPECT_THAT(result.out, HasSubstr("tests:48 passed:36 skipped:0 mistrusted:0 unimplemented:12 "));
  EXPECT_THAT(result.lines_with(":UNIMPLEMENTED "), testing::Each(HasSubstr(" --dir=BWD_")));
  expect_generated_passes(result, 36);
}

TEST_F(Suite, MatmulGpuSmoke) {
  const std::string file = KILN_SHARED_DIR "/benchdnn-inputs/matmul/test_matmul_gpu_smoke";
  if (!exists(file)) GTEST_SKIP() << "no ../shared";
  expect_generated_passes(run_bench("--matmul --batch=" + file), 559);
}

TEST_F(Suite, EltwiseSmokeForward) { expect_forward_passes("eltwise", 210, 108, 1); }
TEST_F(Suite, BinarySmoke) { expect_forward_passes("binary", 250, 250, 1); }
TEST_F(Suite, PreluSmokeForward) { expect_forward_passes("prelu", 32, 20, 1); }
TEST_F(Suite, SumSmoke) { expect_forward_passes("sum", 52, 52, 1); }
TEST_F(Suite, ConcatSmoke) { expect_forward_passes("concat", 150, 150, 7); }
TEST_F(Suite, ShuffleSmokeForward) { expect_forward_passes("shuffle", 20, 10, 1); }
TEST_F(Suite, SoftmaxSmokeForward) { expect_forward_passes("softmax", 104, 68, 1); }
TEST_F(Suite, LayerNormSmokeForward) { expect_forward_passes("lnorm", 188, 92, 7); }
TEST_F(Suite, GroupNormSmokeForward) { expect_forward_passes("gnorm", 188, 128, 1); }
TEST_F(Suite, BatchNormSmokeForward) { expect_forward_passes("bnorm", 100, 64, 11); }
TEST_F(Suite, AttentionSmoke) { expect_forward_passes("sdpa", 16, 16, 1); }
TEST_F(Suite, ConvolutionSmokeForward) { expect_forward_passes("conv", 252, 180, 7); }
TEST_F(Suite, DeconvolutionSmokeForward) { expect_forward_passes("deconv", 224, 160, 7); }
TEST_F(Suite, PoolingSmokeForward) { expect_forward_passes("pool", 396, 297, 13); }
TEST_F(Suite, ResamplingSmokeForward) { expect_forward_passes("resampling", 72, 48, 5); }
TEST_F(Suite, ResponseNormSmokeForward) { expect_forward_passes("lrn", 144, 96, 7); }

}  // namespace
}  // namespace kiln::bench
