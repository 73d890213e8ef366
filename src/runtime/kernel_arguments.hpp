#pragma once

#include <string_view>
#include <vector>

#include "kiln/tile/kernel.hpp"
#include "tile/signature.hpp"

namespace kiln::tile {

/// Checks a launch's arguments against the kernel's declarations, and returns its parameter array.
std::vector<int64_t> bind_arguments(std::string_view kernel, const Signature& signature, const Device& device,
                                    const std::vector<Argument>& arguments);

}  // namespace kiln::tile
