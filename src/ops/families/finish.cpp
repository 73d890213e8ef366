#include "ops/families/finish.hpp"

#include "ops/common/coefficients.hpp"
#include "ops/common/post_ops.hpp"
#include "ops/families/multiplicand.hpp"
#include "runtime/plan_state.hpp"
#include "tile/convert.hpp"

namespace kiln::ops {
namespace {

using namespace tile;

/// Integer sums plus the bias and dst's zero point, though f32 cannot hold them all.
Tile add_exactly(const Space& space, const Tile& sums, const Block& at) {
  std::vector<Tile> terms;
  bool is_long = sums.type() != Type::s32 || register_type(space.type(slot::dst)) != Type::s32;
  for (const int slot : {slot::bias, slot::dst_zero_points}) {
    if (space.has(slot)) is_long = terms.emplace_back(space.view(slot).load(at)).type() != Type::s32 || is_long;
  }
  if (is_long) {
    Tile total = as_term(sums, sums.type() == Type::u64 ? Type::u64 : Type::s64);
    for (const Tile& term : terms) total = total + as_term(term, total.type());
    return total;
  }
  WideInteger total{sums, to_float(sums)};
  for (const Tile& term : terms) total = {total.low + term, total.estimate + to_float(term)};
  return total.saturated();
}

}  // namespace

Finish finish_of(const Space& space, const PostOps& post_ops) {
  return [&space, &post_ops](const Tile& sums, const Block& at) {
    // Scales and the bias have the precision of the sums, and at least that of f32.
    const Type floats = sums.type() == Type::f64 ? Type::f64 : Type::f32;
    Tile value = sums;
    for (const int slot : {slot::src, slot::weights}) {
      const Multiplicand operand(space, slot);
      if (operand.has_outer_scales()) value = convert_to(value, floats) * operand.scales(at, floats);
    }
    const bool is_exact = value.type() != floats && post_ops.empty() && !space.has(slot::dst_scales) &&
                          is_integer(space.type(slot::dst)) &&
                          (!space.has(slot::bias) || is_integer(space.type(slot::bias)));
    if (is_exact && (space.has(slot::bias) || space.has(slot::dst_zero_points))) return add_exactly(space, value, at);
    if (space.has(slot::bias)) value = convert_to(value, floats) + convert_to(space.view(slot::bias).load(at), floats);
    return quantize(space, apply_post_ops(post_ops, space, value, at), at);
  };
}

}  // namespace kiln::ops
