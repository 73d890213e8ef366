// A convolution's source, as a CPU's main loops read it. A thread copies the band of the image that its block of
// results needs, once, with the padding filled in and the channels as steps. Each tap is then a shift within that copy.
#pragma once

#include <vector>

#include "ops/common/images.hpp"
#include "ops/families/packing.hpp"

namespace kiln::ops {

/// An axis of the result, along which the source is read through a window.
struct BandAxis {
  Slide slide;
  int axis = tile::no_axis;
  int tap_axis = tile::no_axis;  ///< The batch has none, and no ends to pad.
  /// Only if it is transposed. Then position q of `axis`, at phase r, is output q * stride + r.
  int phase_axis = tile::no_axis;

  /// Tap t reads plane t % `planes`, whose slots hold every `step`th position of the source. If it is transposed there
  /// is one plane, or one for each of a phase's taps.
  int64_t planes = 1, step = 1;
  int64_t stride = 0, plane_stride = 0;  ///< In steps.

  bool is_transposed() const { return phase_axis != tile::no_axis; }
  /// How far apart one phase's taps are, and the most that it has.
  int64_t tap_period() const;
  int64_t most_taps() const;
  /// In slots: from one output to the next, and how many a plane needs beyond those of its last output's first tap.
  int64_t spacing() const { return is_transposed() ? 1 : slide.stride / step; }
  int64_t halo() const;
  int64_t slots(int64_t outputs) const { return (outputs - 1) * spacing() + 1 + halo(); }
};

/// A matmul's has no axes.
struct BandShape {
  std::vector<BandAxis> axes;  ///< Slowest first.
  int64_t steps = 0;           ///< Its size.
  int taps_per_turn = 1;       ///< Matrix registers take so many along the last axis as one stretch of the depth.
  bool copies_by_lanes = false;

  int64_t all_taps() const;
  int64_t most_taps() const;  ///< Of one result.
};

/// The band of one piece of the result, and one batch. It refers to what it is made from.
class Band {
 public:
  Band(const BandShape& shape, const tile::Region& piece, const tile::Block& batch)
      : shape_(shape), piece_(piece), batch_(batch) {}

  /// Runs `body` on the piece without the positions that this phase lacks, unless that leaves none.
  void with_outputs(const std::function<void(const tile::Region&)>& body) const;

  /// Copies it to `address`. The view lies along the axes of the result, the taps and the steps.
  tile::View copy(const Packing& packing, const Feed& feed, const tile::Index& address, int interleave) const;

  /// They number the taps of the phase, which `at_taps` turns into the weights' own.
  std::vector<tile::Sweep> taps() const;
  /// Some of the taps, and the rows of a block for which they are not in the padding.
  struct Stretch {
    std::vector<tile::Sweep> taps;
    int first_row, rows;
  };
  /// All that need be multiplied.
  std::vector<Stretch> taps_inside(const tile::Block& block) const;
  tile::Block at_taps(tile::Block block) const;
  tile::Index tap_count() const;
  /// The block at the first taps of one of the `tap_count() / taps_per_turn` turns.
  tile::Block at_turn(tile::Block block, tile::Index turn) const;

 private:
  struct Copier;

  tile::Index phase(const BandAxis& a) const { return batch_[a.phase_axis].origin; }
  tile::Index first_tap(const BandAxis& a) const;
  /// For a transposed axis: the position of the source that output q reads with that tap of the phase, less q.
  tile::Index shift(const BandAxis& a, const tile::Index& number) const;
  tile::Index count_taps(const BandAxis& a) const;

  const BandShape& shape_;
  const tile::Region& piece_;
  const tile::Block& batch_;
};

}  // namespace kiln::ops
