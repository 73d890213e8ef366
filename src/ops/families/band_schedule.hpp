#pragma once

#include "ops/families/contract_schedule.hpp"

namespace kiln::ops {

// A convolution as a contraction on a CPU. The space's reduced axes are 'k' and the taps. `axes` are slowest first, and
// the last is 'm'.

/// The target's ways to multiply, as `arithmetics` gives them.
std::vector<Arithmetic> band_arithmetics(const Space& space, std::span<const BandAxis> axes, const Numerics& numerics,
                                         const Target& chip);
/// If it is to be `deterministic`, the order of each sum does not depend on `thread_limit`.
ContractSchedule schedule_band(const Space& space, std::vector<BandAxis> axes, const Arithmetic& arithmetic,
                               const Target& chip, int thread_limit, bool deterministic);

/// For weights whose layout is left to Kiln, over axis 0 for the columns and 1 for the depth. They suit any image.
std::vector<Layout::Block> band_weights_blocks(DataType src, DataType weights, int64_t columns, int64_t depth,
                                               const Target& target);

}  // namespace kiln::ops
