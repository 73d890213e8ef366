// What an element-wise primitive computes in. Integers stay exact unless something calls for floats.
#pragma once

#include <functional>
#include <span>
#include <utility>

#include "kiln/data_type.hpp"
#include "kiln/post_ops.hpp"
#include "kiln/tile/tile.hpp"

namespace kiln::ops {

/// Whether a coefficient is an integer, and small enough to keep the others exact.
bool is_small_integer(float coefficient);

/// What a result becomes next. Post-ops take f32, but an f64 destination still asks for its precision before them.
inline DataType result_type(DataType dst, const PostOps& post_ops) {
  return post_ops.empty() || dst == f64 ? dst : f32;
}

class Numbers {
 public:
  using Convert = std::function<tile::Tile(const tile::Tile&)>;

  /// `result` is the type that a result becomes next. Unless `may_be_exact`, floats are used.
  Numbers(std::span<const DataType> sources, DataType result, bool may_be_exact);

  bool are_exact() const { return are_exact_; }
  tile::Type common_type() const { return common_; }
  /// As f32, or as f64 where that would lose digits that the result has room for.
  tile::Tile real(const tile::Tile& x) const;
  /// In the type of the results. It keeps the order of numbers, though it may saturate or round them.
  tile::Tile common(const tile::Tile& x) const;
  /// Two tiles of one type that compare as these do.
  std::pair<tile::Tile, tile::Tile> comparable(const tile::Tile& a, const tile::Tile& b) const;
  /// Evaluates sums and products of the elements that `formula` passes through its argument, and of small integers.
  /// Exact ones saturate only at the end.
  tile::Tile polynomial(const std::function<tile::Tile(const Convert&)>& formula) const;

 private:
  bool are_exact_;
  bool are_bytes_;  // No result can overflow s32.
  bool are_long_;
  bool has_u64_;
  tile::Type real_;
  tile::Type common_;
};

}  // namespace kiln::ops
