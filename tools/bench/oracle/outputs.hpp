#pragma once

// The steps that end every primitive: the destination's scale and zero point, the conversion, and the other outputs.

#include <map>
#include <vector>

#include "oracle/bounds.hpp"
#include "problem.hpp"

namespace kiln::bench {

/// The bounds of each output's elements, in row-major order.
using Expected = std::map<Slot, std::vector<Bounds>>;

/// `results` are what the post-ops give.
Expected expected_outputs(const Inputs& inputs, std::vector<Bounds> results);

}  // namespace kiln::bench
