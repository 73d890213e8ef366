#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "runtime/processor.hpp"
#include "support/random.hpp"

namespace kiln {

/// Places in `known_targets()`. Unless the tests are full, another architecture has only two: one with every feature,
/// and one with none.
inline std::vector<int> sampled_known_targets() {
  constexpr auto always = std::to_array<std::string_view>({"amx", "avx2", "sve256", "neon", "any"});
  std::vector<int> places;
  for (int place = 0; place < std::ssize(known_targets()); ++place) {
    const Target& target = known_targets()[place];
    if (full_tests() || target.back_end == host_back_end || std::ranges::count(always, target.name) > 0)
      places.push_back(place);
  }
  return places;
}

}  // namespace kiln
