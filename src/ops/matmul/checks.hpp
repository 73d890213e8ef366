#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "kiln/matmul.hpp"

namespace kiln::ops::matmul {

inline constexpr std::string_view operation = "matmul";

/// Rejects a description that is no product's.
void check(const Matmul& matmul);

/// Writes the dimensions of the product of two tensors of one rank, or rejects them. Run-time dimensions pass through.
void product_dims(std::span<const int64_t> src, std::span<const int64_t> weights, std::span<int64_t> dst);

}  // namespace kiln::ops::matmul
