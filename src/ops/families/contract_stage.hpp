#pragma once

// The inside of a CPU's product: one block of the result, for one batch and one block of depth.

#include "kiln/tile/control.hpp"
#include "ops/families/contract.hpp"
#include "ops/families/contract_prefetch.hpp"
#include "tile/dot.hpp"
#include "tile/matrices.hpp"

namespace kiln::ops {

/// Where things lie in a thread's workspace, in bytes. A block of `b` comes first.
struct Workspace {
  explicit Workspace(const ContractSchedule& s);

  int64_t strip_stride;  ///< In words. Rows that are a line more than the depth apart do not share cache sets.
  int64_t strip = 0, row_sums = 0, column_sums = 0, tile = 0, totals = 0;
};

class Stage {
 public:
  Stage(const Space& space, const ContractSchedule& schedule, const Finish& finish, const tile::Region& piece,
        const tile::Block& batch, const Band& band, const tile::Index& stage, const tile::Index& stages);

  void run();

 private:
  struct Side {
    Feed feed;
    std::optional<tile::View> copy;       ///< Where the tiles read it, if not in the tensor.
    std::optional<tile::View> line_sums;  ///< Over this stage, if the other side has a zero point to correct for.

    tile::Tile read(const tile::Block& at) const { return copy ? copy->load(at) : feed.read(at); }
    tile::View view() const { return copy ? *copy : feed.view(); }
  };

  const Arithmetic& arithmetic() const { return s_.arithmetic; }
  bool sums_lanes() const { return s_.lane_axis == s_.depth; }
  /// The steps of `b` that are read together.
  int grain() const { return std::max(arithmetic().side(), b_.copy ? 1 : b_.feed.steps_per_word()); }
  Packing packing() const { return {space_, arithmetic(), batch_, depth_}; }
  Prefetcher prefetcher() const {
    return {s_,    a_.feed,  b_.feed,      tiers_,
            rows_, columns_, depth_.steps, s_.joins_batches ? space_.volume(s_.batches) : 1};
  }
  /// The block, for loading the scales and zero points that the whole stage shares.
  tile::Block for_coefficients(const tile::Block& at) const {
    return at.with(s_.depth, {.origin = depth_.elements.begin});
  }

  // Getting the operands ready. Unless `is_first`, the columns have been, and only their views are made.
  tile::View packed_columns(const tile::Sweep& columns) const;
  void prepare_columns(const tile::Sweep& columns, const tile::Predicate& is_first = true);
  void prepare_rows(const tile::Sweep& rows);
  void sum_lines(const Side& side, const tile::Block& at, tile::Sweep across, int lane_axis,
                 const tile::View& sums) const;

  // The two main loops, each in a file of its own.
  void run_on_vectors(const tile::Sweep& rows);
  DotInstruction instruction() const;
  tile::DotAxes axes() const { return {s_.rows, s_.columns, s_.depth}; }
  tile::Tile multiply(const tile::Block& tile) const;
  tile::Tile accumulate_taps(tile::Folding folding, const tile::Block& tile, const tile::Sweep& depth,
                             const std::function<tile::Tile(const tile::Tile&, const tile::Block&)>& update) const;
  tile::Block unmasked(const tile::Block& tile) const;
  void run_on_matrices(const tile::Sweep& rows);
  tile::Index overlap(const tile::Index& row) const;
  tile::Block at_row(const tile::Block& block, const tile::Sweep& rows, const tile::Index& number) const;
  tile::Squares squares(const Side& side, const std::array<tile::Block, 2>& corners, tile::Condition has_second) const;
  void multiply_turn(const tile::MatrixProduct& product, const tile::Block& corner, const tile::Index& turn) const;
  void finish_rows(const tile::Sweep& rows, const tile::Sweep& columns, const tile::Index& first_tile,
                   const tile::Index& number) const;

  // What becomes of the sums.
  bool needs_correction(const Side& side) const { return arithmetic().needs_correction(side.feed.operand()); }
  bool has_waiting_scales(int slot) const;
  bool are_sums_final() const;
  tile::Tile corrected(tile::Tile sums, const tile::Block& part) const;
  void conclude(const tile::Block& at, const tile::Tile& sums) const;
  void store(const tile::Block& at, const tile::Tile& total) const;

  const Space& space_;
  const ContractSchedule& s_;
  const Finish& finish_;
  const tile::Block& batch_;
  const Band& band_;
  const tile::Sweep& tiers_;
  const tile::Sweep& rows_;
  const tile::Sweep& columns_;
  Workspace memory_;
  Depth depth_;
  tile::Index stage_, stages_;
  Side a_, b_;
};

/// The sweeps of the taps, and then `last`.
inline std::vector<tile::Sweep> followed_by(std::vector<tile::Sweep> taps, const tile::Sweep& last) {
  taps.push_back(last);
  return taps;
}

/// Lanes along the depth will be summed, so they must be zero beyond its end.
inline tile::Tile zeroed(const tile::Tile& steps, const tile::Block& at, int depth) {
  return at.unit(depth) == 1 ? steps : select(at.inside(), steps, 0);
}

}  // namespace kiln::ops
