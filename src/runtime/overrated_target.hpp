#pragma once

#include "core/target.hpp"
#include "kiln/tuning.hpp"

namespace kiln {

/// The chip as a tuning has the schedules see it. Both targets live until the process ends.
const Target& overrated(const Target& target, const Overrating& overrating);

}  // namespace kiln
