// The tuning file, which docs/tuning.md describes.
#pragma once

#include <map>
#include <string>

#include "kiln/device.hpp"
#include "kiln/tuning.hpp"

namespace kiln {

using TuningsByProblem = std::map<std::string, Tuning>;

/// What the file has for this device, which lives until the process ends; or null. If the file has only the tunings of
/// other machines or versions, this warns, once.
const TuningsByProblem* saved_tunings(const Device& device);

}  // namespace kiln
