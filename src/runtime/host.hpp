#pragma once

#include <span>
#include <string>
#include <string_view>

#include "core/target.hpp"

namespace kiln {

/// The targets that this process can run, best first, with this chip's caches and optional features. The last is
/// the interpreter's. `KILN_MAX_ISA` plays no part.
std::span<const Target> host_targets();
/// Those from `isa` down, which `Device::isa()` gave.
std::span<const Target> host_targets_from(std::string_view isa);

/// For a known target that is not among those.
std::string why_unavailable(const Target& target, std::string_view isa);

}  // namespace kiln
