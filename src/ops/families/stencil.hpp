// The stencil family: each result combines the terms in a window of the source, which may be weighted.
#pragma once

#include <functional>
#include <map>

#include "ops/common/images.hpp"
#include "ops/families/finish.hpp"
#include "tile/fold.hpp"

namespace kiln::ops {

/// Tap t of output o lies at o * stride + t * dilation - before, and source element i at i * spacing. A tap that meets
/// no element adds nothing.
struct Window : Slide {
  int64_t spacing = 1;           ///< Above 1, the stride is 1.
  int tap_axis = tile::no_axis;  ///< Where the weights have its taps.

  /// Where the first tap of that output lies.
  tile::Index start(const tile::Index& position) const { return position * stride - before; }
};

struct Stencil {
  /// The space has no padding, and the source lies along the same axes as the destination.
  Stencil(Space tensors, int channel_axis);

  /// Does nothing if each output only reads its own position.
  void add_window(int axis, const Window& window);
  bool has_window(int axis) const { return windows.contains(axis); }
  /// One of a single tap, if the axis has none.
  Window window(int axis) const;
  /// Of one result, on average.
  double taps() const;
  /// Inside a CPU's kernel: the terms at those positions of the source.
  tile::Tile terms(const tile::Block& at) const;

  Space space;
  int channels;  ///< The one axis of the results that weights vary along.
  /// Axes of one position, for a schedule that has no use for its lanes, or for another of its roles.
  int spare_lanes, spare;
  std::map<int, Window> windows;

  tile::Reducer reducer = tile::Reducer::sum;
  tile::Type type = tile::Type::f32;
  double nothing = 0;  ///< The result of no taps, which changes no other.
  /// From the source's elements, and where they lie.
  std::function<tile::Tile(const tile::Tile&, const tile::Block&)> term;
  bool term_is_element = false;  ///< It only changes the type.
  /// If there is one, a CPU loads the elements with it, rather than through their view, where lanes are channels.
  std::function<tile::Tile(const tile::Block&)> load_channels;
  /// If there are any, they multiply the terms, and there are at most `most_weights` for each channel.
  std::function<tile::Tile(const tile::Block&)> weights;
  /// An integer instruction whose operands hold every term and every weight; or null.
  const DotInstruction* dot = nullptr;
  /// If there is one, they do so only in the calls where this holds.
  std::function<tile::Condition()> dot_suffices;
  Finish finish;
};

inline constexpr int64_t most_weights = 1 << 16;

/// For `finish`: how many taps of each of the block's results meet an element, along an axis with a spacing of 1.
tile::Tile count_taps(const Window& window, const tile::Block& at, int axis);

void add_stencil(Plan::State& plan, std::string_view name, const Stencil& stencil, const Target& target,
                 int thread_limit);

}  // namespace kiln::ops
