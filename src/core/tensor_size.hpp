#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "kiln/tensor.hpp"

namespace kiln {

// Sizes with overflow checks: the result is empty where it would not fit in 64 bits. Dimensions are known and not
// negative, and the layout is one for their rank.

std::optional<int64_t> checked_elements(std::span<const int64_t> dims);
/// Counts `Layout::any()` as dense.
std::optional<int64_t> checked_bytes(DataType type, std::span<const int64_t> dims, const Layout& layout);

/// The product of the sizes of the blocks of `axis`. The axis is padded to a multiple of it.
int64_t block_product(const Layout& layout, int axis);

/// Whether `layout` can describe a tensor of this rank.
bool fits_rank(const Layout& layout, int rank);

}  // namespace kiln
