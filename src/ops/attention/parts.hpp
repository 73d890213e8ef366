// Where queries are few, each one's keys are cut into parts, and a second kernel combines what they give.
#pragma once

#include "ops/attention/problem.hpp"

namespace kiln::ops::attention {

/// The parts' results, in the plan's shared scratch memory. The views lie over batch, head and query, with the parts
/// along `axis::key`. Every part must be written, even one that sees no key.
class Parts {
 public:
  /// Reserves the memory.
  Parts(Plan::State& plan, const Problem& problem, int64_t count);

  /// The score that a part's weights are relative to: `lowest_finite` or more.
  tile::View tops() const { return view(0, false); }
  /// The sum of its weights, exp(score - top).
  tile::View totals() const { return view(rows_ * count_, false); }
  /// The sums of its weights times the values, along `axis::width` too.
  tile::View sums() const;

  /// Adds the kernel that writes the destination from them.
  void add_combining(Plan::State& plan, const Target& target) const;

 private:
  tile::View view(int64_t first, bool has_width) const;
  void combine(const tile::Block& row, const tile::Sweep& columns) const;

  const Problem& problem_;
  int64_t count_, rows_, offset_;
};

}  // namespace kiln::ops::attention
