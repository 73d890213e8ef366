// The primitives' kernels, and some such as users write, go through the compilers of GPUs that this host may lack.
#include <algorithm>

#include "codegen/gpus.hpp"
#include "kiln/kiln.hpp"
#include "kiln/tile.hpp"
#include "ops/families/contract_gpu.hpp"
#include "ops/families/map.hpp"
#include "runtime/plan_state.hpp"
#include "tile/trace.hpp"

namespace kiln {
namespace {

using namespace tile;

// Intel Xe

class IntelXe : public testing::Test {
 protected:
  static void SetUpTestSuite() { GpuTest::SetUpTestSuite(); }
  void SetUp() override {
    if (!has_ocloc()) GTEST_SKIP() << "ocloc is not on PATH";
  }

  /// Builds each kernel of each implementation that applies. Any OpenCL device gives the source.
  template <class Description>
  static void expect_to_build(const std::vector<Description>& descriptions) {
    const std::vector<Device> devices = Device::all();
    const auto device = std::ranges::find(devices, Device::Kind::opencl, &Device::kind);
    if (device == devices.end()) GTEST_SKIP() << "there is no OpenCL device to make plans for";
    int kernels = 0;
    for (const Description& description : descriptions) {
      for (const Candidate& candidate : implementations(description, *device)) {
        if (!candidate.applies()) continue;
        const std::string listing = candidate.compile().listing(Listing::assembly);
        for (size_t start = 0; start < listing.size(); ++kernels) {
          const size_t end = std::min(listing.find("#pragma OPENCL FP_CONTRACT", start + 1), listing.size());
          EXPECT_TRUE(builds_for_intel(listing.substr(start, end - start))) << candidate.name();
          start = end;
        }
      }
    }
    EXPECT_GE(kernels, std::ssize(descriptions));
  }

  static std::string text_of(const std::function<void()>& body) { return source_of("test", "opencl", body).text; }
};

TEST_F(IntelXe, BuildsReorders) {
  expect_to_build<Reorder>({{.src = {f32, {300, 200}}, .dst = {bf16, {300, 200}, Layout::tag("ba")}},
                            {.src = {f16, {run_time, 77}}, .dst = {s8, {run_time, 77}}, .dst_scales = Scales{}}});
}

TEST_F(IntelXe, BuildsReductions) {
  expect_to_build<Reduction>({{.src = {bf16, {64, 1000}}, .dst = {f32, {64, 1}}},
                              {.src = {f32, {1 << 20}}, .dst = {f16, {1}}, .algorithm = Reduction::Algorithm::max}});
}

TEST_F(IntelXe, BuildsMatmuls) {
  expect_to_build<Matmul>(
      {{.src = {f32, {128, 64}}, .weights = {f32, {64, 128}}, .dst = {f32, {128, 128}}},
       {.src = {bf16, {3, 50}}, .weights = {bf16, {50, 70}}, .bias = Tensor{f32, {1, 70}}, .dst = {bf16, {3, 70}}}});
}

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

// NVIDIA. Only a device can make a plan, so these trace the kernel families themselves.

class Nvidia : public testing::Test {
 protected:
  void SetUp() override {
    if (!has_ptxas()) GTEST_SKIP() << "ptxas is not on PATH";
  }

  /// As a plan does, for aligned buffers and for any.
  static void expect_to_assemble(const std::function<void(const Target&)>& body) {
    for (const int alignment : {1, wide_alignment}) {
      Target target = target_named("sm_80");
      target.buffer_alignment = alignment;
      EXPECT_TRUE(assembles(trace("test", target, [&] { body(target); })));
    }
  }
};

TEST_F(Nvidia, AssemblesTheMapFamily) {
  ops::Space space;
  const std::array axes{space.add_axis(300), space.add_axis(200)};
  space.add_tensor(slot::src, {f16, {300, 200}}, axes);
  space.add_tensor(slot::dst, {bf16, {300, 200}, Layout::tag("ba")}, axes);
  for (const auto schedule : {ops::schedule_copy, ops::schedule_transpose}) {
    expect_to_assemble([&](const Target& target) {
      map_program(space, schedule(space, target, 1), space.view(slot::src), space.view(slot::dst),
                  [](const Tile& x, const Block&) { return x; });
    });
  }
}

TEST_F(Nvidia, AssemblesTheWarpsProducts) {
  for (const DataType type : {f32, bf16, f16}) {
    ops::Space space;
    const int rows = space.add_axis(100, false, 'm');
    const int columns = space.add_axis(72, false, 'n');
    const int depth = space.add_axis(200, true, 'k');
    space.add_tensor(slot::src, {type, {100, 200}}, std::array{rows, depth});
    space.add_tensor(slot::weights, {type, {200, 72}}, std::array{depth, columns});
    space.add_tensor(slot::dst, {type, {100, 72}}, std::array{rows, columns});
    expect_to_assemble([&](const Target& target) {
      warp_contract_program(space, schedule_warp_contract(space, type != f32, target),
                            [](const Tile& sums, const Block&) { return sums; });
    });
  }
}

}  // namespace
}  // namespace kiln
