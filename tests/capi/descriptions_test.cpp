// Each C description must give the very kernels that its namesake does.

#include <gmock/gmock.h>

#include <cstring>

#include "capi/handle.hpp"
#include "kiln/kiln.hpp"

namespace kiln {
namespace {

using testing::HasSubstr;

template <class Given>
using Maker = kiln_status (*)(const Given*, const kiln_options*, kiln_plan**);
using Handle = std::unique_ptr<kiln_plan, decltype(&kiln_destroy)>;

template <class Given>
Handle made(Maker<Given> make, const Given& given, const kiln_options* options = nullptr) {
  kiln_plan* plan = nullptr;
  if (make(&given, options, &plan) != KILN_OK) throw std::runtime_error(kiln_last_error());
  return {plan, kiln_destroy};
}

/// The log's line has what does not change a small problem's kernels.
template <class Given, class Description>
void expect_same(Maker<Given> make, const Given& given, const Description& description,
                 const kiln_options* given_options = nullptr, const PlanOptions& options = {}) {
  setenv("KILN_VERBOSE", "1", 1);
  const Plan own = make_plan(description, Device::cpu(), options);
  const Plan of_c = made(make, given, given_options)->plan;
  unsetenv("KILN_VERBOSE");
  EXPECT_TRUE(of_c.listing(Listing::ir) == own.listing(Listing::ir)) << own.state().operation;
  EXPECT_TRUE(of_c.state().tensors == own.state().tensors) << own.state().operation;
  EXPECT_EQ(of_c.state().log_entry->columns, own.state().log_entry->columns);
}

/// One tensor, in both languages.
struct Twin : Tensor {
  Twin(DataType own, kiln_type of_c, const Dims& sizes) : Tensor{own, sizes}, c{of_c, rank()} {
    std::ranges::copy(sizes, c.dims);
  }
  explicit Twin(const Dims& sizes) : Twin(f32, KILN_F32, sizes) {}
  kiln_tensor c;
};

TEST(CDescriptions, ProductsTakeQuantisationAndEveryPostOp) {
  const Twin a(u8, KILN_U8, {3, 64}), b(s4, KILN_S4, {64, 5}), c(bf16, KILN_BF16, {3, 5}), row({1, 5}), scales({2, 5}),
      flags(u8, KILN_U8, {3, 5});
  const kiln_coefficients grouped{scales.c, 2, {32, 1}}, one{{KILN_S32}};
  const auto list = std::to_array<kiln_post_op>({{.kind = KILN_POST_ACCUMULATE, .scale = 2, .zero_point = 3},
                                                 {.eltwise = {KILN_CLIP, -1, 4}},
                                                 {.kind = KILN_POST_BINARY, .operation = KILN_DIV, .operand = &row.c},
                                                 {.kind = KILN_POST_SELECT, .operand = &row.c, .mask = &flags.c},
                                                 {.kind = KILN_POST_PRELU, .operand = &c.c},
                                                 {.kind = KILN_POST_DROPOUT, .mask = &flags.c, .probability = 0.25}});
  expect_same(kiln_plan_matmul,
              {a.c,
               b.c,
               &row.c,
               c.c,
               {6, list.data()},
               {.weights_scales = &grouped, .src_zero_points = &one},
               {.rounding = KILN_STOCHASTIC}},
              Matmul{a,
                     b,
                     row,
                     c,
                     {Accumulate{2, 3}, Eltwise{Eltwise::Function::clip, -1, 4}, Binary{Binary::Operation::div, row},
                      Select{row, flags}, Prelu{c}, Dropout{.probability = 0.25, .mask = flags}},
                     {.weights_scales = {{scales, {32, 1}}}, .src_zero_points = {{{s32}}}},
                     {.rounding = Rounding::stochastic}});
  const Twin x({3, 4}), experts({2, 4, 5}), w({5, 4});
  expect_same(kiln_plan_grouped_matmul, {.src = x.c, .weights = experts.c, .dst = c.c},
              GroupedMatmul{.src = x, .weights = experts, .dst = c});
  const kiln_gradients gradients{.dst = c.c, .weights = &w.c, .accumulates = true};
  expect_same(kiln_plan_inner_product, {.src = x.c, .weights = w.c, .dst = c.c, .gradients = &gradients},
              Backward<InnerProduct>{{.src = x, .weights = w, .dst = c}, {.dst = c, .weights = w}, true});
}

TEST(CDescriptions, MapsAndLines) {
  const Twin x({2, 6, 3}), y(f16, KILN_F16, {2, 6, 3}), sums({2, 1, 3}), joined({2, 7, 3}), channels({6}),
      statistics({2, 3});
  const kiln_coefficients one{};
  const std::array scales{2.0F, 3.0F};
  const std::array alike{x.c, y.c}, unlike{x.c, sums.c};
  const kiln_gradients from_dst{.dst = y.c, .src = &x.c, .from_dst = true};
  expect_same(kiln_plan_reduction, {x.c, sums.c, KILN_REDUCE_NORM_LP_SUM, 3, 0.5},
              Reduction{x, sums, Reduction::Algorithm::norm_lp_sum, 3, 0.5});
  expect_same(kiln_plan_reorder, {.src = x.c, .dst = {KILN_S8, 3, {2, 6, 3}, "aBc4b"}, .dst_scales = &one},
              Reorder{.src = x, .dst = {s8, x.dims, Layout::tag("aBc4b")}, .dst_scales = {{{f32}}}});
  expect_same(kiln_plan_unary, {x.c, y.c, {KILN_ELU, 2}, {}, &from_dst},
              Backward<UnaryOp>{{x, y, {Eltwise::Function::elu, 2}}, {.dst = y, .src = x}, false, true});
  expect_same(
      kiln_plan_binary, {.src = x.c, .src1 = sums.c, .dst = y.c, .operation = KILN_MIN, .src1_scales = &one},
      BinaryOp{.src = x, .src1 = sums, .dst = y, .operation = Binary::Operation::min, .src1_scales = {{{f32}}}});
  expect_same(kiln_plan_prelu, {x.c, sums.c, y.c}, PreluOp{x, sums, y});
  expect_same(kiln_plan_sum, {2, alike.data(), y.c, 0, scales.data()}, Sum{{x, y}, y, {2, 3}});
  expect_same(kiln_plan_concat, {2, unlike.data(), joined.c, 1}, Concat{{x, sums}, joined, 1});
  expect_same(kiln_plan_shuffle, {x.c, y.c, 1, 2}, Shuffle{x, y, 1, 2});
  expect_same(kiln_plan_softmax, {x.c, y.c, 1, KILN_LOG_SOFTMAX}, Softmax{x, y, 1, Softmax::Algorithm::log_softmax});
  expect_same(kiln_plan_normalization, {KILN_GROUP_NORM, x.c, y.c, nullptr, &channels.c, 0.25, 3, &statistics.c, true},
              Normalization{Normalization::Kind::group, x, y, {}, channels, 0.25, 3, statistics, true});
  expect_same(kiln_plan_normalization, {KILN_RMS_NORM, x.c, y.c},
              Normalization{.kind = Normalization::Kind::rms, .src = x, .dst = y, .epsilon = 0});
}

TEST(CDescriptions, ImagesAndSequences) {
  const Twin x({1, 2, 9}), y({1, 2, 4}), w({2, 2, 3}), taps({2, 1, 1, 3}), z({1, 2, 2});
  const int64_t one = 1, two = 2, three = 3;
  const kiln_depthwise second{.weights = taps.c, .dst = z.c};
  expect_same(kiln_plan_convolution,
              {.src = x.c, .weights = w.c, .dst = y.c, .geometry = {&two, &two, &one, &two}, .depthwise = &second},
              Convolution{.src = x,
                          .weights = w,
                          .dst = y,
                          .geometry = {{2}, {2}, {1}, {2}},
                          .depthwise = {{.weights = taps, .dst = z}}});
  expect_same(kiln_plan_pooling, {x.c, y.c, KILN_POOL_AVERAGE, &three, {&two}},
              Pooling{x, y, Pooling::Algorithm::average, {3}, {{2}}});
  expect_same(kiln_plan_resampling, {x.c, y.c, KILN_RESAMPLE_LINEAR}, Resampling{x, y, Resampling::Algorithm::linear});
  expect_same(kiln_plan_local_response_norm, {x.c, x.c, KILN_WITHIN_CHANNEL, 3, 0.5, 2, 4},
              LocalResponseNorm{x, x, LocalResponseNorm::Region::within_channel, 3, 0.5, 2, 4});

  const Twin queries({1, 2, 3, 8}), keys({1, 1, 5, 8}), values(bf16, KILN_BF16, {1, 1, 5, 8});
  const float scale = 0.5;
  expect_same(kiln_plan_attention,
              {queries.c, keys.c, values.c, queries.c, &scale, nullptr, KILN_CAUSAL_BOTTOM_RIGHT, 2},
              Attention{queries, keys, values, queries, scale, {}, Attention::Causal::bottom_right, 2});
  const Twin steps({3, 2, 4}), gates({1, 1, 4, 4, 4}), state({1, 1, 2, 4});
  expect_same(kiln_plan_recurrent,
              {KILN_LSTM, KILN_RIGHT_TO_LEFT, steps.c, gates.c, gates.c, nullptr, steps.c, &state.c, nullptr, nullptr,
               &state.c},
              Recurrent{Recurrent::Cell::lstm,
                        Recurrent::Direction::right_to_left,
                        steps,
                        gates,
                        gates,
                        {},
                        steps,
                        state,
                        {},
                        {},
                        state});
}

TEST(CDescriptions, OptionsReachForwardAndBackwardPlans) {
  const Twin x({2, 3});
  const kiln_gradients gradients{x.c, &x.c};
  for (const kiln_options& given : {kiln_options{.threads = 97}, kiln_options{.deterministic = true}}) {
    const PlanOptions options{.threads = given.threads, .deterministic = given.deterministic};
    expect_same(kiln_plan_softmax, {x.c, x.c, 1}, Softmax{x, x, 1}, &given, options);
    expect_same(kiln_plan_softmax, {.src = x.c, .dst = x.c, .axis = 1, .gradients = &gradients},
                Backward<Softmax>{{x, x, 1}, {x, x}}, &given, options);
  }
}

/// Optional fields, each unlike its neighbours.
class COptionalFields : public testing::Test {
 protected:
  const kiln_post_op c_relu{.eltwise = {KILN_RELU, 0.5}};
  const kiln_post_ops c_ops{1, &c_relu};
  const PostOps ops{relu(0.5)};
  const kiln_coefficients c_wide{{KILN_F32}}, c_narrow{{KILN_BF16}}, c_word{{KILN_S32}}, c_byte{{KILN_S8}};
  const Coefficients wide{{f32}}, narrow{{bf16}}, word{{s32}}, byte{{s8}};
  const int64_t one = 1, two = 2, three = 3;
};

TEST_F(COptionalFields, OfMapsAndLines) {
  const Twin x({2, 4}), y(s8, KILN_S8, {2, 4}), column({2, 1}), joined({2, 8}), gains({4}), shifts(f16, KILN_F16, {4}),
      by_row(s32, KILN_S32, {2, 1}), by_column(s32, KILN_S32, {1, 4});
  const std::array sources{x.c, x.c};
  const std::array scales{2.0F, 3.0F};
  expect_same(kiln_plan_reduction, {x.c, column.c, KILN_REDUCE_SUM, 2, 0, c_ops},
              Reduction{.src = x, .dst = column, .post_ops = ops});
  expect_same(kiln_plan_reorder,
              {x.c, y.c, &c_wide, &c_narrow, &c_word, &c_byte, c_ops, KILN_NEAREST_EVEN, &by_row.c, &by_column.c},
              Reorder{x, y, wide, narrow, word, byte, ops, Rounding::nearest_even, by_row, by_column});
  expect_same(kiln_plan_reorder, {.src = x.c, .dst = {KILN_BF16, 2, {2, 4}}, .rounding = KILN_STOCHASTIC},
              Reorder{.src = x, .dst = {bf16, x.dims}, .rounding = Rounding::stochastic});
  expect_same(kiln_plan_unary, {x.c, y.c, {KILN_EXP}, c_ops}, UnaryOp{x, y, {Eltwise::Function::exp}, ops});
  expect_same(kiln_plan_binary, {x.c, column.c, x.c, KILN_ADD, &y.c, &c_wide, &c_narrow, c_ops},
              BinaryOp{x, column, x, Binary::Operation::add, y, wide, narrow, ops});
  expect_same(kiln_plan_prelu, {x.c, column.c, y.c, c_ops}, PreluOp{x, column, y, ops});
  expect_same(kiln_plan_concat, {2, sources.data(), joined.c, 1, scales.data(), c_ops},
              Concat{{x, x}, joined, 1, {2, 3}, ops});
  expect_same(kiln_plan_shuffle, {x.c, y.c, 1, 2, c_ops}, Shuffle{x, y, 1, 2, ops});
  expect_same(kiln_plan_softmax, {x.c, y.c, 1, KILN_SOFTMAX, &c_wide, &c_narrow, c_ops},
              Softmax{x, y, 1, Softmax::Algorithm::softmax, wide, narrow, ops});
  expect_same(kiln_plan_normalization,
              {KILN_LAYER_NORM, x.c, y.c, &gains.c, &shifts.c, 0.25, 0, nullptr, false, &c_wide, &c_narrow, c_ops},
              Normalization{Normalization::Kind::layer, x, y, gains, shifts, 0.25, 1, {}, false, wide, narrow, ops});
}

TEST_F(COptionalFields, OfImages) {
  const Twin x({1, 2, 4}), y({1, 2, 2}), z(f16, KILN_F16, {1, 2, 2}), w({2, 2, 3}), taps({2, 1, 1, 3}), bias({2}),
      half_bias(f16, KILN_F16, {2});
  const kiln_depthwise second{taps.c, &half_bias.c, z.c, {.padding = &one}, c_ops, &c_wide, &c_narrow};
  expect_same(kiln_plan_convolution, {.src = x.c, .weights = w.c, .bias = &bias.c, .dst = y.c, .depthwise = &second},
              Convolution{.src = x,
                          .weights = w,
                          .bias = bias,
                          .dst = y,
                          .depthwise = {{taps, half_bias, z, {.padding = {1}}, ops, wide, narrow}}});
  expect_same(
      kiln_plan_convolution,
      {y.c, w.c, nullptr, x.c, {}, true, KILN_DIRECT_OR_WINOGRAD, c_ops, {&c_wide}, {KILN_MATH_BF16, KILN_SUMS_ANY}},
      Convolution{
          y, w, {}, x, {}, true, Convolution::Algorithm::automatic, ops, {wide}, {MathMode::bf16, Accumulation::any}});
  const Twin strided({1, 2, 1});
  expect_same(kiln_plan_convolution, {.src = x.c, .weights = w.c, .dst = strided.c, .geometry = {&three, &one}},
              Convolution{.src = x, .weights = w, .dst = strided, .geometry = {{3}, {1}}});
  expect_same(kiln_plan_pooling, {x.c, y.c, KILN_POOL_MAX, &three, {&two}, true, c_ops},
              Pooling{x, y, Pooling::Algorithm::max, {3}, {{2}}, true, ops});
  expect_same(kiln_plan_resampling, {x.c, y.c, KILN_RESAMPLE_NEAREST, c_ops},
              Resampling{x, y, Resampling::Algorithm::nearest, ops});
  expect_same(kiln_plan_local_response_norm, {y.c, z.c, KILN_ACROSS_CHANNELS, 3, 0.5, 2, 4, c_ops},
              LocalResponseNorm{y, z, LocalResponseNorm::Region::across_channels, 3, 0.5, 2, 4, ops});
}

TEST_F(COptionalFields, OfSequences) {
  const Twin queries({1, 1, 3, 8}), pages({4, 1, 4, 8}), results(f16, KILN_F16, {1, 1, 3, 8}), mask({1, 1, 3, 8}),
      table(s32, KILN_S32, {1, 2});
  expect_same(kiln_plan_attention,
              {queries.c, pages.c, pages.c, results.c, nullptr, &mask.c, KILN_NOT_CAUSAL, 0, true, &table.c, c_ops},
              Attention{queries, pages, pages, results, {}, mask, Attention::Causal::none, 0, true, table, ops});

  using Cell = Recurrent::Cell;
  constexpr auto direction = Recurrent::Direction::left_to_right;
  const Twin x({3, 2, 6}), y({3, 2, 5}), w({1, 1, 6, 4, 4}), u({1, 1, 5, 4, 4}), bias({1, 1, 4, 4}), h({1, 1, 2, 5}),
      last_h(f16, KILN_F16, h.dims), c({1, 1, 2, 4}), last_c(f16, KILN_F16, c.dims), peepholes({1, 1, 3, 4}),
      projection({1, 1, 4, 5});
  expect_same(kiln_plan_recurrent,
              {KILN_LSTM, KILN_LEFT_TO_RIGHT, x.c, w.c, u.c, &bias.c, y.c, &h.c, &last_h.c, &c.c, &last_c.c,
               &peepholes.c, &projection.c},
              Recurrent{Cell::lstm, direction, x, w, u, bias, y, h, last_h, c, last_c, peepholes, projection});
  const Twin three_gates({1, 1, 5, 3, 5}), one_gate({1, 1, 5, 1, 5}), scores({3, 2, 1});
  expect_same(kiln_plan_recurrent,
              {.cell = KILN_GRU,
               .src = y.c,
               .weights = three_gates.c,
               .state_weights = three_gates.c,
               .dst = y.c,
               .attention = &scores.c},
              Recurrent{.cell = Cell::gru,
                        .src = y,
                        .weights = three_gates,
                        .state_weights = three_gates,
                        .dst = y,
                        .attention = scores});
  expect_same(kiln_plan_recurrent,
              {.src = y.c,
               .weights = one_gate.c,
               .state_weights = one_gate.c,
               .dst = y.c,
               .activation = &c_relu.eltwise,
               .keeps_workspace = true},
              Recurrent{.cell = Cell::plain,
                        .src = y,
                        .weights = one_gate,
                        .state_weights = one_gate,
                        .dst = y,
                        .activation = {Eltwise::Function::relu, 0.5},
                        .keeps_workspace = true});
}

TEST(CPlans, AWorkspacePassesFromTheForwardCallToTheBackward) {
  const Twin x({1, 1, 4}), y({1, 1, 2});
  const int64_t two = 2;
  const kiln_gradients gradients{y.c, &x.c};
  kiln_pooling pooling{.src = x.c, .dst = y.c, .kernel = &two, .geometry = {&two}, .keeps_workspace = true};
  const Handle forward = made(kiln_plan_pooling, pooling);
  pooling.gradients = &gradients;
  const Handle backward = made(kiln_plan_pooling, pooling);

  std::array<float, 4> src{1, 5, 7, 2}, gradient{};
  std::array<float, 2> dst{};
  std::array<std::byte, 2> memory{};
  kiln_workspace workspace{memory.data()};
  ASSERT_EQ(kiln_get_workspace_bytes(forward.get(), &workspace.bytes), KILN_OK);
  ASSERT_EQ(workspace.bytes, 2);
  const kiln_arguments call{.src = src.data(),
                            .dst = dst.data(),
                            .dst_gradient = dst.data(),
                            .src_gradient = gradient.data(),
                            .workspace = &workspace};
  EXPECT_EQ(kiln_run(backward.get(), &call), KILN_INVALID_ARGUMENT);
  EXPECT_EQ(kiln_run(forward.get(), &call), KILN_OK);
  EXPECT_EQ(kiln_run(backward.get(), &call), KILN_OK);
  EXPECT_THAT(gradient, testing::ElementsAre(0, 5, 7, 0));
}

TEST(CPlans, RunOnCuda) {
  const std::vector<Device> all = Device::all();
  const auto device = std::ranges::find(all, Device::Kind::cuda, &Device::kind);
  if (device == all.end()) GTEST_SKIP() << "there is no CUDA device";
  const kiln_reduction sum{{KILN_F32, 2, {2, 2}}, {KILN_F32, 2, {2, 1}}};
  const kiln_options options{.device = KILN_CUDA};
  kiln_plan* plan = nullptr;
  ASSERT_EQ(kiln_plan_reduction(&sum, &options, &plan), KILN_OK) << kiln_last_error();
  const Stream stream(*device);
  const Buffer memory(*device, 24);
  std::array<float, 6> values{1, 2, 3, 4};
  memory.write(std::as_bytes(std::span(values)), stream);
  kiln_arguments call{
      .src = memory.handle(), .dst = static_cast<float*>(memory.handle()) + 3, .stream = stream.handle()};
  EXPECT_EQ(kiln_run(plan, &call), KILN_INVALID_ARGUMENT);
  call.dst = static_cast<float*>(memory.handle()) + 4;
  EXPECT_EQ(kiln_run(plan, &call), KILN_OK) << kiln_last_error();
  memory.read(std::as_writable_bytes(std::span(values)), stream);
  EXPECT_THAT(values, testing::ElementsAre(1, 2, 3, 4, 3, 7));
  kiln_destroy(plan);
}

TEST(CPlans, TellTheirNamesTensorsAndScratchMemory) {
  const std::array<int64_t, 2> strides{1, 5};
  const Handle plan =
      made(kiln_plan_reduction, {{KILN_BF16, 2, {2, 3}, nullptr, strides.data()}, {KILN_F32, 2, {2, 1}}});
  const char* name = nullptr;
  kiln_tensor src{};
  int64_t bytes = -1;
  ASSERT_EQ(kiln_get_name(plan.get(), &name), KILN_OK);
  EXPECT_EQ(name, plan->plan.name());
  ASSERT_EQ(kiln_get_tensor(plan.get(), "src", &src), KILN_OK);
  ASSERT_EQ(kiln_tensor_bytes(&src, &bytes), KILN_OK);
  EXPECT_EQ(bytes, 24);
  ASSERT_EQ(kiln_get_scratch_bytes(plan.get(), nullptr, &bytes), KILN_OK);
  EXPECT_EQ(bytes, plan->plan.scratch_bytes());
  EXPECT_EQ(kiln_get_tensor(plan.get(), "source", &src), KILN_INVALID_ARGUMENT);
  EXPECT_THAT(kiln_last_error(), HasSubstr("'source'"));
  const kiln_tensor without_rank{.type = KILN_F32, .dims = {2, 3}};
  EXPECT_EQ(kiln_tensor_bytes(&without_rank, &bytes), KILN_INVALID_ARGUMENT);
  EXPECT_THAT(kiln_last_error(), HasSubstr("its rank is 0"));
  EXPECT_EQ(kiln_run(plan.get(), nullptr), KILN_INVALID_ARGUMENT);
  EXPECT_STREQ(kiln_last_error(), "arguments is null");
}

TEST(CPlans, ABadDescriptionGivesAStatusAReasonAndNoPlan) {
  const Twin x({2, 2});
  const auto expect = [&](const std::function<void(kiln_product&)>& spoil, const std::string& words) {
    kiln_product product{.src = x.c, .weights = x.c, .dst = x.c};
    const Handle earlier = made(kiln_plan_matmul, product);
    kiln_plan* plan = earlier.get();
    spoil(product);
    EXPECT_EQ(kiln_plan_matmul(&product, nullptr, &plan), KILN_INVALID_ARGUMENT) << words;
    EXPECT_THAT(kiln_last_error(), HasSubstr(words));
    EXPECT_EQ(plan, nullptr);
  };
  const kiln_post_op binary{KILN_POST_BINARY};
  const kiln_gradients gradients{x.c, &x.c};
  expect([](kiln_product& p) { p.src.rank = 13; }, "rank is 13");
  expect([](kiln_product& p) { std::memset(&p.src.type, 0xff, sizeof p.src.type); }, "a type is -1");
  expect([](kiln_product& p) { p.src.dims[1] = 3; }, "matmul: src is 2x3");
  expect([](kiln_product& p) { p.post_ops.count = 1; }, "post_ops has a count of 1, but is null");
  expect([&](kiln_product& p) { p.post_ops = {1, &binary}; }, "a post-op's operand is null");
  expect([&](kiln_product& p) { p.dst = {KILN_F32, 2, {2, 2}, "ab", x.c.dims}; }, "and strides");
  expect([&](kiln_product& p) { p.gradients = &gradients; }, "a matmul takes no gradients");

  kiln_plan* plan = nullptr;
  EXPECT_EQ(kiln_plan_softmax(nullptr, nullptr, &plan), KILN_INVALID_ARGUMENT);
  const kiln_unary of_bytes{.src = {KILN_S8, 2, {2, 2}}, .dst = x.c, .gradients = &gradients};
  EXPECT_EQ(kiln_plan_unary(&of_bytes, nullptr, &plan), KILN_UNIMPLEMENTED);
}

}  // namespace
}  // namespace kiln
