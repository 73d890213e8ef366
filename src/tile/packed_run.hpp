#pragma once

#include "tile/view.hpp"

namespace kiln::tile {

/// On a CPU, up to a vector of neighbours that share bytes. It may start and end inside one. It touches no byte that
/// holds none of its elements, and changes atomically one that holds others too, since another thread may own those.
class PackedRun {
 public:
  /// `first` counts elements from the view's address.
  PackedRun(const View& view, const Index& first);

  /// The first element, in every lane.
  ir::Id read_one(ir::Hint hint) const;
  /// The other lanes are unspecified.
  ir::Id read(const Index& count) const;
  /// The other lanes are 0.
  ir::Id read_where(ir::Id mask) const;

  void write(const Index& count, ir::Id value) const;
  void write_where(ir::Id mask, ir::Id value) const;

  const Index& address() const { return address_; }

 private:
  /// From an element in each lane to a byte in each, and back.
  Tile to_bytes(const Tile& elements) const;
  Tile from_bytes(const Tile& bytes) const;
  /// For each byte, the bits that belong to the lanes of the mask.
  Tile bits_of(ir::Id mask) const;
  void write_whole_bytes(const Tile& bytes, ir::Id mask) const;
  void write_if_shared(const Index& which, const Tile& bytes, const Tile& owned) const;

  DataType type_;
  int bits_ = size_in_bits(type_);
  int per_byte_ = 8 / bits_;
  Index address_;
  Index phase_;  // The elements before the first, in its byte.
};

}  // namespace kiln::tile
