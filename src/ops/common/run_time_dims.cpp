#include "ops/common/run_time_dims.hpp"

#include <algorithm>

#include "core/check.hpp"
#include "core/tensor_checks.hpp"
#include "core/tensor_size.hpp"

namespace kiln::ops {
namespace {

int64_t check_size(std::string_view operation, std::string_view name, const Tensor& tensor,
                   std::span<const int64_t> dims) {
  const std::optional<int64_t> elements = checked_elements(dims);
  if (!elements || !checked_bytes(tensor.type, dims, tensor.layout)) {
    reject("{}: {} would be {}, whose size does not fit in 64 bits", operation, name, to_string(dims));
  }
  return *elements;
}

}  // namespace

std::vector<Size> extents_of(const Tensor& tensor, Role role) {
  std::vector<Size> extents;
  for (int dim = 0; dim < tensor.rank(); ++dim) extents.push_back(Size::of(tensor.dims[dim], slot::dim(role, dim)));
  return extents;
}

ir::Product count_of(const Tensor& tensor, Role role) {
  Size count = 1;
  for (const Size& extent : extents_of(tensor, role)) count = count * extent;
  return count.product().value();
}

std::span<const int64_t> bind_dims(std::string_view operation, Role role, const Tensor& tensor,
                                   std::span<const int64_t> given, Parameters& parameters) {
  const std::string_view name = role == Role::src ? "src" : "weights";
  if (!tensor.has_run_time_dims()) given = tensor.dims;
  const auto fits = [](int64_t dim, int64_t described) { return described == run_time ? dim >= 0 : dim == described; };
  if (!std::ranges::equal(given, tensor.dims, fits)) {
    reject("{}: {} was described as {}, but {}_dims is {}; give every dimension, none negative", operation, name,
           to_string(tensor.dims), name, given.empty() ? "empty" : to_string(given));
  }
  check_size(operation, name, tensor, given);
  const std::span<int64_t> bound = std::span(parameters).subspan(slot::dim(role, 0), given.size());
  std::ranges::copy(given, bound.begin());
  return bound;
}

int64_t check_bound_dst(std::string_view operation, const Tensor& dst, std::span<const int64_t> dims) {
  const int64_t elements = check_size(operation, "dst", dst, dims);
  check_no_self_overlap(operation, "dst", dims, dst.layout);
  return elements;
}

}  // namespace kiln::ops
