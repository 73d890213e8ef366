// The stencil family, through pooling, resampling, local response normalisation and depthwise convolution.
#include <cmath>
#include <cstring>
#include <deque>
#include <numeric>

#include "support/errors.hpp"
#include "support/formats.hpp"
#include "support/gpus.hpp"
#include "support/guarded_pages.hpp"
#include "support/paper_gpu.hpp"
#include "support/plans.hpp"
#include "support/tensors.hpp"

namespace kiln {
namespace {

using enum Pooling::Algorithm;
using enum Resampling::Algorithm;
using enum LocalResponseNorm::Region;
using testing::ElementsAre;
using testing::IsNan;

struct WholeNumbers {
  /// Small whole numbers, in the gaps too.
  explicit WholeNumbers(Tensor described, uint64_t seed = 1) : tensor(std::move(described)), bytes(tensor.bytes()) {
    Random random(seed);
    for (int64_t element = 0; element < tensor.bytes() * 8 / size_in_bits(tensor.type); ++element)
      set_code(tensor.type, bytes, element, code_of(tensor.type, converted(tensor.type, random.between(-7, 7))));
  }
  WholeNumbers(Tensor described, const std::vector<double>& values) : WholeNumbers(std::move(described)) {
    for (int64_t element = 0; element < std::ssize(values); ++element)
      set_code(tensor.type, bytes, element, code_of(tensor.type, values[element]));
  }

  double operator[](const Dims& index) const {
    return static_cast<double>(value_of(tensor.type, code_at(tensor.type, bytes, tensor.offset(index))));
  }

  Tensor tensor;
  std::vector<std::byte> bytes;
};

/// Copies of data on a device. On the CPU each touches an unmapped page, at its end or at its start.
class DeviceCopies {
 public:
  explicit DeviceCopies(const Device& device, bool at_end = true) : stream_(device), at_end_(at_end) {}

  void* add(const WholeNumbers& data) {
    if (stream_.device().kind() != Device::Kind::cpu) {
      buffers_.emplace_back(stream_.device(), std::ssize(data.bytes)).write(data.bytes, stream_);
      return buffers_.back().handle();
    }
    const std::span<std::byte> all = pages_.emplace_back(data.bytes.size() + 1).bytes();
    std::byte* const start = at_end_ ? all.last(data.bytes.size()).data() : all.data();
    std::ranges::copy(data.bytes, start);
    return start;
  }

  WholeNumbers run(const Plan& plan, Arguments arguments, WholeNumbers dst) {
    arguments.dst = add(dst);
    arguments.stream = stream_.handle();
    plan.run(arguments);
    if (buffers_.empty()) std::memcpy(dst.bytes.data(), arguments.dst, dst.bytes.size());
    if (!buffers_.empty()) buffers_.back().read(dst.bytes, stream_);
    return dst;
  }

 private:
  Stream stream_;
  bool at_end_;
  std::deque<GuardedPages> pages_;
  std::vector<Buffer> buffers_;
};

/// Each element is what `right` gives, to the error of f32; gaps are as they were, and padding is 0.
void expect_elements(const WholeNumbers& dst, const std::function<double(const Dims&)>& right) {
  const DataType type = dst.tensor.type;
  WholeNumbers rest(dst.tensor);
  for (const Layout::Block& block : dst.tensor.layout.blocks()) {
    const int64_t channels = dst.tensor.dims[1];
    const int64_t padded = dst.tensor.elements() / channels * ((channels + block.size - 1) / block.size * block.size);
    for (int64_t element = 0; element < padded; ++element) set_code(type, rest.bytes, element, 0);
  }
  int wrong = 0;
  for_each_index(dst.tensor.dims, [&](const Dims& index) {
    const double value = right(index);
    const double error = std::isfinite(value) ? 2e-6 * std::max(std::abs(value), 4.0) : 0;
    if ((dst[index] < converted(type, value - error) || !(dst[index] <= converted(type, value + error))) && ++wrong < 3)
      ADD_FAILURE() << "at " << to_string(index) << ": " << dst[index] << ", not " << value;
    set_code(type, rest.bytes, dst.tensor.offset(index), code_at(type, dst.bytes, dst.tensor.offset(index)));
  });
  EXPECT_TRUE(rest.bytes == dst.bytes) << "gaps or padding are wrong";
}

double pooled(const Pooling& pooling, const WholeNumbers& src, const Dims& at) {
  const Geometry& g = pooling.geometry;
  const DataType type = src.tensor.type;
  double top = !is_integer(type) ? -HUGE_VAL : is_signed(type) ? -largest_value(type) - 1 : 0;
  double sum = 0;
  double count = 0;
  for_each_index(pooling.kernel, [&](const Dims& tap) {
    Dims from = at;
    bool is_inside = true;
    for (size_t axis = 0; axis < tap.size(); ++axis) {
      const int64_t position = from[axis + 2] =
          at[axis + 2] * g.strides[axis] + tap[axis] * g.dilations[axis] - g.padding[axis];
      if (position >= src.tensor.dims[axis + 2] + g.padding_after[axis]) return;
      is_inside = is_inside && position >= 0 && position < src.tensor.dims[axis + 2];
    }
    count += is_inside || pooling.algorithm == average_with_padding ? 1 : 0;
    sum += is_inside ? src[from] : 0;
    top = is_inside ? std::max(top, src[from]) : top;
  });
  return pooling.algorithm == max ? top : sum / std::max(count, 1.0);
}

double resampled(const Resampling& resampling, const WholeNumbers& src, Dims at, size_t axis = 2) {
  if (axis == at.size()) return src[at];
  const int64_t length = src.tensor.dims[axis];
  const double position =
      static_cast<double>((2 * at[axis] + 1) * length) / static_cast<double>(2 * resampling.dst.dims[axis]) - 0.5;
  const auto element = [&](double which) {
    at[axis] = std::clamp<int64_t>(std::llround(which), 0, length - 1);
    return resampled(resampling, src, at, axis + 1);
  };
  if (resampling.algorithm == nearest) return element(std::floor(position + 0.5));
  const double low = std::floor(position);
  const double first = element(low);
  return first + (element(low + 1) - first) * (position - low);
}

double normalised(const LocalResponseNorm& norm, const WholeNumbers& src, const Dims& at) {
  const int64_t reach = (norm.size - 1) / 2;
  const size_t first = norm.region == across_channels ? 1 : 2;
  const Dims window(norm.region == across_channels ? 1 : at.size() - 2, 2 * reach + 1);
  double sum = 0;
  for_each_index(window, [&](const Dims& tap) {
    Dims from = at;
    for (size_t axis = first; axis < first + tap.size(); ++axis) {
      from[axis] += tap[axis - first] - reach;
      if (from[axis] < 0 || from[axis] >= src.tensor.dims[axis]) return;
    }
    sum += src[from] * src[from];
  });
  return src[at] * std::pow(norm.k + norm.alpha * sum / std::pow(norm.size, window.size()), -norm.beta);
}

double convolved(const Convolution& c, const WholeNumbers& src, const WholeNumbers& weights, double zero_point,
                 const Dims& at) {
  const Geometry& g = c.geometry;
  const Dims& shape = weights.tensor.dims;
  double sum = 0;
  for_each_index({shape.begin() + 2, shape.end()}, [&](const Dims& tap) {
    Dims from{at[0], at[1] / shape[1] * shape[2] + tap[0]};
    for (size_t axis = 0; axis + 1 < tap.size(); ++axis) {
      const int64_t shift = tap[axis + 1] * g.dilations[axis] - g.padding[axis];
      if (c.transposed && (at[axis + 2] - shift) % g.strides[axis] != 0) return;
      from.push_back(c.transposed ? (at[axis + 2] - shift) / g.strides[axis] : at[axis + 2] * g.strides[axis] + shift);
      if (from.back() < 0 || from.back() >= src.tensor.dims[axis + 2]) return;
    }
    Dims which{at[1] / shape[1], at[1] % shape[1]};
    which.insert(which.end(), tap.begin(), tap.end());
    sum += (src[from] - zero_point) * weights[which];
  });
  return sum;
}

Tensor random_image(Random& random, DataType type, const Dims& dims, bool may_have_blocks = true) {
  const std::string pixels = std::string("cde").substr(0, dims.size() - 2);
  Dims strides(dims.size(), 2);
  for (size_t axis = dims.size() - 1; axis > 0; --axis) strides[axis - 1] = strides[axis] * dims[axis] + 1;
  const std::array layouts{Layout(),
                           Layout::tag("a" + pixels + "b"),
                           Layout(),
                           Layout::tag("a" + pixels + "b"),
                           Layout::strided(strides),
                           Layout::tag("aB" + pixels + "16b"),
                           Layout::tag("aB" + pixels + random.pick({"8b", "3b"}))};
  return {type, dims, layouts[random.between(0, may_have_blocks ? 6 : 4)]};
}

/// Mostly of the source's layout.
Tensor random_result(Random& random, DataType type, const Dims& dims, const Tensor& src, bool may_have_blocks = true) {
  if (random.one_in(4) || !src.layout.strides().empty()) return random_image(random, type, dims, may_have_blocks);
  return {type, dims, src.layout};
}

Dims random_dims(Random& random, int64_t channels) {
  const int axes = random.pick({1, 2, 2, 2, 3});
  Dims dims{random.between(1, 2), channels};
  const int longest = axes == 1 ? (channels < 5 ? 9000 : 300) : axes == 2 ? (channels < 5 ? 70 : 24) : 7;
  for (int axis = 0; axis < axes; ++axis) dims.push_back(random.between(1, random.one_in(3) ? 8 : longest));
  return dims;
}

int64_t random_channels(Random& random) { return random.pick({1, 2, 3, 8, 17, 32, 40, 80}); }
DataType random_type(Random& random) { return random.pick({f32, f32, f32, bf16, f16, s8, u8, s32, f64, f8_e4m3, s4}); }

/// It leaves each axis an output.
std::pair<Dims, Geometry> random_window(Random& random, const Dims& dims, bool transposed = false) {
  Dims kernel;
  Geometry g;
  for (const int64_t length : std::span(dims).subspan(2)) {
    kernel.push_back(dims.size() == 5 ? random.between(1, 3)
                                      : random.pick({1, 2, 3, 3, 3, 5, dims.size() == 3 ? random.between(9, 40) : 7}));
    g.strides.push_back(random.pick({1, 1, 1, 2, 2, transposed ? 2 : random.between(3, 9)}));
    g.dilations.push_back(random.pick({1, 1, 1, 2, 3}));
    const int64_t span = (kernel.back() - 1) * g.dilations.back() + 1;
    g.padding.push_back(random.pick<int64_t>({0, span / 2, span / 2, -1, span + 1}));
    const int64_t after = random.pick<int64_t>({0, span / 2, span / 2, -1, span + 1});
    g.padding_after.push_back(transposed
                                  ? std::min(after, (length - 1) * g.strides.back() + span - g.padding.back() - 1)
                                  : std::max(after, span - length - g.padding.back()));
  }
  return {kernel, g};
}

std::string text_of(const Tensor& tensor) {
  return std::string(name_of(tensor.type)) + " " + to_string(tensor.dims) + " " + to_string(tensor.layout) + ", ";
}
std::string text_of(const Geometry& g) {
  return "strides " + to_string(g.strides) + ", dilations " + to_string(g.dilations) + ", padding " +
         to_string(g.padding) + " and " + to_string(g.padding_after);
}

class Stencils : public testing::TestWithParam<Device> {
 protected:
  static void SetUpTestSuite() { GpuTest::SetUpTestSuite(); }
  static bool is_cpu() { return GetParam().kind() == Device::Kind::cpu; }
  /// Whether it is a GPU whose compiler takes too long for each of the small tests.
  static bool is_slow() { return GetParam().kind() == Device::Kind::opencl && !full_tests(); }

  template <class Description>
  static std::vector<double> results(const Description& description, const std::vector<double>& values) {
    DeviceCopies memory(GetParam());
    const WholeNumbers dst = memory.run(make_plan(description, GetParam()),
                                        {.src = memory.add({description.src, values})}, WholeNumbers(description.dst));
    std::vector<double> all;
    for_each_index(dst.tensor.dims, [&](const Dims& index) { all.push_back(dst[index]); });
    return all;
  }

  static void for_each_seed(const std::function<void(Random&)>& test) {
    const int count = is_slow() ? 1 : GetParam().isa() == "none" || !is_cpu() ? 2 : 20;
    for (int seed = 1; seed <= count * (full_tests() ? 20 : 1) && !HasFailure(); ++seed) {
      SCOPED_TRACE(seed);
      Random random(seed + 1000 * GetParam().isa().size());
      test(random);
    }
  }

  /// Sometimes with a run-time batch, and a post-op that adds a number for each channel.
  template <class Description, class Right>
  static void check(Random& random, Description description, DeviceCopies& memory, Arguments arguments,
                    const Right& right) {
    SCOPED_TRACE(text_of(description.src) + text_of(description.dst));
    const WholeNumbers src(description.src, 2);
    const WholeNumbers dst(description.dst);
    Dims one(dst.tensor.rank(), 1);
    one[1] = dst.tensor.dims[1];
    const WholeNumbers addend({f32, one}, 3);
    const std::array<const void*, 1> inputs{memory.add(addend)};
    if (random.one_in(3)) {
      description.post_ops = {add(addend.tensor)};
      arguments.post_op_inputs = inputs;
    }
    if (random.one_in(4) && src.tensor.layout.strides().empty() && dst.tensor.layout.strides().empty()) {
      description.src.dims[0] = description.dst.dims[0] = run_time;
      arguments.src_dims = src.tensor.dims;
    }
    arguments.src = memory.add(src);
    const Plan plan = make_plan(description, GetParam(), {.threads = random.between(1, 5)});
    expect_elements(memory.run(plan, arguments, dst), [&](const Dims& at) {
      Dims channel(at.size());
      channel[1] = at[1];
      return right(src, at) + (description.post_ops.empty() ? 0 : addend[channel]);
    });
  }
};
INSTANTIATE_TEST_SUITE_P(Devices, Stencils, testing::ValuesIn(every_device()), name_of_instance);

TEST_P(Stencils, RandomPoolingsFollowTheDefinition) {
  for_each_seed([](Random& random) {
    const Dims dims = random_dims(random, random_channels(random));
    Pooling pooling{.src = random_image(random, random_type(random), dims),
                    .algorithm = random.pick({max, average, average_with_padding}),
                    .ceil_mode = random.one_in(3)};
    std::tie(pooling.kernel, pooling.geometry) = random_window(random, dims);
    pooling.dst = random_result(random, random.one_in(4) ? random_type(random) : pooling.src.type, dst_dims(pooling),
                                pooling.src);
    SCOPED_TRACE("kernel " + to_string(pooling.kernel) + ", " + text_of(pooling.geometry));
    DeviceCopies memory(GetParam(), random.one_in(2));
    check(random, pooling, memory, {},
          [&](const WholeNumbers& src, const Dims& at) { return pooled(pooling, src, at); });
  });
}

TEST_P(Stencils, RandomResamplingsFollowTheDefinition) {
  for_each_seed([](Random& random) {
    Dims dims = random_dims(random, random_channels(random));
    Resampling resampling{.src = random_image(random, random_type(random), dims),
                          .algorithm = random.pick({nearest, linear})};
    for (int64_t& length : std::span(dims).subspan(2))
      length =
          random.pick<int64_t>({length, 2 * length, (length + 1) / 2, random.between(1, dims.size() == 5 ? 12 : 50)});
    resampling.dst =
        random_result(random, random.one_in(4) ? random_type(random) : resampling.src.type, dims, resampling.src);
    DeviceCopies memory(GetParam(), random.one_in(2));
    check(random, resampling, memory, {},
          [&](const WholeNumbers& src, const Dims& at) { return resampled(resampling, src, at); });
  });
}

TEST_P(Stencils, RandomNormsFollowTheDefinition) {
  for_each_seed([](Random& random) {
    Dims dims = random_dims(random, random_channels(random));
    if (random.one_in(8)) dims.resize(2);
    const Tensor src = random_image(random, random.pick({f32, f32, bf16, f16, f64}), dims);
    const LocalResponseNorm norm{.src = src,
                                 .dst = random_result(random, src.type, dims, src),
                                 .region = random.pick({across_channels, within_channel}),
                                 .size = random.between(1, dims.size() == 5 ? 3 : 6),
                                 .alpha = random.pick({1e-4F, 3.0F}),
                                 .beta = random.pick({0.75F, 0.75F, 0.5F, 1.3F}),
                                 .k = random.pick({1.0F, 2.5F})};
    DeviceCopies memory(GetParam(), random.one_in(2));
    check(random, norm, memory, {}, [&](const WholeNumbers& x, const Dims& at) { return normalised(norm, x, at); });
  });
}

TEST_P(Stencils, RandomDepthwiseConvolutionsFollowTheDefinition) {
  for_each_seed([](Random& random) {
    const int64_t inputs = random.pick({1, 1, 1, 1, 2, 4});
    const int64_t outputs = random.pick<int64_t>({inputs, inputs, inputs, 3});
    const bool is_single = inputs * outputs == 1;
    const int64_t groups = is_single ? random_channels(random) : random.between(2, 9);
    const DataType type = random.pick({f32, f32, bf16, u8, u8, s8});
    Convolution c{.src = random_image(random, type, random_dims(random, groups * inputs), is_single),
                  .transposed = random.one_in(4)};
    Dims shape;
    std::tie(shape, c.geometry) = random_window(random, c.src.dims, c.transposed);
    shape.insert(shape.begin(), {groups, outputs, inputs});
    c.weights = {is_integer(type) ? s8 : type, shape};
    c.dst = random_result(random, is_integer(type) ? s32 : type, dst_dims(c), c.src, is_single);
    SCOPED_TRACE(text_of(c.weights) + text_of(c.geometry) + (c.transposed ? ", transposed" : ""));

    DeviceCopies memory(GetParam(), random.one_in(2));
    const WholeNumbers weights(c.weights, 4);
    Arguments arguments{.weights = memory.add(weights)};
    // The largest does not fit in the 16 bits of a dot's operands.
    const double zero_point = is_integer(type) ? random.pick({0, 0, 5, -200, 40000}) : 0;
    if (zero_point != 0) {
      c.quantization.src_zero_points = Coefficients{.tensor = {s32, {}}};
      arguments.src_zero_points = memory.add({{s32, {}}, std::vector{zero_point}});
    }
    check(random, c, memory, arguments,
          [&](const WholeNumbers& src, const Dims& at) { return convolved(c, src, weights, zero_point, at); });
  });
}

TEST_P(Stencils, OneZeroPointServesAllTheTapsOfALoneResult) {
  if (is_slow()) GTEST_SKIP() << "only in the full tests";
  Convolution c{{u8, {1, 2, 3}}, {s8, {2, 1, 1, 3}}, {}, {s32, {1, 2, 1}}};
  c.quantization.src_zero_points = Coefficients{.tensor = {s32, {1, 1, 1}}};
  DeviceCopies memory(GetParam());
  const Arguments arguments{.src = memory.add({c.src, {1, 2, 3, 4, 5, 6}}),
                            .weights = memory.add({c.weights, {1, 1, 1, 1, 0, -2}}),
                            .src_zero_points = memory.add({{s32, {}}, std::vector{3.0}})};
  expect_elements(memory.run(make_plan(c, GetParam()), arguments, WholeNumbers(c.dst)),
                  [](const Dims& at) { return at[1] == 0 ? -3 : -5; });
}

TEST_P(Stencils, TheMaximumKeepsNanAndMinusInfinity) {
  // The last has a window that lies wholly in padding.
  const Pooling pooling{
      {f32, {1, 1, 12}}, {f32, {1, 1, 5}}, max, {3}, {.strides = {3}, .padding = {0}, .padding_after = {3}}};
  EXPECT_THAT(results(pooling, {NAN, NAN, NAN, -HUGE_VAL, -HUGE_VAL, -HUGE_VAL, NAN, 1, 2, 1, HUGE_VAL, NAN}),
              ElementsAre(IsNan(), -HUGE_VAL, IsNan(), IsNan(), -HUGE_VAL));
  if (is_slow()) return;
  const Pooling whole{{f32, {1, 2, 3, 3}}, {f32, {1, 2, 1, 1}}, max, {3, 3}};
  std::vector<double> values(9, NAN);
  values.resize(18, -HUGE_VAL);
  EXPECT_THAT(results(whole, values), ElementsAre(IsNan(), -HUGE_VAL));
}

TEST_P(Stencils, CeilModeDoesNotCountWhatSticksOut) {
  if (is_slow()) GTEST_SKIP() << "only in the full tests";
  Pooling pooling{
      {f32, {1, 1, 4}}, {f32, {1, 1, 3}}, average_with_padding, {3}, {.strides = {2}, .padding = {1}}, true};
  EXPECT_THAT(results(pooling, {1, 2, 3, 4}), ElementsAre(1, 3, 2));
  pooling.algorithm = average;
  EXPECT_THAT(results(pooling, {1, 2, 3, 4}), ElementsAre(1.5, 3, 4));
}

TEST_P(Stencils, AWindowMayBeFarLargerThanTheImage) {
  if (is_slow()) GTEST_SKIP() << "only in the full tests";
  constexpr int64_t taps = int64_t{1} << 29;
  EXPECT_THAT(
      results(Pooling{{f32, {1, 1, 3}}, {f32, {1, 1, 3}}, average, {taps + 1}, {.padding = {taps / 2}}}, {1, 5, 3}),
      ElementsAre(3, 3, 3));
}

TEST_P(Stencils, IntegerAveragesAreRoundedOnce) {
  if (is_slow()) GTEST_SKIP() << "only in the full tests";
  EXPECT_THAT(results(Pooling{{s8, {1, 1, 7}}, {s8, {1, 1, 2}}, average, {6}}, {3, 3, 3, 2, 2, 2, 9}),
              ElementsAre(2, 4));
  EXPECT_THAT(results(Pooling{{s32, {1, 1, 4}}, {s32, {1, 1, 2}}, average, {3}},
                      {2147483647, 2147483645, 2147483643, 2147483641}),
              ElementsAre(2147483645, 2147483643));
}

TEST_P(Stencils, AnInfiniteSampleLeavesItsNeighboursAlone) {
  if (is_slow()) GTEST_SKIP() << "only in the full tests";
  EXPECT_THAT(results(Resampling{{f32, {1, 1, 6}}, {f32, {1, 1, 2}}, linear}, {0, HUGE_VAL, 0, 0, 3, HUGE_VAL}),
              ElementsAre(HUGE_VAL, 3));
}

TEST_P(Stencils, TheUsualNormHoldsOverTheRangeOfFloats) {
  if (is_slow()) GTEST_SKIP() << "only in the full tests";
  std::vector<double> values{HUGE_VAL, 1e30F};
  for (float x = 1e-18F; x < 1e19F; x *= 1.07F) values.push_back(x);
  const Tensor image{f32, {1, std::ssize(values)}};
  const std::vector<double> found =
      results(LocalResponseNorm{.src = image, .dst = image, .size = 1, .alpha = 1, .k = 1e-37F}, values);
  EXPECT_THAT(std::span(found).first(2), ElementsAre(IsNan(), 0));
  for (size_t at = 2; at < values.size(); ++at)
    ASSERT_NEAR(found[at] / (values[at] * std::pow(1e-37F + values[at] * values[at], -0.75)), 1, 5e-7) << values[at];
}

TEST(Resampling, PositionsOnALongAxisAreExact) {
  constexpr int64_t from = 3000017;
  constexpr int64_t to = 2999999;
  std::vector<int32_t> src(from);
  std::iota(src.begin(), src.end(), 0);
  const Plan plan = make_plan(Resampling{{s32, {1, 1, from}}, {s32, {1, 1, to}}}, Device::cpu());
  const std::vector<int32_t> dst = result_of<int32_t>(plan, {.src = src.data()});
  int64_t right = 0;
  while (right < to && dst[right] == (2 * right + 1) * from / (2 * to)) ++right;
  EXPECT_EQ(right, to);
}

TEST(Pooling, ImagesMayBeEmpty) {
  // Padding gives results even then.
  expect_result(Pooling{{f32, {1, 1, 0}}, {f32, {1, 1, 2}}, average, {1}, {.padding = {1}}}, {}, ElementsAre(0, 0));
  for (const Dims& dims : {Dims{2, 0, 40, 40}, Dims{2, 40, 0, 40}}) {
    const Tensor image{bf16, {run_time, dims[1], dims[2], dims[3]}};
    EXPECT_NO_THROW(make_plan(LocalResponseNorm{image, image, within_channel}, Device::cpu()).run({.src_dims = dims}));
    EXPECT_NO_THROW(make_plan(Resampling{image, image, linear}, Device::cpu()).run({.src_dims = dims}));
  }
}

TEST(Pooling, CodeAndScratchMemoryDoNotGrowWithTheImage) {
  for (const char* const tag : {"abcd", "acdb"}) {
    const auto plan_for = [&](int64_t side) {
      const Tensor image{bf16, {1, 32, side, side}, Layout::tag(tag)};
      return make_plan(Pooling{image, image, max, {3, 3}, {.padding = {1, 1}}}, Device::cpu(), {.threads = 1});
    };
    const Plan large = plan_for(100000);
    EXPECT_LT(large.listing(Listing::ir).size(), 2 * plan_for(100).listing(Listing::ir).size());
    EXPECT_LT(large.scratch_bytes(), 100000);
  }
}

TEST(Pooling, CeilModeAddsNoWindowThatStartsInThePadding) {
  Pooling pooling{.src = {f32, {1, 1, 5, 6}}, .kernel = {2, 3}, .geometry = {.strides = {2, 2}, .padding = {1, 0}}};
  EXPECT_THAT(dst_dims(pooling), ElementsAre(1, 1, 3, 2));
  pooling.ceil_mode = true;
  EXPECT_THAT(dst_dims(pooling), ElementsAre(1, 1, 3, 3));
}

TEST(Pooling, ErrorsGiveTheNumbers) {
  const auto planning = [](const auto& description) { return [=] { make_plan(description, Device::cpu()); }; };
  const Tensor src{f32, {1, 4, 5, 5}};
  EXPECT_THAT(planning(Pooling{src, src, max, {3, 7}}), is_rejected_with("src has 5 positions, the kernel spans 7"));
  EXPECT_THAT(planning(Pooling{src, src, max, {3, 3}}),
              is_rejected_with("dst is 1x4x5x5, but src and the geometry make it 1x4x3x3"));
  EXPECT_THAT(planning(Pooling{src, src, max, {3}}), is_rejected_with("the kernel has 1 entries, but src is 1x4x5x5"));
  EXPECT_THAT(planning(Pooling{src, src, max, {1, 1}, {.strides = {1, 0}}}), is_rejected_with("strides is 1x0"));
  EXPECT_THAT(planning(Resampling{src, {f32, {1, 3, 9, 9}}}), is_rejected_with("src is 1x4x5x5 but dst is 1x3x9x9"));
  EXPECT_THAT(planning(Resampling{{f32, {1, 4, 0, 5}}, src}), is_rejected_with("an empty axis has nothing to sample"));
  EXPECT_THAT(planning(LocalResponseNorm{.src = src, .dst = src, .size = 0}), is_rejected_with("size is 0"));
}

TEST(Stencil, AssemblesForCudaWithWideAccesses) {
  if (!has_ptxas()) GTEST_SKIP() << "there is no ptxas";
  GpuTest::SetUpTestSuite();
  PaperGpu gpu(typical_gpu("sm_90a"));
  const Tensor image{bf16, {8, 64, 28, 28}, Layout::tag("acdb")};
  make_plan(Pooling{image, image, average, {3, 3}, {.padding = {1, 1}}}, Device(gpu));
  make_plan(Convolution{image, {bf16, {64, 1, 1, 3, 3}, Layout::any()}, {}, image, {.padding = {1, 1}}}, Device(gpu));
  make_plan(Resampling{image, {bf16, {8, 64, 50, 50}, image.layout}, linear}, Device(gpu));
  ASSERT_EQ(gpu.compiled.size(), 6);
  // Each has a second kernel, for buffers that are not aligned.
  for (size_t which = 0; which < gpu.compiled.size(); which += 2) {
    EXPECT_THAT(gpu.compiled[which].text, testing::ContainsRegex("ld\\.global[^ ]*\\.v4"));
    EXPECT_TRUE(assembles(gpu.compiled[which].text, "sm_90a"));
  }
  clear_cache();
}

}  // namespace
}  // namespace kiln
