// The sums of a reorder's destination that int8 kernels outside Kiln ask for. Each is a reduction, launched after it.
#pragma once

#include "core/target.hpp"
#include "kiln/reorder.hpp"
#include "runtime/plan_state.hpp"

namespace kiln::ops {

void check_compensations(const Reorder& reorder);
/// A bit for the slot of each that has elements.
slot::Set compensation_buffers(const Reorder& reorder);
void add_compensations(Plan::State& plan, const Reorder& reorder, const Target& target, int thread_limit);

}  // namespace kiln::ops
