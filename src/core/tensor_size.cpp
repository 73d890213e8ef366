#include "core/tensor_size.hpp"

#include <algorithm>

#include "core/arithmetic.hpp"

namespace kiln {
namespace {

bool is_empty(std::span<const int64_t> dims) { return std::ranges::count(dims, 0) != 0; }

// From the first element to the last, both included.
std::optional<int64_t> strided_span(std::span<const int64_t> dims, std::span<const int64_t> strides) {
  int64_t span = 1;
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    int64_t reach = 0;
    if (__builtin_mul_overflow(dims[axis] - 1, strides[axis], &reach)) return std::nullopt;
    if (__builtin_add_overflow(span, reach, &span)) return std::nullopt;
  }
  return span;
}

std::optional<int64_t> padded_elements(std::span<const int64_t> dims, const Layout& layout) {
  int64_t count = 1;
  for (int axis = 0; axis < std::ssize(dims); ++axis) {
    const int64_t block = block_product(layout, axis);
    if (__builtin_mul_overflow(count, ceil_div(dims[axis], block), &count)) return std::nullopt;
    if (__builtin_mul_overflow(count, block, &count)) return std::nullopt;
  }
  return count;
}

}  // namespace

std::optional<int64_t> checked_elements(std::span<const int64_t> dims) {
  return is_empty(dims) ? 0 : padded_elements(dims, Layout());
}

std::optional<int64_t> checked_bytes(DataType type, std::span<const int64_t> dims, const Layout& layout) {
  if (is_empty(dims)) return 0;
  const auto count = layout.strides().empty() ? padded_elements(dims, layout) : strided_span(dims, layout.strides());
  int64_t bytes = 0;
  if (count && size_in_bits(type) < 8) return ceil_div(*count, 8 / size_in_bits(type));
  if (!count || __builtin_mul_overflow(*count, size_of(type), &bytes)) return std::nullopt;
  return bytes;
}

int64_t block_product(const Layout& layout, int axis) {
  int64_t product = 1;
  for (const Layout::Block& block : layout.blocks()) {
    if (block.axis == axis) product *= block.size;
  }
  return product;
}

bool fits_rank(const Layout& layout, int rank) {
  const auto axes = std::max(std::ssize(layout.order()), std::ssize(layout.strides()));
  return axes == 0 || axes == rank;
}

}  // namespace kiln
