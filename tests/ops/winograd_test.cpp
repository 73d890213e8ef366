#include <algorithm>
#include <cmath>
#include <cstring>
#include <string>

#include "support/errors.hpp"
#include "support/guarded_pages.hpp"
#include "support/plans.hpp"

namespace kiln {
namespace {

using Algorithm = Convolution::Algorithm;

struct Case {
  int64_t batch = 1, groups = 1, inputs = 16, outputs = 16, height = 8, width = 8;
  Dims before{1, 1}, after{1, 1};
  std::string src = "acdb", weights = "any", dst = "acdb";
  bool transposed = false, run_time_batch = false;
  bool finishes = false;  ///< With a bias, the old dst added, and a leaky relu.
  int threads = 1;

  Convolution describe(Algorithm algorithm = Algorithm::winograd) const {
    Convolution c{
        .src = {f32, {run_time_batch ? run_time : batch, groups * inputs, height, width}, Layout::tag(src)},
        .weights = {f32, {groups, outputs, inputs, 3, 3}, weights == "any" ? Layout::any() : Layout::tag(weights)},
        .geometry = {.padding = before, .padding_after = after},
        .transposed = transposed,
        .algorithm = algorithm};
    c.dst = {f32, dst_dims(c), Layout::tag(dst)};
    if (finishes) {
      c.bias = Tensor{f32, {groups * outputs}};
      c.post_ops = {Accumulate{}, relu(0.5)};
    }
    return c;
  }
};

/// Noise in row-major order, and laid out between guard pages, against one of them.
class GuardedNoise {
 public:
  GuardedNoise(Tensor tensor, int64_t batch, uint64_t seed, bool at_end)
      : tensor_(with_batch(std::move(tensor), batch)),
        plain_(noise(tensor_.elements(), seed)),
        pages_(tensor_.bytes() + 1) {
    start_ = pages_.bytes().data() + (at_end ? pages_.bytes().size() - tensor_.bytes() : 0);
    for_each([&](int64_t which, std::byte* place) { std::memcpy(place, &plain_[which], sizeof(float)); });
  }

  void* data() const { return start_; }
  const Floats& plain() const { return plain_; }
  const Dims& dims() const { return tensor_.dims; }
  Floats read() const {
    Floats values(plain_.size());
    for_each([&](int64_t which, const std::byte* place) { std::memcpy(&values[which], place, sizeof(float)); });
    return values;
  }

 private:
  static Tensor with_batch(Tensor tensor, int64_t batch) {
    if (tensor.dims[0] == run_time) tensor.dims[0] = batch;
    return tensor;
  }

  template <class Visit>
  void for_each(const Visit& visit) const {
    Dims index(tensor_.rank());
    for (int64_t which = 0; which < std::ssize(plain_); ++which) {
      visit(which, start_ + tensor_.offset(index) * sizeof(float));
      for (int axis = tensor_.rank() - 1; axis >= 0 && ++index[axis] == tensor_.dims[axis]; --axis) index[axis] = 0;
    }
  }

  Tensor tensor_;
  Floats plain_;
  GuardedPages pages_;
  std::byte* start_;
};

struct Exact {
  double sum = 0;
  double weights = 0;  ///< The sum of their magnitudes. No input's is above 1.
};

Exact exact_output(const Case& c, const Floats& src, const Floats& weights, int64_t image, int64_t channel, int64_t y,
                   int64_t x) {
  Exact exact;
  for (int64_t tap = 0; tap < 9; ++tap) {
    const int64_t row = c.transposed ? y + c.before[0] - tap / 3 : y + tap / 3 - c.before[0];
    const int64_t column = c.transposed ? x + c.before[1] - tap % 3 : x + tap % 3 - c.before[1];
    const bool is_inside = row >= 0 && row < c.height && column >= 0 && column < c.width;
    for (int64_t input = 0; input < c.inputs; ++input) {
      const double weight = weights[(channel * c.inputs + input) * 9 + tap];
      const int64_t plane = (image * c.groups + channel / c.outputs) * c.inputs + input;
      if (is_inside) exact.sum += weight * src[(plane * c.height + row) * c.width + column];
      exact.weights += std::abs(weight);
    }
  }
  return exact;
}

/// On each target, against a plain loop. On noise the error is far below the bound, whose factor is 176 (C + 20).
void check(const Case& c, bool interprets = false) {
  constexpr double factor = 32;
  const auto filter = [&](std::string_view name) {
    return is_fast(name) ? full_tests() || (name.find('_', name.rfind(':')) == name.npos && !name.ends_with("amx"))
                         : interprets;
  };
  std::vector<Exact> exact;
  bool at_end = c.height % 2 == 0;
  for (const Plan& plan : all_plans(c.describe(), {.threads = c.threads, .filter = filter})) {
    at_end = !at_end;
    const GuardedNoise src(plan.tensor(Role::src), c.batch, 1, at_end);
    const GuardedNoise weights(plan.tensor(Role::weights), 0, 2, at_end);
    const GuardedNoise dst(plan.tensor(Role::dst), c.batch, 3, at_end);
    const GuardedNoise bias({f32, {c.groups * c.outputs}}, 0, 4, at_end);
    const GuardedPages scratch(plan.scratch_bytes());
    std::ranges::fill(scratch.bytes(), std::byte{0xFF});
    Arguments arguments{.src = src.data(), .weights = weights.data(), .bias = bias.data(), .dst = dst.data()};
    if (c.run_time_batch) arguments.src_dims = src.dims();
    arguments.scratch = scratch.bytes().last(plan.scratch_bytes()).data();
    plan.run(arguments);

    const Floats got = dst.read();
    const Dims& dims = dst.dims();
    for (int64_t at = 0; at < std::ssize(got); ++at) {
      const int64_t plane = at / (dims[2] * dims[3]);
      if (at == std::ssize(exact)) {
        exact.push_back(exact_output(c, src.plain(), weights.plain(), plane / dims[1], plane % dims[1],
                                     at / dims[3] % dims[2], at % dims[3]));
      }
      double wanted = exact[at].sum;
      if (c.finishes) {
        wanted += double{bias.plain()[plane % dims[1]]} + dst.plain()[at];
        wanted = std::max(wanted, wanted / 2);
      }
      ASSERT_NEAR(got[at], wanted, 0x1p-24 * (factor * exact[at].weights + 4)) << plan.name() << ", element " << at;
    }
  }
}

bool is_chosen(const Convolution& convolution, int threads = 1) {
  const std::vector<Candidate> candidates = implementations(convolution, Device::cpu(), {.threads = threads});
  const auto first = std::ranges::find_if(candidates, &Candidate::applies);
  return first != candidates.end() && first->name().starts_with("jit:winograd");
}

TEST(Winograd, AgreesWithAPlainLoop) {
  check({.inputs = 19, .outputs = 21, .height = 5, .width = 7, .finishes = true}, true);
  check({.inputs = 3, .outputs = 5, .height = 3, .width = 150, .src = "abcd", .weights = "abcde", .dst = "abcd"}, true);
}

TEST(Winograd, AddsStagesOfChannelsAndSharesBlocksAmongThreads) {
  for (const int threads : {1, 5}) {
    check({.inputs = 150, .outputs = 100, .height = 9, .width = 10, .threads = threads});
    check({.batch = 2, .groups = 2, .inputs = 8, .outputs = 40, .height = 30, .width = 43, .threads = threads});
  }
}

TEST(Winograd, TakesAnyPadding) {
  check({.before = {-2, 9}, .after = {11, -1}, .finishes = true});
  check({.height = 1, .width = 1, .before = {2, 0}, .after = {0, 30}, .src = "abcd"});
  check({.height = 0, .before = {2, 1}, .after = {2, 1}, .finishes = true});
  check({.inputs = 0, .finishes = true});
}

TEST(Winograd, AgreesOnRandomProblems) {
  const RecordedParts parts(16);
  for (int seed = 0; seed < (full_tests() ? 400 : 24); ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    const std::array images{"acdb",   "acdb", "abcd",     "abcd", "aBcd16b",
                            "aBcd8b", "cdba", "ABcd2a4b", "abdc", "abCD3c2d"};
    const auto padding = [&] { return Dims{random.between(-1, 3), random.between(-1, 3)}; };
    check({.batch = random.between(1, 3),
           .groups = random.pick({1, 1, 2, 3}),
           .inputs = random.between(1, random.one_in(5) ? 140 : 20),
           .outputs = random.between(1, random.one_in(4) ? 80 : 20),
           .height = random.between(5, 12),
           .width = random.between(5, random.one_in(3) ? 40 : 12),
           .before = padding(),
           .after = padding(),
           .src = random.pick(images),
           .weights = random.pick({"any", "any", "abcde", "decab", "abdec", "aBCde8c8b"}),
           .dst = random.pick(images),
           .transposed = random.one_in(4),
           .run_time_batch = random.one_in(3),
           .finishes = random.one_in(2),
           .threads = random.pick({1, 2, 16})});
  }
}

TEST(Winograd, ScalesAndConverts) {
  Convolution c = Case{.inputs = 2,
                       .outputs = 2,
                       .height = 3,
                       .width = 4,
                       .before = {0, 0},
                       .after = {0, 0},
                       .src = "abcd",
                       .weights = "abcde",
                       .dst = "abcd"}
                      .describe();
  c.dst.type = s8;
  c.quantization = {.src_scales = {{{f32}}}, .weights_scales = {{{f32, {1, 2, 1, 1, 1}}}}};
  const Floats ones(36, 1);
  const Floats scales{2, 5};
  expect_result<int8_t>(
      c, {.src = ones.data(), .weights = ones.data(), .src_scales = scales.data(), .weights_scales = scales.data()},
      testing::ElementsAre(72, 72, 127, 127));
}

TEST(Winograd, ANaNReachesItsWindowsAndNoOtherPatch) {
  const Convolution c = Case{.inputs = 1, .outputs = 1, .weights = "abcde"}.describe();
  Floats src = noise(64);
  const Floats weights = noise(9);
  src[9] = not_a_number;
  for (const Plan& plan : all_plans(c)) {
    const Floats dst = result_of(plan, {.src = src.data(), .weights = weights.data()});
    for (int at = 0; at < 64; ++at) {
      const int distance = std::max(at / 8, at % 8);
      EXPECT_TRUE(distance == 3 || std::isnan(dst[at]) == (distance < 3)) << plan.name() << ", element " << at;
    }
  }
}

TEST(Winograd, GivesTheSameBitsOnAnyThreads) {
  const Convolution c = Case{.inputs = 200, .outputs = 96, .height = 28, .width = 28}.describe();
  const Plan one = make_plan(c, Device::cpu(), {.threads = 1, .deterministic = true});
  const Floats src = noise(c.src.elements());
  const Floats weights = noise(one.tensor(Role::weights).bytes() / 4, 2);
  const Arguments arguments{.src = src.data(), .weights = weights.data()};
  RecordedParts parts(16);
  const Floats many = result_of(make_plan(c, Device::cpu(), {.deterministic = true}), arguments);
  EXPECT_THAT(parts.take(), testing::ElementsAre(16));
  EXPECT_TRUE(many == result_of(one, arguments));
}

TEST(Winograd, IsChosenOnlyWhereItIsAllowedAndPays) {
  if (Device::cpu().isa() == "none") GTEST_SKIP() << "the interpreter's plans do not name their kernel";
  const Case large{.inputs = 128, .outputs = 128, .height = 56, .width = 56};
  EXPECT_TRUE(is_chosen(large.describe(Algorithm::automatic)));
  EXPECT_TRUE(is_chosen(large.describe(Algorithm::automatic), 16));
  EXPECT_FALSE(is_chosen(large.describe(Algorithm::direct)));
  for (const Case& poor : {Case{.inputs = 3, .outputs = 64, .height = 224, .width = 224},
                           Case{.inputs = 512, .outputs = 512, .height = 3, .width = 3}}) {
    EXPECT_FALSE(is_chosen(poor.describe(Algorithm::automatic)));
    EXPECT_TRUE(is_chosen(poor.describe()));
  }
  // With so few channels in a group, a request for it is served by a direct kernel.
  EXPECT_FALSE(is_chosen(Case{.groups = 64, .inputs = 1, .outputs = 1, .height = 56, .width = 56}.describe()));
}

TEST(Winograd, SaysWhatItNeeds) {
  Convolution strided = Case{}.describe();
  strided.geometry.strides = {2, 1};
  strided.dst.dims = dst_dims(strided);
  Convolution narrow = Case{}.describe();
  narrow.src.type = narrow.weights.type = bf16;
  for (const Convolution& c : {strided, narrow})
    EXPECT_THAT([&] { make_plan(c, Device::cpu()); },
                fails_with(Error::Kind::unimplemented, "needs f32, a 3x3 kernel"));
}

TEST(Winograd, ScratchMemoryIsACacheBlock) {
  for (const Case& c : {Case{.batch = 4096, .inputs = 256, .outputs = 256, .height = 56, .width = 56},
                        Case{.inputs = 8192, .outputs = 8192, .height = 1024, .width = 1024},
                        Case{.inputs = 512, .outputs = 512, .run_time_batch = true}}) {
    const Plan plan = make_plan(c.describe(), Device::cpu(), {.threads = 1});
    EXPECT_LE(plan.scratch_bytes(), 4 << 20);
  }
}

}  // namespace
}  // namespace kiln
