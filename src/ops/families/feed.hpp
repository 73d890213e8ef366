#pragma once

// How an operand's elements, as they are stored, become the steps that a CPU's main loop multiplies.

#include "ops/families/arithmetic.hpp"

namespace kiln::ops {

/// In the blocks that it takes, the depth counts steps. It refers to the space.
class Feed {
 public:
  enum class Access : uint8_t {
    elements,  ///< Through the tensor's view, so in any layout. With several to a step, not along the depth's lanes.
    words,     ///< Each stored word is a step.
    fields,    ///< Each stored word holds several steps, and neighbouring words are of neighbouring lines.
  };

  /// `lanes_cross_lines` unless they lie along the depth, or each element is broadcast.
  Feed(const Space& space, const Multiplicand& operand, const Arithmetic& arithmetic, bool lanes_cross_lines);

  const Multiplicand& operand() const { return operand_; }
  Access access() const { return access_; }
  /// Whether memory holds the steps as they are multiplied.
  bool is_native() const;
  /// Whether a step can be had from each load, without a copy.
  bool is_readable() const { return access_ != Access::elements || depth_ == 1; }
  int steps_per_word() const { return access_ == Access::fields ? per_word_ / depth_ : 1; }
  /// Step j of a word holds its elements j, j + `steps_per_word`..., so the other operand must be put in that order.
  bool interleaves() const { return access_ == Access::fields && arithmetic_.widens_in_place(operand_); }
  /// Whether each line has two stored words together, and then the next line's: as an instruction of squares takes
  /// them.
  bool is_paired() const;
  /// Pairs of words serve squares alone, and nothing else serves those.
  bool suits_side() const { return is_paired() == (arithmetic_.side() == 2); }
  /// How many elements of a line lie together, if the lines are neighbours.
  int run() const { return access_ == Access::elements ? 1 : is_paired() ? 2 * per_word_ : per_word_; }
  /// The width of the panels that it is stored in; 0 unless they are whole vectors.
  int64_t panel(const Target& target) const;
  /// Whether the memory of this many elements of each line is there, and zero beyond the depth, in whole units.
  bool is_padded_to(int64_t unit) const;
  /// Whether its steps are all the same distance apart, with nothing between them but the other lines of a panel.
  bool has_even_steps() const;
  /// What a line takes for each step.
  double step_bytes() const { return depth_ * size_in_bits(operand_.type()) / 8.0; }

  // Inside a kernel.
  /// Over steps. For a feed that is native, or whose access is not by elements.
  tile::View view() const;
  /// Of the block's first step. The access is not by elements, or those are whole bytes.
  tile::Index address(const tile::Block& at) const;

  /// The block's steps, dequantised unless the arithmetic corrects its sums. Elements beyond `count` of them are zero.
  tile::Tile read(const tile::Block& at, std::optional<int> count = std::nullopt) const;
  /// The same for any access, from a block whose depth counts elements, and whose lanes are not along it. `interleave`
  /// is the other operand's `steps_per_word` if that interleaves.
  tile::Tile steps_of(const tile::Block& elements, int interleave = 1) const;
  /// Elements, as the numbers that steps are made of. Here the depth counts elements.
  tile::Tile numbers(const tile::Block& elements) const;

  // For loops that keep fields in registers. `fetch` is for a block of one step, and serves `steps_per_fetch` from it.
  int steps_per_fetch() const { return adds_exponents() ? steps_per_word() / 2 : steps_per_word(); }
  tile::Tile fetch(const tile::Block& at, int step) const;
  /// That step of its word, with no zero point or scale. Unless a step is one number, the feed interleaves.
  tile::Tile extract(const tile::Tile& fetched, int step) const;

 private:
  bool lies_in_words() const;
  bool adds_exponents() const;
  tile::Tile element(const tile::Tile& fetched, int which) const;
  tile::Tile join(const tile::Tile& numbers, const tile::Block& elements) const;
  tile::Block in_elements(const tile::Block& at) const;

  const Space* space_;
  Multiplicand operand_;
  Arithmetic arithmetic_;
  int lines_, depth_axis_;
  int depth_;     // Elements to a step,
  int per_word_;  // and to a stored word.
  Access access_ = Access::elements;
};

/// Which element goes to a place, so that those of each word's worth are in the order j, j + `steps`...
inline int interleaved_from(int place, int steps, int depth) {
  const int within = place % (steps * depth);
  return place - within + within / depth + within % depth * steps;
}

}  // namespace kiln::ops
