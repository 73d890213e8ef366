#include "ops/families/gpu_feed.hpp"

#include "core/check.hpp"
#include "runtime/plan_state.hpp"
#include "tile/dot.hpp"

namespace kiln::ops {
namespace {

using namespace tile;

const DotInstruction* find_tensor_cores(const Space& space, Type sums, MathMode math, const Target& target) {
  const Multiplicand a(space, slot::src);
  const Multiplicand b(space, slot::weights);
  if (sums == Type::s32) {
    // Of the integers, bf16 holds just those whose differences from their zero points fit in a byte.
    if (!a.may_narrow_to(bf16, MathMode::strict) || !b.may_narrow_to(bf16, MathMode::strict)) return nullptr;
    return find_dot(target, a.type() == u8 ? u8 : s8, b.type() == u8 ? u8 : s8);
  }
  const DotInstruction* const native = find_dot(target, a.type(), b.type());
  if (native != nullptr && native->accumulator == f32 && a.type() != f32 && a.is_plain() && b.is_plain()) return native;
  const bool has_f16 = a.type() == f16 || b.type() == f16;
  for (const DataType type : {has_f16 ? f16 : bf16, has_f16 ? bf16 : f16, f32}) {
    if (a.may_narrow_to(type, math) && b.may_narrow_to(type, math)) return find_dot(target, type, type);
  }
  return nullptr;
}

/// Tensor cores ignore the low 13 bits, so this rounds to nearest even.
Tile round_for_tf32(const Tile& value) {
  const Tile bits = bitcast(value);
  return bitcast(select(is_nan(value), 0x7fc00000, bits + 0xfff + (shift_right_unsigned(bits, 13) & 1)));
}

/// The mask of the positions before the end of the axis.
Tile inside_along(Block block, int axis) {
  for (int other = 0; other < block.axes(); ++other) {
    if (other != axis) block = block.with(other, Range::whole(0, block.unit(other)));
  }
  return block.inside();
}

}  // namespace

GpuArithmetic choose_gpu_arithmetic(const Space& space, const Numerics& numerics, const Target& target) {
  const Type sums = sum_type(space, numerics.accumulation);
  return {sums, find_tensor_cores(space, sums, numerics.math, target),
          numerics.accumulation != Accumulation::strict && numerics.accumulation != Accumulation::f32};
}

std::string why_not_tensor_cores(const Space& space, const Target& target) {
  const bool is_plain = Multiplicand(space, slot::src).is_plain() && Multiplicand(space, slot::weights).is_plain();
  return fmt::format("{} has no tensor-core instruction for {} by {}{} in this maths mode", target.name,
                     name_of(space.type(slot::src)), name_of(space.type(slot::weights)),
                     is_plain ? "" : " with these scales and zero points");
}

GpuFeed::GpuFeed(const Space& space, int slot, const GpuArithmetic& arithmetic)
    : operand_(space, slot),
      arithmetic_(arithmetic),
      type_(arithmetic.sums == Type::s32 ? s32 : f32),
      depth_(space.axis_named('k')) {
  if (arithmetic.tensor_cores != nullptr)
    type_ = slot == slot::src ? arithmetic.tensor_cores->a : arithmetic.tensor_cores->b;
}

Tile GpuFeed::load(const Block& at) const {
  const View view = operand_.view();
  const bool on_tensor_cores = arithmetic_.tensor_cores != nullptr;
  Tile factors = on_tensor_cores && is_stored_as_factors() && type_ != f32 ? raw(view).load(at)
                                                                           : operand_.load(at, arithmetic_.sums);
  // Bits that are not loaded are zero, but a view that is broadcast along the depth has no end there.
  if (!operand_.is_plain() || view.type() == e8m0 || !view.varies_along(depth_))
    factors = select(inside_along(at, depth_), factors, 0);
  return on_tensor_cores && type_ == f32 ? round_for_tf32(factors) : factors;
}

}  // namespace kiln::ops
