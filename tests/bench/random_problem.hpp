// Seeded, valid command lines for kiln-bench, which mix every feature of a primitive with every other.
#pragma once

#include <cstdint>
#include <string>

namespace kiln::bench {

// `work` is about the most elements, or for a matmul multiplications, that the problem may have.
std::string random_reduction(uint64_t seed, int64_t work);
std::string random_reorder(uint64_t seed, int64_t work);
std::string random_matmul(uint64_t seed, int64_t work);

// These draw from every type of 32 bits or fewer but u32, and from scales and zero points in groups and the maths
// modes.
std::string random_quantized_reorder(uint64_t seed, int64_t work);
std::string random_quantized_matmul(uint64_t seed, int64_t work);
std::string random_grouped_matmul(uint64_t seed, int64_t work);
std::string random_inner_product(uint64_t seed, int64_t work);

// These draw from those types and f64.
/// Any of eltwise, binary, prelu, sum, concat and shuffle.
std::string random_map(uint64_t seed, int64_t work);
std::string random_softmax(uint64_t seed, int64_t work);
std::string random_normalization(uint64_t seed, int64_t work);
std::string random_attention(uint64_t seed, int64_t work);

// These draw geometries of 1 to 3 spatial axes too.
/// Some are deconvolutions, and some have a depthwise convolution as a post-op.
std::string random_convolution(uint64_t seed, int64_t work);
/// Any of pool, resampling and lrn.
std::string random_pooling(uint64_t seed, int64_t work);
std::string random_recurrent(uint64_t seed, int64_t work);

// These draw from the problems above.
std::string random_backward(uint64_t seed, int64_t work);
std::string random_dropout(uint64_t seed, int64_t work);

/// Any of them, with tensors of up to about that size, and some with a tuning.
std::string random_problem(uint64_t seed, int64_t most_elements);

}  // namespace kiln::bench
