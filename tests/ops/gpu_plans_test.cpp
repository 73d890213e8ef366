// Which kernels a product gets on a GPU. The tests of kiln-bench check their results, where there is such a GPU.
#include <gmock/gmock.h>

#include <cstdlib>

#include "kiln/kiln.hpp"
#include "support/paper_gpu.hpp"

namespace kiln {
namespace {

using testing::AllOf;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

Matmul product_in(DataType type, int64_t m, int64_t k, int64_t n, std::string_view weights_tag = "ba") {
  return {.src = {type, {m, k}}, .weights = {type, {k, n}, Layout::tag(weights_tag)}, .dst = {type, {m, n}}};
}

/// bf16 by packed weights of `type`, with a scale for each 128 of a column.
Matmul weight_only(DataType type, int64_t m, int64_t k, int64_t n) {
  Matmul matmul = product_in(bf16, m, k, n);
  matmul.weights = {type, {k, n}, Layout::any()};
  matmul.quantization.weights_scales = {{bf16, {k / 128, n}}, {128, 1}};
  return matmul;
}

class GpuPlans : public testing::Test {
 protected:
  void SetUp() override { setenv("KILN_CACHE_DIR", "", 1); }
  void TearDown() override { clear_cache(); }

  /// The kernels that one call launches, with its buffers `offset` bytes past aligned ones.
  static std::vector<std::string> launches(PaperGpu& gpu, const Plan& plan, const Dims& src_dims = {}, int offset = 0) {
    void* const read = PaperGpu::buffer(0);
    gpu.launched.clear();
    Arguments call{.src = read, .weights = read, .dst = PaperGpu::buffer(1, offset), .src_dims = src_dims};
    call.src_scales = call.weights_scales = call.src_zero_points = read;
    plan.run(call);
    return gpu.launched;
  }
  static std::vector<std::string> launches(PaperGpu& gpu, const Matmul& matmul) {
    return launches(gpu, make_plan(matmul, Device(gpu)));
  }

  /// The source of all its kernels.
  static std::string listing(PaperGpu& gpu, const Matmul& matmul) {
    clear_cache();
    gpu.compiled.clear();
    make_plan(matmul, Device(gpu));
    std::string text;
    for (const codegen::Source& source : gpu.compiled) text += source.text;
    return text;
  }

  PaperGpu hopper{typical_gpu("sm_90a")};
  PaperGpu ampere{typical_gpu("sm_80")};
  PaperGpu opencl{typical_gpu("opencl")};
};

TEST_F(GpuPlans, EachTargetTakesItsBestMainLoop) {
  EXPECT_THAT(launches(hopper, product_in(bf16, 2048, 512, 2048)), ElementsAre("kiln_pipeline"));
  EXPECT_THAT(launches(hopper, product_in(f16, 1, 512, 8192)), ElementsAre("kiln_pipeline"));
  EXPECT_THAT(launches(hopper, product_in(f32, 2048, 512, 2048)), ElementsAre("kiln_staged"));
  EXPECT_THAT(launches(ampere, product_in(bf16, 2048, 512, 2048)), ElementsAre("kiln_staged"));
  EXPECT_THAT(launches(ampere, product_in(bf16, 8, 256, 32768)), ElementsAre("kiln_tensor"));
  EXPECT_THAT(launches(opencl, product_in(bf16, 1, 512, 32768)), ElementsAre("kiln_direct"));
}

TEST_F(GpuPlans, OnlyOperandsThatTheCopyEngineCannotAddressAreCopied) {
  EXPECT_THAT(launches(hopper, product_in(bf16, 1000, 512, 1003, "ba")), ElementsAre("kiln_pipeline"));
  EXPECT_THAT(launches(hopper, product_in(bf16, 1000, 512, 1003, "ab")), ElementsAre("kiln_align", "kiln_pipeline"));
  EXPECT_THAT(launches(hopper, product_in(bf16, 1000, 511, 1003, "ba")),
              ElementsAre("kiln_align", "kiln_align", "kiln_pipeline"));
  EXPECT_EQ(make_plan(product_in(bf16, 4, 511, 1003), Device(hopper)).name(), "jit:tensor:sm_90a");
}

TEST_F(GpuPlans, ACopyIsNeverMuchLargerThanItsOperand) {
  for (const int64_t depth : {1, 3, 5, 65, 129}) {
    const Plan plan = make_plan(product_in(bf16, 1 << 20, depth, 64, "ab"), Device(hopper));
    EXPECT_LE(plan.scratch_bytes(), 2 * plan.tensor(Role::src).bytes()) << depth;
  }
  const Tensor repeated{bf16, {64, 511, 1001}, Layout::strided({0, 1001, 1})};
  const Plan plan = make_plan(
      Matmul{.src = {bf16, {64, 128, 511}, Layout::tag("acb")}, .weights = repeated, .dst = {bf16, {64, 128, 1001}}},
      Device(hopper));
  EXPECT_THAT(launches(hopper, plan), ElementsAre("kiln_align", "kiln_pipeline"));
  EXPECT_LE(plan.scratch_bytes(), 2 * repeated.bytes());
}

TEST_F(GpuPlans, BoxesOfBytesStartAtMultiplesOf16) {
  for (const int64_t columns : {800, 1088, 4096, 4480}) {
    Matmul matmul = product_in(bf16, 4096, 1024, columns);
    matmul.dst.type = u8;
    EXPECT_THAT(launches(hopper, matmul), ElementsAre("kiln_pipeline"));  // Tracing it checks each box.
  }
}

TEST_F(GpuPlans, FewResultsOfALongDepthAreSummedInParts) {
  for (PaperGpu* gpu : {&hopper, &ampere, &opencl}) {
    const Plan plan = make_plan(product_in(bf16, 64, 1 << 18, 64), Device(*gpu));
    EXPECT_THAT(launches(*gpu, plan), testing::Contains("kiln_sum_parts"));
    // The parts are small beside the operands.
    EXPECT_LT(plan.scratch_bytes(), plan.tensor(Role::src).bytes() / 2);
  }
}

TEST_F(GpuPlans, EveryRunTimeRowCountLaunchesOneKernel) {
  const Plan plan = make_plan(product_in(bf16, run_time, 512, 1024), Device(ampere));
  for (const int64_t rows : {1, 16}) EXPECT_THAT(launches(ampere, plan, {rows, 512}), ElementsAre("kiln_tensor"));
  for (const int64_t rows : {17, 256, 257, 4096, 4097, 1 << 30}) {
    EXPECT_THAT(launches(ampere, plan, {rows, 512}), ElementsAre("kiln_staged")) << rows;
  }
  EXPECT_THAT(launches(ampere, plan, {0, 512}), ElementsAre());
  EXPECT_THAT(launches(hopper, make_plan(product_in(bf16, run_time, 512, 1024), Device(hopper)), {300, 512}),
              ElementsAre("kiln_pipeline"));
}

TEST_F(GpuPlans, AnUnalignedBufferKeepsTheCopyEngineOut) {
  const Plan plan = make_plan(product_in(bf16, 512, 256, 512), Device(hopper));
  EXPECT_THAT(launches(hopper, plan, {}, 2), ElementsAre("kiln_staged"));
}

TEST_F(GpuPlans, APipelineFitsSharedMemoryAtAnyShape) {
  for (const int64_t rows : {1, 20, 64, 100, 5000}) {
    for (const int64_t columns : {8, 200, 9000})
      make_plan(product_in(f16, rows, 64, columns, rows % 20 == 0 ? "ab" : "ba"), Device(hopper));
  }
  EXPECT_THAT(hopper.compiled, Each(testing::Field(&codegen::Source::shared_bytes,
                                                   testing::Le(hopper.description().target.shared_bytes))));
  EXPECT_EQ(std::ranges::count(hopper.compiled, "kiln_pipeline", &codegen::Source::entry), 15);
}

TEST_F(GpuPlans, TensorCoresTakeBytesAndWhatTheMathsModeNarrows) {
  EXPECT_THAT(listing(hopper, product_in(s8, 512, 512, 512)), HasSubstr("k32.s32.s8.s8 {"));
  EXPECT_THAT(listing(ampere, product_in(u8, 64, 128, 64)), HasSubstr("m16n8k32.row.col.s32.u8.u8.s32"));
  EXPECT_THAT(listing(ampere, product_in(f8_e4m3, 64, 64, 64)), HasSubstr("m16n8k16.row.col.f32.bf16.bf16.f32"));
  Matmul matmul = product_in(f32, 256, 64, 256);
  EXPECT_THAT(listing(hopper, matmul), Not(HasSubstr("mma")));
  matmul.numerics.math = MathMode::tf32;
  EXPECT_THAT(listing(hopper, matmul), HasSubstr("k8.f32.tf32.tf32 {"));
  matmul.numerics.math = MathMode::f16;
  EXPECT_THAT(launches(hopper, matmul), ElementsAre("kiln_convert", "kiln_convert", "kiln_pipeline"));
}

TEST_F(GpuPlans, SumsOfFp8StartAgainAtEachStageUnlessTheyAreRelaxed) {
  const auto starts_again = HasSubstr(", 0, 1, 1;");
  Matmul matmul = product_in(f8_e4m3, 512, 512, 512);
  matmul.dst.type = f32;
  EXPECT_THAT(listing(hopper, matmul), AllOf(HasSubstr("k32.f32.e4m3.e4m3 {"), starts_again));
  matmul.numerics.accumulation = Accumulation::relaxed;
  EXPECT_THAT(listing(hopper, matmul), AllOf(HasSubstr("k32.f32.e4m3.e4m3 {"), Not(starts_again)));
}

TEST_F(GpuPlans, BytesKeepTheirTensorCoresWithZeroPointsOrScalesInLongGroups) {
  Matmul matmul = product_in(s8, 2048, 256, 2048);
  matmul.quantization.src_zero_points = Coefficients{{s32}};
  EXPECT_THAT(launches(hopper, matmul), ElementsAre("kiln_sum_lines", "kiln_pipeline"));
  matmul.quantization = {.src_scales = Coefficients{{f32, {2048, 2}}, {1, 128}},
                         .weights_scales = Coefficients{{f32, {2, 16}}, {128, 128}}};
  EXPECT_THAT(launches(hopper, matmul), ElementsAre("kiln_pipeline"));
  matmul.weights.layout = {};
  EXPECT_THAT(launches(hopper, matmul), ElementsAre("kiln_align", "kiln_pipeline"));
}

TEST_F(GpuPlans, SmallWeightsAreUnpackedForFewRowsAndConvertedForMany) {
  const Plan any_rows = make_plan(weight_only(s4, run_time, 512, 1024), Device(hopper));
  EXPECT_THAT(launches(hopper, any_rows, {3, 512}), ElementsAre("kiln_unpack"));
  EXPECT_THAT(launches(hopper, any_rows, {3, 512}, 2), ElementsAre("kiln_tensor"));
  EXPECT_THAT(launches(hopper, any_rows, {1000, 512}), ElementsAre("kiln_convert", "kiln_pipeline"));
  EXPECT_LT(any_rows.scratch_bytes(), 2 * (Tensor{bf16, {512, 1024}}.bytes()));  // The ranges of M share one copy.

  const Plan one_row = make_plan(weight_only(s4, 1, 512, 1024), Device(hopper));
  EXPECT_EQ(one_row.tensor(Role::weights).layout, Layout::tag("BA32b8a"));
  EXPECT_EQ(one_row.tensor(Role::weights).layout, any_rows.tensor(Role::weights).layout);
  EXPECT_THAT(launches(ampere, weight_only(u2, 1, 65536, 32)), ElementsAre("kiln_unpack", "kiln_sum_parts"));
}

TEST_F(GpuPlans, ADecliningKernelSaysWhy) {
  const std::vector<Candidate> candidates = implementations(product_in(bf16, 8, 64, 64), Device(ampere));
  EXPECT_THAT(candidates[0].why_not(), HasSubstr("sm_80 has no asynchronous pipeline"));
  EXPECT_THAT(candidates[1].why_not(), HasSubstr("too few rows or columns"));
  EXPECT_THAT(candidates.back().why_not(), HasSubstr("only on the CPU"));
}

}  // namespace
}  // namespace kiln
