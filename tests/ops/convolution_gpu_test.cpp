// Which kernels a convolution gets on a GPU. The tests of kiln-bench check their results, where there is such a GPU.
#include <gmock/gmock.h>

#include <cstdlib>

#include "kiln/kiln.hpp"
#include "support/gpus.hpp"
#include "support/paper_gpu.hpp"

namespace kiln {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;

/// Channels-last, with a square image and kernel, and padding that keeps its size at a stride of 1.
Convolution layer(DataType type, int64_t batch, int64_t inputs, int64_t outputs, int64_t side, int64_t taps = 3,
                  int64_t stride = 1) {
  Convolution c{.src = {type, {batch, inputs, side, side}, Layout::tag("acdb")},
                .weights = {type, {outputs, inputs, taps, taps}, Layout::any()},
                .geometry = {.strides = {stride, stride}, .padding = {taps / 2, taps / 2}}};
  c.dst = {type, dst_dims(c), Layout::any()};
  return c;
}

Convolution transposed(Convolution c) {
  c.transposed = true;
  c.dst.dims = dst_dims(c);
  return c;
}

Convolution channels_first(Convolution c) {
  c.src.layout = {};
  return c;
}

Convolution with_zero_point(Convolution c) {
  c.quantization.src_zero_points = Coefficients{{s32}};
  return c;
}

class GpuConvolutions : public testing::Test {
 protected:
  void SetUp() override { setenv("KILN_CACHE_DIR", "", 1); }
  void TearDown() override { clear_cache(); }

  /// The kernels that one call launches, with its buffers `offset` bytes past aligned ones.
  static std::vector<std::string> launches(PaperGpu& gpu, const Plan& plan, const Dims& src_dims = {}, int offset = 0) {
    void* const read = PaperGpu::buffer(0);
    gpu.launched.clear();
    Arguments call{.src = read, .weights = read, .dst = PaperGpu::buffer(1, offset), .src_dims = src_dims};
    call.src_zero_points = read;
    plan.run(call);
    return gpu.launched;
  }
  static std::vector<std::string> launches(PaperGpu& gpu, const Convolution& c) {
    return launches(gpu, make_plan(c, Device(gpu)));
  }

  /// How its pipeline fetches the source.
  ir::TensorMap src_map(const Convolution& c) {
    clear_cache();
    hopper.compiled.clear();
    make_plan(c, Device(hopper));
    return hopper.compiled.at(0).maps.at(0);
  }

  std::string why_not_pipeline(const Convolution& c) {
    const std::vector<Candidate> candidates = implementations(c, Device(hopper));
    return std::ranges::find(candidates, "jit:pipeline:sm_90a", &Candidate::name)->why_not();
  }

  PaperGpu hopper{typical_gpu("sm_90a")};
  PaperGpu ampere{typical_gpu("sm_80")};
  PaperGpu opencl{typical_gpu("opencl")};
};

TEST_F(GpuConvolutions, EachTargetTakesItsBestMainLoop) {
  const Convolution usual = layer(bf16, 8, 64, 128, 14);
  EXPECT_THAT(launches(hopper, usual), ElementsAre("kiln_pipeline"));
  EXPECT_THAT(launches(ampere, usual), ElementsAre("kiln_staged"));
  EXPECT_THAT(launches(opencl, usual), ElementsAre("kiln_staged"));
  EXPECT_THAT(launches(hopper, make_plan(usual, Device(hopper)), {}, 2), ElementsAre("kiln_staged"));
  EXPECT_THAT(launches(hopper, channels_first(usual)), ElementsAre("kiln_staged"));
  EXPECT_THAT(launches(hopper, layer(f32, 8, 64, 128, 14)), ElementsAre("kiln_staged"));
}

TEST_F(GpuConvolutions, ThePipelineDeclinesWhatTheCopyEngineCannotFetch) {
  EXPECT_THAT(why_not_pipeline(layer(bf16, 1, 3, 64, 32)), HasSubstr("multiples of 16 bytes"));
  EXPECT_THAT(why_not_pipeline(layer(bf16, 1, 8, 64, 32)), HasSubstr("channels are so few"));
  EXPECT_EQ(why_not_pipeline(layer(bf16, 1, 64, 64, 32, 3, 8)), "");
  EXPECT_THAT(why_not_pipeline(layer(bf16, 1, 64, 64, 32, 3, 9)), HasSubstr("too large"));
  EXPECT_EQ(why_not_pipeline(layer(bf16, 1, 64, 64, 32, 255)), "");
  EXPECT_THAT(why_not_pipeline(layer(bf16, 1, 64, 64, 32, 257)), HasSubstr("too large"));
  EXPECT_THAT(why_not_pipeline(transposed(layer(bf16, 1, 64, 64, 32, 3, 4))), HasSubstr("no tap"));

  // A NaN in one group must not reach another, so zeros in the weights cannot hide a neighbour's channels.
  Convolution grouped = layer(bf16, 1, 48, 64, 32);
  grouped.weights.dims = {2, 32, 24, 3, 3};
  EXPECT_THAT(why_not_pipeline(grouped), HasSubstr("a group's channels"));
}

TEST_F(GpuConvolutions, WindowsStartInThePaddingAndEndWithTheLastOutput) {
  // The 8 outputs start at -1, 1, ... 13, and the last position is 15.
  EXPECT_THAT(src_map(layer(bf16, 4, 64, 256, 16, 3, 2)).walks,
              ElementsAre(ir::TensorMap::Walk{-1, -2, 2}, ir::TensorMap::Walk{-1, -2, 2}));
  // Each phase of the 31 outputs has 16 at most, and its first reads from 0 on.
  EXPECT_THAT(src_map(transposed(layer(bf16, 4, 64, 256, 16, 3, 2))).walks,
              ElementsAre(ir::TensorMap::Walk{0, 0, 1}, ir::TensorMap::Walk{0, 0, 1}));
}

TEST_F(GpuConvolutions, FewOutputChannelsShareTheirPatchesIfThoseFitTheImage) {
  EXPECT_EQ(src_map(layer(bf16, 64, 64, 64, 40)).box_planes, 10);
  EXPECT_EQ(src_map(layer(bf16, 1024, 64, 64, 10)).box_planes, 1);
}

TEST_F(GpuConvolutions, AllOfADeconvolutionsPhasesAreOneKernel) {
  EXPECT_THAT(launches(hopper, transposed(layer(bf16, 2, 64, 64, 9, 3, 2))), ElementsAre("kiln_pipeline"));
  EXPECT_THAT(launches(opencl, transposed(layer(f32, 2, 21, 21, 9, 64, 32))), ElementsAre("kiln_staged"));
}

TEST_F(GpuConvolutions, OnlyWeightsThatTheCopyEngineCannotAddressAreCopied) {
  Convolution c = layer(bf16, 8, 64, 64, 14);
  c.weights.layout = Layout::tag("cdba");
  EXPECT_THAT(launches(hopper, c), ElementsAre("kiln_pipeline"));
  c.weights.layout = {};
  EXPECT_THAT(launches(hopper, c), ElementsAre("kiln_copy", "kiln_pipeline"));
}

TEST_F(GpuConvolutions, BytesKeepTheirTensorCoresWithAZeroPoint) {
  const Convolution c = with_zero_point(layer(u8, 8, 128, 64, 200));
  EXPECT_THAT(launches(hopper, c), ElementsAre("kiln_sum_channels", "kiln_sum_taps", "kiln_pipeline"));
  // A sum for each tap, and one for each of the 3x3 ways in which a window can meet the border; and gaps to align them.
  EXPECT_LE(make_plan(c, Device(ampere)).scratch_bytes(), 2 * 9 * 64 * 4 + 256);
  EXPECT_THAT(ampere.compiled.back().text, HasSubstr("m16n8k32.row.col.s32.u8.u8.s32"));
}

TEST_F(GpuConvolutions, ScratchMemoryDoesNotGrowWithTheBatch) {
  const auto layers = [](int64_t batch) {
    Convolution offset_weights = layer(s8, batch, 64, 64, 7, 1);
    offset_weights.quantization.weights_zero_points = Coefficients{{s32}};
    return std::array{channels_first(layer(bf16, batch, 64, 64, 7, 1)), layer(bf16, batch, 60, 64, 7, 1),
                      offset_weights, with_zero_point(transposed(layer(u8, batch, 64, 64, 7, 4, 2)))};
  };
  for (size_t which = 0; which < layers(1).size(); ++which) {
    EXPECT_LE(make_plan(layers(4096)[which], Device(hopper)).scratch_bytes(),
              make_plan(layers(2)[which], Device(hopper)).scratch_bytes())
        << which;
  }
}

TEST_F(GpuConvolutions, EveryRunTimeBatchLaunchesOneKernel) {
  const Plan plan = make_plan(layer(bf16, run_time, 64, 64, 7), Device(hopper));
  for (const int64_t batch : {1, 8, 9, 1 << 20})
    EXPECT_THAT(launches(hopper, plan, {batch, 64, 7, 7}), ElementsAre("kiln_pipeline")) << batch;
  EXPECT_THAT(launches(hopper, plan, {0, 64, 7, 7}), ElementsAre());
}

TEST_F(GpuConvolutions, PipelinesFitSharedMemoryAndAssemble) {
  Convolution volume{.src = {f16, {2, 32, 5, 6, 7}, Layout::any()},
                     .weights = {f16, {16, 32, 3, 3, 3}, Layout::any()},
                     .dst = {f16, {2, 16, 3, 4, 5}, Layout::any()}};
  for (const Convolution& c : {layer(bf16, 64, 64, 64, 40), layer(bf16, 100, 128, 512, 7), volume,
                               transposed(layer(f8_e4m3, 2, 128, 32, 9, 3, 2))})
    make_plan(c, Device(hopper));
  std::erase_if(hopper.compiled, [](const codegen::Source& source) { return source.entry != "kiln_pipeline"; });
  ASSERT_EQ(hopper.compiled.size(), 4);
  EXPECT_THAT(hopper.compiled, Each(testing::Field(&codegen::Source::shared_bytes,
                                                   testing::Le(hopper.description().target.shared_bytes))));
  if (!has_ptxas()) GTEST_SKIP() << "there is no ptxas";
  for (const codegen::Source& source : hopper.compiled) EXPECT_TRUE(assembles(source.text, "sm_90a"));
  make_plan(layer(bf16, 1, 3, 16, 9, 3, 2), Device(ampere));
  EXPECT_TRUE(assembles(ampere.compiled.at(0).text, "sm_80"));
}

}  // namespace
}  // namespace kiln
