// How a GPU multiplies a product's operands, and how it turns what is stored into that.
#pragma once

#include <array>
#include <functional>
#include <string>

#include "core/target.hpp"
#include "ops/families/finish.hpp"
#include "ops/families/multiplicand.hpp"
#include "tile/convert.hpp"

namespace kiln::ops {

inline constexpr int scaled_depth = 128;

struct GpuArithmetic {
  tile::Type sums = tile::Type::f32;
  const DotInstruction* tensor_cores = nullptr;  ///< Without them, the factors have the sums' type.
  /// The factors lack their inner scales. Those are applied to the sums of stretches of the depth, which divide
  /// `scaled_depth`.
  bool scales_sums = false;
  bool is_relaxed = false;  ///< Sums may be less precise than f32.

  /// The registers that each sum takes.
  int words() const { return size_of(tile::storage_type(sums)) / 4; }
};

/// The fastest that the operands and the numerics allow.
GpuArithmetic choose_gpu_arithmetic(const Space& space, const Numerics& numerics, const Target& target);
/// For where that has no tensor cores.
std::string why_not_tensor_cores(const Space& space, const Target& target);

/// Those of the source and of the weights, at the start of the block's depth; 1 where there are none.
std::array<tile::Tile, 2> inner_scales(const Space& space, const tile::Block& at);
/// `total` plus what `add_products` adds to the sums that it is given, for the block's stretch of the depth.
tile::Tile add_stretch(const Space& space, const GpuArithmetic& arithmetic, const tile::Tile& total,
                       const tile::Block& at, const std::function<tile::Tile(const tile::Tile&)>& add_products);

/// The source or the weights, on their way to being multiplied. It refers to the space.
class GpuFeed {
 public:
  GpuFeed(const Space& space, int slot, const GpuArithmetic& arithmetic);

  int slot() const { return operand_.slot(); }
  /// What the factors are multiplied as.
  DataType type() const { return type_; }
  /// Whether the elements are the factors, but for rounding to tf32.
  bool is_stored_as_factors() const {
    return (operand_.is_plain() || arithmetic_.scales_sums) && operand_.type() == type_;
  }

  /// The factors, which are zero beyond the end of the depth. For tensor cores they are as `pack_factors` takes them.
  tile::Tile load(const tile::Block& at) const { return load(operand_.view(), at); }
  /// The same, from another view of the elements. They are zero outside its mask too.
  tile::Tile load(const tile::View& view, const tile::Block& at) const;

 private:
  Multiplicand operand_;
  GpuArithmetic arithmetic_;
  DataType type_;
  int depth_;
};

/// How a main loop reaches a product's tensors. A convolution's space cannot say all of that.
struct GpuAccess {
  std::function<tile::Index(const tile::Block&)> depth;  ///< Of that block's batch. The space has the longest.
  std::function<tile::Tile(const GpuFeed&, const tile::Block&)> load;
  Finish finish;
  std::function<tile::View(const tile::Block&)> dst;  ///< For storing that block.
};
/// As the space says. It refers to that.
GpuAccess plain_access(const Space& space, Finish finish);

/// Moves the elements unchanged. Bytes are taken as unsigned, so that those of one word can be told to be.
inline tile::View raw(const tile::View& view) { return (size_in_bits(view.type()) == 8 ? view.as(u8) : view).bits(); }

}  // namespace kiln::ops
