#pragma once

#include "tile/view.hpp"

namespace kiln::tile {

/// An f64, s64 or u64 in each position, as two s32 tiles. It can be moved and converted, with integer arithmetic alone.
struct LongNumber {
  DataType type;
  Tile low, high;

  /// An f32 as f64, or an s32 as s64.
  static LongNumber of(const Tile& value);

  /// One of the three types. It rounds to nearest even; integers saturate, and take NaN as 0.
  LongNumber as(DataType wanted) const;
  /// An f32 or s32 tile that `encode` turns into the same value of `storage` as it would this number.
  Tile narrowed_for(DataType storage) const;
};

/// A tensor of any type, whose elements pass through long numbers.
class LongView {
 public:
  LongView(const Index& address, DataType type, std::vector<Digit> digits, int axes);

  LongNumber load(const Block& block) const;
  void store(const Block& block, const LongNumber& number) const;

 private:
  Block with_halves(const Block& block) const;

  DataType type_;
  int halves_;  // An axis after the block's own.
  View view_;
};

}  // namespace kiln::tile
