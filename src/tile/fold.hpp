// Reductions: of a tile along an axis, and of a long stretch of the iteration space, which streams through a loop.
#pragma once

#include <functional>
#include <span>

#include "tile/sweep.hpp"

namespace kiln::tile {

enum class Reducer : uint8_t {
  sum,
  product,
  maximum,
  minimum,
  top,  ///< The maximum, for less work; but if there is a NaN, any of the values.
};

Tile identity(Reducer reducer, Type type);
/// Of a float type. A maximum that starts here can be subtracted from -infinity without making NaN.
Tile lowest_finite(Type type);
Tile combine(Reducer reducer, const Tile& a, const Tile& b);

/// Combines all that the tile holds along `axis`, in registers and in lanes.
Tile reduce(Reducer reducer, const Tile& tile, int axis);
/// Combines the lanes of each register. The results for its registers along `new_lane_axis` become lanes.
Tile reduce_lanes_into(Reducer reducer, const Tile& tile, int new_lane_axis);

struct Folding {
  Reducer reducer = Reducer::sum;
  Type type = Type::f32;
  /// Along the last sweep: how many registers each call of the body covers, and how many accumulators take turns.
  int grain = 1;
  int chains = 1;
  /// All the sweeps update the same accumulators, which saves registers. The caller keeps float sums short.
  bool is_flat = false;
  const Tile* first = nullptr;  ///< If it is flat, what it starts from instead of the identity.
};

/// Streams the blocks of the sweeps through `update(accumulator, block)`, from the identity, and combines the
/// accumulators. Lanes and runs along a swept axis stay apart. Long float sums are made of short ones, so they do not
/// stall.
Tile accumulate(const Folding& folding, const Block& block, std::span<const Sweep> sweeps,
                const std::function<Tile(const Tile&, const Block&)>& update);

/// The same, combining `element(block)`.
Tile fold(const Folding& folding, const Block& block, std::span<const Sweep> sweeps,
          const std::function<Tile(const Block&)>& element);

}  // namespace kiln::tile
