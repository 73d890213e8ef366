#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "core/tensor_size.hpp"
#include "tile/block.hpp"

namespace kiln::tile {

/// Part of an axis's position, and what each unit of it adds to the address. An axis's digits are listed fastest
/// first; its last has no bound, and its `extent` is 0. A plain stride is one digit, a blocked axis several.
template <class Stride>
struct DigitOf {
  int axis;
  int64_t extent;
  Stride stride;  ///< In elements.
};
using Digit = DigitOf<Index>;

/// A tensor's digits over its own dimensions, fastest first.
template <class Stride>
std::vector<DigitOf<Stride>> digits_of(const Layout& layout, std::span<const Stride> extents) {
  std::vector<DigitOf<Stride>> digits;
  for (int dim = 0; dim < std::ssize(layout.strides()); ++dim) digits.push_back({dim, 0, layout.strides()[dim]});
  if (!digits.empty()) return digits;

  Stride stride = 1;
  for (auto block = layout.blocks().rbegin(); block != layout.blocks().rend(); ++block) {
    if (block->size > 1) digits.push_back({block->axis, block->size, stride});
    stride = stride * block->size;
  }
  for (int position = static_cast<int>(extents.size()) - 1; position >= 0; --position) {
    const int dim = layout.order().empty() ? position : layout.order()[position];
    digits.push_back({dim, 0, stride});
    stride = stride * ceil_div(extents[dim], block_product(layout, dim));
  }
  return digits;
}

/// How many elements from the first each position of an axis lies, where digits cannot say.
struct Course {
  int axis;
  std::function<Index(const Index& position)> elements_to;
  int64_t period = 0;  ///< If not 0, positions this far apart are one element.
};

/// A tensor's position along `axis` is `scale` times the block's, plus `factor` times the block's origin along `other`,
/// where it is one position long. It is for when the tensor's own blocks keep digits from saying so.
struct Tie {
  int axis;
  int64_t scale = 1;
  int other = no_axis;
  int64_t factor = 0;
};

/// A tensor in memory, over the axes of an iteration space. It is constant along an axis that has no digit.
///
/// Any block of any view can be loaded and stored. On a CPU the offsets decide how: whole vectors where the lanes are
/// contiguous, words where another of the block's axes fills them, a transposition where another is contiguous,
/// shuffled loads where the lanes lie in a few runs, and otherwise lane by lane. Elements that share bytes may be
/// stored by different threads.
class View {
 public:
  View(Index address, DataType type, std::vector<Digit> digits);

  DataType type() const { return type_; }
  const Index& address() const { return address_; }
  /// Where elements share bytes, how many lie between the address and the first.
  const Index& skipped() const { return skipped_; }
  /// False for `bits`.
  bool converts() const { return converts_; }
  bool is_streaming() const { return hint_ == ir::Hint::distant; }
  bool varies_along(int axis) const { return fastest_digit(axis) != nullptr; }
  /// Null if the axis has none.
  const Digit* fastest_digit(int axis) const;

  /// The same memory as another type of the same size.
  View as(DataType type) const;
  /// Loads and stores carry the elements' bits in s32 or s64 tiles, with no conversion.
  View bits() const;
  /// Stores of whole vectors go around the caches. Each must be aligned to its size. A GPU's loads read ahead.
  View streaming() const;
  /// Promises that no store of the kernel changes the view, so that a load of one element can leave a loop.
  View unchanging() const;
  /// Only the positions in the mask, which broadcasts to a block's layout, are stored or loaded; the others load as 0.
  View only_where(const Tile& mask) const;
  /// True everywhere, unless there is one.
  Tile mask() const { return mask_ ? *mask_ : Tile::constant(Type::mask, 1); }
  /// Axis i becomes `axes[i]`. One that becomes `no_axis` stays at position 0.
  View with_axes(std::span<const int> axes) const;
  /// The course takes the place of its axis's digits, of which there must be one.
  View following(Course course) const;
  /// Only what takes a block follows it.
  View tied(const Tie& tie) const;
  View shifted(const Index& bytes) const;
  /// The view that starts at that position along `axis`.
  View from(int axis, const Index& position) const { return advanced(elements_to(axis, position)); }
  /// The `bits` of the view whose elements are `count` neighbours along `axis`, if it is made of such runs.
  std::optional<View> joined(int axis, int count) const;
  /// The view in which `origin` is the position along `axis` of this one's first element. With blocks on that axis,
  /// it must be a multiple of their product.
  View placed_at(int axis, const Index& origin) const { return advanced(0 - elements_to(axis, origin)); }

  /// A tile of the type's `register_type`. Positions outside the block's counts are unspecified; on a GPU,
  /// those along an axis that the view varies on are 0.
  Tile load(const Block& block) const;
  /// Converts as `encode` says.
  void store(const Block& block, const Tile& value, Where where = Where::current()) const;
  /// Asks for the cache lines that the block's rows start in, or that it covers along contiguous lanes.
  void prefetch(const Block& block, ir::Hint hint = ir::Hint::normal) const;

  /// Of the block's first element.
  Index address_of(const Block& block) const;
  /// In bytes, rounded down.
  Index offset(int axis, const Index& position) const;
  Index elements_to(int axis, const Index& position) const;

 private:
  class Transfer;

  View advanced(const Index& elements) const;
  const Course* course_along(int axis) const;
  /// The view without its ties, and where the block lies in that.
  std::pair<View, Block> untied(Block block) const;

  Index address_;
  Index skipped_;
  DataType type_;
  std::vector<Digit> digits_;
  std::vector<Course> courses_;
  std::vector<Tie> ties_;
  std::optional<Tile> mask_;
  bool converts_ = true;
  ir::Hint hint_ = ir::Hint::normal;
};

}  // namespace kiln::tile
