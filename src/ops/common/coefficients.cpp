#include "ops/common/coefficients.hpp"

#include <algorithm>

#include "core/arithmetic.hpp"
#include "core/check.hpp"
#include "core/tensor_checks.hpp"
#include "runtime/plan_state.hpp"
#include "tile/convert.hpp"
#include "tile/math_internal.hpp"

namespace kiln::ops {
namespace {

void check_divides(std::string_view operation, std::string_view owner, std::string_view kind,
                   const Coefficients& coefficients, std::span<const int64_t> dims) {
  const Dims& groups = coefficients.groups;
  for (size_t which = 0; which < groups.size(); ++which) {
    const size_t axis = dims.size() - groups.size() + which;
    if (dims[axis] == run_time || dims[axis] % groups[which] == 0) continue;
    Dims whole(dims.begin(), dims.end());
    whole[axis] = round_up(dims[axis], groups[which]);
    reject(
        "{0}: {1} is {2}, but {1}_{3} has groups of {4}; {5} does not divide {6}, so those groups need {1} to be {7}",
        operation, owner, to_string(dims), kind, to_string(groups), groups[which], dims[axis], to_string(whole));
  }
}

void check_shape(std::string_view operation, std::string_view name, std::string_view kind,
                 const Coefficients& coefficients, const Tensor& owner) {
  const auto& [tensor, given_groups] = coefficients;
  check_tensor(operation, fmt::format("{}_{}", name, kind), tensor);
  if (std::ssize(given_groups) > owner.rank() ||
      std::ranges::any_of(given_groups, [](int64_t size) { return size < 1; })) {
    reject("{0}: {1}_{2} has groups of {3}; give a positive size for each of {1}'s last few axes, of which it has {4}",
           operation, name, kind, to_string(given_groups), owner.rank());
  }
  if (tensor.layout.is_any()) reject("{}: the layout of {}_{} is any; name one", operation, name, kind);
  check_divides(operation, name, kind, coefficients, owner.dims);

  Dims expected = groups_at_rank(coefficients, owner.rank());
  std::ranges::transform(owner.dims, expected, expected.begin(),
                         [](int64_t dim, int64_t group) { return dim == run_time ? dim : dim / group; });
  const auto fits = [](int64_t own, int64_t full) { return own == full || own == 1; };
  if (tensor.rank() == 0 || std::ranges::equal(tensor.dims, expected, fits)) return;
  reject("{0}: {1}_{2} is {3}, but {1} is {4}{5}; it must be {6}, with 1 for any axis that shares one value", operation,
         name, kind, to_string(tensor.dims), to_string(owner.dims),
         given_groups.empty() ? "" : " in groups of " + to_string(given_groups), to_string(expected));
}

/// A permutation of the 32-bit words in which each bit depends on every other.
tile::Tile scrambled(tile::Tile word) {
  word = (word ^ shift_right_unsigned(word, 16)) * 0x85ebca6b;
  word = (word ^ shift_right_unsigned(word, 13)) * 0xc2b2ae35;
  return word ^ shift_right_unsigned(word, 16);
}

/// Random bits that depend on the seed and on the low 32 bits of each element's row-major index alone.
tile::Tile noise(const Space& space, const tile::Block& at) {
  using namespace tile;
  const Tile seed = View(buffer(slot::rounding_seed), s32, {}).unchanging().load(at);
  // The constant keeps a seed of 0 from giving the first element no noise.
  return scrambled(space.count(slot::rounding_seed, at, Type::s32) ^ scrambled(seed + 0x9e3779b9));
}

}  // namespace

Quantized Quantized::of(int slot, const std::optional<Coefficients>& scales,
                        const std::optional<Coefficients>& zero_points) {
  if (slot == slot::src) return {"src", slot::src_scales, slot::src_zero_points, scales, zero_points};
  if (slot == slot::dst) return {"dst", slot::dst_scales, slot::dst_zero_points, scales, zero_points};
  return {"weights", slot::weights_scales, slot::weights_zero_points, scales, zero_points};
}

Quantized Quantized::of(int slot, const Quantization& quantization) {
  if (slot == slot::src) return of(slot, quantization.src_scales, quantization.src_zero_points);
  if (slot == slot::dst) return of(slot, quantization.dst_scales, quantization.dst_zero_points);
  return of(slot, quantization.weights_scales, quantization.weights_zero_points);
}

void Quantized::check(std::string_view operation, const Tensor& owner) const {
  if (scales) check_shape(operation, name, "scales", *scales, owner);
  if (!zero_points) return;
  check_shape(operation, name, "zero_points", *zero_points, owner);
  if (!is_integer(zero_points->tensor.type)) {
    reject("{}: {}_zero_points are {}; they must be of an integer type", operation, name,
           name_of(zero_points->tensor.type));
  }
  if (tile::register_type(zero_points->tensor.type) != tile::Type::s32) {
    fail(Error::Kind::unimplemented, "{}: {}_zero_points are {}; use s32, or a narrower type", operation, name,
         name_of(zero_points->tensor.type));
  }
}

void Quantized::check_groups(std::string_view operation, std::span<const int64_t> dims) const {
  if (scales) check_divides(operation, name, "scales", *scales, dims);
  if (zero_points) check_divides(operation, name, "zero_points", *zero_points, dims);
}

slot::Set Quantized::add_to(Space& space, std::span<const int> axes, std::span<const Size> extents) const {
  const auto add = [&](int slot, const std::optional<Coefficients>& coefficients) {
    if (!coefficients) return slot::Set{0};
    space.add_tensor(slot, coefficients->tensor, axes, extents,
                     groups_at_rank(*coefficients, static_cast<int>(axes.size())));
    return slot::bit(slot);
  };
  const slot::Set first = add(scales_slot, scales);
  return first | add(zero_points_slot, zero_points);
}

bool is_quantized(const Quantization& q) {
  return q.src_scales || q.weights_scales || q.dst_scales || q.src_zero_points || q.weights_zero_points ||
         q.dst_zero_points || q.quantize_src;
}

Dims groups_at_rank(const Coefficients& coefficients, int rank) {
  Dims groups = coefficients.groups;
  groups.insert(groups.begin(), rank - groups.size(), 1);
  return groups;
}

slot::Set add_rounding(Space& space, Rounding rounding, std::span<const int> dst_axes) {
  if (rounding != Rounding::stochastic) return 0;
  space.add_counter(slot::rounding_seed, dst_axes);
  return slot::bit(slot::rounding_seed);
}

tile::Tile quantize(const Space& space, tile::Tile value, const tile::Block& at) {
  const tile::Type real = ir::is_wide(value.type()) ? tile::Type::f64 : tile::Type::f32;
  const auto load = [&](int slot) { return convert_to(space.view(slot).unchanging().load(at), real); };
  if (space.has(slot::dst_scales)) {
    const tile::Tile scale = load(slot::dst_scales);
    const bool multiplies = real == tile::Type::f32 && tile::target().divides_slowly &&
                            scale.layout().factors().empty() && is_integer(space.type(slot::dst));
    value = multiplies ? divide_by_invariant(to_float(value), scale) : convert_to(value, real) / scale;
  }
  if (space.has(slot::dst_zero_points)) value = convert_to(value, real) + load(slot::dst_zero_points);
  return space.has(slot::rounding_seed) ? round_stochastically(value, space.type(slot::dst), noise(space, at)) : value;
}

}  // namespace kiln::ops
