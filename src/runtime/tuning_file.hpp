// The tuning file, which docs/tuning.md describes.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "kiln/device.hpp"
#include "kiln/tuning.hpp"

namespace kiln {

using TuningsByProblem = std::map<std::string, Tuning>;

/// What the file has for this device, or null. If the file has only the tunings of other machines or versions, this
/// warns, once.
std::shared_ptr<const TuningsByProblem> saved_tunings(const Device& device);

}  // namespace kiln
