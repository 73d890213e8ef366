// Kiln for C99. Each struct means what its namesake in the C++ headers does, and docs/c.md gives the differences.
//
// Start every struct zeroed: a null pointer is something absent, and the first constant of an enum is the usual one.
// Kiln keeps no pointer that it is given.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#pragma GCC visibility push(default)
#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
  KILN_OK,
  KILN_INVALID_ARGUMENT,
  KILN_UNIMPLEMENTED,
  KILN_NO_IMPLEMENTATION,
  KILN_SYSTEM_ERROR,
  KILN_INTERNAL_ERROR,
  KILN_OUT_OF_MEMORY
} kiln_status;

/// Why this thread's last failed call failed, or "". It lasts until another fails.
const char* kiln_last_error(void);

// Tensors.

#define KILN_MAX_RANK 12
#define KILN_RUN_TIME INT64_MIN

typedef enum {
  KILN_F32,
  KILN_BF16,
  KILN_F16,
  KILN_S32,
  KILN_S8,
  KILN_U8,
  KILN_F64,
  KILN_F8_E5M2,
  KILN_F8_E4M3,
  KILN_F4_E2M1,
  KILN_E8M0,
  KILN_S64,
  KILN_U64,
  KILN_U32,
  KILN_S16,
  KILN_U16,
  KILN_S4,
  KILN_U4,
  KILN_S2,
  KILN_U2,
  KILN_BOOLEAN
} kiln_type;

/// It is row-major, unless it has a tag or strides.
typedef struct {
  kiln_type type;
  int rank;
  int64_t dims[KILN_MAX_RANK];
  const char* tag;         ///< Such as "acdb" or "aBcd16b"; or "any", which leaves the layout to Kiln.
  const int64_t* strides;  ///< One for each axis, in elements.
} kiln_tensor;

kiln_status kiln_tensor_bytes(const kiln_tensor* tensor, int64_t* bytes);

// What descriptions are made of.

typedef struct {
  kiln_tensor tensor;
  int group_count;
  int64_t groups[KILN_MAX_RANK];
} kiln_coefficients;

typedef enum { KILN_SCALES_GIVEN, KILN_SCALES_MX, KILN_SCALES_DYNAMIC } kiln_scale_rule;

typedef struct {
  const kiln_coefficients *src_scales, *weights_scales, *dst_scales;
  const kiln_coefficients *src_zero_points, *weights_zero_points, *dst_zero_points;
  kiln_scale_rule dst_scale_rule;
  const kiln_type* quantize_src;
} kiln_quantization;

typedef enum { KILN_MATH_STRICT, KILN_MATH_TF32, KILN_MATH_BF16, KILN_MATH_F16, KILN_MATH_ANY } kiln_math_mode;
typedef enum {
  KILN_SUMS_STRICT,
  KILN_SUMS_RELAXED,
  KILN_SUMS_ANY,
  KILN_SUMS_F32,
  KILN_SUMS_S32,
  KILN_SUMS_F16
} kiln_accumulation;
typedef enum { KILN_NEAREST_EVEN, KILN_STOCHASTIC } kiln_rounding;

typedef struct {
  kiln_math_mode math;
  kiln_accumulation accumulation;
  kiln_rounding rounding;
} kiln_numerics;

typedef enum {
  KILN_ABS,
  KILN_CLIP,
  KILN_ELU,
  KILN_EXP,
  KILN_GELU_ERF,
  KILN_GELU_TANH,
  KILN_HARDSIGMOID,
  KILN_HARDSWISH,
  KILN_LINEAR,
  KILN_LOG,
  KILN_LOGISTIC,
  KILN_MISH,
  KILN_POW,
  KILN_RELU,
  KILN_ROUND,
  KILN_SOFT_RELU,
  KILN_SQRT,
  KILN_SQUARE,
  KILN_SWISH,
  KILN_TANH
} kiln_function;

typedef struct {
  kiln_function function;
  float alpha, beta;
} kiln_eltwise;

typedef enum {
  KILN_ADD,
  KILN_SUB,
  KILN_MUL,
  KILN_DIV,
  KILN_MAX,
  KILN_MIN,
  KILN_EQ,
  KILN_NE,
  KILN_LT,
  KILN_LE,
  KILN_GT,
  KILN_GE
} kiln_operation;

typedef enum {
  KILN_POST_ELTWISE,
  KILN_POST_ACCUMULATE,
  KILN_POST_BINARY,
  KILN_POST_SELECT,
  KILN_POST_PRELU,
  KILN_POST_DROPOUT
} kiln_post_op_kind;

typedef struct {
  kiln_post_op_kind kind;
  kiln_eltwise eltwise;
  // To accumulate.
  float scale;
  int32_t zero_point;
  const kiln_type* type;
  kiln_operation operation;
  const kiln_tensor* operand;  ///< A binary operation's, a selection's other values, or a prelu's slopes.
  const kiln_tensor* mask;     ///< A selection's condition, or a dropout's mask.
  float probability;
} kiln_post_op;

typedef struct {
  int count;
  const kiln_post_op* list;
} kiln_post_ops;

/// Each has an entry for each spatial axis.
typedef struct {
  const int64_t *strides, *dilations, *padding, *padding_after;
} kiln_geometry;

/// A description that has these is one of the backward pass.
typedef struct {
  kiln_tensor dst;
  const kiln_tensor *src, *weights, *bias, *addend, *query, *key, *value;
  const kiln_tensor *dst_state, *dst_cell, *src_state, *src_cell, *state_weights, *peephole_weights,
      *projection_weights, *attention;
  bool accumulates, from_dst;
} kiln_gradients;

// Descriptions.

/// Of a matmul, a grouped one or an inner product. Only the last takes `gradients`.
typedef struct {
  kiln_tensor src, weights;
  const kiln_tensor* bias;
  kiln_tensor dst;
  kiln_post_ops post_ops;
  kiln_quantization quantization;
  kiln_numerics numerics;
  const kiln_gradients* gradients;
} kiln_product;

typedef enum {
  KILN_REDUCE_SUM,
  KILN_REDUCE_MEAN,
  KILN_REDUCE_MUL,
  KILN_REDUCE_MAX,
  KILN_REDUCE_MIN,
  KILN_REDUCE_NORM_LP_MAX,
  KILN_REDUCE_NORM_LP_SUM,
  KILN_REDUCE_NORM_LP_POWER_P_MAX,
  KILN_REDUCE_NORM_LP_POWER_P_SUM
} kiln_reduction_algorithm;

typedef struct {
  kiln_tensor src, dst;
  kiln_reduction_algorithm algorithm;
  float p, eps;
  kiln_post_ops post_ops;
} kiln_reduction;

typedef struct {
  kiln_tensor src, dst;
  const kiln_coefficients *src_scales, *dst_scales, *src_zero_points, *dst_zero_points;
  kiln_post_ops post_ops;
  kiln_rounding rounding;
  const kiln_tensor *s8s8_compensation, *zero_point_compensation;
} kiln_reorder;

typedef struct {
  kiln_tensor src, dst;
  kiln_eltwise function;
  kiln_post_ops post_ops;
  const kiln_gradients* gradients;
} kiln_unary;

typedef struct {
  kiln_tensor src, src1, dst;
  kiln_operation operation;
  const kiln_tensor* condition;
  const kiln_coefficients *src_scales, *src1_scales;
  kiln_post_ops post_ops;
} kiln_binary;

typedef struct {
  kiln_tensor src, weights, dst;
  kiln_post_ops post_ops;
  const kiln_gradients* gradients;
} kiln_prelu;

/// Of a concatenation; or of a sum, which ignores `axis`.
typedef struct {
  int count;
  const kiln_tensor* sources;
  kiln_tensor dst;
  int axis;
  const float* scales;
  kiln_post_ops post_ops;
} kiln_join;

typedef struct {
  kiln_tensor src, dst;
  int axis;
  int64_t group_size;
  kiln_post_ops post_ops;
  const kiln_gradients* gradients;
} kiln_shuffle;

typedef enum { KILN_SOFTMAX, KILN_LOG_SOFTMAX, KILN_SOFTMAX_OR_ZERO } kiln_softmax_algorithm;

typedef struct {
  kiln_tensor src, dst;
  int axis;
  kiln_softmax_algorithm algorithm;
  const kiln_coefficients *src_scales, *dst_scales;
  kiln_post_ops post_ops;
  const kiln_gradients* gradients;
} kiln_softmax;

typedef enum { KILN_LAYER_NORM, KILN_RMS_NORM, KILN_GROUP_NORM, KILN_BATCH_NORM } kiln_normalization_kind;

typedef struct {
  kiln_normalization_kind kind;
  kiln_tensor src, dst;
  const kiln_tensor *weights, *bias;
  float epsilon;
  int64_t groups;  ///< For a group norm.
  const kiln_tensor* statistics;
  bool statistics_are_given;
  const kiln_coefficients *src_scales, *dst_scales;
  kiln_post_ops post_ops;
  const kiln_gradients* gradients;
} kiln_normalization;

typedef enum { KILN_NOT_CAUSAL, KILN_CAUSAL_TOP_LEFT, KILN_CAUSAL_BOTTOM_RIGHT } kiln_causal;

typedef struct {
  kiln_tensor query, key, value, dst;
  const float* scale;
  const kiln_tensor* mask;
  kiln_causal causal;
  int64_t window;
  bool has_key_lengths;
  const kiln_tensor* block_table;
  kiln_post_ops post_ops;
  const kiln_gradients* gradients;
} kiln_attention;

typedef struct {
  kiln_tensor weights;
  const kiln_tensor* bias;
  kiln_tensor dst;
  kiln_geometry geometry;
  kiln_post_ops post_ops;
  const kiln_coefficients *weights_scales, *dst_scales;
} kiln_depthwise;

typedef enum { KILN_DIRECT, KILN_WINOGRAD, KILN_DIRECT_OR_WINOGRAD } kiln_convolution_algorithm;

typedef struct {
  kiln_tensor src, weights;
  const kiln_tensor* bias;
  kiln_tensor dst;
  kiln_geometry geometry;
  bool transposed;
  kiln_convolution_algorithm algorithm;
  kiln_post_ops post_ops;
  kiln_quantization quantization;
  kiln_numerics numerics;
  const kiln_depthwise* depthwise;
  const kiln_gradients* gradients;
} kiln_convolution;

typedef enum { KILN_POOL_MAX, KILN_POOL_AVERAGE, KILN_POOL_AVERAGE_WITH_PADDING } kiln_pooling_algorithm;

typedef struct {
  kiln_tensor src, dst;
  kiln_pooling_algorithm algorithm;
  const int64_t* kernel;
  kiln_geometry geometry;
  bool ceil_mode;
  kiln_post_ops post_ops;
  bool keeps_workspace;
  const kiln_gradients* gradients;
} kiln_pooling;

typedef enum { KILN_RESAMPLE_NEAREST, KILN_RESAMPLE_LINEAR } kiln_resampling_algorithm;

typedef struct {
  kiln_tensor src, dst;
  kiln_resampling_algorithm algorithm;
  kiln_post_ops post_ops;
  const kiln_gradients* gradients;
} kiln_resampling;

typedef enum { KILN_ACROSS_CHANNELS, KILN_WITHIN_CHANNEL } kiln_region;

typedef struct {
  kiln_tensor src, dst;
  kiln_region region;
  int64_t size;
  float alpha, beta, k;
  kiln_post_ops post_ops;
  const kiln_gradients* gradients;
} kiln_local_response_norm;

typedef enum { KILN_PLAIN_CELL, KILN_LSTM, KILN_GRU, KILN_LINEAR_BEFORE_RESET_GRU } kiln_cell;
typedef enum { KILN_LEFT_TO_RIGHT, KILN_RIGHT_TO_LEFT, KILN_BOTH_JOINED, KILN_BOTH_SUMMED } kiln_direction;

typedef struct {
  kiln_cell cell;
  kiln_direction direction;
  kiln_tensor src, weights, state_weights;
  const kiln_tensor* bias;
  kiln_tensor dst;
  const kiln_tensor *src_state, *dst_state, *src_cell, *dst_cell, *peephole_weights, *projection_weights, *attention;
  const kiln_eltwise* activation;  ///< tanh, if it is null.
  bool keeps_workspace;
  const kiln_gradients* gradients;
} kiln_recurrent;

// Plans.

typedef enum { KILN_CPU, KILN_CUDA, KILN_OPENCL } kiln_device_kind;

/// A null pointer to these means the same as zeros.
typedef struct {
  kiln_device_kind device;
  int cuda_index;
  void *opencl_context, *opencl_device;  ///< A `cl_context`, and a `cl_device_id` in it.
  int threads;
  bool deterministic;
} kiln_options;

typedef struct kiln_plan kiln_plan;

// If one of these fails, `*plan` is null.
kiln_status kiln_plan_matmul(const kiln_product* matmul, const kiln_options* options, kiln_plan** plan);
kiln_status kiln_plan_grouped_matmul(const kiln_product* matmul, const kiln_options* options, kiln_plan** plan);
kiln_status kiln_plan_inner_product(const kiln_product* layer, const kiln_options* options, kiln_plan** plan);
kiln_status kiln_plan_reduction(const kiln_reduction* reduction, const kiln_options* options, kiln_plan** plan);
kiln_status kiln_plan_reorder(const kiln_reorder* reorder, const kiln_options* options, kiln_plan** plan);
kiln_status kiln_plan_unary(const kiln_unary* unary, const kiln_options* options, kiln_plan** plan);
kiln_status kiln_plan_binary(const kiln_binary* binary, const kiln_options* options, kiln_plan** plan);
kiln_status kiln_plan_prelu(const kiln_prelu* prelu, const kiln_options* options, kiln_plan** plan);
kiln_status kiln_plan_sum(const kiln_join* sum, const kiln_options* options, kiln_plan** plan);
kiln_status kiln_plan_concat(const kiln_join* concat, const kiln_options* options, kiln_plan** plan);
kiln_status kiln_plan_shuffle(const kiln_shuffle* shuffle, const kiln_options* options, kiln_plan** plan);
kiln_status kiln_plan_softmax(const kiln_softmax* softmax, const kiln_options* options, kiln_plan** plan);
kiln_status kiln_plan_normalization(const kiln_normalization* norm, const kiln_options* options, kiln_plan** plan);
kiln_status kiln_plan_attention(const kiln_attention* attention, const kiln_options* options, kiln_plan** plan);
kiln_status kiln_plan_convolution(const kiln_convolution* layer, const kiln_options* options, kiln_plan** plan);
kiln_status kiln_plan_pooling(const kiln_pooling* pooling, const kiln_options* options, kiln_plan** plan);
kiln_status kiln_plan_resampling(const kiln_resampling* resampling, const kiln_options* options, kiln_plan** plan);
kiln_status kiln_plan_local_response_norm(const kiln_local_response_norm* norm, const kiln_options* options,
                                          kiln_plan** plan);
kiln_status kiln_plan_recurrent(const kiln_recurrent* layers, const kiln_options* options, kiln_plan** plan);

/// It takes null too.
void kiln_destroy(kiln_plan* plan);

typedef struct {
  void* data;
  int64_t bytes;
  uint64_t filled_for;
} kiln_workspace;

typedef struct {
  const void *src, *weights, *bias;
  void* dst;
  const void *src_scales, *weights_scales, *dst_scales, *src_zero_points, *weights_zero_points, *dst_zero_points;
  void* computed_scales;
  const void *rounding_seed, *group_ends;
  void *s8s8_compensation, *zero_point_compensation;
  const void *src1, *src1_scales, *condition;
  void *mean, *variance;
  const void *query, *key, *value, *mask, *key_lengths, *block_table;
  const void *depthwise_weights, *depthwise_bias, *depthwise_weights_scales, *depthwise_dst_scales;
  const void *src_state, *src_cell;
  void *dst_state, *dst_cell;
  const void *state_weights, *peephole_weights, *projection_weights, *attention, *dst_gradient;
  void *src_gradient, *weights_gradient, *bias_gradient, *addend_gradient, *query_gradient, *key_gradient,
      *value_gradient;
  void *src_state_gradient, *src_cell_gradient;
  const void *dst_state_gradient, *dst_cell_gradient;
  void *state_weights_gradient, *peephole_weights_gradient, *projection_weights_gradient, *attention_gradient;
  kiln_workspace* workspace;
  int source_count;
  const void* const* sources;
  int post_op_input_count;
  const void* const* post_op_inputs;
  const int64_t *src_dims, *weights_dims;  ///< All the dimensions of a tensor that has some `KILN_RUN_TIME` ones.
  void *scratch, *stream;
} kiln_arguments;

kiln_status kiln_run(const kiln_plan* plan, const kiln_arguments* arguments);

// The strings and the strides that these give last as long as the plan.
kiln_status kiln_get_name(const kiln_plan* plan, const char** name);
/// `role` is such as "weights", "src_gradient" or "post_op_inputs[0]". A layout that was "any" is now Kiln's choice.
kiln_status kiln_get_tensor(const kiln_plan* plan, const char* role, kiln_tensor* tensor);
/// `call` may be null, unless the size follows a run-time dimension.
kiln_status kiln_get_scratch_bytes(const kiln_plan* plan, const kiln_arguments* call, int64_t* bytes);
kiln_status kiln_get_workspace_bytes(const kiln_plan* plan, int64_t* bytes);

// Products on the CPU, with no plan to keep. Matrices are row-major, and `transpose_a` and `transpose_b` are 'N' or
// 'T'.

/// C = alpha * A * B + beta * C. An alpha of 0 leaves A and B unread, and a beta of 0 leaves C unread.
kiln_status kiln_sgemm(char transpose_a, char transpose_b, int64_t m, int64_t n, int64_t k, float alpha, const float* a,
                       int64_t lda, const float* b, int64_t ldb, float beta, float* c, int64_t ldc);
/// C = (A - a_zero) * (B - b_zero) + bias, exactly. `bias` is null, or has a number for each column.
kiln_status kiln_gemm_u8s8s32(char transpose_a, char transpose_b, int64_t m, int64_t n, int64_t k, const uint8_t* a,
                              int64_t lda, uint8_t a_zero, const int8_t* b, int64_t ldb, int8_t b_zero,
                              const int32_t* bias, int32_t* c, int64_t ldc);
kiln_status kiln_gemm_s8s8s32(char transpose_a, char transpose_b, int64_t m, int64_t n, int64_t k, const int8_t* a,
                              int64_t lda, int8_t a_zero, const int8_t* b, int64_t ldb, int8_t b_zero,
                              const int32_t* bias, int32_t* c, int64_t ldc);

#ifdef __cplusplus
}
#endif
#pragma GCC visibility pop
