#pragma once

#include <string>

#include "run/outcome.hpp"

namespace kiln::bench {

/// A case as one line of JSON, without the newline. What was not measured is null.
std::string json_line(const Outcome& outcome, bool has_peer);

}  // namespace kiln::bench
