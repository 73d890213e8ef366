#pragma once

#include <span>
#include <string>
#include <string_view>

#include "core/target.hpp"

namespace kiln {

/// The targets that this process can run, best first, with this chip's caches and optional features. The last is
/// the interpreter's. `KILN_MAX_ISA` plays no part.
std::span<const Target> host_targets();
/// Those from `isa` down, which `Device::isa()` gave. If the host lacks it, those of a typical chip that has it.
std::span<const Target> host_targets_from(std::string_view isa);

/// Every known target of the architecture that `isa` belongs to, best first, then the interpreter's. "none" belongs to
/// the host's.
std::span<const Target> ladder_of(std::string_view isa);

/// For a known target that is not among `host_targets_from(isa)`.
std::string why_unavailable(const Target& target, std::string_view isa);

}  // namespace kiln
