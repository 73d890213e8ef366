// Whether elements meet in memory comes down to whether bounded multiples of some strides add up to a distance.
#pragma once

#include <array>
#include <cstdint>

#include "kiln/tensor.hpp"

namespace kiln {

/// The problem is hard in general, so the search is bounded. It takes the largest stride first, and tries only the
/// multiples that leave what the smaller strides could make up. Where axes nest, that is a step or two for each.
class Knapsack {
 public:
  /// A distance can pass 2^63.
  using Wide = __int128;
  enum class Verdict : uint8_t { impossible, possible, undecided };

  /// Allows any multiple of `stride` from 0 to `most`.
  void add(Wide stride, Wide most);
  Verdict can_make(Wide total, int most_steps) const;

 private:
  struct Term {
    Wide stride, most;
  };

  Verdict search(int level, Wide total, Wide reach, int& steps_left) const;

  std::array<Term, 2 * max_rank + 1> terms_{};  // Largest stride first.
  int count_ = 0;
};

}  // namespace kiln
