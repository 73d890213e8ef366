#pragma once

// Another library to compare Kiln with. Each is a module of its own, kiln-peer-NAME.so, which is loaded only when
// --vs asks for it. A module may use the types here and libkiln, but none of kiln-bench's compiled code.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "problem.hpp"

namespace kiln::bench {

/// A pointer for each of a problem's operands.
using BufferSet = std::vector<std::byte*>;

/// Makes `count` calls whose arguments are already built. They go round the buffer sets, starting at `first_set`.
using Calls = std::function<void(size_t first_set, int64_t count)>;

/// What a peer throws when it has no implementation of a problem.
class PeerDeclined : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// An operand with a definite layout is in that layout. One with `any` is in the peer's own, which may be opaque.
class PeerPlan {
 public:
  virtual ~PeerPlan() = default;

  virtual std::string name() const = 0;
  /// False for the peer's plain loops.
  virtual bool is_optimised() const = 0;

  // These three are for operands with `any`, given by their place among the problem's.
  virtual int64_t bytes(size_t operand) const = 0;
  virtual void pack(size_t operand, std::byte* row_major, std::byte* packed) const = 0;
  virtual void unpack(size_t operand, std::byte* packed, std::byte* row_major) const = 0;

  /// The result must not outlive the plan.
  virtual Calls bind(std::span<const BufferSet> sets) const = 0;
};

class Peer {
 public:
  virtual ~Peer() = default;

  /// Such as "oneDNN 3.13.4".
  virtual std::string version() const = 0;
  /// Uses no cache of earlier plans. `problem` must outlive the plan.
  virtual std::unique_ptr<PeerPlan> make_plan(const Problem& problem, int threads) const = 0;
};

/// Throws UsageError if the module is missing. It stays loaded until the process ends.
const Peer& load_peer(const std::string& name);

/// The one function that a module exports.
extern "C" [[gnu::visibility("default")]] const Peer* kiln_bench_peer();

}  // namespace kiln::bench
