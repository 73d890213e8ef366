#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "core/arithmetic.hpp"
#include "core/target.hpp"
#include "ops/families/band.hpp"

namespace kiln::ops {

/// The forms of a product. The space has axes named 'm' (which the weights lack), 'n' (which the source lacks) and
/// 'k' (which is summed); the others are batches.
enum class ContractForm : uint8_t {
  dot,     ///< Lanes lie along k, and are summed at the end. For one thin operand and one that is contiguous in k.
  direct,  ///< Lanes lie along the columns, which are read where they are.
  packed,  ///< The same, from a copy of each cache block. It suits any problem.
};

inline constexpr int64_t step_bytes = 4;

/// One operand, `a`, supplies the rows of the result, and the other, `b`, the columns; either may be the source.
/// A thread takes a block of the result, and for each block of depth runs every tile of it over a block of `b`.
/// Depths count the arithmetic's steps.
struct ContractSchedule {
  Arithmetic arithmetic;
  int a_slot = 0, b_slot = 0;
  int rows = 0, columns = 0, depth = 0;  ///< Axes.
  /// A convolution's rows may come in tiers, along a second axis. If not, this is one past the space's last.
  int tiers = 0;
  BandShape band;  ///< A convolution's depth is repeated for each tap.
  std::vector<int> batches;
  bool joins_batches =
      false;  ///< One thread makes a block of the result for all the batches, of which there is one axis.
  int lane_axis = 0, result_axis = 0;  ///< Where the lanes lie while summing, and when storing.

  int tile_rows = 1, tile_columns = 1;  ///< The accumulators; they and their operands fill the register file.
  int depth_step = 1;                   ///< One turn of the innermost loop.
  int depth_unit = 1;                   ///< The depth is padded with zeros to a multiple of this.
  /// Tiles count a block's rows as if each tier had this many. Those of matrix registers run on from one tier to the
  /// next, through the band's halo, unless it is a multiple of their squares.
  int64_t tier_pitch = 0;
  int64_t row_block = 0, tier_block = 1;
  int64_t column_block = 0, depth_block = 0;  ///< A block of `b` of this size, and the next, stay in L2.
  bool packs = false;                         ///< Each block of `b` is copied into the order that it is read in.
  bool reads_panels = false;                  ///< `b` lies that way already, in padded panels of whole vectors.
  int64_t row_strip = 0;                      ///< If not 0, `a` is taken this many rows at a time,
  bool packs_rows = false;                    ///< and copied;
  bool pairs_rows = false;                    ///< two lines together, for an instruction of squares.
  /// The strip is all the block's rows, and `b` is taken a panel at a time, which stays in L1 while they pass.
  bool by_panels = false;
  /// Each block of depth lies within one of `b`'s groups, whose scales are applied to its sums.
  bool scales_sums = false;
  bool prefetches_columns = false, prefetches_rows = false;  ///< The tiles fetch the next block of `b`, or rows of `a`.
  bool prefetches_in_copy = false;  ///< Copying `b` takes longer than the tiles do, so the copy fetches it instead.

  int64_t lookahead = 0;             ///< Or `b`'s panels, this many bytes ahead of their use,
  bool looks_ahead_into_l2 = false;  ///< and no nearer than that.

  bool prefetches_squares = false;  ///< Each turn on matrix registers brings the next one's `b` from L2,
  bool prefetches_results = false;  ///< and the next tile's lines of the destination from beyond it.

  /// Stores go around the caches, if the destination starts on a line.
  bool streams_results = false;

  std::vector<tile::Cut> cuts;
  int threads = 1;
  int groups_per_thread = 1;  ///< As in `Launch`.

  Feed feed(const Space& space, int slot) const;
  /// Down a whole block.
  int64_t count_tiles() const { return ceil_div((tier_block - 1) * tier_pitch + row_block, tile_rows); }
  bool has_band() const { return !band.axes.empty(); }
};

/// At least 1, even for an axis that the space lacks.
inline int64_t extent(const Space& space, int axis) {
  return axis < space.rank() ? std::max<int64_t>(1, space.extent(axis)) : 1;
}

/// Along the whole depth, with its padding.
inline int64_t steps_of(const ContractSchedule& s, const Space& space) {
  return round_up(ceil_div(extent(space, s.depth), s.arithmetic.depth()), s.depth_unit);
}

/// The chip as values of that many words see it: there is room for fewer of them.
Target in_values_of(int words, Target target);

/// Of weights that share words: how many of one column are best kept together.
int64_t run_of_weights(DataType src, DataType weights, const Target& target);

/// The layout for such weights that Kiln may choose, for products with a source of that type. No M is better served
/// by another.
Layout packed_weights_layout(const Tensor& weights, DataType src, const Target& chip);

/// What one thread would take, in cycles.
double contract_cycles(double batches, double m, double n, double k, const Target& target);

std::string why_not_contract(const Space& space, const Numerics& numerics, ContractForm form, const Target& chip);
/// The order of each sum does not depend on `thread_limit`. Each of `fewer_rows` leaves more registers free.
ContractSchedule schedule_contract(const Space& space, const Numerics& numerics, ContractForm form, const Target& chip,
                                   int thread_limit, int fewer_rows = 0, bool joins_batches = false);

}  // namespace kiln::ops
