// Softmax and the norms. kiln-bench's random problems cover their types, scales and post-ops.
#include <fmt/core.h>

#include <cmath>
#include <cstring>

#include "support/errors.hpp"
#include "support/gpus.hpp"
#include "support/guarded_pages.hpp"
#include "support/paper_gpu.hpp"
#include "support/plans.hpp"

namespace kiln {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::FloatEq;
using testing::FloatNear;
using testing::IsNan;
using Kind = Normalization::Kind;

/// Visits the row-major number and the index of each element.
template <class Visit>
void for_each_element(const Dims& dims, const Visit& visit) {
  Dims index(dims.size());
  for (int64_t at = 0, count = Tensor{f32, dims}.elements(); at < count; ++at) {
    visit(at, index);
    for (size_t axis = dims.size(); axis-- > 0;) {
      if (++index[axis] < dims[axis]) break;
      index[axis] = 0;
    }
  }
}

/// Results and statistics in row-major order, by their definitions.
struct Expected {
  std::vector<double> dst, mean, variance;
};

Expected expected_of(const Softmax& softmax, const Floats& src, const Floats& /*channels*/) {
  const Dims& dims = softmax.src.dims;
  const int64_t length = dims[softmax.axis];
  const int64_t inner = Tensor{f32, {dims.begin() + softmax.axis + 1, dims.end()}}.elements();
  const auto line = [&](size_t at) { return at / inner / length * inner + at % inner; };
  std::vector<double> totals(src.size() / length);
  for (size_t at = 0; at < src.size(); ++at) totals[line(at)] += std::exp(double{src[at]});
  Expected expected;
  for (size_t at = 0; at < src.size(); ++at) {
    const double gap = src[at] - std::log(totals[line(at)]);
    expected.dst.push_back(softmax.algorithm == Softmax::Algorithm::log_softmax ? gap : std::exp(gap));
  }
  return expected;
}

/// `channels` serves as both the weights and the bias.
Expected expected_of(const Normalization& norm, const Floats& src, const Floats& channels) {
  const Dims& dims = norm.src.dims;
  const auto line = [&](int64_t at, const Dims& index) {
    if (norm.kind == Kind::group) return index[0] * norm.groups + index[1] / (dims[1] / norm.groups);
    return norm.kind == Kind::batch ? index[1] : at / dims.back();
  };
  const int64_t lines = norm.statistics->elements();
  const double length = static_cast<double>(src.size()) / static_cast<double>(lines);
  Expected e{{}, std::vector<double>(lines), std::vector<double>(lines)};
  for_each_element(dims, [&](int64_t at, const Dims& index) {
    e.mean[line(at, index)] += norm.kind == Kind::rms ? 0 : src[at] / length;
  });
  for_each_element(dims, [&](int64_t at, const Dims& index) {
    e.variance[line(at, index)] += std::pow(src[at] - e.mean[line(at, index)], 2) / length;
  });
  for_each_element(dims, [&](int64_t at, const Dims& index) {
    const double weight = channels[norm.kind <= Kind::rms ? index.back() : index[1]];
    e.dst.push_back(
        (src[at] - e.mean[line(at, index)]) / std::sqrt(e.variance[line(at, index)] + norm.epsilon) * weight + weight);
  });
  return e;
}

Softmax softmax_of(const Dims& dims, int axis, std::string_view src_tag = "", std::string_view dst_tag = "") {
  return {.src = {f32, dims, src_tag.empty() ? Layout() : Layout::tag(src_tag)},
          .dst = {f32, dims, dst_tag.empty() ? Layout::any() : Layout::tag(dst_tag)},
          .axis = axis};
}

Normalization norm_of(Kind kind, const Dims& dims, std::string_view tag = "", int64_t groups = 1) {
  const Tensor channels{f32, {kind <= Kind::rms ? dims.back() : dims[1]}};
  const Dims lines = kind == Kind::batch   ? Dims{dims[1]}
                     : kind == Kind::group ? Dims{dims[0], groups}
                                           : Dims(dims.begin(), dims.end() - 1);
  return {.kind = kind,
          .src = {f32, dims, tag.empty() ? Layout() : Layout::tag(tag)},
          .dst = {f32, dims, Layout::any()},
          .weights = channels,
          .bias = channels,
          .groups = groups,
          .statistics = Tensor{f32, lines}};
}

/// Between them they take every schedule of every target: short and long lines, along and across the lanes, held in
/// registers, in near memory, or partly in the source.
std::vector<std::variant<Softmax, Normalization>> shapes() {
  Softmax logarithm = softmax_of({5, 1003}, 1);
  logarithm.algorithm = Softmax::Algorithm::log_softmax;
  return {softmax_of({67, 10}, 1),
          norm_of(Kind::layer, {9, 772}),
          norm_of(Kind::group, {2, 40, 9, 15}, "acdb", 4),
          softmax_of({2, 19, 5, 3}, 1, "aBcd16b"),
          logarithm,
          softmax_of({2, 21, 100}, 1),
          softmax_of({3, 300, 3}, 1),
          softmax_of({70, 4, 2}, 1),
          softmax_of({37, 45}, 1, "ab", "ba"),
          softmax_of({2, 19, 21}, 2, "abc", "aBc16b"),
          softmax_of({300, 40}, 0),
          softmax_of({3, 8200}, 1),
          softmax_of({40, 60001}, 1),
          softmax_of({5, 600000}, 1),
          softmax_of({900, 200}, 0),
          softmax_of({1, 1}, 1),
          norm_of(Kind::layer, {7}),
          norm_of(Kind::layer, {3, 33, 130}, "cab"),
          norm_of(Kind::rms, {3, 4096}),
          norm_of(Kind::rms, {2, 40000}),
          norm_of(Kind::group, {2, 12, 33, 35}, "", 3),
          norm_of(Kind::group, {2, 30, 7, 5}, "aBcd16b", 3),
          norm_of(Kind::group, {3, 24, 11}, "aBc16b", 6),
          norm_of(Kind::group, {5, 6}, "", 1),
          norm_of(Kind::group, {3, 1, 8}, "aBc2b"),
          norm_of(Kind::group, {3, 6, 8}, "Abc2a", 2),
          norm_of(Kind::batch, {9, 5, 7, 7}),
          norm_of(Kind::batch, {40, 70, 2, 2}),
          norm_of(Kind::batch, {3, 17, 30, 31}, "acdb"),
          norm_of(Kind::batch, {3, 17, 6, 5}, "aBcd16b")};
}

class Normalize : public testing::TestWithParam<Device> {
 protected:
  template <class Description>
  std::vector<Plan> plans(const Description& description) const {
    std::vector<Plan> found;
    const std::string own = GetParam().isa() == "none" ? "any" : std::string(GetParam().isa());
    for (const Candidate& candidate : implementations(description, GetParam())) {
      if (candidate.applies() && candidate.name().ends_with(":" + own)) found.push_back(candidate.compile());
    }
    EXPECT_FALSE(found.empty());
    return found;
  }

  Buffer buffer_of(const Floats& values) const {
    Buffer buffer(GetParam(), std::ssize(values) * 4);
    buffer.write(std::as_bytes(std::span(values)), stream_);
    return buffer;
  }
  Floats values_of(const Buffer& buffer) const {
    Floats values(buffer.bytes() / 4);
    buffer.read(std::as_writable_bytes(std::span(values)), stream_);
    return values;
  }

  /// In place.
  Floats result(const Plan& plan, const Floats& src, const Dims& dims = {}) const {
    const Buffer buffer = buffer_of(src);
    plan.run({.src = buffer.handle(), .dst = buffer.handle(), .src_dims = dims, .stream = stream_.handle()});
    return values_of(buffer);
  }
  template <class Description, class Matcher>
  void expect(const Description& description, const Floats& src, const Matcher& matcher) const {
    for (const Plan& plan : plans(description)) EXPECT_THAT(result(plan, src), matcher) << plan.name();
  }

  template <class Description>
  void check(const Description& description) const {
    const Tensor& src = description.src;
    Floats values = noise(src.elements());
    // A slope makes the parts of a line differ.
    for (size_t at = 0; at < values.size(); ++at)
      values[at] += 3 * static_cast<float>(at) / static_cast<float>(values.size());
    const Floats channels = noise(src.elements(), 2);
    const Expected expected = expected_of(description, values, channels);
    Floats stored(src.bytes() / 4);
    for_each_element(src.dims, [&](int64_t at, const Dims& index) { stored[src.offset(index)] = values[at]; });

    for (const Plan& plan : plans(description)) {
      SCOPED_TRACE(fmt::format("{} of {} {}", plan.name(), to_string(src.dims), to_string(src.layout)));
      const Tensor& dst = plan.tensor(Role::dst);
      const std::array buffers{buffer_of(stored), buffer_of(channels), buffer_of(Floats(dst.bytes() / 4, 77)),
                               buffer_of(Floats(expected.mean.size())), buffer_of(Floats(expected.mean.size()))};
      plan.run({.src = buffers[0].handle(),
                .weights = buffers[1].handle(),
                .bias = buffers[1].handle(),
                .dst = buffers[2].handle(),
                .mean = buffers[3].handle(),
                .variance = buffers[4].handle(),
                .stream = stream_.handle()});
      std::vector<double> wanted(dst.bytes() / 4);  // Padding is zero.
      for_each_element(src.dims, [&](int64_t at, const Dims& index) { wanted[dst.offset(index)] = expected.dst[at]; });
      // A norm's error follows its mean over its deviation, which is up to 5 here.
      expect_near(values_of(buffers[2]), wanted, expected.mean.empty() ? 0 : 5);
      expect_near(values_of(buffers[3]), expected.mean, 1);
      expect_near(values_of(buffers[4]), expected.variance, 0);
    }
  }

  /// Within 32 ULP of each value plus `floor`.
  static void expect_near(const Floats& found, const std::vector<double>& wanted, double floor) {
    for (size_t at = 0; at < wanted.size(); ++at) {
      if (!(std::abs(found[at] - wanted[at]) <= 0x1p-19 * (std::abs(wanted[at]) + floor)))
        FAIL() << "element " << at << " is " << found[at] << ", not " << wanted[at];
    }
  }

 private:
  Stream stream_{GetParam()};
};

TEST_P(Normalize, EveryScheduleFollowsTheDefinition) {
  auto all = shapes();
  // OpenCL's compilers are slow, and so is the interpreter.
  if ((GetParam().kind() == Device::Kind::opencl || GetParam().isa() == "none") && !full_tests()) all.resize(4);
  for (const auto& shape : all) std::visit([&](const auto& description) { check(description); }, shape);
}

TEST_P(Normalize, SoftmaxSubtractsTheLargest) {
  expect(softmax_of({3, 2}, -1), {-1e30F, -1e30F, 3e38F, 3e38F, 3e38F, -3e38F}, ElementsAre(0.5, 0.5, 0.5, 0.5, 1, 0));
}

TEST_P(Normalize, SoftmaxOfWhatIsNotFinite) {
  const Floats src{-infinity, -infinity, -infinity, 5, not_a_number, 1, 1, not_a_number, infinity, 0};
  Softmax softmax = softmax_of({5, 2}, 1);
  expect(softmax, src, ElementsAre(IsNan(), IsNan(), 0, 1, IsNan(), IsNan(), IsNan(), IsNan(), IsNan(), IsNan()));
  softmax.algorithm = Softmax::Algorithm::softmax_or_zero;
  expect(softmax, src, ElementsAre(0, 0, 0, 1, IsNan(), IsNan(), IsNan(), IsNan(), IsNan(), IsNan()));
}

TEST_P(Normalize, AWhollyMaskedPartAddsNothing) {
  Floats src(20000, -infinity);
  src[19000] = src[19001] = -7;
  Floats wanted(src.size());
  wanted[19000] = wanted[19001] = 0.5;
  for (const Plan& plan : plans(softmax_of({20000}, 0))) EXPECT_TRUE(result(plan, src) == wanted) << plan.name();
}

TEST_P(Normalize, ALargeMeanDoesNotCancelTheVariance) {
  const auto near = [](float value) { return FloatNear(value, 1e-4F); };
  expect(Normalization{.src = {f32, {1, 4}}, .dst = {f32, {1, 4}}}, {40000, 40001, 40002, 40003},
         ElementsAre(near(-1.3416F), near(-0.4472F), near(0.4472F), near(1.3416F)));
}

TEST_P(Normalize, EqualElementsHaveNoDeviation) {
  for (const int64_t length : {7, 4096, 50001})
    expect(Normalization{.src = {f32, {2, length}}, .dst = {f32, {2, length}}}, Floats(2 * length, 1000.1F), Each(0));
}

TEST_P(Normalize, OnePlanServesAnyRunTimeDimensions) {
  for (const Plan& plan : plans(softmax_of({run_time, run_time}, 1))) {
    for (const Dims& dims : {Dims{1, 1}, Dims{7, 4}, Dims{3, 512}, Dims{0, 5}})
      EXPECT_THAT(result(plan, Floats(dims[0] * dims[1], 3), dims), Each(1.0F / static_cast<float>(dims[1])));
  }
  for (const Plan& plan : plans(Normalization{
           .kind = Kind::rms, .src = {f32, {run_time, 96}}, .dst = {f32, {run_time, 96}}, .epsilon = 0})) {
    for (const int64_t rows : {1, 11}) EXPECT_THAT(result(plan, Floats(rows * 96, -4), {rows, 96}), Each(-1));
  }
}

INSTANTIATE_TEST_SUITE_P(Devices, Normalize, testing::ValuesIn(every_device()), name_of_instance);

TEST(NormalizeOnCpu, GivenStatisticsAreUsedAndLeftAlone) {
  const Floats src{1, 2, 3, 4, 5, 6, 7, 8};
  Floats mean{1, 9};
  Floats variance{4, 0.25};
  expect_result(Normalization{.kind = Kind::group,
                              .src = {f32, {1, 4, 2}},
                              .dst = {f32, {1, 4, 2}},
                              .epsilon = 0,
                              .groups = 2,
                              .statistics = Tensor{f32, {1, 2}},
                              .statistics_are_given = true},
                {.src = src.data(), .mean = mean.data(), .variance = variance.data()},
                ElementsAre(0, 0.5, 1, 1.5, -8, -6, -4, -2));
  EXPECT_THAT(mean, ElementsAre(1, 9));
}

TEST(NormalizeOnCpu, TheStatisticsOfEmptyLinesAreNan) {
  for (const Normalization& norm : {norm_of(Kind::layer, {2, 0}), norm_of(Kind::batch, {0, 2}),
                                    norm_of(Kind::group, {1, 0}, "", 2), norm_of(Kind::group, {1, 6, 0}, "aBc4b", 2)}) {
    for (const Plan& plan : all_plans(norm)) {
      Floats statistics(4);
      plan.run({.mean = statistics.data(), .variance = &statistics[2]});
      EXPECT_THAT(statistics, Each(IsNan())) << plan.name();
    }
  }
}

TEST(NormalizeOnCpu, LinesThatTurnOutEmptyAreNotRead) {
  for (const Plan& plan : all_plans(norm_of(Kind::layer, {2, run_time}))) {
    Floats statistics(4);
    plan.run({.mean = statistics.data(), .variance = &statistics[2], .src_dims = Dims{2, 0}});
    EXPECT_THAT(statistics, Each(IsNan())) << plan.name();
  }
}

TEST(NormalizeOnCpu, ShortRowsThatEndAtAnUnmappedPageDoNotFault) {
  for (const int64_t rows : {4096, 4093}) {
    const GuardedPages pages(size_t{4096} * 3 * 4);
    const std::span<std::byte> memory = pages.bytes().last(rows * 3 * 4);
    for (const Plan& plan : all_plans(softmax_of({rows, 3}, 1))) {
      std::ranges::fill(memory, std::byte{0});
      plan.run({.src = memory.data(), .dst = memory.data()});
      Floats results(rows * 3);
      std::memcpy(results.data(), memory.data(), memory.size());
      EXPECT_THAT(results, Each(FloatEq(1.0F / 3))) << plan.name();
    }
  }
}

TEST(NormalizeOnCpu, ADeterministicPlanGivesTheSameBitsOnAnyThreads) {
  const RecordedParts parts(1);
  for (const Dims& dims : {Dims{2, 100000}, Dims{500, 300}}) {
    const Floats src = noise(dims[0] * dims[1]);
    const auto on = [&](int threads) {
      return result_of(make_plan(softmax_of(dims, 1), Device::cpu(), {.threads = threads, .deterministic = true}),
                       {.src = src.data()});
    };
    EXPECT_TRUE(on(1) == on(13));
  }
}

TEST(NormalizeOnCpu, ScratchMemoryIsBoundedForLinesOfAnyLength) {
  const Plan plan = make_plan(softmax_of({run_time, int64_t{1} << 28}, 1), Device::cpu(), {.threads = 1});
  EXPECT_LE(plan.scratch_bytes(), 8 << 20);
}

TEST(NormalizeOnCpu, ErrorsNameWhatIsWrong) {
  const auto making = [](const auto& description) { return [=] { make_plan(description, Device::cpu()); }; };
  EXPECT_THAT(making(softmax_of({4, 5}, 2)),
              is_rejected_with("softmax: axis is 2, but src is 4x5; it must be from -2 to 1"));
  EXPECT_THAT(making(softmax_of({4, 5}, -3)), is_rejected_with("axis is -3"));
  EXPECT_THAT(making(Softmax{{f32, {4, 5}}, {f32, {5, 4}}}), is_rejected_with("src is 4x5 but dst is 5x4"));
  EXPECT_THAT(making(norm_of(Kind::group, {2, 10, 3}, "", 4)),
              is_rejected_with("group norm: groups is 4, but src has 10 channels"));
  Normalization norm = norm_of(Kind::layer, {2, 10});
  norm.weights->dims = {2};
  EXPECT_THAT(making(norm), is_rejected_with("layer norm: weights is 2, but src is 2x10; it must be 10"));
  norm.statistics->dims = {2, 1};
  EXPECT_THAT(making(norm), is_rejected_with("statistics is 2x1, but src is 2x10; it must be 2"));
  norm.epsilon = -1;
  EXPECT_THAT(making(norm), is_rejected_with("epsilon is -1"));
}

TEST(NormalizeOnPaper, EveryScheduleAssemblesForCuda) {
  if (!has_ptxas()) GTEST_SKIP() << "no ptxas";
  PaperGpu gpu(typical_gpu("sm_90a"));
  for (const auto& shape : shapes())
    std::visit([&](const auto& description) { make_plan(description, Device(gpu)); }, shape);
  clear_cache();
  ASSERT_FALSE(gpu.compiled.empty());
  for (size_t which = 0; which < gpu.compiled.size(); which += full_tests() ? 1 : 7)
    EXPECT_TRUE(assembles(gpu.compiled[which].text, "sm_90a"));
}

}  // namespace
}  // namespace kiln
