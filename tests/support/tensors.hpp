// Walking over a tensor, and naming it in a failure.
#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <string>

#include "kiln/tensor.hpp"

namespace kiln {

/// In row-major order.
inline void for_each_index(const Dims& dims, const std::function<void(const Dims&)>& visit) {
  if (std::ranges::count(dims, 0) > 0) return;
  for (Dims index(dims.size());;) {
    visit(index);
    auto axis = std::ssize(dims) - 1;
    for (; axis >= 0 && ++index[axis] == dims[axis]; --axis) index[axis] = 0;
    if (axis < 0) return;
  }
}

inline std::string describe(const Tensor& tensor) {
  return fmt::format("{} {} {}", name_of(tensor.type), to_string(tensor.dims), to_string(tensor.layout));
}

}  // namespace kiln
