#include <gmock/gmock.h>

#include <set>

#include "support/errors.hpp"
#include "support/plans.hpp"

namespace kiln {
namespace {

using testing::ElementsAre;

TEST(Overlap, AResultInASourceIsRejectedBeforeAnythingIsWritten) {
  const Tensor square{f32, {4, 4}};
  const Plan plan = make_plan(Matmul{.src = square, .weights = square, .dst = square}, Device::cpu());
  const Floats before = whole_numbers(48);
  Floats memory = before;
  float* const m = memory.data();
  EXPECT_THAT([&] { plan.run({.src = m, .weights = m + 16, .dst = m}); },
              is_rejected_with("matmul: dst overlaps src, which would change before it is read; give it a buffer"));
  EXPECT_THAT([&] { plan.run({.src = m, .weights = m + 16, .dst = m + 31}); }, is_rejected_with("overlaps weights"));
  EXPECT_THAT([&] { plan.run({.src = m + 15, .weights = m + 32, .dst = m}); }, is_rejected_with("overlaps src"));
  EXPECT_EQ(memory, before);
  plan.run({.src = m, .weights = m, .dst = m + 16});  // Sources may be one, and a result may adjoin them.
  EXPECT_EQ(Floats(m + 16, m + 32), plain_product(m, m, 4, 4, 4));
}

TEST(Overlap, InPlaceMeansThatEveryElementCoincides) {
  Floats x{-1, 2, -3, 4, 0, 0};
  const auto run = [&](const Tensor& dst, int offset) {
    make_plan(UnaryOp{{f32, {2, 2}}, dst, {Eltwise::Function::abs}}, Device::cpu())
        .run({.src = x.data(), .dst = x.data() + offset});
  };
  const auto is_misaligned = is_rejected_with("to run in place they need the same address, dimensions, layout and");
  EXPECT_THAT([&] { run({f32, {2, 2}}, 1); }, is_misaligned);
  EXPECT_THAT([&] { run({f32, {2, 2}, Layout::tag("ba")}, 0); }, is_misaligned);
  EXPECT_THAT([&] { run({bf16, {2, 2}}, 0); }, is_misaligned);
  run({f32, {2, 2}, Layout::strided({2, 1})}, 0);
  EXPECT_THAT(x, ElementsAre(1, 2, 3, 4, 0, 0));
}

TEST(Overlap, ABroadcastSourceCannotBeTheResult) {
  Floats x(4);
  const Plan plan = make_plan(BinaryOp{{f32, {2, 2}}, {f32, {1, 2}}, {f32, {2, 2}}}, Device::cpu());
  EXPECT_THAT([&] { plan.run({.src = x.data(), .dst = x.data(), .src1 = x.data()}); },
              is_rejected_with("overlaps src1"));
}

TEST(Overlap, AResidualMayBeTheResult) {
  for (const auto& [m, k, n] : {std::array{1, 40, 19}, {37, 3000, 70}}) {
    const Floats a = whole_numbers(int64_t{m} * k, 1);
    const Floats b = whole_numbers(int64_t{k} * n, 2);
    const Tensor dst{f32, {m, n}};
    const Matmul layer{.src = {f32, {m, k}}, .weights = {f32, {k, n}}, .dst = dst, .post_ops = {add(dst)}};
    for (const Plan& plan : all_plans(layer, {.filter = is_fast})) {
      Floats y = whole_numbers(dst.elements(), 3);
      Floats expected = plain_product(a.data(), b.data(), m, k, n);
      std::ranges::transform(expected, y, expected.begin(), std::plus());
      const std::array<const void*, 1> residual{y.data()};
      plan.run({.src = a.data(), .weights = b.data(), .dst = y.data(), .post_op_inputs = residual});
      EXPECT_EQ(y, expected) << plan.name();
    }
  }
}

TEST(Overlap, ARecurrentStateMayBeUpdatedInPlace) {
  const Tensor state{f32, {2, 1, 3, 5}};
  const Tensor weights{f32, {2, 1, 5, 4, 5}};
  const Plan plan = make_plan(Recurrent{.src = {f32, {2, 3, 5}},
                                        .weights = weights,
                                        .state_weights = weights,
                                        .dst = {f32, {2, 3, 5}},
                                        .src_state = state,
                                        .dst_state = state,
                                        .src_cell = state,
                                        .dst_cell = state},
                              Device::cpu());
  const Floats x = noise(200);
  Floats h = noise(30, 2);
  Floats c = noise(30, 3);
  const auto run = [&](Floats& new_h, Floats& new_c) {
    return result_of(plan, {.src = x.data(),
                            .weights = x.data(),
                            .src_state = h.data(),
                            .src_cell = c.data(),
                            .dst_state = new_h.data(),
                            .dst_cell = new_c.data(),
                            .state_weights = x.data()});
  };
  Floats next_h(30);
  Floats next_c(30);
  const Floats apart = run(next_h, next_c);
  EXPECT_THAT([&] { run(c, h); }, is_rejected_with("overlaps src_"));
  EXPECT_EQ(run(h, c), apart);
  EXPECT_EQ(std::tie(h, c), std::tie(next_h, next_c));
}

TEST(Overlap, EveryKindOfBufferCounts) {
  Floats m(64);
  const Tensor rows{f32, {2, 4}};
  Normalization norm{.src = rows, .dst = rows, .statistics = Tensor{f32, {2}}, .dst_scales = {{{f32}}}};
  Arguments call{.src = m.data(), .dst = &m[8], .dst_scales = &m[16], .mean = &m[20], .variance = &m[21]};
  const auto run = [&] { make_plan(norm, Device::cpu()).run(call); };
  EXPECT_THAT(run, is_rejected_with("variance overlaps mean, and both are written"));
  norm.statistics_are_given = true;
  run();
  call.dst_scales = &m[15];
  EXPECT_THAT(run, is_rejected_with("dst overlaps dst_scales"));

  const Plan dropping =
      make_plan(Reorder{.src = rows, .dst = rows, .post_ops = {Dropout{0.5, {s64, {2}}, rows}}}, Device::cpu());
  const std::array<const void*, 2> inputs{&m[32], &m[4]};
  EXPECT_THAT([&] { dropping.run({.src = m.data(), .dst = &m[16], .post_op_inputs = inputs}); },
              is_rejected_with("post_op_inputs[1] overlaps src"));

  const Plan backward = make_plan(Backward<Softmax>{{rows, rows}, {.dst = rows, .src = rows}}, Device::cpu());
  backward.run({.dst = m.data(), .dst_gradient = &m[8], .src_gradient = &m[8]});
  EXPECT_THAT([&] { backward.run({.dst = m.data(), .dst_gradient = &m[8], .src_gradient = m.data()}); },
              is_rejected_with("src_gradient overlaps dst,"));
}

TEST(Overlap, RunTimeDimensionsDecideEachCall) {
  const Plan plan = make_plan(
      Matmul{.src = {f32, {run_time, 2}}, .weights = {f32, {2, run_time}}, .dst = {f32, {run_time, run_time}}},
      Device::cpu());
  Floats m(64);
  const auto run = [&](int64_t rows, int64_t columns) {
    plan.run({.src = &m[12],
              .weights = &m[32],
              .dst = m.data(),
              .src_dims = Dims{rows, 2},
              .weights_dims = Dims{2, columns}});
  };
  run(3, 4);
  EXPECT_THAT([&] { run(4, 4); }, is_rejected_with("dst overlaps src"));
  EXPECT_THAT([&] { run(3, 5); }, is_rejected_with("dst overlaps src"));
}

TEST(Overlap, ANormsParametersAreAsLongAsItsLastAxis) {
  const Tensor rows{f32, {run_time, run_time}}, line{f32, {run_time}};
  const Plan plan = make_plan(
      Normalization{.src = rows, .dst = rows, .weights = line, .bias = line, .statistics = line}, Device::cpu());
  const Floats apart(4096 * 64);
  Floats m(4096 * 66), mean(4096), variance(4096);
  for (const Dims& dims : {Dims{4096, 64}, Dims{2, 4096}}) {
    for (const auto& [name, buffer] : {std::pair("weights", &Arguments::weights), {"bias", &Arguments::bias}}) {
      Arguments call{.src = apart.data(),
                     .weights = apart.data(),
                     .bias = apart.data(),
                     .dst = &m[dims[1]],
                     .mean = mean.data(),
                     .variance = variance.data(),
                     .src_dims = dims};
      call.*buffer = m.data();
      EXPECT_NO_THROW(plan.run(call)) << name;
      call.dst = &m[dims[1] - 1];
      EXPECT_THAT([&] { plan.run(call); }, is_rejected_with(std::string("dst overlaps ") + name));
    }
  }
}

TEST(Overlap, ScalesFollowTheRunTimeDimensionsOfWhatTheyScale) {
  Matmul matmul{
      .src = {f32, {run_time, run_time}}, .weights = {s8, {run_time, run_time}}, .dst = {f32, {run_time, run_time}}};
  matmul.quantization = {.src_scales = {{{f32, {run_time, 1}}}},
                         .weights_scales = {{{f32, {run_time, run_time}}, {32, 1}}},
                         .dst_scales = {{{f32, {1, run_time}}}}};
  const Plan plan = make_plan(matmul, Device::cpu());
  const Floats apart(1024, 1);
  Floats m(64, 1);
  const auto run = [&](const void* Arguments::* scales, int64_t depth, int64_t room) {
    const Dims left{3, depth}, right{depth, 5};
    Arguments call{.src = apart.data(),
                   .weights = apart.data(),
                   .dst = &m[room],
                   .src_scales = apart.data(),
                   .weights_scales = apart.data(),
                   .dst_scales = apart.data(),
                   .src_dims = left,
                   .weights_dims = right};
    call.*scales = m.data();
    plan.run(call);
  };
  for (const auto& [scales, count] :
       {std::pair(&Arguments::src_scales, 3), {&Arguments::weights_scales, 10}, {&Arguments::dst_scales, 5}}) {
    EXPECT_NO_THROW(run(scales, 64, count)) << count;
    EXPECT_THAT(std::bind_front(run, scales, 64, count - 1), is_rejected_with("_scales, which would change")) << count;
  }
  EXPECT_NO_THROW(run(&Arguments::weights_scales, 0, 0));
}

TEST(Overlap, ARejectedForwardCallDoesNotFillTheWorkspace) {
  const Pooling pooling{
      .src = {f32, {1, 1, 4}}, .dst = {f32, {1, 1, 2}}, .kernel = {2}, .geometry = {{2}}, .keeps_workspace = true};
  const Plan forward = make_plan(pooling, Device::cpu());
  const Plan backward = make_plan(Backward<Pooling>{pooling, {pooling.dst, pooling.src}}, Device::cpu());
  Floats m(16);
  Workspace workspace{&m[8], forward.workspace_bytes()};
  const Arguments call{
      .src = m.data(), .dst = m.data(), .dst_gradient = m.data(), .src_gradient = &m[4], .workspace = &workspace};
  EXPECT_THAT([&] { forward.run(call); }, is_rejected_with("dst overlaps src"));
  EXPECT_THAT([&] { backward.run(call); }, is_rejected_with("no forward call has filled the workspace"));
}

TEST(Overlap, SlicesOfOneArrayAreRejectedExactlyIfTheyShareAByte) {
  Random random(5);
  std::vector<uint8_t> memory(4096);
  std::array<int, 2> verdicts{};
  for (int trial = 0; trial < 300; ++trial) {
    const Dims dims{random.between(1, 3), random.between(1, 4)};
    const int64_t step = random.between(1, 4);
    const Tensor src{s16, dims, Layout::strided({random.between(0, 12), random.between(0, 4)})};
    const Tensor dst{u8, dims, Layout::strided({step * dims[1] + random.between(0, 9), step})};
    const Plan plan = make_plan(Reorder{src, dst}, Device::cpu("none"));
    for (int start = 80; start < 130; start += 3) {
      std::set<int64_t> read;
      bool meet = false;
      for (int64_t i = 0; i < 2 * src.elements(); ++i)
        read.insert(100 + 2 * src.offset(Dims{i / 2 / dims[1], i / 2 % dims[1]}) + i % 2);
      for (int64_t i = 0; i < dst.elements(); ++i)
        meet |= read.contains(start + dst.offset(Dims{i / dims[1], i % dims[1]}));
      const auto run = [&] { plan.run({.src = &memory[100], .dst = &memory[start]}); };
      EXPECT_EQ(testing::Value(run, is_rejected_with("dst overlaps src")), meet) << trial << " " << start;
      ++verdicts[meet ? 1 : 0];
    }
  }
  EXPECT_THAT(verdicts, testing::Each(testing::Gt(500)));
}

}  // namespace
}  // namespace kiln
