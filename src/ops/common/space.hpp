// A problem as loops: the axes to iterate over, and how each tensor moves along each. Once it is simplified, ranks,
// tags and broadcasts are gone, and problems that differ only in those get the same kernel.
#pragma once

#include <algorithm>
#include <functional>
#include <map>
#include <span>
#include <vector>

#include "kiln/tensor.hpp"
#include "ops/common/size.hpp"
#include "tile/sweep.hpp"
#include "tile/view.hpp"

namespace kiln::ops {

struct Axis {
  Size extent = 1;
  Size padded = 1;       ///< The extent with the destination's block padding.
  bool reduced = false;  ///< Results are folded along it.
  /// If not 0, `simplify` keeps the axis whole, though it may fold slower ones into it.
  char name = 0;
  std::optional<int64_t> assumed;  ///< Replaces the nominal extent.
  bool is_bounded = false;         ///< The extent is no more than that.
  /// If it was fused from several axes: the length of all but the slowest, after which their offsets repeat in shape.
  int64_t period = 1;
};

class Space {
 public:
  using Digit = tile::DigitOf<Size>;
  /// Where a tensor's first element is: at first, the start of the buffer in its own slot.
  struct Home {
    int slot;
    int64_t offset;  ///< In bytes.
    /// More bytes, not known until run time. Only a space with a run-time extent has any.
    std::vector<Size> shifts;
  };
  using Homes = std::map<int, Home>;  ///< By slot.
  struct Operand {
    int slot;
    DataType type;
    std::vector<Digit> digits;
    Home home;
    /// Along an axis that has one, the digits only guide schedules, and `simplify` leaves the axis as it is.
    std::vector<tile::Course> courses;
    /// With any, the digits are the tensor's own, and the space cannot be simplified.
    std::vector<tile::Tie> ties;
    bool is_counter = false;  ///< Its buffer has no such elements: its offsets only number the destination's.
    double counted = 0;       ///< A bound on those numbers.
  };

  int add_axis(const Size& extent, bool reduced = false, char name = 0);

  /// Adds the tensor in parameter `slot`. Its dimension i lies along `axes[i]`, or is broadcast along it if it is 1.
  /// Run-time dimensions are their axes' extents, unless `extents` gives others, which may turn out to be 1.
  /// The tensor in `slot::dst` sets the padding. With `groups`, each element serves that many positions of each axis.
  void add_tensor(int slot, const Tensor& tensor, std::span<const int> axes, std::span<const Size> extents = {},
                  std::span<const int64_t> groups = {});
  /// The space follows each element's row-major index along these axes as it would a tensor's offsets.
  void add_counter(int slot, std::span<const int> axes);
  void add(Operand operand) { operands_.push_back(std::move(operand)); }

  /// Turns blocks into axes of their own where they divide evenly, drops axes of 1, and merges contiguous ones.
  void simplify();

  /// Makes the fastest `block` positions of an axis a new, last axis. `block` divides its extent and any block of it.
  void split(int axis, int64_t block);
  void mark_reduced(int axis) { axes_[axis].reduced = true; }
  /// For tensors of one type whose bits are only moved: where each is made of runs that fill 32-bit words, takes
  /// the words as its elements.
  void join_into_words();
  /// The same space, but schedules take a run-time axis to be this long.
  Space assuming(int axis, int64_t length) const;
  /// The same, for the calls in which it is no longer.
  Space bounded(int axis, int64_t most) const;
  /// For the calls in which an axis that `may_be_one` is. Every stride that depends on it is then known better.
  Space with_one_position(int axis) const;
  /// Whether the tensor can be addressed from any position of the axis: it has one stride there, of whole bytes.
  bool can_start_anywhere(int slot, int axis) const;
  /// Keeps `extent` positions of an axis, from `first`. Each tensor can start anywhere along it.
  void narrow(int axis, const Size& first, const Size& extent);

  /// Leaves the destination's padding to another kernel.
  void drop_padding();
  /// Keeps `count` positions of a known axis, from `first`, whatever the layouts; and its padding, if they end it.
  void keep(int axis, int64_t first, int64_t count);
  /// Each position of the axis gets the tensor's element that was `count` positions further on.
  void skip(int slot, int axis, int64_t count);
  /// The same, for any rule.
  void redirect(int slot, int axis, const std::function<tile::Index(const tile::Index&)>& position);
  /// The tensor, which lacks the tie's other axis, follows the tie: by its digits, if they can.
  void tie(int slot, const tile::Tie& tie);
  /// Replaces the digits of the tensor along the axis.
  void set_stride(int slot, int axis, const Size& stride);
  /// Merges two axes that are contiguous in the destination, even if they are not in other tensors, which then follow
  /// courses. Returns whether it could.
  bool fuse(int outer, int inner);

  int rank() const { return static_cast<int>(axes_.size()); }
  const Axis& operator[](int axis) const { return axes_[axis]; }
  /// Whether no extent waits for run time. If one does, each call decides how many threads it is worth.
  bool is_known() const;
  bool has_padding() const;
  int axis_named(char name) const;
  /// For schedules, without padding and with it: nominal where they are not known.
  int64_t extent(int axis) const { return axes_[axis].assumed.value_or(axes_[axis].extent.nominal()); }
  int64_t length(int axis) const { return axes_[axis].assumed.value_or(axes_[axis].padded.nominal()); }
  int64_t volume(std::span<const int> axes) const;
  double elements() const;  ///< The volume of them all.

  void move_tensor(int slot, Home home);
  /// Those of them that it has.
  void move_tensors(const Homes& homes);
  Home home(int slot) const { return operand(slot).home; }

  std::span<const Operand> operands() const { return operands_; }
  const Operand& operand(int slot) const;
  bool has(int slot) const;
  DataType type(int slot) const { return operand(slot).type; }
  std::vector<Digit> digits(int slot, int axis) const;
  /// Null if the tensor follows its digits there.
  const tile::Course* course(int slot, int axis) const;
  bool has_course(int axis) const;
  bool has_courses() const;
  bool has_ties() const;
  /// How many positions in a row along the axis share an element of the tensor; 0 if all do, or it is absent.
  int64_t group(int slot, int axis) const;
  /// The nominal stride of the axis's fastest digit; 0 where the tensor is broadcast.
  int64_t stride(int slot, int axis) const;
  /// Whether neighbours along the axis are known to be neighbours in memory.
  bool is_contiguous(int slot, int axis) const;
  /// Whether it is contiguous along the axis, in runs that each start a multiple of `bytes` from its first element.
  bool rows_start_on(int64_t bytes, int slot, int axis) const;
  /// The reduced axes, the others, or all: by falling stride of the tensor, after those that it lacks.
  std::vector<int> axes_by_stride(int slot, std::optional<bool> reduced = std::nullopt) const;

  // Inside a kernel.
  tile::View view(int slot) const;
  /// The numbers that a counter gives a block's elements, as s64, or their low bits as s32.
  tile::Tile count(int slot, const tile::Block& at, tile::Type type) const;
  /// That of its first element.
  tile::Index first_count(int slot, const tile::Block& at) const;
  /// Every axis whole, with these steps.
  tile::Region region(std::span<const int> steps) const;

 private:
  Operand& edit(int slot) { return *std::ranges::find(operands_, slot, &Operand::slot); }
  /// Its course, or else one that follows its digits.
  tile::Course way_along(int slot, int axis) const;
  /// Whether the tensor has one stride along both axes, were they to be merged.
  bool runs_on(const Operand& operand, int outer, int inner) const;
  void join_digits(int axis);
  int64_t even_block(int axis) const;
  bool merge(int outer, int inner);
  void remove(int axis);

  std::vector<Axis> axes_;
  std::vector<Operand> operands_;
};

/// A counter's number in every lane, as s64, or its low bits as s32.
tile::Tile counted(const tile::Index& number, tile::Type type);

/// 0, 1, ... `count` - 1.
std::vector<int> first_axes(int count);

}  // namespace kiln::ops
