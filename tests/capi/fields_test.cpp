// Each field of a C struct must reach its namesake, where the types alone would let two change places.

#include <gmock/gmock.h>

#include <cstddef>
#include <type_traits>

#include "capi/handle.hpp"
#include "capi/parts.hpp"

namespace kiln {
namespace {

// Writing each name once keeps the two sides from being mismatched here too.
#define NAMESAKES(name) {#name, offsetof(kiln_arguments, name), offsetof(Arguments, name)}

TEST(CFields, EachBufferIsItsNamesake) {
  struct Field {
    const char* name;
    size_t in_c, in_kiln;
  };
  const auto fields = std::to_array<Field>({NAMESAKES(src),
                                            NAMESAKES(weights),
                                            NAMESAKES(bias),
                                            NAMESAKES(dst),
                                            NAMESAKES(src_scales),
                                            NAMESAKES(weights_scales),
                                            NAMESAKES(dst_scales),
                                            NAMESAKES(src_zero_points),
                                            NAMESAKES(weights_zero_points),
                                            NAMESAKES(dst_zero_points),
                                            NAMESAKES(computed_scales),
                                            NAMESAKES(rounding_seed),
                                            NAMESAKES(group_ends),
                                            NAMESAKES(s8s8_compensation),
                                            NAMESAKES(zero_point_compensation),
                                            NAMESAKES(src1),
                                            NAMESAKES(src1_scales),
                                            NAMESAKES(condition),
                                            NAMESAKES(mean),
                                            NAMESAKES(variance),
                                            NAMESAKES(query),
                                            NAMESAKES(key),
                                            NAMESAKES(value),
                                            NAMESAKES(mask),
                                            NAMESAKES(key_lengths),
                                            NAMESAKES(block_table),
                                            NAMESAKES(depthwise_weights),
                                            NAMESAKES(depthwise_bias),
                                            NAMESAKES(depthwise_weights_scales),
                                            NAMESAKES(depthwise_dst_scales),
                                            NAMESAKES(src_state),
                                            NAMESAKES(src_cell),
                                            NAMESAKES(dst_state),
                                            NAMESAKES(dst_cell),
                                            NAMESAKES(state_weights),
                                            NAMESAKES(peephole_weights),
                                            NAMESAKES(projection_weights),
                                            NAMESAKES(attention),
                                            NAMESAKES(dst_gradient),
                                            NAMESAKES(src_gradient),
                                            NAMESAKES(weights_gradient),
                                            NAMESAKES(bias_gradient),
                                            NAMESAKES(addend_gradient),
                                            NAMESAKES(query_gradient),
                                            NAMESAKES(key_gradient),
                                            NAMESAKES(value_gradient),
                                            NAMESAKES(src_state_gradient),
                                            NAMESAKES(src_cell_gradient),
                                            NAMESAKES(dst_state_gradient),
                                            NAMESAKES(dst_cell_gradient),
                                            NAMESAKES(state_weights_gradient),
                                            NAMESAKES(peephole_weights_gradient),
                                            NAMESAKES(projection_weights_gradient),
                                            NAMESAKES(attention_gradient),
                                            NAMESAKES(scratch),
                                            NAMESAKES(stream)});
  static_assert(fields.size() == slot::saved + 2);
  const Tensor line{f32, {2}};
  const kiln_plan handle(make_plan(Softmax{line, line}, Device::cpu()));
  for (const auto& [name, in_c, in_kiln] : fields) {
    kiln_arguments given{};
    std::memcpy(reinterpret_cast<char*>(&given) + in_c, static_cast<const void*>(&name), sizeof(void*));
    const capi::Call call(handle, given);
    const char* const own = reinterpret_cast<const char*>(&call.arguments());
    for (const Field& field : fields) {
      const char* found = nullptr;
      std::memcpy(static_cast<void*>(&found), own + field.in_kiln, sizeof(void*));
      EXPECT_STREQ(found, field.in_kiln == in_kiln ? name : nullptr) << field.name;
    }
  }
}

#undef NAMESAKES

TEST(CFields, ListsHaveTheirOwnEntriesAndLengths) {
  const kiln_plan handle(
      make_plan(GroupedMatmul{.src = {f32, {2, 4}}, .weights = {f32, {3, 4, 5}}, .dst = {f32, {2, 5}}}, Device::cpu()));
  const std::array<int64_t, 5> dims{2, 4, 3, 4, 5};
  const std::array<const void*, 3> buffers{dims.data(), &dims[1], &dims[2]};
  const capi::Call call(handle, {.source_count = 1,
                                 .sources = buffers.data(),
                                 .post_op_input_count = 2,
                                 .post_op_inputs = &buffers[1],
                                 .src_dims = dims.data(),
                                 .weights_dims = &dims[2]});
  const Arguments& own = call.arguments();
  EXPECT_TRUE(std::ranges::equal(own.sources, std::span(buffers).first(1)));
  EXPECT_TRUE(std::ranges::equal(own.post_op_inputs, std::span(buffers).last(2)));
  EXPECT_TRUE(std::ranges::equal(own.src_dims, Dims{2, 4}));
  EXPECT_TRUE(std::ranges::equal(own.weights_dims, Dims{3, 4, 5}));
}

TEST(CFields, EachGradientAndCoefficientIsItsNamesake) {
  const kiln_coefficients marked{{KILN_S8}};
#define EXPECT_TO_ARRIVE(Given, name, value) \
  EXPECT_TRUE(capi::from_c(std::type_identity_t<Given>{.name = (value)}).name.has_value())
  EXPECT_TO_ARRIVE(kiln_gradients, src, &marked.tensor);
  EXPECT_TO_ARRIVE(kiln_gradients, weights, &marked.tensor);
  EXPECT_TO_ARRIVE(kiln_gradients, bias, &marked.tensor);
  EXPECT_TO_ARRIVE(kiln_gradients, addend, &marked.tensor);
  EXPECT_TO_ARRIVE(kiln_gradients, query, &marked.tensor);
  EXPECT_TO_ARRIVE(kiln_gradients, key, &marked.tensor);
  EXPECT_TO_ARRIVE(kiln_gradients, value, &marked.tensor);
  EXPECT_TO_ARRIVE(kiln_gradients, dst_state, &marked.tensor);
  EXPECT_TO_ARRIVE(kiln_gradients, dst_cell, &marked.tensor);
  EXPECT_TO_ARRIVE(kiln_gradients, src_state, &marked.tensor);
  EXPECT_TO_ARRIVE(kiln_gradients, src_cell, &marked.tensor);
  EXPECT_TO_ARRIVE(kiln_gradients, state_weights, &marked.tensor);
  EXPECT_TO_ARRIVE(kiln_gradients, peephole_weights, &marked.tensor);
  EXPECT_TO_ARRIVE(kiln_gradients, projection_weights, &marked.tensor);
  EXPECT_TO_ARRIVE(kiln_gradients, attention, &marked.tensor);
  EXPECT_TO_ARRIVE(kiln_quantization, src_scales, &marked);
  EXPECT_TO_ARRIVE(kiln_quantization, weights_scales, &marked);
  EXPECT_TO_ARRIVE(kiln_quantization, dst_scales, &marked);
  EXPECT_TO_ARRIVE(kiln_quantization, src_zero_points, &marked);
  EXPECT_TO_ARRIVE(kiln_quantization, weights_zero_points, &marked);
  EXPECT_TO_ARRIVE(kiln_quantization, dst_zero_points, &marked);
  EXPECT_TO_ARRIVE(kiln_quantization, quantize_src, &marked.tensor.type);
#undef EXPECT_TO_ARRIVE
  EXPECT_EQ(capi::from_c(kiln_quantization{.dst_scale_rule = KILN_SCALES_MX}).dst_scale_rule, ScaleRule::mx);
}

}  // namespace
}  // namespace kiln
