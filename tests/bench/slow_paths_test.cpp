// The problems that fuzzing found slow have paths of their own, which random draws seldom reach at these sizes.

#include <algorithm>

#include "harness.hpp"
#include "text.hpp"

namespace kiln::bench {
namespace {

void expect_right_on_each_width(const std::string& command) {
  for (const std::string target : {"avx2", "avx512", "neon"}) {
    const Transcript transcript = run_bench("--summary=no-impl --target=" + target + " " + command);
    EXPECT_TRUE(transcript.is_right()) << transcript.out << transcript.err;
  }
}

std::string kernels_of(const std::string& command) {
  std::string dump = run_bench("--mode=I --target=avx2 --dump=ir " + command).out;
  EXPECT_THAT(dump, HasSubstr("INITIALIZED")) << command;
  return dump;
}

TEST(SlowPaths, ConvolutionsWithFewOutputsLayLanesAlongRows) {
  EXPECT_THAT(kernels_of("--conv mb1ic6ih5iw33oc1kh3kw3"), HasSubstr("jit:depthwise"));
  EXPECT_THAT(kernels_of("--conv --alg=wino g8mb1ic8ih9oc8kh3"), HasSubstr("jit:depthwise"));
  expect_right_on_each_width(
      "--conv --dt=f32,u8:s8:u8 --stag=abx,axb --attr-post-ops=add:f32:2+sum mb2ic3ih4iw40oc2kh3kw3ph1pw1 "
      "mb1ic7ih3iw33oc1kh3kw3sw2 mb3ic2iw18oc2kw4pw2");
  expect_right_on_each_width("--deconv --stag=axb --dtag=axb mb3ic2iw19oc2kw4pw2");
}

TEST(SlowPaths, OrAlongTheirInputsIfThoseAreMany) {
  // Only a tile that sums its lanes moves numbers between them.
  EXPECT_THAT(kernels_of("--conv mb1ic32ih9oc1kh3"), AllOf(HasSubstr("jit:banded"), HasSubstr("shuffle")));
  EXPECT_THAT(kernels_of("--conv mb1ic32ih9oc16kh3"), AllOf(HasSubstr("jit:banded"), Not(HasSubstr("shuffle"))));
  expect_right_on_each_width(
      "--conv --dt=f32,bf16,s8:s8:f32 --stag=abx,axb --wtag=any,abx mb2ic37ih5iw11oc3kh3kw2ph1pw1 mb1ic512ih4oc1kh4 "
      "g2mb1ic140ih14iw2oc4kh3kw3sh2ph1pw1");
  expect_right_on_each_width(
      "--conv --dt=u8:s8:u8 --attr-zero-points=src:common:3+wei:common:2,src:common:300 mb1ic70ih4oc2kh3ph1");
  expect_right_on_each_width("--deconv --stag=axb --dtag=axb mb1ic33ih5oh10oc3kh4sh2ph1");
}

TEST(SlowPaths, GradientsOfFewWeightsAreDotProductsOfPlanes) {
  EXPECT_THAT(kernels_of("--conv --dir=BWD_W g3mb1ic6ih9iw5oc9kh3kw3sh2sw2"), HasSubstr("kernel dot"));
  expect_right_on_each_width(
      "--conv --dir=BWD_WB --stag=abx,axb mb2ic3ih4iw70oc1kh3kw3ph1pw1 g2mb1ic2iw100oc2kw5pw7dw1 "
      "mb1ic1id3ih4iw21oc1kd2kh3kw2sh2pw-1 mb1ic1iw40ow50oc1kw3pw45 g3mb2ic6ih9iw5oc9kh5kw3sh2sw3ph2pw1dw1 "
      "mb3ic1iw1500oc2kw3");
}

TEST(SlowPaths, TapsThatNeverMeetTheImageHaveNoGradient) {
  EXPECT_THAT(kernels_of("--conv --dir=BWD_W mb2ic24ih1oh1oc24kh7ph3"), HasSubstr("kernel copy"));  // It clears them.
  expect_right_on_each_width(
      "--conv --dir=BWD_W --gradients=,::add mb2ic20ih1oh2iw4ow4oc20kh7kw7sh2sw2ph0pw0 mb2ic1ih2oh1iw30oc1kh5kw3ph3pw1 "
      "g16mb1ic16iw2ow1oc16kw7pw9");
}

TEST(SlowPaths, RunTimeAxesHaveSchedulesForWhenTheyAreShort) {
  // The usual schedules gather nothing, and a product's sums no lanes.
  EXPECT_THAT(kernels_of("--reorder --strides=5x1:7x1 --runtime-dim-mask=3 19x3"), HasSubstr("load_splat"));
  EXPECT_THAT(kernels_of("--softmax --axis=1 --runtime-dim-mask=3 19x3"), HasSubstr("load_splat"));
  EXPECT_THAT(kernels_of("--matmul --stag=ab --wtag=ab --dtag=ab --runtime_dims_masks=0:2 19x40:40x2"),
              HasSubstr("shuffle"));
  EXPECT_THAT(kernels_of("--reorder --dtag=ba --runtime-dim-mask=1 1x64"),
              HasSubstr("constant 1\n  %2:flag = equal %0 %1"));
}

TEST(SlowPaths, ShortRowsOfATallImageGiveWayToItsColumns) {
  const auto products = [](const std::string& command) {
    return std::ranges::count_if(split(kernels_of(command), '\n'),
                                 [](const std::string& line) { return line.find("fma") != std::string::npos; });
  };
  EXPECT_EQ(products("--conv mb1ic32ih96iw4oc8kh1kw1sh2sw2"), products("--conv mb1ic32ih4iw96oc8kh1kw1sh2sw2"));
  EXPECT_EQ(products("--conv --dir=BWD_W g16mb1ic16ih96iw2oc16kh3kw1"),
            products("--conv --dir=BWD_W g16mb1ic16ih2iw96oc16kh1kw3"));
}

TEST(SlowPaths, RunTimeAxesThatTurnOutShortAreRight) {
  expect_right_on_each_width(
      "--reorder --ddt=f32,s4 --dtag=cba,acb,aBc4b --runtime-dim-mask=5,7 --attr-post-ops=add:f32:6 "
      "1x19x1 1x19x3 2x19x7 21x1x2 3x2x21");
  expect_right_on_each_width("--binary --runtime-dim-mask=3 19x1:1x1 19x3:1x3 19x4:1x4 2x3:1x3");
  expect_right_on_each_width("--softmax --axis=0,1 --runtime-dim-mask=3 19x1 19x3 19x4 19x12 19x13 2x3");
  expect_right_on_each_width("--lnorm --flags=CH --runtime-dim-mask=3 19x2 19x7 19x12 19x13");
  expect_right_on_each_width(
      "--matmul --dt=f32,u8:s8:f32 --stag=ab,ba --wtag=ab --dtag=ab --runtime_dims_masks=0:2,3:3 "
      "19x3:3x1 19x40:40x2 1x40:40x1 19x3:3x5");
}

TEST(SlowPaths, BlocksThatFollowEachOtherAreCopiedAsPlainMemory) {
  EXPECT_THAT(kernels_of("--reorder --stag=A24a4a --dtag=A3a 2000"), Not(HasSubstr("load_splat")));
  expect_right_on_each_width("--reorder --stag=A24a4a --dtag=A3a 2000");
  // The source's blocks divide the axis, but not its padding.
  expect_right_on_each_width("--reorder --stag=BA16b2a --dtag=aB3b 4x16");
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
  expect_right_on_each_width("--softmax --dtag=AB16a3b --attr-post-ops=,sum --runtime-dim-mask=0,1 2x5 31x5");
  expect_right_on_each_width("--sdpa --dtag=Abcd16a --attr-post-ops=,sum 1x2x3x8:1x2x8x4:1x2x4x8");
}

}  // namespace
}  // namespace kiln::bench
