#pragma once

#include "core/target.hpp"
#include "kiln/device.hpp"

namespace kiln {

/// One of `gpu_targets()`, with this device's figures. It lives until the process ends.
const Target& target_of_gpu(const Device& device);

}  // namespace kiln
