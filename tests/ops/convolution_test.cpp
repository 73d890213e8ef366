// Convolution's front end, and its contraction on every CPU target. kiln-bench's random problems cover the rest.
#include <fmt/core.h>

#include <cmath>
#include <numeric>

#include "codegen/compile.hpp"
#include "ops/convolution/checks.hpp"
#include "runtime/host.hpp"
#include "support/errors.hpp"
#include "support/gpus.hpp"
#include "support/guarded_pages.hpp"
#include "support/plans.hpp"
#include "support/targets.hpp"

namespace kiln {
namespace {

using testing::Each;
using testing::ElementsAre;

Layout channels_last(size_t rank) { return Layout::tag(std::string("acde").substr(0, rank - 1) + "b"); }

/// Gives it a row-major destination.
Convolution finished(Convolution convolution, DataType dst = f32) {
  convolution.dst = {dst, dst_dims(convolution)};
  return convolution;
}

Dims index_of(int64_t number, std::span<const int64_t> dims) {
  Dims index(dims.size());
  for (size_t axis = dims.size(); axis-- > 0; number /= dims[axis]) index[axis] = number % dims[axis];
  return index;
}

/// By the definition, from row-major tensors. The weights name their groups, and the geometry has every list.
Floats plain_convolution(const Convolution& c, const Floats& src, const Floats& weights) {
  const Geometry& g = c.geometry;
  const std::span<const int64_t> kernel = std::span(c.weights.dims).subspan(3);
  const int64_t taps = Tensor{f32, {kernel.begin(), kernel.end()}}.elements();
  const int64_t inputs = c.weights.dims[2];
  const int64_t pixels = c.src.elements() / c.src.dims[0] / c.src.dims[1];
  Floats dst(c.dst.elements());
  for (size_t at = 0; at < dst.size(); ++at) {
    const Dims output = index_of(static_cast<int64_t>(at), c.dst.dims);
    for (int64_t tap = 0; tap < taps; ++tap) {
      const Dims t = index_of(tap, kernel);
      int64_t pixel = 0;
      bool is_inside = true;
      for (size_t axis = 0; axis < t.size(); ++axis) {
        const int64_t shift = t[axis] * g.dilations[axis] - g.padding[axis];
        const int64_t spread = c.transposed ? output[axis + 2] - shift : output[axis + 2] * g.strides[axis] + shift;
        const int64_t stride = c.transposed ? g.strides[axis] : 1;
        is_inside = is_inside && spread >= 0 && spread % stride == 0 && spread / stride < c.src.dims[axis + 2];
        pixel = pixel * c.src.dims[axis + 2] + spread / stride;
      }
      const int64_t first = output[0] * c.src.dims[1] + output[1] / c.weights.dims[1] * inputs;
      for (int64_t input = 0; input < inputs && is_inside; ++input)
        dst[at] += src[(first + input) * pixels + pixel] * weights[(output[1] * inputs + input) * taps + tap];
    }
  }
  return dst;
}

/// A tensor's memory, which ends at an unmapped page.
class Stored {
 public:
  Stored(const Tensor& tensor, const Floats& row_major)
      : pages_(tensor.bytes()), data_(pages_.bytes().last(tensor.bytes()).data()) {
    make_plan(Reorder{{f32, tensor.dims}, tensor}, Device::cpu()).run({.src = row_major.data(), .dst = data_});
  }
  void* data() const { return data_; }

 private:
  GuardedPages pages_;
  void* data_;
};

Convolution random_convolution(Random& random) {
  const auto [src, weights] = random.pick({std::pair(f32, f32), {bf16, bf16}, {bf16, bf16}, {u8, s8}, {s8, s8}});
  const int64_t groups = random.pick({1, 1, 2});
  const int64_t inputs = random.pick({1, 3, 6, 17, 40, 80});
  const int axes = random.pick({1, 2, 2, 2, 3});
  Convolution c{.src = {src, {random.pick({1, 1, 3}), groups * inputs}},
                .weights = {weights, {groups, random.pick({2, 16, 40}), inputs}},
                .transposed = random.one_in(4)};
  Geometry& g = c.geometry;
  for (int axis = 0; axis < axes; ++axis) {
    const int64_t taps = c.weights.dims.emplace_back(random.between(1, axis == axes - 1 ? 5 : 3));
    const int64_t span = (taps - 1) * g.dilations.emplace_back(random.pick({1, 1, 1, 2, 7})) + 1;
    g.strides.push_back(random.pick({1, 1, 2, 3}));
    const int64_t length = c.src.dims.emplace_back(random.between(1, axis == axes - 1 ? 60 / axes : 8 / axes + 1));
    const int64_t before = g.padding.emplace_back(random.between(-1, 3));
    // There must be an output.
    g.padding_after.push_back(c.transposed ? std::min<int64_t>(random.between(-2, 2), length + span - 2 - before)
                                           : std::max<int64_t>(random.between(-1, 3), span - length - before));
  }
  const size_t rank = c.src.dims.size();
  if (!random.one_in(3)) c.src.layout = channels_last(rank);
  if (!random.one_in(4)) c.weights.layout = Layout::any();
  if (is_integer(src) && random.one_in(2)) c.quantization.src_zero_points = Coefficients{{s32}};
  if (is_integer(src) && random.one_in(4)) c.quantization.weights_zero_points = Coefficients{{s32}};
  c = finished(c);
  if (!random.one_in(3)) c.dst.layout = channels_last(rank);
  return c;
}

class Banded : public testing::TestWithParam<int> {};

// A target that the host lacks is interpreted.
TEST_P(Banded, RandomGeometriesFollowTheDefinition) {
  using namespace ops::convolution;
  const Target& known = known_targets()[GetParam()];
  const bool is_native = std::ranges::count(host_targets(), known.name, &Target::name) > 0;
  const RecordedParts parts(3);
  for (int seed = 0; seed < (full_tests() ? 400 : is_native && known.name != "any" ? 40 : 8); ++seed) {
    Random random(1000 * GetParam() + seed);
    Target target = known;
    if (!is_native) target.back_end = BackEnd::interpreter;
    // Tiny caches give small images the blocks, stages and prefetches of large ones.
    if (seed % 2 == 0) std::tie(target.l1_bytes, target.l2_bytes) = std::pair(6144, 32768);
    Problem problem = analyse("convolution", random_convolution(random), 3);
    Convolution& c = problem.convolution;
    if (c.weights.layout.is_any()) c.weights.layout = banded.weights_layout(problem, target);
    SCOPED_TRACE(fmt::format("seed {}: {} by {}", seed, to_string(c.src.dims), to_string(c.weights.dims)));

    // The padding of a band cannot hold some of these.
    const int32_t src_zero = c.quantization.src_zero_points ? random.pick({3, 3, 100, -200, 300}) : 0;
    const int32_t weights_zero = c.quantization.weights_zero_points ? -2 : 0;
    Floats src = whole_numbers(c.src.elements(), seed);
    Floats weights = whole_numbers(c.weights.elements(), seed + 1);
    for (float& value : src) value += c.src.type == u8 ? 240 : 0;
    const Stored x(c.src, src);
    const Stored w(c.weights, weights);
    for (float& value : src) value -= static_cast<float>(src_zero);
    for (float& value : weights) value -= static_cast<float>(weights_zero);
    const Stored expected(c.dst, plain_convolution(c, src, weights));
    const Stored y(c.dst, Floats(c.dst.elements(), 77));

    const auto state = std::make_shared<Plan::State>(Plan::State{.workload = {3}});
    for (const int used : {slot::src, slot::weights, slot::dst, slot::src_zero_points, slot::weights_zero_points})
      state->buffers |= 1U << used;
    banded.add(*state, problem, target);
    if (!is_native) codegen::compile(state->launches.back().kernel->program(), known);
    Plan(state).run({.src = x.data(),
                     .weights = w.data(),
                     .dst = y.data(),
                     .src_zero_points = &src_zero,
                     .weights_zero_points = &weights_zero});
    const auto numbers = [&](const Stored& stored) {
      return std::span(static_cast<const float*>(stored.data()), c.dst.elements());
    };
    ASSERT_TRUE(std::ranges::equal(numbers(y), numbers(expected)));
  }
}

INSTANTIATE_TEST_SUITE_P(Targets, Banded, testing::ValuesIn(sampled_known_targets()),
                         [](const auto& info) { return std::string(known_targets()[info.param].name); });

class Convolutions : public testing::TestWithParam<Device> {
 protected:
  /// Of the best plan, with every element of src and weights 1, and a bias that counts from 10.
  template <class Input = float, class Result = float>
  static std::vector<Result> result_of_ones(const Convolution& convolution) {
    const Stream stream(GetParam());
    const auto buffer_of = [&](const auto& values) {
      Buffer buffer(GetParam(), std::ssize(values) * static_cast<int64_t>(sizeof values[0]));
      buffer.write(std::as_bytes(std::span(values)), stream);
      return buffer;
    };
    const Buffer ones = buffer_of(std::vector<Input>(convolution.src.elements() + convolution.weights.elements(), 1));
    Floats counting(convolution.dst.dims[1]);
    std::iota(counting.begin(), counting.end(), 10);
    const Buffer bias = buffer_of(counting);
    std::vector<Result> result(convolution.dst.bytes() / sizeof(Result), 77);
    const Buffer dst = buffer_of(result);
    make_plan(convolution, GetParam())
        .run({.src = ones.handle(),
              .weights = ones.handle(),
              .bias = bias.handle(),
              .dst = dst.handle(),
              .stream = stream.handle()});
    dst.read(std::as_writable_bytes(std::span(result)), stream);
    return result;
  }
};

TEST_P(Convolutions, ACausalOneSeesOnlyThePast) {
  const Floats result = result_of_ones(finished({.src = {f32, {1, 64, 1, 33}},
                                                 .weights = {f32, {1, 64, 1, 24}},
                                                 .geometry = {.padding = {0, 23}, .padding_after = {0, 0}}}));
  ASSERT_EQ(result.size(), 33);
  for (int at = 0; at < 33; ++at) EXPECT_EQ(result[at], 64 * std::min(at + 1, 24)) << at;
}

TEST_P(Convolutions, AWindowWhollyInThePaddingGivesTheBias) {
  const Floats result = result_of_ones(finished({.src = {f32, {1, 3, 8, 8}},
                                                 .weights = {f32, {8, 3, 3, 3}},
                                                 .bias = Tensor{f32, {8}},
                                                 .geometry = {.padding = {100, 100}}}));
  const auto taps_inside = [](int64_t at) { return std::clamp<int64_t>(std::min(at - 97, 108 - at), 0, 3); };
  for (size_t at = 0; at < result.size(); ++at) {
    const Dims index = index_of(static_cast<int64_t>(at), Dims{8, 206, 206});
    ASSERT_EQ(result[at], 10 + index[0] + 3 * taps_inside(index[1]) * taps_inside(index[2])) << at;
  }
}

TEST_P(Convolutions, SignedBytesAreSummedExactly) {
  const Convolution convolution = finished({.src = {s8, {1, 3, 64, 64}}, .weights = {s8, {8, 3, 5, 5}}}, s32);
  EXPECT_THAT((result_of_ones<int8_t, int32_t>(convolution)), Each(75));
}

TEST_P(Convolutions, GroupsMayCutTheBlocksOfDstWhosePaddingIsZeroed) {
  Convolution convolution =
      finished({.src = {f32, {1, 18, 2}}, .weights = {f32, {2, 3, 9, 2}}, .bias = Tensor{f32, {6}}});
  convolution.dst.layout = Layout::tag("aBc4b");
  EXPECT_THAT(result_of_ones(convolution), ElementsAre(28, 29, 30, 31, 32, 33, 0, 0));
}

INSTANTIATE_TEST_SUITE_P(Devices, Convolutions, testing::ValuesIn(every_device()), name_of_instance);

TEST(Convolution, CodeDoesNotGrowWithTheWidth) {
  const auto code_for = [](int64_t width) {
    const Tensor image{u8, {1, 32, width}, channels_last(3)};
    const Convolution convolution{.src = image,
                                  .weights = {s8, {32, 32, 3}, Layout::any()},
                                  .dst = image,
                                  .geometry = {.dilations = {5}, .padding = {5}}};
    return make_plan(convolution, Device::cpu(), {.threads = 2}).listing(Listing::ir).size();
  };
  EXPECT_LT(code_for(129024 * 64), 2 * code_for(129024 / 16));
}

TEST(Convolution, ScratchMemoryIsBoundedWhateverTheBatchAndTheImage) {
  const auto bytes_for = [](DataType type, int64_t batch, int64_t side, int64_t taps) {
    const Convolution convolution = finished({.src = {type, {batch, 256, side, side}, channels_last(4)},
                                              .weights = {type, {256, 256, taps, taps}, Layout::any()}});
    return make_plan(convolution, Device::cpu(), {.threads = 1}).scratch_bytes();
  };
  for (const DataType type : {f32, bf16}) {
    for (const int64_t taps : {1, 3}) {
      EXPECT_LE(bytes_for(type, 4096, 56, taps), bytes_for(type, 64, 56, taps));
      EXPECT_LE(bytes_for(type, 4096, 4096, taps), 4 << 20);
    }
  }
  for (const bool transposed : {false, true}) {
    const Dims far(3, (1 << 20) - 1);
    const Convolution dilated = finished({.src = {f32, {1, 32, 3, 3, 3}},
                                          .weights = {f32, {20, 32, 3, 3, 3}},
                                          .geometry = {.dilations = far, .padding = far},
                                          .transposed = transposed});
    const Plan plan = make_plan(dilated, Device::cpu(), {.threads = 1});
    EXPECT_LE(plan.scratch_bytes(), 4 << 20);
    const Floats ones(dilated.weights.elements(), 1);
    EXPECT_THAT(result_of(plan, {.src = ones.data(), .weights = ones.data()}), Each(32));
  }
}

TEST(Convolution, ANanReachesOnlyTheWindowsThatHoldIt) {
  // Few channels let the taps of a row share one stretch of the depth.
  const Convolution convolution = finished({.src = {bf16, {1, 3, 7, 100}, channels_last(4)},
                                            .weights = {bf16, {32, 3, 7, 7}},
                                            .geometry = {.strides = {2, 2}}});
  std::vector<uint16_t> src(convolution.src.elements(), 0x3f80);
  const std::vector<uint16_t> weights(convolution.weights.elements(), 0x3f80);
  src[3L * 21] = 0x7fc0;
  for (const Plan& plan : all_plans(convolution)) {
    const Floats result = result_of(plan, {.src = src.data(), .weights = weights.data()});
    for (int at = 0; at < 47; ++at) EXPECT_EQ(std::isnan(result[at]), at >= 8 && at <= 10) << plan.name() << ' ' << at;
  }
}

TEST(Convolution, OneScaleServesGroupsOfOneChannelAndRowsOfOnePixel) {
  const GuardedPages pages(4);
  auto* const scale = std::bit_cast<float*>(pages.bytes().last(4).data());
  *scale = 0.5;
  const Coefficients one{{f32, {1, 1, 1, 1}}};
  const Floats ones(100, 1);
  expect_result(finished({.src = {f32, {1, 3, 4, 3}},
                          .weights = {f32, {3, 1, 1, 3, 3}},
                          .algorithm = Convolution::Algorithm::automatic,
                          .quantization = {.src_scales = one, .dst_scales = one}}),
                {.src = ones.data(), .weights = ones.data(), .src_scales = scale, .dst_scales = scale}, Each(9));
}

TEST(Convolution, OnePlanServesAnyBatch) {
  for (const Dims& image : {Dims{9, 6, 6}, Dims{9, 3, 3}, Dims{9, 3, 20}}) {
    const Convolution convolution =
        finished({.src = {f32, {run_time, image[0], image[1], image[2]}}, .weights = {f32, {20, 9, 3, 3}}});
    const Floats ones(37L * 9 * 60, 1);
    for (const Plan& plan : all_plans(convolution, {.filter = is_fast})) {
      for (const int64_t batch : {0, 1, 37}) {
        const int64_t count = batch * 20 * (image[1] - 2) * (image[2] - 2);
        Floats dst(count + 1, 77);
        plan.run({.src = ones.data(),
                  .weights = ones.data(),
                  .dst = dst.data(),
                  .src_dims = Dims{batch, image[0], image[1], image[2]}});
        EXPECT_EQ(std::ranges::count(dst, 81), count) << plan.name();
        EXPECT_EQ(dst.back(), 77) << plan.name();
      }
    }
  }
}

TEST(Convolution, ADepthwiseOneFollowsWithItsOwnBuffers) {
  Convolution convolution =
      finished({.src = {f32, {1, 1, 3}}, .weights = {f32, {2, 1, 1}}, .post_ops = {add({f32, {1, 2, 1}})}});
  convolution.depthwise = {.weights = {f32, {2, 1, 1, 2}},
                           .bias = Tensor{f32, {2}},
                           .dst = {f32, {1, 2, 2}},
                           .post_ops = {mul({f32, {1, 1, 2}})}};
  const Floats src{1, 2, 3}, weights{1, 10}, added{0, 5}, taps{1, 1, 1, -1}, bias{100, 200}, factors{1, 2};
  const std::array<const void*, 2> inputs{added.data(), factors.data()};
  expect_result(convolution,
                {.src = src.data(),
                 .weights = weights.data(),
                 .depthwise_weights = taps.data(),
                 .depthwise_bias = bias.data(),
                 .post_op_inputs = inputs},
                ElementsAre(103, 210, 190, 380));
}

TEST(Convolution, ADeterministicPlanGivesTheSameBitsOnAnyThreads) {
  const RecordedParts parts(1);
  if (Device::cpu().isa() == "none") GTEST_SKIP() << "it is too long to interpret";
  const Floats numbers = noise(400L * 400 * 9);
  for (const auto& [channels, side, algorithm] :
       {std::tuple(400, 7, Convolution::Algorithm::direct), {64, 14, Convolution::Algorithm::automatic}}) {
    const Convolution convolution = finished({.src = {f32, {1, channels, side, side}, channels_last(4)},
                                              .weights = {f32, {channels, channels, 3, 3}},
                                              .geometry = {.padding = {1, 1}},
                                              .algorithm = algorithm});
    const auto on = [&](int threads) {
      return result_of(make_plan(convolution, Device::cpu(), {.threads = threads, .deterministic = true}),
                       {.src = numbers.data(), .weights = numbers.data()});
    };
    EXPECT_TRUE(on(1) == on(16)) << channels;
  }
}

TEST(Convolution, ErrorsHaveTheNumbersInThem) {
  const auto making = [](const Convolution& convolution) { return [=] { make_plan(convolution, Device::cpu()); }; };
  const Tensor src{f32, {1, 6, 4, 4}};
  const Tensor weights{f32, {8, 6, 3, 3}};
  const Tensor dst{f32, {1, 8, 2, 2}};
  EXPECT_THAT(making({src, weights, {}, dst, {.dilations = {1, 2}}}),
              is_rejected_with("no output along spatial axis 1, where src has 4 positions, the kernel spans 5"));
  EXPECT_THAT(making({src, weights, {}, dst, {.padding = {3, 3}}, true}),
              is_rejected_with("deconvolution: there is no output"));
  EXPECT_THAT(making({src, {f32, {4, 2, 1, 3, 3}}, {}, dst}),
              is_rejected_with("src has 6 channels, which the weights' 4 groups do not divide"));
  EXPECT_THAT(making({src, {f32, {3, 2, 2, 3, 3}}, {}, dst}),
              is_rejected_with("dst has 8 channels, which the weights' 3 groups do not divide"));
  EXPECT_THAT(making({src, {f32, {8, 5, 3, 3}}, {}, dst}), is_rejected_with("weights is 8x5x3x3, and so takes 5"));
  EXPECT_THAT(making({src, weights, {}, dst, {.padding = {1, 1}}}),
              is_rejected_with("dst is 1x8x2x2, but src and the geometry make it 1x8x4x4"));
  EXPECT_THAT(making({src, weights, {}, dst, {.strides = {1}}}), is_rejected_with("strides has 1 entries"));
  EXPECT_THAT(making({src, weights, {}, dst, {.strides = {1, 0}}}), is_rejected_with("strides is 1x0"));
  EXPECT_THAT(making({src, weights, Tensor{f32, {6}}, dst}), is_rejected_with("bias is 6, but dst has 8 channels"));
  EXPECT_THAT(
      making({.src = src, .weights = weights, .dst = dst, .quantization = {.src_scales = {{{f32, {1, 1, 4, 1}}}}}}),
      fails_with(Error::Kind::unimplemented, "cannot vary along a spatial axis"));
  EXPECT_THAT(making({{f32, {1, 6, run_time, 4}}, weights, {}, dst}),
              fails_with(Error::Kind::unimplemented, "only the batch"));
}

}  // namespace
}  // namespace kiln
