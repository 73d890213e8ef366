#pragma once

#include <utility>

#include "kiln/tensor.hpp"

namespace kiln::ops {

/// For two tensors of one type whose bits are only moved: the same memory, as a type that moves more easily.
/// Elements that share bytes become those bytes, if the two agree on them, and u32 becomes s32.
std::pair<Tensor, Tensor> as_carriers(const Tensor& src, const Tensor& dst);

}  // namespace kiln::ops
