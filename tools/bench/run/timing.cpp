#include "run/timing.hpp"

#include <algorithm>
#include <bit>
#include <chrono>
#include <cmath>
#include <optional>

namespace kiln::bench {
namespace {

// A longer call refills the caches in a small part of its time, and needs no warm-up in each round.
constexpr double longest_warmed_ms = 50;
constexpr int least_rounds = 5;
// A rival this many times slower than Kiln is known well enough once it has used up the budget.
constexpr double hopeless_ratio = 4;

struct Rival {
  const Calls* calls;
  int64_t batch = 1;
  double latest_ms = 0;  ///< Per call.
  double spent_ms = 0;
  double timed_ms = 0;
  int64_t timed_calls = 0;
  Timing timing{.fastest = HUGE_VAL};
};

class Contest {
 public:
  explicit Contest(const TimingPolicy& policy) : policy_(policy) {}

  /// Warms the rival up, and finds its batch size.
  void prepare(Rival& rival) {
    if (!policy_.warm_up) return;
    if (sample(rival, 1) > longest_warmed_ms) return;
    // One interruption must not pass for a long call, so a size has to be long enough twice.
    const auto is_long_enough = [&] {
      return sample(rival, rival.batch) * static_cast<double>(rival.batch) >= policy_.least_batch_ms;
    };
    const int64_t most =
        policy_.restore ? static_cast<int64_t>(std::bit_floor(policy_.sets)) : policy_.most_batch_calls;
    for (int streak = 0; streak < 2 && rival.batch < most;) {
      streak = is_long_enough() ? streak + 1 : 0;
      if (streak == 0) rival.batch *= 2;
    }
  }

  /// Times batches for `slice_ms`, but no more than `most_calls` calls.
  void take_turn(Rival& rival, double slice_ms, int64_t most_calls, bool rewarm) {
    if (rewarm && rival.latest_ms < longest_warmed_ms) sample(rival, rival.batch);
    std::vector<double> samples;
    const double end_ms = rival.spent_ms + slice_ms;
    do {
      const int64_t count = std::min(rival.batch, most_calls);
      samples.push_back(sample(rival, count));
      record(rival, count);
      most_calls -= count;
    } while (most_calls > 0 && rival.spent_ms < end_ms);
    rival.timing.rounds.push_back(quantile(samples, 0.5));
  }

  /// Counts the latest sample.
  static void record(Rival& rival, int64_t count) {
    rival.timed_ms += rival.latest_ms * static_cast<double>(count);
    rival.timed_calls += count;
    rival.timing.fastest = std::min(rival.timing.fastest, rival.latest_ms);
    rival.timing.slowest = std::max(rival.timing.slowest, rival.latest_ms);
  }

 private:
  double sample(Rival& rival, int64_t count) {
    const double start = policy_.clock();
    const auto batch = [&] { (*rival.calls)(next_set_, count); };
    std::optional<double> stamped;
    if (policy_.timer) {
      stamped = policy_.timer(batch);
    } else {
      batch();
    }
    const double elapsed = policy_.clock() - start;
    if (policy_.restore) policy_.restore(next_set_, count);
    // Rivals share buffers, so they share the rotation: neither gets a set that the other has just warmed.
    next_set_ = (next_set_ + count) % policy_.sets;
    rival.spent_ms += elapsed;
    return rival.latest_ms = stamped.value_or(elapsed) / static_cast<double>(count);
  }

  const TimingPolicy& policy_;
  size_t next_set_ = 0;
};

}  // namespace

double now_ms() {
  static const auto start = std::chrono::steady_clock::now();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
}

double quantile(std::vector<double> values, double fraction) {
  std::ranges::sort(values);
  const double place = fraction * static_cast<double>(values.size() - 1);
  const auto below = static_cast<size_t>(place);
  return std::lerp(values[below], values[std::min(below + 1, values.size() - 1)], place - std::floor(place));
}

std::vector<Timing> time_in_turns(std::span<const Calls> rivals, const TimingPolicy& policy) {
  Contest contest(policy);
  std::vector<Rival> field;
  for (const Calls& calls : rivals) contest.prepare(field.emplace_back(Rival{&calls}));
  const bool rewarm = policy.warm_up && field.size() > 1;

  if (policy.fixed_calls > 0) {
    const int64_t calls_per_round = (policy.fixed_calls - 1) / (4 * least_rounds) + 1;
    for (int64_t left = policy.fixed_calls; left > 0; left -= calls_per_round) {
      for (Rival& rival : field) contest.take_turn(rival, HUGE_VAL, std::min(left, calls_per_round), rewarm);
    }
  } else {
    const double slice_ms = std::min(policy.budget_ms / 50, 10.0);
    const double end_ms = policy.clock() + policy.budget_ms;
    for (int round = 0; round < least_rounds || policy.clock() < end_ms; ++round) {
      for (Rival& rival : field) {
        const bool is_hopeless = rival.latest_ms > std::max(hopeless_ratio * field[0].latest_ms, longest_warmed_ms);
        if (!is_hopeless || rival.spent_ms < policy.budget_ms) contest.take_turn(rival, slice_ms, INT64_MAX, rewarm);
      }
    }
  }

  std::vector<Timing> timings;
  for (Rival& rival : field) {
    if (rival.timed_calls == 0) {  // Its warm-up alone used up the budget.
      Contest::record(rival, 1);
      rival.timing.rounds.push_back(rival.latest_ms);
    }
    rival.timing.mean = rival.timed_ms / static_cast<double>(rival.timed_calls);
    rival.timing.median = quantile(rival.timing.rounds, 0.5);
    timings.push_back(rival.timing);
  }
  return timings;
}

}  // namespace kiln::bench
