#pragma once

#include "tile/dot.hpp"

namespace kiln::tile {

/// The spread of the blocks that tensor cores sum.
TileLayout tensor_core_spread(const DotAxes& axes);

/// As `dot`, for a block of that spread and types that the target's tensor cores take.
Tile dot_on_tensor_cores(const Tile& accumulator, const View& a, const View& b, const Block& block,
                         const DotAxes& axes);

}  // namespace kiln::tile
