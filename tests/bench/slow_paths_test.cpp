// The problems that fuzzing found slow have paths of their own, which random draws seldom reach at these sizes.

#include "harness.hpp"

namespace kiln::bench {
namespace {

void expect_right_on_each_width(const std::string& command) {
  for (const std::string target : {"avx2", "avx512", "neon"}) {
    const Transcript transcript = run_bench("--summary=no-impl --target=" + target + " " + command);
    EXPECT_TRUE(transcript.is_right()) << transcript.out << transcript.err;
  }
}

std::string kernels_of(const std::string& command) {
  return run_bench("--mode=I --target=avx2 --dump=ir " + command).out;
}

TEST(SlowPaths, ConvolutionsWithFewOutputsLayLanesAlongRows) {
  EXPECT_THAT(kernels_of("--conv mb1ic20ih5iw33oc1kh3kw3"), HasSubstr("jit:depthwise"));
  EXPECT_THAT(kernels_of("--conv --alg=wino g8mb1ic8ih9oc8kh3"), HasSubstr("jit:depthwise"));
  expect_right_on_each_width(
      "--conv --dt=f32,u8:s8:u8 --stag=abx,axb --attr-post-ops=add:f32:2+sum mb2ic3ih4iw40oc2kh3kw3ph1pw1 "
      "mb1ic20ih3iw33oc1kh3kw3sw2 mb3ic2iw18oc2kw4pw2");
  expect_right_on_each_width("--deconv --stag=axb --dtag=axb mb3ic2iw19oc2kw4pw2");
}

TEST(SlowPaths, SoDoTheGradientsOfTheirWeights) {
  EXPECT_THAT(kernels_of("--conv --dir=BWD_W mb1ic1ih9iw70oc1kh3kw3"), HasSubstr("depthwise"));
  expect_right_on_each_width(
      "--conv --dir=BWD_WB --stag=abx,axb mb2ic3ih4iw70oc1kh3kw3ph1pw1 g2mb1ic2iw100oc2kw5pw7dw1 "
      "mb1ic1id3ih4iw21oc1kd2kh3kw2sh2pw-1 mb1ic1iw40ow50oc1kw3pw45");
}

TEST(SlowPaths, GradientsOfImagesWithFewChannelsAreRight) {
  expect_right_on_each_width(
      "--pool --dir=FWD_D,BWD_D --alg=max,avg_np --tag=abx,axb,aBx8b mb3ic2ih7iw9kh3kw2sh2sw1ph1pw0");
  expect_right_on_each_width("--resampling --dir=BWD_D --alg=linear,nearest --tag=abx,axb mb2ic1id2od3ih7oh4iw5ow11");
}

TEST(SlowPaths, DropoutsThatShareDrawsAreRight) {
  expect_right_on_each_width(
      "--eltwise --tag=abx,axb,aBx8b --attr-dropout=0.3:5:abx:7 --runtime-dim-mask=0,1 2x8x128 3x20x12");
}

TEST(SlowPaths, MostlyPaddingIsClearedFirstOnlyIfNothingReadsIt) {
  expect_right_on_each_width(
      "--reorder --ddt=f32,u4 --dtag=ABc3a24b4a --attr-post-ops=,sum --runtime-dim-mask=0,3 5x2x7");
  expect_right_on_each_width("--eltwise --inplace=true --tag=AB8a24b 1x1");
  expect_right_on_each_width("--conv --dtag=aBC3b16c2b --attr-post-ops=,sum mb1ic2iw7oc2kw3");
  expect_right_on_each_width("--matmul --dtag=AbC16a3c --attr-post-ops=,sum 2x3x4:2x4x5");
}

}  // namespace
}  // namespace kiln::bench
