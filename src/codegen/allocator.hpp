// A linear scan that knows loops and branches, for every CPU back end.
//
// It walks the code once. When a bank is full it evicts the value whose next use is furthest; an evicted value is
// stored once, where it was defined. On entering a loop it gives each carried value one register for the whole loop,
// and hands what the body leaves free to the most used invariants. Ends of loops and branches restore an agreed
// assignment with parallel moves, so any code is correct, however much it spills.
#pragma once

#include "codegen/machine.hpp"

namespace kiln::codegen {

/// `registers` gives each bank's size. Lower numbers are used first.
AllocatedCode allocate(Code code, const PerBank<int>& registers);

}  // namespace kiln::codegen
