#pragma once

// From benchdnn's words for types, sizes and layouts to Kiln's tensors.

#include <string>
#include <string_view>

#include "kiln/tensor.hpp"

namespace kiln::bench {

/// The usual spelling of a type, or "undef".
std::string parse_type_name(std::string_view text);
bool is_integer_type_name(std::string_view name);
/// Throws UsageError for "undef".
DataType type_named(std::string_view name);

/// "2x16x7"
Dims parse_dims(std::string_view text);

/// Returns `tag` if it is well formed at some rank.
std::string parse_tag(std::string_view tag);
/// The layout of a letter, blocked, rank-free or named tag. Throws UsageError if it cannot have this rank.
Layout layout_of(std::string_view tag, int rank);

/// `strides`, unless empty, take the place of `tag`.
Tensor make_tensor(std::string_view type, const Dims& dims, std::string_view tag, std::string_view strides = "");

/// `dims` with 1 wherever the bit of `mask` is clear.
Dims masked_dims(Dims dims, uint32_t mask);
/// `tensor` with `run_time` wherever the bit of `mask` is set.
Tensor withhold_dims(Tensor tensor, uint32_t mask);

/// For a layout without blocks. One that is left open counts as row-major.
Dims strides_of(const Tensor& tensor);

}  // namespace kiln::bench
