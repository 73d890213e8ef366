// A cheap sign that arrays have changed, for those who keep something made from them.
#include <bit>
#include <cstring>

#include "arrays.hpp"

namespace kiln::python {
namespace {

constexpr int64_t samples = 32;

/// It covers where each array is, its type and shape, and on the CPU a few elements from all over it.
uint64_t sample_of(const nb::args& arrays) {
  uint64_t hash = 0;
  const auto add = [&](uint64_t word) { hash = (std::rotl(hash, 23) ^ word) * 0x9e3779b97f4a7c15; };
  for (const nb::handle array : arrays) {
    if (array.is_none()) continue;
    const Operand operand(array, "weights");
    const Tensor tensor = operand.tensor();
    add(std::bit_cast<uint64_t>(operand.data()) + static_cast<int>(tensor.type));
    for (const int64_t stride : tensor.layout.strides()) add(stride);
    for (const int64_t dim : tensor.dims) add(dim);
    if (operand.driver() != nullptr) continue;
    const int size = size_of(tensor.type);
    const int64_t places = tensor.bytes() / size;
    // An odd step keeps them out of one column.
    for (int64_t place = 0; place < places; place += places / samples | 1) {
      uint64_t element = 0;
      std::memcpy(&element, static_cast<const std::byte*>(operand.data()) + place * size, size);
      add(element);
    }
  }
  return hash;
}

}  // namespace

void bind_samples(nb::module_& module) { module.def("sample", sample_of); }

}  // namespace kiln::python
