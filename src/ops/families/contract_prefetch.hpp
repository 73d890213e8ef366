#pragma once

// The tiles of a CPU's product share out the asking for what it needs next, so that lines arrive at an even rate.

#include "ops/families/contract_schedule.hpp"
#include "ops/families/packing.hpp"

namespace kiln::ops {

void prefetch(const tile::Index& address, int64_t bytes, ir::Hint hint = ir::Hint::distant);

struct Prefetcher {
  const ContractSchedule& s;
  const Feed& a;
  const Feed& b;
  const tile::Sweep& tiers;  ///< Of the thread's block.
  const tile::Sweep& rows;
  const tile::Sweep& columns;
  const tile::Sweep& steps;  ///< Of this stage.
  int64_t joined_batches;

  /// For a turn of a tile's loop, which covers `length` steps from the tile's place in the depth.
  void turn(const tile::Block& tile, const tile::Index& number, int length, bool is_edge) const;

  /// For a block of `b` that is being copied.
  void copying(const tile::Block& at) const;

 private:
  tile::Index next_panel(const tile::Block& tile) const;
  void next_columns(const tile::Block& tile, const tile::Index& number, int length) const;
  void same_columns(const tile::Block& tile, int length) const;
  void next_rows(const tile::Block& tile) const;
};

}  // namespace kiln::ops
