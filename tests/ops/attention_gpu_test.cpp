// What attention does on GPUs alone: which kernels it gets, and problems that suit tensor cores or are large.
#include <gmock/gmock.h>

#include <algorithm>

#include "ops/attention/problem.hpp"
#include "ops/attention_cases.hpp"
#include "support/formats.hpp"
#include "support/gpus.hpp"
#include "support/paper_gpu.hpp"
#include "support/plans.hpp"

namespace kiln {
namespace {

using Causal = Attention::Causal;
using testing::ElementsAre;
using testing::HasSubstr;

struct Shape {
  int64_t batch = 1, heads = 1, key_heads = 1, queries = 1, keys = 1, size = 64;
};

Attention of_shape(const Shape& shape, DataType type = bf16, Causal causal = Causal::none) {
  const Tensor query{type, {shape.batch, shape.heads, shape.queries, shape.size}};
  const Tensor cache{type, {shape.batch, shape.key_heads, shape.keys, shape.size}};
  return {.query = query, .key = cache, .value = cache, .dst = query, .causal = causal};
}

Attention paged(Attention attention, int64_t page_length) {
  const int64_t batch = attention.query.dims[0];
  const int64_t pages = (attention.key.dims[2] + page_length - 1) / page_length;
  attention.block_table = Tensor{s32, {batch, pages}};
  attention.key.dims[0] = attention.value.dims[0] = batch * pages + 1;
  attention.key.dims[2] = attention.value.dims[2] = page_length;
  return attention;
}

/// 16-bit tensors whose lines start at multiples of 16 bytes, with anything else that a problem may have.
Attention aligned_attention(Random& random, int64_t queries) {
  const int64_t key_heads = random.pick({1, 2});
  const int64_t keys = random.pick({8, 64, 200, 256, 520, queries > 100 ? 392 : 1160});
  const Shape shape{random.pick({1, 2}),
                    key_heads * random.pick({1, 3, 4}),
                    key_heads,
                    queries,
                    keys,
                    random.pick({8, 40, 64, 80, 128, 128, 192, 256})};
  Attention a =
      of_shape(shape, random.pick({bf16, f16}), random.pick({Causal::none, Causal::top_left, Causal::bottom_right}));
  if (random.one_in(4)) a.value.dims[3] = a.dst.dims[3] = random.pick({24, 64, 128, 256});
  if (a.causal != Causal::none && random.one_in(3)) a.window = random.pick({1, 50, 300});
  if (random.one_in(4)) a.scale = random.pick({-0.1F, 0.0F, 0.03F, 1.25F});
  a.has_key_lengths = random.one_in(2);
  const int64_t page_length = random.one_in(3) ? random.pick({8, 16, 48, 256}) : 0;
  if (page_length > 0) a = paged(a, page_length);
  if (random.one_in(4)) {
    const int64_t most_keys = a.key.dims[2] * (a.block_table ? a.block_table->dims[1] : 1);
    a.mask = Tensor{random.pick({boolean, f32, a.query.type}),
                    {1, random.pick<int64_t>({1, shape.heads}), queries, most_keys}};
  }
  const auto lay_out = [&](Tensor& tensor, bool may_transpose) {
    const bool transposes = may_transpose && tensor.dims[2] % 8 == 0 && random.one_in(3);
    tensor.layout = Layout::tag(transposes ? "abdc" : random.pick({"abcd", "acbd"}));
  };
  lay_out(a.query, true);
  lay_out(a.key, page_length == 0);
  lay_out(a.value, page_length == 0 && !a.has_key_lengths);
  lay_out(a.dst, true);
  if (random.one_in(4)) a.dst.type = random.pick({f32, s8});
  if (random.one_in(4)) a.post_ops = {add({f32, {1, shape.heads, 1, a.dst.dims[3]}}), relu()};
  return a;
}

Plan plan_named(const Attention& attention, const Device& device, const std::string& kernel) {
  return make_plan(attention, device,
                   {.filter = [=](std::string_view name) { return name.starts_with("jit:" + kernel); }});
}

class AttentionPlans : public testing::Test {
 protected:
  static void SetUpTestSuite() { GpuTest::SetUpTestSuite(); }
  void TearDown() override { clear_cache(); }

  /// The kernels that one call launches, with its query `offset` bytes past an aligned address.
  static std::vector<std::string> launches(PaperGpu& gpu, const Attention& attention, int offset = 0) {
    void* const read = PaperGpu::buffer(0);
    gpu.launched.clear();
    make_plan(attention, Device(gpu))
        .run({.dst = PaperGpu::buffer(1), .query = PaperGpu::buffer(0, offset), .key = read, .value = read});
    return gpu.launched;
  }

  static constexpr Shape prefill{.batch = 4, .heads = 32, .key_heads = 32, .queries = 1024, .keys = 1024};
  static constexpr Shape decoding{.batch = 2, .heads = 8, .key_heads = 2, .keys = 8192};

  PaperGpu hopper{typical_gpu("sm_90a")};
  PaperGpu ampere{typical_gpu("sm_80")};
  PaperGpu opencl{typical_gpu("opencl")};
};

TEST_F(AttentionPlans, EachTargetTakesItsBestKernel) {
  EXPECT_THAT(launches(hopper, of_shape(prefill)), ElementsAre("kiln_pipeline"));
  EXPECT_THAT(launches(hopper, of_shape(prefill), 2), ElementsAre("kiln_tensor"));
  EXPECT_THAT(launches(hopper, of_shape(prefill, f8_e4m3)), ElementsAre("kiln_tensor"));
  EXPECT_THAT(launches(hopper, of_shape(prefill, f32)), ElementsAre("kiln_direct"));
  EXPECT_THAT(launches(ampere, of_shape(prefill)), ElementsAre("kiln_tensor"));
  EXPECT_THAT(launches(opencl, of_shape(prefill)), ElementsAre("kiln_direct"));
}

TEST_F(AttentionPlans, KeysAreCutIntoPartsWhereRowsAreFew) {
  EXPECT_THAT(launches(hopper, of_shape(decoding)), ElementsAre("kiln_tensor", "kiln_parts"));
  EXPECT_THAT(launches(opencl, of_shape(decoding)), ElementsAre("kiln_direct", "kiln_parts"));
  EXPECT_THAT(launches(hopper, of_shape({.queries = 128, .keys = 8192})), ElementsAre("kiln_pipeline", "kiln_parts"));
}

TEST_F(AttentionPlans, ADecliningKernelSaysWhy) {
  const auto why_not = [&](const Attention& attention, size_t kernel) {
    return implementations(attention, Device(hopper))[kernel].why_not();
  };
  EXPECT_THAT(why_not(of_shape(decoding), 0), HasSubstr("16 queries or fewer"));
  EXPECT_THAT(why_not(paged(of_shape(prefill), 12), 0), HasSubstr("a multiple of 8 keys"));
  EXPECT_THAT(why_not(of_shape({.queries = 64, .keys = 64, .size = 20}), 0), HasSubstr("multiples of 16 bytes"));
  EXPECT_THAT(why_not(of_shape(prefill, f32), 1), HasSubstr("neither f16 nor bf16"));
}

TEST_F(AttentionPlans, APipelineFitsSharedMemoryAtAnySize) {
  for (const int64_t size : {8, 128, 136, 256}) {
    Attention attention = of_shape({.queries = 200, .keys = 200, .size = size});
    attention.key.layout = Layout::tag("abdc");
    EXPECT_EQ(make_plan(attention, Device(hopper)).name(), "jit:pipeline:sm_90a");
  }
  EXPECT_THAT(hopper.compiled, testing::Each(testing::Field(&codegen::Source::shared_bytes,
                                                            testing::Le(hopper.description().target.shared_bytes))));
}

TEST_F(AttentionPlans, EveryKernelAssembles) {
  if (!has_ptxas()) GTEST_SKIP() << "there is no ptxas";
  Attention attention =
      paged(of_shape({.heads = 2, .queries = 100, .keys = 100, .size = 16}, f16, Causal::bottom_right), 16);
  attention.has_key_lengths = true;
  plan_named(attention, Device(hopper), "pipeline");
  for (const std::string kernel : {"tensor", "direct"}) plan_named(attention, Device(ampere), kernel);
  for (const PaperGpu* gpu : {&hopper, &ampere}) {
    for (const codegen::Source& source : gpu->compiled)
      EXPECT_TRUE(assembles(source.text, gpu->description().target.name));
  }
}

class AttentionOnCuda : public GpuTest {
 protected:
  void SetUp() override {
    if (GetParam().kind() != Device::Kind::cuda) GTEST_SKIP() << "it needs tensor cores";
  }
  static void check(const AttentionCase& problem, const std::string& kernel) {
    EXPECT_TRUE(problem.passes(plan_named(problem.attention(), GetParam(), kernel), GetParam()));
  }
  static std::string best_kernel() { return target().has_pipeline ? "pipeline" : "tensor"; }
  static int samples() { return full_tests() ? 100 : 8; }
};

TEST_P(AttentionOnCuda, ManyQueriesAgreeWithTheDefinition) {
  for (int seed = 0; seed < samples(); ++seed) {
    Random random(seed);
    const AttentionCase problem(aligned_attention(random, random.pick({17, 64, 72, 128, 264})), seed);
    check(problem, best_kernel());
    if (seed % 4 == 0) check(problem, "tensor");
  }
}

TEST_P(AttentionOnCuda, FewQueriesAgreeWithTheDefinition) {
  for (int seed = 0; seed < samples(); ++seed) {
    Random random(seed);
    const AttentionCase problem(aligned_attention(random, random.pick({1, 1, 2, 5, 16})), seed);
    check(problem, "tensor");
    if (seed % 4 == 0) check(problem, "direct");
  }
}

TEST_P(AttentionOnCuda, EachBlockTakesManyTiles) {
  Attention attention = of_shape({.batch = 3, .heads = 50, .key_heads = 10, .queries = 300, .keys = 300, .size = 8},
                                 bf16, Causal::bottom_right);
  attention.has_key_lengths = true;
  const AttentionCase problem(attention, 1, {300, 0, 170});
  for (const std::string& kernel : {best_kernel(), std::string("tensor")}) check(problem, kernel);
}

TEST_P(AttentionOnCuda, SmallHeadsOfLongSequencesAgreeWithTheDefinition) {
  for (const Causal causal : {Causal::none, Causal::top_left})
    check({paged(of_shape({.heads = 2, .queries = 1100, .keys = 1100, .size = 24}, f16, causal), 32), 1},
          best_kernel());
}

TEST_P(AttentionOnCuda, NarrowTypesAgreeWithTheDefinition) {
  for (const auto& [query, cache] : {std::pair(bf16, f8_e4m3), std::pair(f16, f8_e5m2), std::pair(f8_e4m3, f8_e4m3),
                                     std::pair(bf16, f8_e5m2), std::pair(f16, s8)}) {
    for (const int64_t queries : {1, 100}) {
      Attention attention = of_shape({.heads = 4, .queries = queries, .keys = 300}, cache);
      attention.query.type = query;
      attention.dst.type = f32;
      attention.has_key_lengths = true;
      check({attention, 1, {275}}, "tensor");
    }
  }
}

TEST_P(AttentionOnCuda, HugeScoresDoNotOverflowAndANaNReachesOnlyTheQueriesThatSeeIt) {
  constexpr int64_t tokens = 40;
  constexpr int64_t size = 8;
  Attention attention = of_shape({.queries = tokens, .keys = tokens, .size = size}, bf16, Causal::top_left);
  attention.dst.type = f32;
  const auto filled = [&](float usual, float last) {
    std::vector<uint16_t> codes(tokens * size, code_of(bf16, converted(bf16, usual)));
    codes.back() = code_of(bf16, converted(bf16, last));
    Buffer buffer(GetParam(), attention.query.bytes());
    buffer.write(std::as_bytes(std::span(codes)), stream());
    return buffer;
  };
  Floats expected((tokens - 1) * size, 3);
  expected.resize(tokens * size, not_a_number);
  const Buffer threes = filled(3, 3);
  const Buffer dst(GetParam(), attention.dst.bytes());
  for (const std::string& kernel : {best_kernel(), std::string("tensor"), std::string("direct")}) {
    const Plan plan = plan_named(attention, GetParam(), kernel);
    for (const float key : {-1e30F, 1e30F}) {
      const Buffer keys = filled(key, not_a_number);
      plan.run({.dst = dst.handle(),
                .query = threes.handle(),
                .key = keys.handle(),
                .value = threes.handle(),
                .stream = stream().handle()});
      Floats found(expected.size());
      dst.read(std::as_writable_bytes(std::span(found)), stream());
      EXPECT_THAT(found, testing::Pointwise(testing::NanSensitiveFloatNear(1e-5F), expected)) << kernel << ", " << key;
    }
  }
}

TEST_P(AttentionOnCuda, TheKernelsForUnalignedBuffersAgreeWithTheDefinition) {
  for (int seed = 0; seed < samples() / 4; ++seed) {
    Random random(seed);
    const AttentionCase problem(aligned_attention(random, random.pick({1, 72})), seed);
    const auto analysed =
        std::make_shared<const ops::attention::Problem>(ops::attention::analyse(problem.attention(), GetParam(), {}));
    const std::vector<ops::Offer> offers = offers_for(analysed, target());
    const auto state = std::make_shared<Plan::State>(analysed->state);
    std::ranges::find(offers, "", &ops::Offer::why_not)->add_kernels(*state);
    for (Launch& launch : state->launches) launch = {launch.unaligned, launch.unaligned_threads};
    EXPECT_TRUE(problem.passes(Plan(state), GetParam()));
  }
}

KILN_TEST_ON_GPUS(AttentionOnCuda);

}  // namespace
}  // namespace kiln
