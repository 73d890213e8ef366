#pragma once

// Finds a problem's best tuning. It changes one thing at a time, and keeps a change that wins twice running.

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "kiln/plan.hpp"

namespace kiln::bench {

struct Tournament {
  /// The implementations that apply on the best target.
  std::vector<std::string> implementations;
  /// Limits below this are tried. It is 0 on a GPU.
  int threads = 0;
  /// Gives nothing if that plan could not take the default one's buffers.
  std::function<std::optional<Plan>(const Tuning&)> make_plan;
  /// The first one's time over the second's, when they take turns.
  std::function<double(const Plan&, const Plan&)> time_ratio;
};

struct Champion {
  Plan plan;
  int schedules = 1;   ///< How many distinct ones were timed.
  double speedup = 1;  ///< Over the default, in a contest of its own.
};

Champion tune(const Tournament& tournament);

}  // namespace kiln::bench
