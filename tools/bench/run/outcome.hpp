#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "kiln/tensor.hpp"
#include "run/timing.hpp"

namespace kiln::bench {

enum class Status : uint8_t {
  passed,
  executed,
  initialized,
  listed,
  skipped,
  mistrusted,
  unimplemented,
  invalid_arguments,
  failed,
};

/// "PASSED", and so on.
std::string_view name_of(Status status);
inline bool is_failure(Status status) { return status >= Status::unimplemented; }

/// Where a run's time goes, in milliseconds.
struct Phases {
  double list = 0;  ///< Checking the description and listing its implementations.
  double compile = 0;
  double fill = 0;
  double execute = 0;
  double oracle = 0;
  double compare = 0;

  double create() const { return list + compile; }
};

struct PeerOutcome {
  std::string impl;  ///< Empty if the peer declined, and then `reason` says why.
  std::string reason;
  bool is_optimised = false;
  double create_ms = 0;
  std::optional<Timing> timing;
};

/// What became of one case.
struct Outcome {
  int64_t number = 0;
  /// The command line for this case alone; `pinned_repro` also names the implementation that was chosen.
  std::string repro;
  std::string pinned_repro;

  Status status = Status::passed;
  std::string reason;
  int64_t errors = 0;
  int64_t compared = 0;
  /// Lines that go before the result: wrong elements, listings, and what -v asks for.
  std::vector<std::string> notes;

  /// The operands, by name, as the case gives them.
  std::vector<std::pair<std::string, Tensor>> tensors;

  std::string impl;
  int threads = 0;
  double operations = 0;
  double input_bytes = 0;
  double output_bytes = 0;
  /// The cache lines that hold any of the operands, in the layouts that the plan takes.
  double cache_lines = 0;
  /// The memory that the timed calls went round, copies for a cold cache included.
  double working_set_bytes = 0;

  double elapsed_ms = 0;
  Phases phases;
  std::optional<Timing> timing;
  std::optional<PeerOutcome> peer;

  /// The peer's median time over Kiln's, if both were timed.
  std::optional<double> speedup() const {
    if (!timing || !peer || !peer->timing) return std::nullopt;
    return peer->timing->median / timing->median;
  }
};

}  // namespace kiln::bench
