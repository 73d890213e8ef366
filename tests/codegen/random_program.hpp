// Seeded programs for testing a back end against the interpreter. They run on a `ProgramMemory`, and what they write
// there depends on nothing that the IR leaves open.
#pragma once

#include <cstdint>
#include <vector>

#include "core/target.hpp"
#include "ir/program.hpp"

namespace kiln {

/// Anything that the verifier allows, that the interpreter runs and that the target has. Seeds differ in size, nesting
/// and register pressure.
ir::Program random_program(uint64_t seed, const Target& target);

/// Loops and branches round more values of one type than any target has registers, and little else: whatever this
/// spills is of that type.
ir::Program crowded_program(uint64_t seed, const Target& target, ir::Type type);

/// A suite's seeds: `KILN_TEST_SEED=N` gives one alone, and `KILN_TEST_FULL=1` many more than usual.
std::vector<uint64_t> seeds(int usual);

}  // namespace kiln
