// A tuning's text, and the range of its numbers.
#pragma once

#include "kiln/tuning.hpp"

namespace kiln {

/// Rejects numbers that are out of range.
void check_tuning(const Tuning& tuning);

}  // namespace kiln
