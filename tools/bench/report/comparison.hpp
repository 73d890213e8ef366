#pragma once

// What --vs prints.

#include <span>
#include <string>
#include <string_view>

#include "run/outcome.hpp"

namespace kiln::bench {

/// One case's speed-up with its spread, both times and both implementations; or why there is none.
std::string comparison_line(const Outcome& outcome, std::string_view peer);

/// The losses and the geometric means of the timed ones among `outcomes`, or else how many results agreed.
std::string comparison_summary(std::span<const Outcome> outcomes, std::string_view peer_version);

}  // namespace kiln::bench
