#pragma once

// From the attributes about number formats to Kiln's descriptions, and to the operands that hold their values.

#include "input/attributes.hpp"
#include "input/options.hpp"
#include "problem.hpp"

namespace kiln::bench {

/// What a policy such as per_oc means for a tensor of that rank. Throws UsageError if the driver has no such policy.
using MaskOf = uint32_t (*)(const QuantizationEntry& entry, int rank);

/// The masks of the dimensions that are withheld until the plan runs.
struct Withheld {
  uint32_t src = 0;
  uint32_t weights = 0;
  uint32_t dst = 0;
};

/// Reads --attr-scales and --attr-zero-points. `problem` already has the tensors that they belong to.
Quantization add_quantization(Problem& problem, const Case& bench_case, MaskOf mask_of, const Withheld& withheld = {});

/// Reads --attr-fpmath, --attr-acc-mode and --attr-rounding-mode.
Numerics add_numerics(Problem& problem, const Case& bench_case);

}  // namespace kiln::bench
