#pragma once

// A shared machine's speed drifts by tens of percent within seconds. So rivals take turns in short rounds, which puts
// the same drift on both, and are compared by medians.

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "peers/peer.hpp"

namespace kiln::bench {

/// Milliseconds since some fixed moment.
double now_ms();

/// The value that `fraction` of the way along the sorted `values` has. They must not be empty.
double quantile(std::vector<double> values, double fraction);

/// Times per call, in milliseconds.
struct Timing {
  double fastest = 0;
  double mean = 0;
  double slowest = 0;
  double median = 0;
  /// The median of each round.
  std::vector<double> rounds;
};

struct TimingPolicy {
  double budget_ms = 3000;
  /// If positive, this many calls are timed, whatever the budget.
  int64_t fixed_calls = 0;
  bool warm_up = true;
  /// How many buffer sets the calls go round.
  size_t sets = 1;
  std::function<double()> clock = now_ms;
  /// If set, it times each batch in place of the clock, which still keeps the budget: a GPU has its own time stamps.
  std::function<double(const std::function<void()>& batch)> timer;
  /// Calls are timed in batches at least this long, so that reading the time, tens of nanoseconds, does not count.
  double least_batch_ms = 0.02;
  int64_t most_batch_calls = INT64_MAX;
  /// If set, it undoes each batch, untimed, and no batch uses a set twice. Calls in place would otherwise feed on their
  /// own results, which soon become infinite or subnormal.
  Calls restore;
};

/// Times each of `rivals`; the first is Kiln. They share the budget.
std::vector<Timing> time_in_turns(std::span<const Calls> rivals, const TimingPolicy& policy);

}  // namespace kiln::bench
