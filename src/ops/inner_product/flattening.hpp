// An inner product is a matmul once all axes of its operands but the first are made one, K. Any order of the
// positions along K will do, if both operands have the same.
#pragma once

#include <optional>
#include <vector>

#include "kiln/tensor.hpp"

namespace kiln::ops::inner_product {

/// Parts of the summed axes, slowest first. None has a size of 1, and neighbours are of different axes.
using Order = std::vector<Layout::Block>;

/// The summed axes whole, in their own order but with `fastest` last.
Order plain_order(const Dims& dims, int fastest);
/// The order of the tensor's memory, unless there are gaps or padding between its summed axes.
std::optional<Order> order_of(const Tensor& tensor);

/// The same memory as a matrix of the first axis by K, if it is in that order.
std::optional<Tensor> flattened(const Tensor& tensor, const Order& order);
/// The reverse: the layout over `dims` that has that order and is this layout of a matrix, if there is one.
std::optional<Layout> unflattened(const Layout& matrix, const Dims& dims, const Order& order);

/// The same memory, with a matrix's axes swapped.
Layout transposed(const Layout& matrix);
Tensor transposed(const Tensor& matrix);

}  // namespace kiln::ops::inner_product
