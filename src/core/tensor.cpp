#include "kiln/tensor.hpp"

#include <algorithm>
#include <array>

#include "core/arithmetic.hpp"
#include "core/check.hpp"
#include "core/tensor_size.hpp"

namespace kiln {
namespace {

void require_known_dims(std::string_view function, const Tensor& tensor) {
  if (std::ranges::any_of(tensor.dims, [](int64_t extent) { return extent < 0; })) {
    reject("Tensor::{}: the tensor is {}; each dimension must be a known number, 0 or more", function,
           to_string(tensor.dims));
  }
}

// Once this has passed, no offset inside the tensor overflows.
int64_t require_bytes(std::string_view function, const Tensor& tensor) {
  require_known_dims(function, tensor);
  if (tensor.layout.is_any()) {
    reject("Tensor::{}: the layout is any; ask the plan for the tensor with the layout that it chose", function);
  }
  if (!fits_rank(tensor.layout, tensor.rank())) {
    reject("Tensor::{}: the tensor is {} but its layout is {}; they must have the same number of axes", function,
           to_string(tensor.dims), to_string(tensor.layout));
  }
  const auto bytes = checked_bytes(tensor.type, tensor.dims, tensor.layout);
  if (!bytes) {
    reject("Tensor::{}: a tensor of {} with layout {} must take fewer than 2^63 bytes", function,
           to_string(tensor.dims), to_string(tensor.layout));
  }
  return *bytes;
}

int64_t blocked_offset(const Tensor& tensor, std::span<const int64_t> index) {
  std::array<int64_t, max_rank> rest{};
  std::ranges::copy(index, rest.begin());
  int64_t offset = 0;
  int64_t stride = 1;
  for (auto block = tensor.layout.blocks().rbegin(); block != tensor.layout.blocks().rend(); ++block) {
    const auto [axis, size] = *block;
    offset += rest[axis] % size * stride;
    rest[axis] /= size;
    stride *= size;
  }
  for (int position = tensor.rank() - 1; position >= 0; --position) {
    const int axis = tensor.layout.order()[position];
    offset += rest[axis] * stride;
    stride *= ceil_div(tensor.dims[axis], block_product(tensor.layout, axis));
  }
  return offset;
}

}  // namespace

bool Tensor::has_run_time_dims() const { return std::ranges::count(dims, run_time) != 0; }

int64_t Tensor::elements() const {
  require_known_dims("elements", *this);
  const auto count = checked_elements(dims);
  if (!count) reject("Tensor::elements: a tensor of {} must have fewer than 2^63 elements", to_string(dims));
  return *count;
}

int64_t Tensor::bytes() const { return require_bytes("bytes", *this); }

int64_t Tensor::offset(std::span<const int64_t> index) const {
  require_bytes("offset", *this);
  if (!std::ranges::equal(index, dims, [](int64_t at, int64_t extent) { return at >= 0 && at < extent; })) {
    reject("Tensor::offset: the index {} is not inside a tensor of {}", to_string(index), to_string(dims));
  }
  if (!layout.order().empty()) return blocked_offset(*this, index);
  const Dims& strides = layout.strides();
  int64_t result = 0;
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    result = strides.empty() ? result * dims[axis] + index[axis] : result + index[axis] * strides[axis];
  }
  return result;
}

std::string to_string(std::span<const int64_t> dims) {
  if (dims.empty()) return "scalar";
  std::string text;
  for (const int64_t extent : dims) {
    if (!text.empty()) text += 'x';
    text += extent == run_time ? "?" : std::to_string(extent);
  }
  return text;
}

}  // namespace kiln
