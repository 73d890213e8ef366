#pragma once

#include <cstdint>
#include <vector>

#include "oracle/bounds.hpp"
#include "problem.hpp"

namespace kiln::bench {

/// The keys from `begin` up to `end`, which is never less.
struct KeyRange {
  int64_t begin, end;
};

/// The keys that a query sees in a sequence of `length`, whatever a mask tensor says.
KeyRange keys_seen(const Attention& attention, int64_t query, int64_t length);

std::vector<Bounds> attention_results(const Inputs& inputs);

}  // namespace kiln::bench
