// Random numbers and shuffles that favour the cases which a back end treats apart.
#pragma once

#include <cstdint>

#include "core/target.hpp"
#include "ir/program.hpp"
#include "support/random.hpp"

namespace kiln {

/// Often small, or next to a power of two, where encodings change.
int64_t awkward_integer(Random& random);
/// Mostly moderate, so that arithmetic on them keeps its information; else special, or a tie for some rounding.
float awkward_float(Random& random);
/// Mostly of a kind that some instruction does alone.
ir::Pattern awkward_pattern(Random& random, const Target& target);

}  // namespace kiln
