// kiln.tile._native: the tile language's values as opaque handles, and its operations as functions of them. The Python
// in kiln/tile gives them their operators, checks the types of their arguments, and documents them.
#pragma once

#include "bindings.hpp"
#include "kiln/tile.hpp"

namespace kiln::python {

/// A tile or a float. It is valid while the object lives.
tile::Operand tile_operand(nb::handle value);

void bind_tile_statements(nb::module_& module);
void bind_tile_kernels(nb::module_& module);

}  // namespace kiln::python
