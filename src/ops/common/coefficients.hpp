#pragma once

// Scales and zero points, as every primitive takes them.

#include "kiln/quantization.hpp"
#include "ops/common/space.hpp"
#include "runtime/plan_state.hpp"

namespace kiln::ops {

/// The scales and the zero points of the tensor in one slot.
struct Quantized {
  std::string_view name;
  int scales_slot, zero_points_slot;
  const std::optional<Coefficients>& scales;
  const std::optional<Coefficients>& zero_points;

  /// For `slot::src`, `slot::weights` or `slot::dst`.
  static Quantized of(int slot, const std::optional<Coefficients>& scales,
                      const std::optional<Coefficients>& zero_points);
  static Quantized of(int slot, const Quantization& quantization);

  /// Rejects those that do not fit `owner`, and tells what shape would.
  void check(std::string_view operation, const Tensor& owner) const;
  /// Rejects groups that do not divide the dimensions that a call has turned out to have.
  void check_groups(std::string_view operation, std::span<const int64_t> dims) const;
  /// `axes` and `extents` are the owner's, as for `Space::add_tensor`. Returns a bit for each slot that it fills.
  slot::Set add_to(Space& space, std::span<const int> axes, std::span<const Size> extents = {}) const;
};

bool is_quantized(const Quantization& quantization);

/// The group size along each axis of an owner of that rank.
Dims groups_at_rank(const Coefficients& coefficients, int rank);

/// Makes `quantize` round that way. Returns a bit for each slot that it needs.
slot::Set add_rounding(Space& space, Rounding rounding, std::span<const int> dst_axes);

/// A result over the space's destination scale, plus its zero point: what is to be stored.
tile::Tile quantize(const Space& space, tile::Tile value, const tile::Block& at);

}  // namespace kiln::ops
