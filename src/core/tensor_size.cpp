#include "core/tensor_size.hpp"

#include <algorithm>

#include "core/arithmetic.hpp"

namespace kiln {
namespace {

constexpr int64_t too_large = -1;

bool is_empty(std::span<const int64_t> dims) { return std::ranges::count(dims, 0) != 0; }

// From the first element to the last, both included.
int64_t strided_span(std::span<const int64_t> dims, std::span<const int64_t> strides) {
  int64_t span = 1;
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    int64_t reach = 0;
    if (__builtin_mul_overflow(dims[axis] - 1, strides[axis], &reach)) return too_large;
    if (__builtin_add_overflow(span, reach, &span)) return too_large;
  }
  return span;
}

int64_t padded_elements(std::span<const int64_t> dims, const Layout& layout) {
  int64_t count = 1;
  for (int axis = 0; axis < std::ssize(dims); ++axis) {
    const int64_t block = block_product(layout, axis);
    if (__builtin_mul_overflow(count, ceil_div(dims[axis], block), &count)) return too_large;
    if (__builtin_mul_overflow(count, block, &count)) return too_large;
  }
  return count;
}

}  // namespace

int64_t elements_or_negative(std::span<const int64_t> dims) {
  int64_t count = 1;
  for (const int64_t size : dims) {
    if (__builtin_mul_overflow(count, size, &count)) return is_empty(dims) ? 0 : too_large;
  }
  return count;
}

int64_t bytes_or_negative(DataType type, std::span<const int64_t> dims, const Layout& layout) {
  const bool is_plain = layout.strides().empty() && layout.blocks().empty();
  if (!is_plain && is_empty(dims)) return 0;
  const int64_t count = is_plain                   ? elements_or_negative(dims)
                        : layout.strides().empty() ? padded_elements(dims, layout)
                                                   : strided_span(dims, layout.strides());
  const __int128 bytes = (__int128{count} * size_in_bits(type) + 7) >> 3;
  return count < 0 || bytes > INT64_MAX ? too_large : static_cast<int64_t>(bytes);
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
