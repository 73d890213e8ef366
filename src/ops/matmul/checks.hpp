#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "kiln/matmul.hpp"

namespace kiln::ops::matmul {

inline constexpr std::string_view operation = "matmul";

/// Rejects a description that is no product's.
void check(const Matmul& matmul);

/// Rejects post-ops, quantisation or numerics that do not suit the tensors, for any primitive that is a product. Its
/// sum runs over the source's axes from `first_summed` on, and over the weights' `weights_summed`.
void check_attributes(std::string_view name, const Matmul& product, int first_summed,
                      std::span<const int> weights_summed);

/// Writes the dimensions of the product of two tensors of one rank, or rejects them. Run-time dimensions pass through.
void product_dims(std::span<const int64_t> src, std::span<const int64_t> weights, std::span<int64_t> dst);

}  // namespace kiln::ops::matmul
