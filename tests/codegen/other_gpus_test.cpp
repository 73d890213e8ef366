// The primitives' kernels, and some such as users write, go through the compilers of GPUs that this host may lack.
#include "kiln/tile.hpp"
#include "support/gpus.hpp"
#include "support/paper_gpu.hpp"

namespace kiln {
namespace {

using namespace tile;

/// Each target's own compiler takes each kernel of the best implementation.
class PrimitivesCompile : public testing::TestWithParam<const char*> {
 protected:
  static void SetUpTestSuite() { GpuTest::SetUpTestSuite(); }
  void SetUp() override {
    if (!(is_opencl() ? has_ocloc() : has_ptxas())) GTEST_SKIP() << "its compiler is not on PATH";
  }
  void TearDown() override { clear_cache(); }

  bool is_opencl() const { return gpu_.description().kind == Device::Kind::opencl; }

  template <class Description>
  void expect_to_compile(const std::vector<Description>& descriptions) {
    for (const Description& description : descriptions) make_plan(description, Device(gpu_));
    EXPECT_GE(gpu_.compiled.size(), descriptions.size());
    for (const codegen::Source& source : gpu_.compiled) {
      EXPECT_LE(source.shared_bytes, gpu_.description().target.shared_bytes) << source.entry;
      EXPECT_TRUE(is_opencl() ? builds_for_intel(source.text) : assembles(source.text, GetParam()));
    }
  }

 private:
  PaperGpu gpu_{typical_gpu(GetParam())};
};
INSTANTIATE_TEST_SUITE_P(Targets, PrimitivesCompile, testing::Values("sm_80", "sm_90a", "opencl"),
                         [](const auto& instance) { return instance.param; });

TEST_P(PrimitivesCompile, Reorders) {
  expect_to_compile<Reorder>(
      {{.src = {f32, {304, 200}}, .dst = {bf16, {304, 200}, Layout::tag("ba")}},
       {.src = {f32, {64, 33}}, .dst = {f32, {64, 33}, Layout::tag("ba")}},
       {.src = {f16, {run_time, 77}}, .dst = {s8, {run_time, 77}}, .dst_scales = Coefficients{}}});
}

TEST_P(PrimitivesCompile, Reductions) {
  expect_to_compile<Reduction>({{.src = {bf16, {64, 1000}}, .dst = {f32, {64, 1}}},
                                {.src = {f32, {1 << 20}}, .dst = {f16, {1}}, .algorithm = Reduction::Algorithm::max}});
}

TEST_P(PrimitivesCompile, Matmuls) {
  expect_to_compile<Matmul>(
      {{.src = {f32, {128, 64}}, .weights = {f32, {64, 128}}, .dst = {f32, {128, 128}}},
       {.src = {f32, {1, 512}}, .weights = {f32, {512, 64}, Layout::tag("ba")}, .dst = {f32, {1, 64}}},
       {.src = {f16, {100, 71}}, .weights = {f16, {71, 99}}, .dst = {f16, {100, 99}}, .post_ops = {silu()}},
       {.src = {bf16, {3, 50}}, .weights = {bf16, {50, 70}}, .bias = Tensor{f32, {1, 70}}, .dst = {bf16, {3, 70}}}});
}

TEST_P(PrimitivesCompile, QuantizedMatmuls) {
  const auto product = [](DataType src, DataType weights, int64_t rows) {
    return Matmul{.src = {src, {rows, 128}}, .weights = {weights, {128, 32}, Layout::any()}, .dst = {f32, {rows, 32}}};
  };
  std::vector matmuls{product(u8, s8, 8), product(f8_e5m2, f8_e4m3, 8), product(f32, f32, 8), product(f16, u4, 1)};
  matmuls[2].numerics.math = MathMode::tf32;
  matmuls[3].quantization.weights_scales = {{f16, {2, 32}}, {64, 1}};
  // The others differ only on tensor cores.
  expect_to_compile(is_opencl() ? std::vector{matmuls[3]} : matmuls);
}

TEST_P(PrimitivesCompile, ALargeMatmul) {
  expect_to_compile<Matmul>(
      {{.src = {bf16, {4096, 4096}}, .weights = {bf16, {4096, 4096}, Layout::any()}, .dst = {bf16, {4096, 4096}}}});
}

class IntelXe : public testing::Test {
 protected:
  void SetUp() override {
    if (!has_ocloc()) GTEST_SKIP() << "ocloc is not on PATH";
  }

  static std::string text_of(const std::function<void()>& body) { return source_of("test", "opencl", body).text; }
};

TEST_F(IntelXe, BuildsSharedMemoryAndAtomics) {
  EXPECT_TRUE(builds_for_intel(text_of([] {
    const TensorView values = input("values", {f32, {run_time, 32}});
    const TensorView totals = output("totals", {f32, {1, 32}});
    const TensorView highest = output("highest", {s32, {1, 1}});
    const TensorView partial = shared("partial", {f32, {1, 32}});
    partial.store({0, 0}, full({1, 32}, 0));
    barrier();
    partial.atomic_add({0, 0}, values.load({group_id(), 0}, {1, 32}));
    barrier();
    totals.atomic_add({0, 0}, partial.load({0, 0}, {1, 32}));
    highest.atomic_max({0, 0}, to_tile(group_id()));
  })));
}

TEST_F(IntelXe, BuildsF16ControlFlowAndPrinting) {
  EXPECT_TRUE(builds_for_intel(text_of([] {
    const TensorView rows = output("rows", {f16, {run_time, 32}});
    if_(group_id() >= rows.extent(0), [] { return_(); });
    Var row("row", rows.load({group_id(), 0}, {1, 32}));
    while_([&] { return sum(row, Along::columns) > 1; }, [&] { row *= 0.5; });
    print("row", row);
    rows.store({group_id(), 0}, row);
  })));
}

TEST_F(IntelXe, BuildsImages) {
  const std::string text = text_of([] {
    const TensorView from = input_image("from", {f16, {16, 32}});
    output_image("to", {u8, {16, 32}}).store({group_id(), 0}, from.load({group_id(), 0}, {1, 32}));
  });
  EXPECT_TRUE(builds_for_intel(text, {"dg2-g10"}));  // The other has no images.
}

}  // namespace
}  // namespace kiln
