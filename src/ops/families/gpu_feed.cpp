#include "ops/families/gpu_feed.hpp"

#include "core/check.hpp"
#include "runtime/plan_state.hpp"
#include "tile/convert.hpp"
#include "tile/dot.hpp"

namespace kiln::ops {
namespace {

using namespace tile;

const DotInstruction* find_tensor_cores(const Space& space, Type sums, MathMode math, const Target& target) {
  const Multiplicand a(space, slot::src);
  const Multiplicand b(space, slot::weights);
  if (size_in_bits(storage_type(sums)) > 32) return nullptr;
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

/// For bytes whose scales change seldom enough to be applied to sums.
const DotInstruction* find_for_scaled_sums(const Space& space, const Target& target) {
  const Multiplicand a(space, slot::src);
  const Multiplicand b(space, slot::weights);
  const auto allows = [](const Multiplicand& operand) {
    return size_in_bits(operand.type()) == 8 && !operand.has_zero_points() && operand.group() % scaled_depth == 0;
  };
  return allows(a) && allows(b) && !(a.is_plain() && b.is_plain()) ? find_dot(target, a.type(), b.type()) : nullptr;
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
  if (const DotInstruction* const bytes = find_for_scaled_sums(space, target))
    return {.tensor_cores = bytes, .scales_sums = true};
  const Type sums = sum_type(space, numerics.accumulation);
  return {.sums = sums,
          .tensor_cores = find_tensor_cores(space, sums, numerics.math, target),
          .is_relaxed = numerics.accumulation != Accumulation::strict && numerics.accumulation != Accumulation::f32};
}

std::string why_not_tensor_cores(const Space& space, const Target& target) {
  const bool is_plain = Multiplicand(space, slot::src).is_plain() && Multiplicand(space, slot::weights).is_plain();
  return fmt::format("{} has no tensor-core instruction for {} by {}{} in this maths mode", target.name,
                     name_of(space.type(slot::src)), name_of(space.type(slot::weights)),
                     is_plain ? "" : " with these scales and zero points");
}

std::array<Tile, 2> inner_scales(const Space& space, const Block& at) {
  const int depth = space.axis_named('k');
  const auto scales_of = [&](const Multiplicand& operand) {
    return operand.has_inner_scales() ? operand.scales(at.with(depth, {.origin = at[depth].origin}))
                                      : Tile::constant(Type::f32, 1);
  };
  return {scales_of({space, slot::src}), scales_of({space, slot::weights})};
}

Tile add_stretch(const Space& space, const GpuArithmetic& arithmetic, const Tile& total, const Block& at,
                 const std::function<Tile(const Tile&)>& add_products) {
  if (!arithmetic.scales_sums) return add_products(total);
  const Tile zeros =
      Tile::constant(arithmetic.tensor_cores->accumulator == s32 ? Type::s32 : Type::f32, 0).broadcast(total.layout());
  const auto [left, right] = inner_scales(space, at);
  return fma(to_float(add_products(zeros)), left * right, total);
}

GpuFeed::GpuFeed(const Space& space, int slot, const GpuArithmetic& arithmetic)
    : operand_(space, slot),
      arithmetic_(arithmetic),
      type_(storage_type(arithmetic.sums)),
      depth_(space.axis_named('k')) {
  if (arithmetic.tensor_cores != nullptr)
    type_ = slot == slot::src ? arithmetic.tensor_cores->a : arithmetic.tensor_cores->b;
}

Tile GpuFeed::load(const View& view, const Block& at) const {
  const bool on_tensor_cores = arithmetic_.tensor_cores != nullptr;
  const bool is_raw = on_tensor_cores && is_stored_as_factors() && type_ != f32;
  Tile factors = is_raw ? raw(view).load(at) : operand_.dequantize(view.load(at), at, arithmetic_.sums);
  // Bits that are not loaded are zero, but a view that is broadcast along the depth has no end there.
  const bool ends_in_zeros = (is_raw || (operand_.is_plain() && view.type() != e8m0)) && view.varies_along(depth_);
  if (!ends_in_zeros) factors = select(inside_along(at, depth_) & view.mask(), factors, 0);
  return on_tensor_cores && type_ == f32 ? round_for_tf32(factors) : factors;
}

GpuAccess plain_access(const Space& space, Finish finish) {
  return {[&space](const Block&) { return space[space.axis_named('k')].extent.index(); },
          [](const GpuFeed& feed, const Block& at) { return feed.load(at); }, std::move(finish),
          [&space](const Block&) { return space.view(slot::dst); }};
}

}  // namespace kiln::ops
