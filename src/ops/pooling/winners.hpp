// Which tap of each window of a max pooling has won: the first that is largest, or the first NaN. The taps are numbered
// in row-major order.
#pragma once

#include "kiln/pooling.hpp"
#include "ops/sequence/sequence.hpp"

namespace kiln::ops::pooling {

/// It has dst's dimensions, except that samples of few channels are joined into one.
Tensor winners_of(const Pooling& pooling);
Saved saved_by(const Pooling& pooling, bool is_read);

/// Writes them, and the maxima too if there is a `dst`, from `write_like_winners`.
void find_winners(Sequence sequence, const Pooling& pooling, const Placed& winners, const std::optional<Placed>& dst);

/// The ranked list of a forward pass that keeps them. `plan` has its tensors.
std::vector<Candidate> rank_with_winners(Pooling pooling, Plan::State plan, const PlanOptions& options);

// An image with the winners' samples and channels, which are last if it is read.
Placed read_like_winners(Sequence& sequence, const Placed& image);
void write_like_winners(Sequence& sequence, const Placed& image, const std::function<void(const Placed&)>& write);

}  // namespace kiln::ops::pooling
