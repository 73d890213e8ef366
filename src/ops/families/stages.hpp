#pragma once

#include <functional>
#include <span>
#include <vector>

#include "tile/fold.hpp"
#include "tile/view.hpp"

namespace kiln::ops {

/// Where a reduction that is done in stages, for the caches' sake, keeps its results between them.
struct RunningTotal {
  tile::Reducer reducer;
  tile::View memory;
};

/// Combines one stage's `totals` for a block with those of the stages before. After the last it passes them to
/// `finish`; until then it stores them. With one stage, no memory is touched.
void add_stage(const tile::Index& stage, const tile::Index& stages, std::span<const RunningTotal> running,
               const tile::Block& block, std::vector<tile::Tile> totals,
               const std::function<void(const std::vector<tile::Tile>&)>& finish);

}  // namespace kiln::ops
