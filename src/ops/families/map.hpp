// The map family: each element of the destination is a function of the elements at the same position.
#pragma once

#include <functional>

#include "ops/families/map_schedule.hpp"

namespace kiln::ops {

/// Stores `element(src's tile, where it lies)` all over `dst`, a few registers at a time.
void map_program(const Space& space, const MapSchedule& schedule, const tile::View& src, const tile::View& dst,
                 const std::function<tile::Tile(const tile::Tile&, const tile::Block&)>& element);

}  // namespace kiln::ops
