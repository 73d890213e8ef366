#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "kiln/tensor.hpp"

namespace kiln {

// Sizes with overflow checks: the result is negative, or empty, where it would not fit in 64 bits. Dimensions are known
// and not negative, and the layout is one for their rank. `Layout::any()` counts as dense.

int64_t elements_or_negative(std::span<const int64_t> dims);
int64_t bytes_or_negative(DataType type, std::span<const int64_t> dims, const Layout& layout);

// Each call with run-time dimensions uses these, and an optional that a function returns stalls its caller's loads.
inline std::optional<int64_t> checked_elements(std::span<const int64_t> dims) {
  const int64_t count = elements_or_negative(dims);
  return count >= 0 ? std::optional(count) : std::nullopt;
}
inline std::optional<int64_t> checked_bytes(DataType type, std::span<const int64_t> dims, const Layout& layout) {
  const int64_t bytes = bytes_or_negative(type, dims, layout);
  return bytes >= 0 ? std::optional(bytes) : std::nullopt;
}

/// The product of the sizes of the blocks of `axis`. The axis is padded to a multiple of it.
int64_t block_product(const Layout& layout, int axis);

/// Whether `layout` can describe a tensor of this rank.
bool fits_rank(const Layout& layout, int rank);

}  // namespace kiln
