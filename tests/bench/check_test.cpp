#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "data/numbers.hpp"
#include "harness.hpp"
#include "kiln/device.hpp"

namespace kiln::bench {
namespace {

/// Changes the destination's values, in row-major order.
Tamper change_values(const std::function<void(std::vector<double>&, DataType)>& change) {
  return [change](const Tensor& dst, std::byte* data) {
    std::vector<double> values = gather(dst, data);
    change(values, dst.type);
    scatter(dst, values, data);
  };
}

Tamper flip_byte(int64_t offset) {
  return [offset](const Tensor&, std::byte* data) { data[offset] ^= std::byte{1}; };
}

/// The command passes as it is, and fails with `message` once tampered with.
void expect_caught(const std::string& command, const Tamper& tamper, const std::string& message) {
  EXPECT_THAT(run_bench(command).statuses(), ElementsAre("PASSED")) << command;
  const Transcript result = run_bench(command, tamper);
  EXPECT_THAT(result.statuses(), ElementsAre("FAILED")) << command;
  EXPECT_THAT(result.out, HasSubstr(message)) << command;
  EXPECT_EQ(result.exit_code, 1);
}

TEST(Planted, OneWrongBitInOneResultFails) {
  for (const char* command :
       {"--matmul --stag=ab --wtag=ab --dtag=ab 33x1000:1000x17", "--matmul --bia-dt=f32 --attr-post-ops=relu 3x5:5x7",
        "--reduction 3x5000:3x1", "--reduction --sdt=bf16 --ddt=bf16 3x5000:3x1", "--reduction --alg=max 3x500:3x1",
        "--reduction --alg=mul --sdt=s8 --ddt=s8 3x50:3x1", "--reorder --ddt=s8 --dtag=ba 9x7",
        "--reorder --sdt=s32 --ddt=s32 9x7", "--reorder --ddt=f16 9x7"}) {
    expect_caught(command, flip_byte(0), "(errors:1 total:");
  }
}

TEST(Planted, OneWrongBitFailsInEveryFormat) {
  const char* const four_bits =
      "--matmul --dt=bf16:u4:f32 --attr-fpmath=bf16:true --attr-scales=wei:per_ocic:bf16:32x1 "
      "--attr-zero-points=wei:per_ocic:u4:32x1 3x256:256x20";
  for (const char* command :
       {"--reorder --ddt=f8_e4m3 9x7", "--reorder --ddt=s4 --dtag=ba 9x7", "--reorder --sdt=u2 --ddt=u2 9x7",
        "--matmul --dt=u8:s8:s32 33x1000:1000x17", "--matmul --dt=f8_e5m2:f8_e4m3:f32 9x300:300x7", four_bits,
        "--matmul --grouped=0:3:2+0+5 7x20:3x20x9", "--ip --dt=s8:s8:f32 --attr-scales=wei:per_oc mb3ic5ih3oc7"}) {
    expect_caught(command, flip_byte(0), "(errors:1 total:");
  }
}

TEST(Planted, TheOtherOutputsAreCheckedToo) {
  const auto flip_in = [](DataType type) -> Tamper {
    return [type](const Tensor& output, std::byte* data) { data[0] ^= std::byte{output.type == type}; };
  };
  expect_caught("--reorder --ddt=s8 --oflag=zp_comp:1 9x7", flip_in(s32), "zp_comp[0,0] is ");
  expect_caught("--matmul --dt=f32:f32:f8_e4m3 --attr-scales=dst:mx:e8m0:1x32 5x9:9x64", flip_in(e8m0),
                "dst_scales[0,0] is ");
}

TEST(Planted, AWriteToTheRestOfASharedByteFails) {
  const Tamper flip_high_half = [](const Tensor&, std::byte* data) { data[1] ^= std::byte{0x10}; };
  for (const char* layout : {"--dtag=a 3", "--strides=:2 3", "--dtag=A3a 2"}) {
    expect_caught(std::string("--reorder --ddt=u4 ") + layout, flip_high_half, "Wrote outside the destination");
  }
  expect_caught("--reorder --ddt=u4 --dtag=A4a 3", flip_high_half, "Block padding is not zero");
}

TEST(Planted, AnErrorOfOneInTenThousandFailsAfterAFunction) {
  const Tamper nudge = change_values([](std::vector<double>& values, DataType) {
    for (double& value : values) value *= 1.0001;
  });
  for (const std::string post_op : {"exp", "tanh", "gelu_erf", "swish:1+div:f32:2"}) {
    expect_caught("--matmul --attr-post-ops=" + post_op + " 8x300:300x9", nudge, "expected");
  }
  expect_caught("--reduction --alg=norm_lp_sum --p=3 5x300:5x1", nudge, "(errors:5 total:5)");
}

TEST(Planted, ResultsInTheWrongPlacesFail) {
  const Tamper rotate = change_values([](auto& values, DataType) { std::ranges::rotate(values, values.begin() + 1); });
  for (const std::string algorithm : {"sum", "mean", "mul", "max", "min"}) {
    for (const std::string type : {"f32", "bf16", "s8", "u8"}) {
      expect_caught(fmt::format("--reduction --alg={0} --sdt={1} --ddt={1} 8x3000:8x1", algorithm, type), rotate,
                    "dst[");
    }
  }
}

TEST(Planted, LosingNanFails) {
  const Tamper lose_nan = change_values(
      [](auto& values, DataType) { std::ranges::replace_if(values, [](double x) { return std::isnan(x); }, 1); });
  expect_caught("--reduction --alg=max 1000x9:1000x1", lose_nan, "expected nan");
  expect_caught("--reorder --ddt=bf16 64x64", lose_nan, "expected nan");
}

TEST(Planted, WritesOutsideTheElementsFail) {
  expect_caught("--reorder --strides=:4x1 3x3", flip_byte(3 * sizeof(float)), "Wrote outside the destination");
  expect_caught("--reorder 3x3", flip_byte(-1), "Wrote outside the destination");
  expect_caught("--reorder --dtag=aB8b 3x3", flip_byte(7 * sizeof(float)), "Block padding is not zero");
}

TEST(Planted, VaryingResultsFailModeB) {
  int runs = 0;
  expect_caught(
      "--mode=B --reduction 64x3000:64x1", [&](const Tensor&, std::byte* data) { data[0] = std::byte(++runs); },
      "Repeated runs differ");
}

TEST(PlantedDeathTest, TouchingAGuardPageNamesTheCase) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  for (const int64_t offset : {int64_t{9 * sizeof(float)}, -page_bytes()}) {
    const auto overrun = [&] {
      dup2(STDERR_FILENO, STDOUT_FILENO);
      run_bench("--reorder 3x3", flip_byte(offset));
    };
    EXPECT_EXIT(overrun(), testing::ExitedWithCode(1), "0:FAILED \\(Crashed\\) .* --reorder .* 3x3");
  }
}

TEST(Check, ResultsThatAreAllZeroAreMistrusted) {
  const Transcript result = run_bench("--matmul --attr-post-ops=clip:0:0 8x8:8x8");
  EXPECT_THAT(result.statuses(), ElementsAre("MISTRUSTED"));
  EXPECT_EQ(result.exit_code, 0);
}

TEST(Check, HardCasesPass) {
  for (const char* command :
       {"--matmul --wtag=acbd --dtag=abcd 1x1x2x3:3x1x3x3", "--matmul --strides=0x1:512x1:512x1 1x512:512x512",
        "--matmul --dt=s8:s8:s32 --strides=0x1:512x1:512x1 1x512:512x512",
        "--matmul --dt=s8:s8:s8 --wtag=abc --attr-post-ops=mul:u8:1+mul:f32:1+clip:-128:127 6x200x16:6x16x200",
        "--matmul 16x0:0x16", "--matmul --bia-dt=f32 --attr-post-ops=sum 16x0:0x16", "--matmul 0x4:4x3",
        "--reorder --strides=48x100x8x3:48x100x8x3 2x2x3x2", "--reorder --strides=0x1: 5x7", "--reorder 0x3",
        "--reorder --strides=1000000000x1:1x600000000 3x4", "--reduction 3x0:3x1", "--reduction 0x3:0x1",
        "--matmul --strides=1000000000x1:700000000x1:900000000x1 3x4:4x5", "--reduction --sdt=s32 --ddt=s32 5x100:5x1",
        "--reduction --sdt=s32 --ddt=s32 --alg=max 5x100:5x1"}) {
    const Transcript result = run_bench(command);
    EXPECT_THAT(result.statuses(), ElementsAre("PASSED")) << result.out << result.err;
  }
}

TEST(Check, TheWidestTypesReorderToAndFromTheOthers) {
  for (const char* types : {"--sdt=f64,s64,u64,u32 --ddt=f64,s64,u64,u32,f32,bf16,s32,s4",
                            "--sdt=f32,f8_e4m3,s32,u8 --ddt=f64,s64,u64,u32"}) {
    const Transcript result = run_bench(fmt::format("--reorder {} --dtag=ab,ba 19x35", types));
    EXPECT_TRUE(result.is_right()) << result.out;
  }
}

TEST(Check, WhatKilnCannotExpressIsUnimplemented) {
  for (const char* command : {"--ip --dir=BWD_D --dt=s8 mb2ic4oc4", "--matmul --grouped=1:2:1+3 4x4:4x4",
                              "--reorder --attr-scales=dst:mx:e8m0:1x2 4x4", "--matmul --encoding=csr+0.9:: 4x4:4x4",
                              "--matmul --attr-post-ops=dw:k3s1p1 4x4:4x4"}) {
    const Transcript result = run_bench(command);
    EXPECT_THAT(result.out, HasSubstr("passed:0 skipped:0 mistrusted:0 unimplemented:1 invalid_arguments:0 failed:1"))
        << command;
    EXPECT_EQ(result.exit_code, 1);
  }
}

TEST(Check, InvalidCasesAreSkippedBeforeSupportIsAsked) {
  for (const char* command :
       {"--reduction --sdt=s4 --alg=norm_lp_sum 4x4:1", "--reduction --alg=norm_lp_max --p=0.5 4x4:1",
        "--reorder --sdt=f8_e5m2 --attr-zero-points=src:common:0 4x4",
        "--reorder --ddt=s8 --attr-zero-points=dst:common:1 --attr-post-ops=sum 4x4",
        "--matmul --stag=ab --runtime_dims_masks=1:0 4x4:4x4",
        "--matmul --stag=ab --wtag=ab --dtag=ab --runtime_dims_masks=2:0 4x4:4x4"}) {
    const Transcript result = run_bench(command);
    EXPECT_THAT(result.out, StartsWith("0:SKIPPED (Invalid case)")) << command;
    EXPECT_EQ(result.exit_code, 0);
  }
}

TEST(Check, AnInconsistentProblemFailsAndTheRunGoesOn) {
  const Transcript result = run_bench("--matmul 2x3:4x5 2x2x3:3x3x4 3:3 2x3:3x5");
  EXPECT_THAT(result.statuses(), ElementsAre("INVALID_ARGUMENTS", "INVALID_ARGUMENTS", "INVALID_ARGUMENTS", "PASSED"));
  EXPECT_THAT(result.out, HasSubstr("= Failed cases summary"));
  EXPECT_EQ(result.exit_code, 1);
}

TEST(Check, ACaseTooLargeForMemoryIsSkipped) {
  EXPECT_THAT(run_bench("--reorder 1000000x1000000").out, StartsWith("0:SKIPPED (Not enough RAM)"));
  EXPECT_THAT(run_bench("--reorder --dtag=Ab999999999a 3x9999").out, StartsWith("0:SKIPPED (Not enough RAM)"));
}

TEST(Implementations, FiltersSelectFromTheWholeList) {
  const std::string transpose = " --stag=ab --dtag=ba 32x32";
  EXPECT_THAT(run_bench("--reorder --skip-impl='jit'" + transpose).out, HasSubstr("| simple:any : 1 (100%)"));
  EXPECT_THAT(run_bench("--reorder --skip-impl=simple --impl=none,simple" + transpose).out, HasSubstr("=simple:any"));
  EXPECT_THAT(run_bench("--global-impl=simple --reorder --impl=jit" + transpose).out, HasSubstr("=simple:any"));
  const Transcript none = run_bench("--reorder --skip-impl=jit,simple" + transpose);
  EXPECT_THAT(none.out, StartsWith("0:SKIPPED (Skip-impl option hit)"));
  EXPECT_EQ(none.exit_code, 0);
}

TEST(Implementations, AllRunsEachThatTheListSaysApplies) {
  const std::string transpose = " --stag=ab --dtag=ba 32x32";
  std::vector<std::string> applicable =
      run_bench("--mode=I --reorder --list-impls" + transpose).lines_with(": applies");
  const Transcript all = run_bench("--reorder --impl=all" + transpose);
  ASSERT_EQ(all.cases().size(), applicable.size());
  for (size_t i = 0; i < applicable.size(); ++i) {
    applicable[i] = applicable[i].substr(2, applicable[i].find(": ") - 2);
    EXPECT_THAT(all.cases()[i], StartsWith("--impl=" + applicable[i] + " "));
  }
  EXPECT_THAT(all.statuses(), testing::Each("PASSED"));
  EXPECT_EQ(applicable.back(), "simple:any");
  if (applicable.size() > 1) {
    EXPECT_THAT(run_bench("--reorder --skip-impl=" + applicable[0] + transpose).out, HasSubstr("=" + applicable[1]));
  }
}

TEST(Implementations, AssemblyShowsOperandsAsRegisterOffsetAndType) {
  if (Device::cpu().isa() == "none") GTEST_SKIP() << "no generated code on this host";
  const std::string assembly = run_bench("--mode=I --dump=asm --matmul 8x8:8x8").out;
  EXPECT_THAT(assembly, ContainsRegex("(vfmadd[0-9]+ps +[xyz]mm|fmla +[vz])[0-9]+\\.0:f32"));
  const std::string ir = run_bench("--mode=I --dump=ir --matmul 8x8:8x8").out;
  EXPECT_THAT(ir, testing::AllOf(HasSubstr("store"), Not(ContainsRegex("vfmadd|fmla")), HasSubstr("0:INITIALIZED")));
}

}  // namespace
}  // namespace kiln::bench
