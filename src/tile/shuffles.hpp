// Moves between lanes and registers, as networks of two-source shuffles. The patterns keep to the target's lane
// groups, where hardware has one cheap instruction for each.
#pragma once

#include <array>
#include <functional>
#include <span>
#include <vector>

#include "ir/program.hpp"
#include "kiln/tile/tile.hpp"

namespace kiln::tile {

/// Lane j of `rows[i]` becomes lane i of result j, for j below `columns`. Other lanes are unspecified.
std::vector<ir::Id> transpose(std::span<const ir::Id> rows, int columns);

using Combine = std::function<ir::Id(ir::Id, ir::Id)>;
/// Combines the lanes of `rows[i]` into lane i of the result.
ir::Id combine_rows(std::span<const ir::Id> rows, const Combine& combine);
/// In each row, combines each `count` lanes that are `spacing` apart, into all of them.
void combine_lanes(std::span<ir::Id> rows, int count, int spacing, const Combine& combine);

/// Takes `run` lanes from `a` and from `b` in turn: from their first halves, and then from their second.
std::array<ir::Id, 2> zip_lanes(ir::Id a, ir::Id b, int run);
/// The reverse.
std::array<ir::Id, 2> unzip_lanes(ir::Id low, ir::Id high, int run);
/// The four words, each of which is the same in every lane, over and over.
ir::Id repeat_words(const std::array<ir::Id, 4>& words);

/// Combines lanes 2i and 2i + 1, of `a` followed by `b`, into lane i.
ir::Id combine_neighbours(ir::Id a, ir::Id b, const Combine& combine);

/// Numbering the lanes of all the inputs, and of all the results, in a row: result lane n is input lane `source[n]`.
std::vector<ir::Id> rearrange(std::span<const ir::Id> inputs, std::span<const int> source);

/// `base`, but for one lane of `other`.
ir::Id replace_lane(ir::Id base, ir::Id other, int lane);
/// That lane of `value`, in every lane.
ir::Id repeat_lane(ir::Id value, int lane);
/// A vector whose first lane is that lane of `value`.
ir::Id lane_to_front(ir::Id value, int lane);

/// Adds the node once for each register of the layout that its arguments broadcast to.
Tile for_each_register(ir::Node node, std::initializer_list<Tile> arguments);

// These take and give single registers, as tiles with no layout.
/// 0, 1, 2...
Tile lane_numbers();
/// On a CPU, the lanes of `table` that `which` names, modulo the lanes.
Tile lookup(const Tile& table, const Tile& which);

}  // namespace kiln::tile
