// Products of narrow formats on CUDA. Random problems are seldom dense and aligned enough to reach these kernels.

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "harness.hpp"
#include "kiln/kiln.hpp"

namespace kiln::bench {
namespace {

class TensorCores : public testing::Test {
 protected:
  void SetUp() override {
    setenv("KILN_CACHE_DIR", "", 1);
    if (std::ranges::count(Device::all(), Device::Kind::cuda, &Device::kind) == 0) GTEST_SKIP() << "no CUDA device";
  }

  static void check(const std::string& cases, const char* implementations = " --impl=all") {
    const std::string line = fmt::format(
        "--engine=cuda --summary=no-impl+no-failures --matmul{} --stag=ab --dtag=ab {}", implementations, cases);
    const Transcript transcript = run_bench(line);
    EXPECT_TRUE(transcript.is_right()) << "kiln-bench " << line << '\n' << transcript.out << transcript.err;
  }

  /// The bytes of a tensor with these values, which are in row-major order.
  static std::vector<std::byte> stored(const Tensor& tensor, const std::vector<float>& values) {
    std::vector<std::byte> bytes(tensor.bytes());
    make_plan(Reorder{{f32, tensor.dims}, tensor}, Device::cpu()).run({.src = values.data(), .dst = bytes.data()});
    return bytes;
  }

  static std::vector<float> multiply(const Matmul& matmul, const std::vector<float>& src,
                                     const std::vector<float>& weights) {
    const Device device = Device::cuda();
    const Stream stream(device);
    const Plan plan = make_plan(matmul, device);
    const Buffer left(device, plan.tensor(Role::src).bytes());
    const Buffer right(device, plan.tensor(Role::weights).bytes());
    const Buffer dst(device, matmul.dst.bytes());
    left.write(stored(plan.tensor(Role::src), src), stream);
    right.write(stored(plan.tensor(Role::weights), weights), stream);
    plan.run({.src = left.handle(), .weights = right.handle(), .dst = dst.handle(), .stream = stream.handle()});
    std::vector<float> results(matmul.dst.elements());
    dst.read(std::as_writable_bytes(std::span(results)), stream);
    return results;
  }
};

TEST_F(TensorCores, BytesAreRight) {
  check("--dt=u8:s8:s8,f8_e4m3:f8_e5m2:f32 --wtag=ba,ab 3x301:301x21 130x528:528x200");
  check("--dt=s8:s4:s32,s8:u8:f32,f8_e5m2:f8_e5m2:f8_e4m3 --wtag=ba 200x272:272x136");
  check("--dt=s8:s8:s32,f8_e4m3:f8_e4m3:bf16 --wtag=ba --attr-scales=wei:per_oc 40x20000:20000x40 2400x144:144x1500",
        "");
  check("--dt=f8_e4m3:f8_e4m3:f32 --wtag=ba --attr-acc-mode=relaxed 2400x144:144x1500", "");
  check("--dt=f8_e4m3:f8_e4m3:f32 --wtag=ab --runtime_dims_masks=3:3 --impl=tensor 37x301:301x50", "");
}

TEST_F(TensorCores, ZeroPointsAndScalesAreAppliedToSums) {
  check("--dt=u8:s8:s32 --wtag=ba,ab --attr-zero-points=src:common:3+wei:per_oc:s8 100x320:320x72");
  check("--dt=u8:s8:s32 --wtag=ba --attr-zero-points=src:common:3+wei:common:-1 70x9008:9008x80", "");
  check(
      "--dt=f8_e4m3:f8_e4m3:f32,s8:s8:f32 --wtag=ba "
      "--attr-scales=src:per_ocic:f32:1x128+wei:per_ocic:f32:128x128,wei:per_ocic:bf16:256x1 200x768:768x256");
  check(
      "--dt=f8_e4m3:f8_e4m3:f32 --wtag=ab --attr-scales=src:per_ocic:f32:1x128+wei:per_ocic:f32:128x128 "
      "2100x256:256x1024",
      "");
}

TEST_F(TensorCores, NarrowedFloatsAreRight) {
  check("--dt=f32 --wtag=ba --attr-fpmath=tf32,bf16,f16 136x200:200x72");
  check("--dt=bf16:f16:f32 --wtag=ab 136x200:200x72");
}

TEST_F(TensorCores, QuantizedWeightsAreRight) {
  const std::string scaled = " --attr-fpmath=strict:true --attr-scales=wei:per_ocic:bf16:128x1 ";
  check("--dt=bf16:s4:bf16,f16:u8:f32,f16:u2:f16 --wtag=any,ba --attr-zero-points=wei:per_ocic:u4:64x1" + scaled +
            "5x1408:1408x100",
        "");
  check("--dt=bf16:u4:bf16 --wtag=any --attr-zero-points=wei:per_ocic:u8:32x1" + scaled +
        "1x2048:2048x64 70x128:128x33 300x384:384x100");
  check("--dt=bf16:s4:bf16 --wtag=any --bia-dt=f32" + scaled +
            "2x65536:65536x40 --runtime_dims_masks=1:0 1x256:256x96 600x256:256x96",
        "");
  check(
      "--dt=bf16:f4_e2m1:f32 --wtag=any --attr-fpmath=strict:true --attr-scales=wei:per_ocic:e8m0:32x1 19x1056:1056x64",
      "");
}

TEST_F(TensorCores, EveryCodeOfTheWeightsIsUnpacked) {
  constexpr int64_t depth = 64;
  constexpr int64_t columns = 256;
  std::vector<uint8_t> codes(columns);
  for (int code = 0; code < columns; ++code) codes[code] = code;
  for (const DataType type : {f8_e4m3, f8_e5m2, f4_e2m1, s8, u8, s4, u4, s2, u2}) {
    std::vector<float> values(columns);
    make_plan(Reorder{{type, {columns}}, {f32, {columns}}}, Device::cpu())
        .run({.src = codes.data(), .dst = values.data()});
    std::vector<float> weights(depth * columns);
    for (int64_t column = 0; column < columns; ++column) {
      // A reorder would make an infinity finite.
      if (std::isinf(values[column])) values[column] = 0;
      weights[column % 61 * columns + column] = values[column];
    }
    for (const DataType wide : {bf16, f16}) {
      const Matmul matmul{
          .src = {wide, {1, depth}}, .weights = {type, {depth, columns}, Layout::any()}, .dst = {f32, {1, columns}}};
      EXPECT_THAT(multiply(matmul, std::vector(depth, 1.0F), weights),
                  testing::Pointwise(testing::NanSensitiveFloatNear(0), values))
          << name_of(type) << " as " << name_of(wide);
    }
  }
}

// Beside 448 x 448, a sum that stayed on the tensor cores would lose each term of 1.
TEST_F(TensorCores, SumsOfFp8MoveToF32Every128Terms) {
  constexpr int64_t side = 2048;
  constexpr int64_t depth = 512;
  std::vector<float> src(side * depth, 1);
  for (int64_t row = 0; row < side; ++row) src[row * depth] = 448;
  std::vector<float> weights(depth * side, 1);
  std::fill_n(weights.begin(), side, 448);
  const Matmul matmul{
      .src = {f8_e4m3, {side, depth}}, .weights = {f8_e4m3, {depth, side}, Layout::any()}, .dst = {f32, {side, side}}};
  const auto [least, most] = std::ranges::minmax(multiply(matmul, src, weights));
  EXPECT_GE(least, 448 * 448 + depth - 128);
  EXPECT_LE(most, 448 * 448 + depth - 1);
}

TEST_F(TensorCores, Tf32IsRoundedToNearest) {
  const float just_under = 1 + 0x1p-10F - 0x1p-20F;
  // Weights in rows are read by another main loop.
  for (const char* tag : {"ab", "ba"}) {
    Matmul matmul{.src = {f32, {1, 8}}, .weights = {f32, {8, 8}, Layout::tag(tag)}, .dst = {f32, {1, 8}}};
    matmul.numerics.math = MathMode::tf32;
    EXPECT_THAT(multiply(matmul, std::vector(8, 1.0F), std::vector(64, just_under)), testing::Each(8 + 0x1p-7F)) << tag;
  }
}

}  // namespace
}  // namespace kiln::bench
