// The tuning file, which docs/tuning.md describes.
#pragma once

#include <string>

#include "core/target.hpp"
#include "kiln/device.hpp"
#include "kiln/tuning.hpp"

namespace kiln {

/// Rejects numbers that are out of range.
void check_tuning(const Tuning& tuning);

/// Both targets live until the process ends.
const Target& overrated(const Target& target, const Overrating& overrating);

/// Whether the file has any for this device. If it has only those of other machines or versions, this warns, once.
bool has_tunings(const Device& device);
/// The default one if the file has none.
Tuning saved_tuning(const Device& device, const std::string& problem);

}  // namespace kiln
