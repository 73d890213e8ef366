#pragma once

#include <functional>
#include <iosfwd>
#include <string>

#include "drivers/driver.hpp"
#include "report/ranking.hpp"

namespace kiln::bench {

using RunCase = std::function<RankedProblem(const Driver&, const Case&)>;

/// Runs each distinct problem of an ONEDNN_VERBOSE log once, the costliest first. The path "-" means `standard_input`.
/// Throws UsageError if the log cannot be read.
Ranking replay_log(const std::string& path, std::istream* standard_input, const RunCase& run_case);

}  // namespace kiln::bench
