#pragma once

// Copies of a cache block of an operand, as steps, in the order that a CPU's main loop reads them.

#include "ops/families/feed.hpp"

namespace kiln::ops {

/// One stage's part of the depth.
struct Depth {
  tile::Sweep elements;  ///< Its padding reaches the end of the steps.
  tile::Sweep steps;     ///< They are a whole number of the main loop's units, so the last may be zeros.
  int run;               ///< The most steps that a vector along the depth can take: a stage may be shorter than one.
};

struct Packing {
  const Space& space;
  const Arithmetic& arithmetic;
  const tile::Block& batch;
  const Depth& depth;
  /// If there is one, it tells where the operand has a block of the lines that are copied.
  std::function<tile::Block(const tile::Block&)> place;

  /// Line after line, `stride` words apart. `interleave` is the other operand's `steps_per_word` if that interleaves.
  tile::View lines(const Feed& feed, tile::Sweep across, const tile::Index& address, int64_t stride,
                   int interleave = 1) const;
  /// Pairs of lines, as an instruction of squares takes them. Each of the feed's stored words is a step.
  tile::View line_pairs(const Feed& feed, tile::Sweep across, const tile::Index& address, int64_t stride) const;
  /// As `lines`, with the lanes across the lines. That is faster where those are neighbours, or very short.
  void lines_by_lanes(const Feed& feed, const tile::Sweep& across, const tile::Index& address, int64_t stride,
                      int interleave) const;
  /// Lines whose elements are all `number`.
  void even_lines(const Feed& feed, const tile::Tile& number, const tile::Sweep& across, const tile::Index& address,
                  int64_t stride, int interleave) const;
  /// Into panels as wide as the sweep's step, with the last vector filled with zeros.
  void panels(const Feed& feed, const tile::Sweep& across, const tile::View& packed,
              const std::function<void(const tile::Block&)>& meanwhile) const;
};

}  // namespace kiln::ops
