#pragma once

// What a product multiplies. A main loop sums the products of (element - zero point) times the inner scale, which is
// one that varies along the depth. Outer scales do not, so the primitive applies them to the sums.

#include "kiln/quantization.hpp"
#include "ops/common/space.hpp"

namespace kiln::ops {

/// The source or the weights of a space whose summed axis is named 'k'. It refers to the space.
class Multiplicand {
 public:
  Multiplicand(const Space& space, int slot);

  int slot() const { return slot_; }
  DataType type() const { return space_->type(slot_); }
  bool has_zero_points() const { return space_->has(zero_points_slot_); }
  bool has_inner_scales() const { return is_scaled_ && space_->group(scales_slot_, depth_) != 0; }
  bool has_outer_scales() const { return space_->has(scales_slot_) && space_->group(scales_slot_, depth_) == 0; }
  /// For a main loop that applies the inner scales to the sums of each group.
  Multiplicand without_inner_scales() const;
  /// Whether the elements are multiplied as they are.
  bool is_plain() const { return !has_zero_points() && !has_inner_scales(); }
  /// How much of the depth shares one zero point and one scale; 0 if all of it does.
  int64_t group() const;
  /// Whether bf16, f16, or tf32, which f32 stands for here, holds every number exactly.
  bool fits(DataType narrow) const;
  /// Whether it does, or the maths mode or the source's type allows the loss.
  bool may_narrow_to(DataType narrow, MathMode math) const;

  // Inside a kernel.
  tile::View view() const { return space_->view(slot_); }
  /// 0 if there are none.
  tile::Tile zero_points(const tile::Block& at, tile::Type type = tile::Type::s32) const;
  /// Inner or outer.
  tile::Tile scales(const tile::Block& at, tile::Type type = tile::Type::f32) const;
  /// Asks for the block's inner scales and zero points.
  void prefetch_coefficients(const tile::Block& at) const;
  /// The numbers to multiply, from the elements that `view` gave for that block. Positions outside the block's counts
  /// are unspecified, even on a GPU.
  tile::Tile dequantize(const tile::Tile& elements, const tile::Block& at, tile::Type sums) const;
  tile::Tile load(const tile::Block& at, tile::Type sums) const { return dequantize(view().load(at), at, sums); }

 private:
  const Space* space_;
  int slot_, scales_slot_, zero_points_slot_;
  int depth_;
  bool is_scaled_ = true;
};

/// The number in the type of the sums. An integer keeps its low bits, since integer sums wrap.
tile::Tile as_term(const tile::Tile& number, tile::Type sums);

/// The type of a main loop's sums. For integers that have no inner scales it is an integer, so they are exact. It has
/// 64 bits if an operand needs them.
tile::Type sum_type(const Space& space, Accumulation accumulation);

}  // namespace kiln::ops
