#include "ops/families/multiplicand.hpp"

#include <numeric>

#include "runtime/plan_state.hpp"

namespace kiln::ops {

using namespace tile;

namespace {

bool holds(DataType narrow, DataType type) {
  if (size_in_bits(type) <= 8) return type != e8m0 || narrow != f16;
  return (type == bf16 || type == f16) && (type == narrow || narrow == f32);
}

}  // namespace

Multiplicand::Multiplicand(const Space& space, int slot)
    : space_(&space),
      slot_(slot),
      scales_slot_(slot == slot::src ? slot::src_scales : slot::weights_scales),
      zero_points_slot_(slot == slot::src ? slot::src_zero_points : slot::weights_zero_points),
      depth_(space.axis_named('k')) {}

int64_t Multiplicand::group() const {
  return std::gcd(space_->group(scales_slot_, depth_), space_->group(zero_points_slot_, depth_));
}

Multiplicand Multiplicand::without_inner_scales() const {
  Multiplicand unscaled = *this;
  unscaled.is_scaled_ = false;
  return unscaled;
}

bool Multiplicand::fits(DataType narrow) const {
  const bool holds_differences = !has_zero_points() || (size_in_bits(type()) <= 4 && is_integer(type()) &&
                                                        size_in_bits(space_->type(zero_points_slot_)) <= 4);
  const bool holds_scaled = !has_inner_scales() || (space_->type(scales_slot_) == e8m0 && narrow != f16);
  return holds(narrow, type()) && holds_differences && holds_scaled;
}

bool Multiplicand::may_narrow_to(DataType narrow, MathMode math) const {
  if (fits(narrow)) return true;
  const MathMode needed = narrow == bf16 ? MathMode::bf16 : narrow == f16 ? MathMode::f16 : MathMode::tf32;
  // tf32 has the range of bf16 and the precision of f16, so leave for either covers it.
  const bool has_leave = math == needed || math == MathMode::any || (narrow == f32 && math != MathMode::strict);
  if (has_leave && (type() == f32 || holds(narrow, type()))) return true;
  return slot_ == slot::weights && size_in_bits(type()) <= 8 && holds(narrow, type()) && narrow != f32 &&
         space_->type(slot::src) == narrow;
}

Tile Multiplicand::zero_points(const Block& at) const {
  return has_zero_points() ? space_->view(zero_points_slot_).unchanging().load(at) : Tile::constant(Type::s32, 0);
}

Tile Multiplicand::scales(const Block& at) const { return to_float(space_->view(scales_slot_).unchanging().load(at)); }

Tile Multiplicand::dequantize(const Tile& elements, const Block& at, Type sums) const {
  if (sums == Type::s32) return elements - zero_points(at);
  const Tile centred = to_float(elements) - to_float(zero_points(at));
  return has_inner_scales() ? centred * scales(at) : centred;
}

Type sum_type(const Space& space, Accumulation accumulation) {
  const auto is_whole = [&](int slot) {
    return is_integer(space.type(slot)) && !Multiplicand(space, slot).has_inner_scales();
  };
  return is_whole(slot::src) && is_whole(slot::weights) && accumulation != Accumulation::f32 ? Type::s32 : Type::f32;
}

}  // namespace kiln::ops
