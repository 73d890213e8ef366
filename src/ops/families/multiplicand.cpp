#include "ops/families/multiplicand.hpp"

#include <algorithm>
#include <numeric>

#include "kiln/tile/cast.hpp"
#include "runtime/plan_state.hpp"
#include "tile/convert.hpp"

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

Tile Multiplicand::zero_points(const Block& at, Type type) const {
  return has_zero_points() ? as_term(space_->view(zero_points_slot_).unchanging().load(at), type)
                           : Tile::constant(type, 0);
}

Tile Multiplicand::scales(const Block& at, Type type) const {
  return convert_to(space_->view(scales_slot_).unchanging().load(at), type);
}

void Multiplicand::prefetch_coefficients(const Block& at) const {
  for (const int slot : {scales_slot_, zero_points_slot_}) {
    if (space_->group(slot, depth_) != 0) space_->view(slot).prefetch(at);
  }
}

Tile Multiplicand::dequantize(const Tile& elements, const Block& at, Type sums) const {
  Tile centred = as_term(elements, sums);
  if (has_zero_points()) centred = centred - zero_points(at, sums);
  return has_inner_scales() ? centred * scales(at, sums) : centred;
}

Tile as_term(const Tile& number, Type sums) {
  if (number.type() == sums) return number;
  const DataType type = storage_type(sums);
  return is_integer(type) ? cast(number, type) : convert_to(number, sums);
}

Type sum_type(const Space& space, Accumulation accumulation) {
  const std::array operands{Multiplicand(space, slot::src), Multiplicand(space, slot::weights)};
  const auto either = [&](const auto& holds) { return std::ranges::any_of(operands, holds); };
  if (accumulation == Accumulation::f32) return Type::f32;
  if (either([](const Multiplicand& x) { return x.type() == f64; })) return Type::f64;
  if (either([](const Multiplicand& x) { return !is_integer(x.type()) || x.has_inner_scales(); })) return Type::f32;
  if (accumulation == Accumulation::s32 ||
      !either([](const Multiplicand& x) { return register_type(x.type()) != Type::s32; }))
    return Type::s32;
  return either([](const Multiplicand& x) { return is_signed(x.type()) || x.has_zero_points(); }) ? Type::s64
                                                                                                  : Type::u64;
}

}  // namespace kiln::ops
