#pragma once

#include <functional>

#include "kiln/post_ops.hpp"
#include "ops/common/space.hpp"

namespace kiln::ops {

/// What becomes of a product's sums before they are stored. It is given a few registers at a time, and where they lie.
using Finish = std::function<tile::Tile(const tile::Tile&, const tile::Block&)>;

/// Applies the scales that the sums lack, the bias, the post-ops, and dst's scale and zero point. It refers to both.
Finish finish_of(const Space& space, const PostOps& post_ops);

}  // namespace kiln::ops
