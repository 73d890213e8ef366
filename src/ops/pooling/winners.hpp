// Which tap of each window of a max pooling has won: the first that is largest, or the first NaN. The taps are numbered
// in row-major order.
#pragma once

#include "kiln/pooling.hpp"
#include "ops/sequence/sequence.hpp"

namespace kiln::ops::pooling {

/// It has dst's dimensions.
Tensor winners_of(const Pooling& pooling);
Saved saved_by(const Pooling& pooling, bool is_read);

/// Writes them, and the maxima too if there is a `dst`, which has the channels last.
void find_winners(Sequence sequence, const Pooling& pooling, const Placed& winners, const std::optional<Placed>& dst);

/// The ranked list of a forward pass that keeps them. `plan` has its tensors.
std::vector<Candidate> rank_with_winners(Pooling pooling, Plan::State plan, const PlanOptions& options);

}  // namespace kiln::ops::pooling
