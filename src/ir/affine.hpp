// Indices are kept as constant + sum of coefficient x term until they are needed. Addresses that differ by a
// constant then share a pointer, and division by a block size sees alignment, with no rewrite engine.
#pragma once

#include <cstdint>
#include <vector>

#include "ir/builder.hpp"

namespace kiln::ir {

/// An index node as a form of one term, or none if it is a constant.
Affine form_of(const Builder& builder, Id value);

Affine multiply(Builder& builder, const Affine& a, const Affine& b);

struct Division {
  Affine quotient, remainder;
};
/// `a` and the values of its terms must not be negative; `b` must be positive.
Division divide(Builder& builder, const Affine& a, const Affine& b);

/// Computes the form, outermost terms first, so that partial sums leave the loops that they do not depend on.
Id materialize(Builder& builder, const Affine& form);

struct Address {
  Id pointer;
  int64_t displacement;
};
/// Where the form grows evenly with the current loop, its pointer is carried round the loop and bumped once a turn.
Address address(Builder& builder, const Affine& form);

}  // namespace kiln::ir
