// On a CPU, narrow elements move fastest as the words or bytes that they fill, and are taken apart in registers.
#pragma once

#include <optional>

#include "tile/view.hpp"

namespace kiln::tile {

/// What the loads of the block's elements would give, if its registers along some axis fill words.
std::optional<Tile> load_as_words(const View& view, const Block& block);
/// Stores encoded elements, or f32 as bf16, if they fill words in that way, or bytes along the lanes. Returns whether
/// it did.
bool store_as_words(const View& view, const Block& block, const Tile& encoded);

}  // namespace kiln::tile
