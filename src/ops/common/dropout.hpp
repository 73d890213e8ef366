#pragma once

#include <string_view>

#include "kiln/post_ops.hpp"
#include "ops/common/space.hpp"

namespace kiln::ops {

void check_dropout(std::string_view operation, const Dropout& dropout, const Tensor& dst);

/// The mask of the elements that stay. `counter` is the slot of the seed and the offset.
tile::Tile kept_by(const Dropout& dropout, const Space& space, int counter, const tile::Block& at);

}  // namespace kiln::ops
