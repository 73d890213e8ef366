#include "ops/common/run_time_dims.hpp"

#include <algorithm>

#include "core/arithmetic.hpp"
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

Space::Home reserve_scratch(Plan::State& plan, const Tensor& tensor, Role role) {
  if (!tensor.has_run_time_dims()) {
    // On a GPU, even an empty one must be in a buffer.
    const int64_t bytes = round_up(std::max<int64_t>(tensor.bytes(), 1), scratch_alignment);
    return {slot::shared_scratch, std::exchange(plan.shared_bytes, plan.shared_bytes + bytes)};
  }
  if (std::ssize(plan.temporaries) == slot::most_temporaries) {
    fail(Error::Kind::unimplemented,
         "over {} tensors with run-time dimensions would have to be copied; give them plain layouts",
         slot::most_temporaries);
  }
  // A run-time dimension that is not 0 is padded to at most its block times itself.
  Tensor padded = tensor;
  int64_t factor = ceil_div(size_in_bits(tensor.type), 8);
  for (int dim = 0; dim < tensor.rank(); ++dim) {
    const int64_t block = block_product(tensor.layout, dim);
    if (tensor.dims[dim] == run_time)
      factor *= block;
    else
      padded.dims[dim] = round_up(tensor.dims[dim], block);
  }
  const int own = slot::first_temporary + static_cast<int>(plan.temporaries.size());
  plan.temporaries.emplace_back(count_of(padded, role)).factor *= factor;
  // OpenCL has no handle for the middle of a buffer.
  return plan.device.kind() == Device::Kind::opencl
             ? Space::Home{slot::shared_scratch, 0, {Size::of(run_time, own) * scratch_alignment}}
             : Space::Home{own, 0};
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
