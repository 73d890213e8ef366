// An OpenCL image as a matrix. Four columns make a texel.
#pragma once

#include "kiln/data_type.hpp"
#include "kiln/tile/tile.hpp"

namespace kiln::tile {

/// The elements of a row at these columns. Any place is safe.
Tile load_from_image(int slot, DataType type, const Index& row, const Tile& columns);
/// Stores a row from `column`, in whole texels, where the mask holds.
void store_to_image(int slot, DataType type, const Index& row, const Index& column, const Tile& value, const Tile& mask,
                    Where where);

}  // namespace kiln::tile
