// What the backward passes' interface promises. tests/bench checks their values.

#include <gmock/gmock.h>

#include <cmath>

#include "../support/errors.hpp"
#include "kiln/kiln.hpp"

namespace kiln {
namespace {

using Floats = std::vector<float>;

Pooling pairs_of(int64_t length, int64_t stride) {
  return {.src = {f32, {1, 1, length}},
          .dst = {f32, {1, 1, (length - 2) / stride + 1}},
          .kernel = {2},
          .geometry = {{stride}},
          .keeps_workspace = true};
}

Plan backward_of(const Pooling& pooling) {
  return make_plan(Backward<Pooling>{pooling, {.dst = pooling.dst, .src = pooling.src}}, Device::cpu());
}

TEST(BackwardPasses, AMaximumsGradientGoesToTheFirstOrToNaN) {
  const Floats src{1, 1, 2, NAN, -INFINITY, -INFINITY};
  const Floats given{10, 20, 30};
  for (const bool keeps_workspace : {true, false}) {
    Pooling pooling = pairs_of(6, 2);
    pooling.keeps_workspace = keeps_workspace;
    const Plan forward = make_plan(pooling, Device::cpu());
    std::vector<std::byte> memory(forward.workspace_bytes());
    Workspace workspace{memory.data(), std::ssize(memory)};
    Floats dst(3);
    Floats gradient(6, 7);
    forward.run({.src = src.data(), .dst = dst.data(), .workspace = &workspace});
    backward_of(pooling).run({.src = keeps_workspace ? nullptr : src.data(),
                              .dst_gradient = given.data(),
                              .src_gradient = gradient.data(),
                              .workspace = &workspace});
    EXPECT_THAT(dst, testing::ElementsAre(1, testing::IsNan(), -INFINITY));
    EXPECT_THAT(gradient, testing::ElementsAre(10, 0, 0, 20, 30, 0));
  }
}

TEST(BackwardPasses, AMissingOrMismatchedWorkspaceIsAnErrorBeforeAnythingIsWritten) {
  const Floats values(6, 1);
  Floats out(6, 7);
  std::vector<std::byte> memory(64);
  Floats dst(6);
  const auto forward = [&](const Pooling& pooling, Workspace* workspace) {
    return [&, pooling, workspace] {
      make_plan(pooling, Device::cpu()).run({.src = values.data(), .dst = dst.data(), .workspace = workspace});
    };
  };
  const auto backward = [&](Workspace* workspace) {
    return [&, workspace] {
      backward_of(pairs_of(6, 2))
          .run({.dst_gradient = values.data(), .src_gradient = out.data(), .workspace = workspace});
    };
  };
  Workspace small{memory.data(), 2};
  Workspace workspace{memory.data(), 64};
  EXPECT_THAT(forward(pairs_of(6, 2), nullptr), is_rejected_with("the workspace is null"));
  EXPECT_THAT(forward(pairs_of(6, 2), &small), is_rejected_with("has 2 bytes, but the plan needs 3"));
  EXPECT_THAT(backward(nullptr), is_rejected_with("give the one that the forward call filled"));
  EXPECT_THAT(backward(&workspace), is_rejected_with("no forward call has filled"));
  forward(pairs_of(4, 1), &workspace)();  // It has as many results.
  EXPECT_THAT(backward(&workspace), is_rejected_with("filled for another problem"));
  EXPECT_THAT(out, testing::Each(7));
}

TEST(BackwardPasses, ADescriptionsFaultsAreNamed) {
  const Tensor row{f32, {2, 3}};
  const auto unary = [&](const Gradients& gradients, bool from_dst = false) {
    const UnaryOp forward{row, row, {Eltwise::Function::gelu_erf}};
    return [=] { make_plan(Backward<UnaryOp>{forward, gradients, false, from_dst}, Device::cpu()); };
  };
  EXPECT_THAT(unary({.dst = row}), is_rejected_with("no gradient is described"));
  EXPECT_THAT(unary({.dst = row, .src = Tensor{f32, {3, 2}}}), is_rejected_with("src_gradient is 3x2, but src is 2x3"));
  EXPECT_THAT(unary({.dst = row, .src = row, .bias = row}), is_rejected_with("the forward pass has no bias"));
  EXPECT_THAT(unary({.dst = row, .src = Tensor{f32, {2, 3}, Layout::strided({0, 1})}}),
              is_rejected_with("src_gradient"));
  EXPECT_THAT(unary({.dst = row, .src = row}, true), is_rejected_with("dst does not tell this function's slope"));
  const Backward<Normalization> norm{{.src = row, .dst = row}, {.dst = row, .src = row}};
  EXPECT_THAT([&] { make_plan(norm, Device::cpu()); }, is_rejected_with("describes no statistics"));
}

TEST(BackwardPasses, OnlyTheGradientsOfParametersAccumulate) {
  const InnerProduct layer{
      .src = {f32, {2, 1}}, .weights = {f32, {1, 1}}, .bias = Tensor{f32, {1}}, .dst = {f32, {2, 1}}};
  const Plan plan =
      make_plan(Backward<InnerProduct>{layer, {layer.dst, layer.src, layer.weights, layer.bias}, true}, Device::cpu());
  const Floats src{2, 3};
  const Floats given{10, 100};
  const float weight = 5;
  Floats of_src(2, 1);
  float of_weight = 1;
  float of_bias = 1;
  plan.run({.src = src.data(),
            .weights = &weight,
            .dst_gradient = given.data(),
            .src_gradient = of_src.data(),
            .weights_gradient = &of_weight,
            .bias_gradient = &of_bias});
  EXPECT_THAT(of_src, testing::ElementsAre(50, 500));
  EXPECT_EQ(of_weight, 321);
  EXPECT_EQ(of_bias, 111);
}

TEST(BackwardPasses, SlopesTakeTheirLimitsAtInfinity) {
  using enum Eltwise::Function;
  const Tensor pair{f32, {2}};
  const Floats ends{-INFINITY, INFINITY};
  const Floats ones{1, 1};
  for (const Eltwise::Function function :
       {elu, gelu_erf, gelu_tanh, hardswish, logistic, mish, soft_relu, swish, tanh}) {
    Floats slopes(2);
    make_plan(Backward<UnaryOp>{{pair, pair, {function, 1, 0.5}}, {.dst = pair, .src = pair}}, Device::cpu())
        .run({.src = ends.data(), .dst_gradient = ones.data(), .src_gradient = slopes.data()});
    const float last = function == logistic || function == tanh ? 0 : 1;
    EXPECT_THAT(slopes, testing::Pointwise(testing::FloatNear(1e-6F), Floats{0, last})) << static_cast<int>(function);
  }
}

}  // namespace
}  // namespace kiln
