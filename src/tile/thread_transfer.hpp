#pragma once

#include <span>
#include <vector>

#include "tile/view.hpp"

namespace kiln::tile {

/// One load or store of a block on a GPU, where each lane computes its own addresses. So no layout needs a shuffle:
/// what matters is only that a lane moves as many neighbours as it can, up to 16 bytes, in one aligned access.
/// Elements that fill only part of a byte are stored atomically, since another lane may own the rest.
class ThreadTransfer {
 public:
  /// `length` is how far along each axis to go: `Range::count` or `Range::reach`.
  ThreadTransfer(const View& view, const Block& block, Index Range::* length);

  const TileLayout& layout() const { return layout_; }

  /// Each element as the IR's `load` would give it as `type`; zero beyond the lengths.
  std::vector<ir::Id> load(Type type) const;
  /// As the IR's `store`.
  void store(std::span<const ir::Id> values) const;

  /// As the IR's `atomic`.
  std::vector<ir::Id> update(ir::Atomic operation, std::span<const ir::Id> values) const;

  void prefetch() const;

 private:
  /// The registers that move together: `width` of them, `stride` apart.
  struct Grouping {
    int width = 1, stride = 1;
  };

  Grouping choose_grouping() const;
  bool fits(Grouping grouping, int axis) const;
  ir::Id mask_of(int reg) const;
  ir::Id writers() const;
  ir::Id access(ir::Node node, int reg, ir::Id mask) const;
  /// What an access of that many elements is told that it moves.
  DataType storage(int width) const;
  ir::Id atomic(ir::Atomic operation, const Index& address, ir::Id mask, ir::Id value) const;
  void store_field(int reg, ir::Id mask, ir::Id value) const;

  const View& view_;
  const Block& block_;
  Index Range::* length_;
  int bits_;
  TileLayout layout_;
  // By register.
  std::vector<Index> elements_;  // From the view's address.
  std::vector<Index> addresses_;
  std::vector<Index> phases_;  // The elements before it in its byte.
  std::vector<ir::Id> masks_;
};

/// A tile for each position along the axis that one lane holds, in order.
std::vector<Tile> unstack(const Tile& tile, int axis);

/// The word whose fields, lowest first, are the low bits of these elements, or f32 ones rounded to bf16.
ir::Id pack_word(std::span<const ir::Id> elements);
/// One, two or four words as an s32, a pair or a quad.
ir::Id join_words(std::span<const ir::Id> words);
ir::Id word_at(ir::Id words, int which);

}  // namespace kiln::tile
