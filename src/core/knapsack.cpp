#include "core/knapsack.hpp"

#include <algorithm>

namespace kiln {

void Knapsack::add(Wide stride, Wide most) {
  if (stride == 0 || most == 0) return;
  Term* const end = terms_.data() + count_;
  Term* const place = std::find_if(terms_.data(), end, [&](const Term& term) { return term.stride <= stride; });
  if (place != end && place->stride == stride) {
    place->most += most;
    return;
  }
  std::move_backward(place, end, end + 1);
  *place = {stride, most};
  ++count_;
}

Knapsack::Verdict Knapsack::can_make(Wide total, int most_steps) const {
  Wide reach = 0;
  for (int level = 0; level < count_; ++level) reach += terms_[level].stride * terms_[level].most;
  return total < 0 || total > reach ? Verdict::impossible : search(0, total, reach, most_steps);
}

// `total` is within `reach`, the most that the terms from `level` on can make.
Knapsack::Verdict Knapsack::search(int level, Wide total, Wide reach, int& steps_left) const {
  if (total == 0) return Verdict::possible;
  const auto [stride, most] = terms_[level];
  const Wide rest = reach - stride * most;
  const Wide last = std::min(most, total / stride);
  for (Wide times = total > rest ? (total - rest + stride - 1) / stride : 0; times <= last; ++times) {
    if (--steps_left < 0) return Verdict::undecided;
    const Verdict verdict = search(level + 1, total - times * stride, rest, steps_left);
    if (verdict != Verdict::impossible) return verdict;
  }
  return Verdict::impossible;
}

}  // namespace kiln
