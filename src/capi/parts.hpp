// From the C structs that descriptions are made of to Kiln's own.
#pragma once

#include <cstring>
#include <optional>
#include <span>

#include "capi/status.hpp"
#include "kiln/kiln.hpp"

namespace kiln::capi {

/// A C enum's constants are in the order of its namesake's, and the last of each are given. C may store any int in it.
template <auto Last, auto LastOfC>
decltype(Last) enumerator(const decltype(LastOfC)& given, std::string_view name) {
  static_assert(static_cast<int>(Last) == LastOfC && sizeof given == sizeof(int));
  int number = 0;
  std::memcpy(&number, &given, sizeof number);
  if (number < 0 || number > LastOfC) reject("{} is {}, which is none of its constants", name, number);
  return static_cast<decltype(Last)>(number);
}

template <class T>
std::span<const T> list_of(const T* first, int count, std::string_view name) {
  if (count < 0 || (count > 0 && first == nullptr))
    reject("{} has a count of {}{}", name, count, count < 0 ? "" : ", but is null");
  return {first, static_cast<size_t>(count)};
}

DataType from_c(const kiln_type& type);
Rounding from_c(const kiln_rounding& rounding);
Binary::Operation from_c(const kiln_operation& operation);
Tensor from_c(const kiln_tensor& tensor);
Coefficients from_c(const kiln_coefficients& coefficients);
Quantization from_c(const kiln_quantization& quantization);
Numerics from_c(const kiln_numerics& numerics);
Eltwise from_c(const kiln_eltwise& eltwise);
PostOps from_c(const kiln_post_ops& post_ops);
Gradients from_c(const kiln_gradients& gradients);

template <class T>
auto from_c(const T* given) -> std::optional<decltype(from_c(*given))> {
  if (given == nullptr) return std::nullopt;
  return from_c(*given);
}

/// An entry for each of the image's spatial axes, or none if it is null.
Dims per_axis(const int64_t* numbers, const kiln_tensor& image);
Geometry from_c(const kiln_geometry& geometry, const kiln_tensor& image);

}  // namespace kiln::capi
