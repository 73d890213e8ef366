#pragma once

#include <set>
#include <string>
#include <vector>

#include "drivers/driver.hpp"
#include "input/settings.hpp"
#include "peers/peer.hpp"
#include "run/check.hpp"
#include "run/outcome.hpp"

namespace kiln::bench {

/// A case, and all that decides how it is run.
struct Job {
  const Driver& driver;
  const Case& bench_case;
  const Settings& settings;
  const Engine& engine;
  ImplementationFilter filter;
  const Peer* peer = nullptr;
  const Tamper& tamper;
  /// The kernels of the plans with run-time dimensions that this run has tuned.
  std::set<std::string>& tuned;
};

/// Runs the case in the mode of its settings. Only a UsageError escapes.
Outcome run_job(const Job& job);

/// The implementations that apply to the case, best first. There are none if it cannot be built.
std::vector<std::string> applicable_implementations(const Job& job);

}  // namespace kiln::bench
