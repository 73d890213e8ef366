#pragma once

#include <span>
#include <string_view>

#include "ops/common/space.hpp"
#include "runtime/plan_state.hpp"

namespace kiln::ops {

/// A tensor's dimensions, with its run-time ones in the slots of that role.
std::vector<Size> extents_of(const Tensor& tensor, Role role);
/// Their product, for the host.
ir::Product count_of(const Tensor& tensor, Role role);

/// Finds room in the plan's shared scratch memory for a tensor with no gaps, whose run-time dimensions are that role's.
Space::Home reserve_scratch(Plan::State& plan, const Tensor& tensor, Role role);

/// Checks the dimensions that a call gives for a tensor against its description, writes them to their slots, and
/// returns them from there. A tensor with no run-time dimension needs none to be given.
std::span<const int64_t> bind_dims(std::string_view operation, Role role, const Tensor& tensor,
                                   std::span<const int64_t> given, Parameters& parameters);

/// Checks the destination at the dimensions that a call has turned out to have, and returns its count of elements.
int64_t check_bound_dst(std::string_view operation, const Tensor& dst, std::span<const int64_t> dims);

}  // namespace kiln::ops
