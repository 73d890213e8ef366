#include "ops/inner_product/flattening.hpp"
#include "ops/products.hpp"

namespace kiln {
namespace {

using testing::ElementsAre;

Dims with_first(int64_t first, Dims rest) {
  rest.insert(rest.begin(), first);
  return rest;
}

Layout layout_named(std::string_view tag) { return tag == "any" ? Layout::any() : Layout::tag(tag); }

/// Of row-major operands, with the bias of each output its number.
Floats layer_result(const Floats& src, const Floats& weights, int64_t batch, int64_t outputs) {
  const int64_t depth = std::ssize(src) / batch;
  Floats result;
  for (int64_t row = 0; row < batch; ++row) {
    for (int64_t output = 0; output < outputs; ++output) {
      auto& sum = result.emplace_back(static_cast<float>(output));
      for (int64_t k = 0; k < depth; ++k) sum += src[row * depth + k] * weights[output * depth + k];
    }
  }
  return result;
}

/// The coefficient of each of the owner's elements.
Floats spread_over(const Dims& owner, const Dims& own, const Floats& values) {
  Floats all(Tensor{f32, owner}.elements());
  for (int64_t element = 0; element < std::ssize(all); ++element) {
    int64_t offset = 0;
    int64_t below = std::ssize(all);
    for (size_t axis = 0; axis < owner.size(); ++axis) {
      below /= owner[axis];
      offset = offset * own[axis] + element / below % owner[axis] / (owner[axis] / own[axis]);
    }
    all[element] = values[offset];
  }
  return all;
}

class InnerProducts : public ProductTest {
 protected:
  static InnerProduct layer(int64_t batch, int64_t outputs, const Dims& summed, DataType src, DataType weights) {
    return {.src = {src, with_first(batch, summed)},
            .weights = {weights, with_first(outputs, summed)},
            .bias = Tensor{f32, {outputs}},
            .dst = {f32, {batch, outputs}}};
  }

  void expect_right(const InnerProduct& product, int64_t batch) {
    const Plan plan = plan_for(product);
    Tensor src = plan.tensor(Role::src);
    src.dims[0] = batch;
    const Tensor& weights = plan.tensor(Role::weights);
    const int64_t outputs = weights.dims[0];
    Arguments arguments{.bias = put(*product.bias, layer_result({0}, Floats(outputs), 1, outputs)),
                        .src_dims = src.dims};
    // Uploads an operand and its coefficients, and gives the numbers that they stand for.
    const auto operand = [&](const Tensor& tensor, const void*& elements, const std::optional<Coefficients>& scales,
                             const void*& scales_buffer) {
      Floats values = integers(tensor.elements(), 0, 7, tensor.dims[0]);
      elements = put(tensor, values);
      if (!scales) return values;
      Tensor own = scales->tensor;
      if (own.dims[0] == run_time) own.dims[0] = batch;
      const Floats factors = powers_of_two(own.elements(), 3);
      scales_buffer = put(own, factors);
      std::ranges::transform(values, spread_over(tensor.dims, own.dims, factors), values.begin(), std::multiplies());
      return values;
    };
    const Floats left = operand(src, arguments.src, product.quantization.src_scales, arguments.src_scales);
    const Floats right =
        operand(weights, arguments.weights, product.quantization.weights_scales, arguments.weights_scales);
    EXPECT_EQ(result(plan, arguments, {batch, outputs}), layer_result(left, right, batch, outputs)) << plan.name();
  }
};
KILN_TEST_PRODUCTS(InnerProducts);

TEST_P(InnerProducts, AnyPairOfLayoutsIsRight) {
  const std::vector<std::string_view> sources{"any", "abcd", "acdb", "bcda", "aBcd4b", "aBcd16b", "ABcd2a4b", "cabd"};
  const std::vector<std::string_view> weights{"any", "abcd", "cdba", "ABcd4b8a", "ABcd2b8a2b", "Acdb16a", "BAcd16b4a"};
  Random random(1);
  for (const std::string_view src_tag : sources) {
    for (const std::string_view weights_tag : weights) {
      if (!full_tests() && !random.one_in(runs_every_case() ? 1 : 56)) continue;
      const DataType type = random.pick({f32, bf16, u8});
      const Dims summed = random.pick({Dims{8, 3, 2}, Dims{12, 1, 1}, Dims{3, 3, 3}, Dims{1, 5, 1}, Dims{32, 2, 2}});
      SCOPED_TRACE(testing::Message() << src_tag << " " << weights_tag << " " << name_of(type) << " "
                                      << to_string(summed));
      InnerProduct product = layer(random.one_in(4) ? run_time : 5, 19, summed, type, type == u8 ? s8 : type);
      product.src.layout = layout_named(src_tag);
      product.weights.layout = layout_named(weights_tag);
      expect_right(product, 5);
    }
  }
}

TEST_P(InnerProducts, StridesMayLeaveGaps) {
  if (!runs_every_case()) GTEST_SKIP() << "only in the full tests";
  InnerProduct product = layer(3, 5, {4, 3}, f32, f32);
  product.bias->layout = Layout::strided({2});
  for (const Dims& src : {Dims{20, 3, 1}, Dims{20, 4, 1}, Dims{30, 2, 8}}) {
    for (const Dims& weights : {Dims{1, 15, 5}, Dims{40, 1, 6}}) {
      product.src.layout = Layout::strided(src);
      product.weights.layout = Layout::strided(weights);
      expect_right(product, 3);
    }
  }
}

TEST_P(InnerProducts, ScalesMayVaryAlongAnyAxes) {
  const std::vector<Coefficients> all{{{f32, {6, 2, 1, 1}}, {16, 1, 1}},
                                      {{f32, {6, 1, 1, 1}}},
                                      {{bf16, {1, 1, 2, 1}}},
                                      {{f32, {3, 32, 2, 3}}, {2, 1, 1, 1}},
                                      {{f32, {6, 2, 2, 3}}, {16, 1, 1}}};
  for (const Coefficients& scales : std::span(all).first(runs_every_case() ? all.size() : 0)) {
    for (const std::string_view tag : {"abcd", "acdb", "aBcd8b"}) {
      SCOPED_TRACE(to_string(scales.tensor.dims) + " " + std::string(tag));
      InnerProduct product = layer(6, 6, {32, 2, 3}, f32, u4);
      product.src.layout = Layout::tag(tag);
      product.weights.layout = Layout::any();
      product.quantization = {.src_scales = scales, .weights_scales = scales};
      expect_right(product, 6);
    }
  }
  InnerProduct product = layer(run_time, 6, {4, 3}, f32, f32);
  product.src.layout = Layout::tag("acb");
  product.quantization.src_scales = Coefficients{{f32, {run_time, 1, 3}}};
  expect_right(product, 7);
}

TEST_P(InnerProducts, AnEmptySumGivesTheBiasAndThePostOps) {
  InnerProduct product = layer(1, 3, {4, 0}, f32, f32);
  product.weights.layout = Layout::any();
  product.post_ops = {relu()};
  product.quantization.weights_scales = Coefficients{{f32, {3, 1, 1}}};
  EXPECT_THAT(result(plan_for(product), {.bias = put(*product.bias, {1, -2, 5})}, {1, 3}), ElementsAre(1, 0, 5));
}

TEST(InnerProduct, PackedWeightsAreThoseOfAMatmul) {
  for (const DataType type : {f32, bf16, s8}) {
    const Tensor flat =
        make_plan(Matmul{{type, {1, 128}}, {type, {128, 70}, Layout::any()}, {}, {f32, {1, 70}}}, Device::cpu())
            .tensor(Role::weights);
    const Tensor own =
        make_plan(InnerProduct{{type, {9, 4, 32}}, {type, {70, 4, 32}, Layout::any()}, {}, {f32, {9, 70}}},
                  Device::cpu())
            .tensor(Role::weights);
    for (int64_t k = 0; k < 128; ++k) {
      for (int64_t n = 0; n < 70; ++n) ASSERT_EQ(own.offset(Dims{n, k / 32, k % 32}), flat.offset(Dims{k, n}));
    }
  }
}

TEST(InnerProduct, BlocksOfKMaySpanSeveralAxes) {
  using namespace ops::inner_product;
  const Dims dims{37, 48, 3, 2};
  const Tensor by_channels{f32, {1, 48, 3, 2}, Layout::tag("acdb")},
      in_blocks{f32, by_channels.dims, Layout::tag("aBcd16b")};
  for (const auto& [model, tag] : {std::pair(by_channels, "AB48b32a2b"),
                                   {by_channels, "BA4b8a"},
                                   {in_blocks, "AB16b32a2b"},
                                   {in_blocks, "bA8a"}}) {
    const Tensor matrix{f32, {37, 288}, Layout::tag(tag)};
    const Order order = order_of(model).value();
    const std::optional<Layout> layout = unflattened(matrix.layout, dims, order);

    ASSERT_TRUE(layout.has_value()) << tag;
    const Tensor own{f32, dims, *layout};
    const Tensor back = flattened(own, order).value();
    for (int64_t at = 0; at < own.elements(); ++at) {
      const Dims index{at / 288, at / 6 % 48, at / 2 % 3, at % 2};
      const Dims flat{index[0], model.offset(Dims{0, index[1], index[2], index[3]})};
      ASSERT_EQ(own.offset(index), matrix.offset(flat)) << tag;
      ASSERT_EQ(back.offset(flat), matrix.offset(flat)) << tag;
    }
  }
  EXPECT_FALSE(unflattened(Layout::tag("AB8a2b"), dims, plain_order(dims, 2)).has_value());
}

TEST(InnerProduct, OperandsThatAgreeAreNotCopied) {
  for (const auto& [src, weights] : {std::pair("acdb", "cdba"), {"aBcd16b", "ABcd16b16a"}, {"abcd", "any"}}) {
    const InnerProduct product{
        {f32, {4, 32, 3, 3}, layout_named(src)}, {f32, {16, 32, 3, 3}, layout_named(weights)}, {}, {f32, {4, 16}}};
    EXPECT_THAT(make_plan(product, Device::cpu()).listing(Listing::ir), testing::Not(testing::HasSubstr("copy")));
  }
  const InnerProduct product{{f32, {4, 32, 3}, Layout::tag("acb")}, {f32, {16, 32, 3}}, {}, {f32, {4, 16}}};
  EXPECT_THAT(make_plan(product, Device::cpu()).listing(Listing::ir), testing::HasSubstr("copy"));
}

TEST(InnerProduct, ErrorsNameItsOwnShapes) {
  const InnerProduct good{{f32, {run_time, 6, 3}}, {f32, {5, 6, 3}}, Tensor{f32, {5}}, {f32, {run_time, 5}}};
  const auto planning = [&](const std::function<void(InnerProduct&)>& spoil) {
    InnerProduct product = good;
    spoil(product);
    return [product] { make_plan(product, Device::cpu()); };
  };
  EXPECT_THAT(planning([](auto& p) { p.weights.dims[2] = 4; }),
              is_rejected_with("inner product: src is ?x6x3 and weights is 5x6x4"));
  EXPECT_THAT(planning([](auto& p) { p.dst.dims[1] = 4; }), is_rejected_with("it must be ?x5"));
  EXPECT_THAT(planning([](auto& p) { p.bias->dims = {1, 5}; }), is_rejected_with("inner product: bias is 1x5"));
  EXPECT_THAT(planning([](auto& p) { p.quantization.weights_scales = {{f32, {5, 1, 1}}, {4, 1}}; }),
              is_rejected_with("inner product: weights is 5x6x3, but weights_scales has groups of 4x1"));
  const Plan plan = make_plan(good, Device::cpu());
  EXPECT_THAT(([&] { plan.run({.src_dims = Dims{2, 18}}); }),
              is_rejected_with("inner product: src was described as ?x6x3"));
  EXPECT_THAT(([&] { plan.run({.src_dims = Dims{2, 6, 3}}); }),
              is_rejected_with("inner product: the argument src is null"));
}

}  // namespace
}  // namespace kiln
