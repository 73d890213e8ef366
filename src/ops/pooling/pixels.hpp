// Kernels in which each pixel of a result comes from a few of another image. That has the channels last, and
// lanes lie along those, so each pixel's neighbours are found once for many channels.
#pragma once

#include <functional>
#include <span>

#include "ops/sequence/sequence.hpp"

namespace kiln::ops::pooling {

/// `body` gives a tile for each of the results, at a block of one pixel whose axes are their dimensions. They may have
/// any layouts.
void launch_over_pixels(Sequence sequence, std::string_view name, const std::vector<Placed>& results,
                        double cycles_per_element,
                        const std::function<std::vector<tile::Tile>(const tile::Block&)>& body);

/// Along one axis, the positions of the other image from `begin` up to `end`.
struct Reach {
  tile::Index begin, end;
};

/// Runs `body` with the block at each position of all the spatial axes' reaches, in row-major order.
void for_each_within(const tile::Block& at, std::span<const Reach> reaches,
                     const std::function<void(const tile::Block&)>& body);

inline constexpr int first_spatial_axis = 2;

}  // namespace kiln::ops::pooling
