// --target, which plans for chips that the machine may lack.

#include "harness.hpp"
#include "kiln/device.hpp"

namespace kiln::bench {
namespace {

std::string absent_cpu() { return Device::for_target("neon").is_present() ? "avx2" : "neon"; }

TEST(TargetOption, ShowsAndChecksAnyCpusCode) {
  for (const auto& [target, instruction] : {std::pair("avx512", "vfmadd[0-9]+ps +zmm[0-9]+\\.0:f32"),
                                            {"neon", "fmla +v[0-9]+\\.0:f32"},
                                            {"sve256", "fmla +z[0-9]+\\.0:f32"}}) {
    const Transcript result = run_bench(fmt::format("--target={} --dump=asm --matmul 8x8:8x16", target));
    EXPECT_THAT(result.out, ContainsRegex(instruction));
    EXPECT_THAT(result.out,
                ContainsRegex(fmt::format("0:PASSED .* --target={0} --matmul --impl=jit:[a-z]+:{0} ", target)));
  }
}

TEST(TargetOption, MayChangeBetweenCases) {
  EXPECT_THAT(run_bench("--target=avx2 --reorder 8 --target=amx 8 --target=none 8").cases(),
              ElementsAre(HasSubstr(":avx2 "), HasSubstr(":amx "), HasSubstr("simple:any ")));
}

TEST(TargetOption, AGpusSourceIsShownAndItsCaseSkipped) {
  const Transcript result = run_bench("--target=sm_80 --dump=asm --matmul 8x8:8x8");
  EXPECT_THAT(result.out, testing::AllOf(HasSubstr(".target sm_80"), HasSubstr("0:SKIPPED (Target does not run)")));
  EXPECT_THAT(run_bench("--target=opencl --mode=I --matmul 8x8:8x8").statuses(), ElementsAre("INITIALIZED"));
}

TEST(TargetOption, WhatCannotBeDoneIsRefusedWithItsCause) {
  for (const auto& [options, cause] : {std::pair("--mode=P --target=" + absent_cpu(), "cannot be timed"),
                                       {"--target=sm_90a --mode=F", "cannot be timed"},
                                       {"--target=sve", "cannot use --target=sve: there is no target named"},
                                       {"--target=sm_80 --engine=cuda", "--engine cannot go with it"}}) {
    const Transcript result = run_bench(options + " --matmul 8x8:8x8");
    EXPECT_THAT(result.err, HasSubstr(cause));
    EXPECT_EQ(result.exit_code, 1) << options;
    EXPECT_THAT(result.statuses(), testing::IsEmpty());
  }
}

}  // namespace
}  // namespace kiln::bench
