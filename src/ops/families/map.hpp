// The map family: each element of the destination is a function of the elements at the same position.
#pragma once

#include <functional>
#include <map>

#include "ops/families/map_schedule.hpp"

namespace kiln::ops {

/// The tensors that a map reads, by slot.
using MapInputs = std::map<int, tile::View>;

/// The inputs' elements in one block. Some have been loaded already, with a larger block or outside a loop; the others
/// are loaded when they are asked for.
class Elements {
 public:
  Elements(const Space& space, const MapInputs& inputs, tile::Block at)
      : space_(space), inputs_(inputs), at_(std::move(at)) {}

  const Space& space() const { return space_; }
  const tile::Block& at() const { return at_; }
  tile::Tile operator[](int slot) const;

  bool holds(int slot) const { return held_.contains(slot); }
  void hold(int slot, const tile::Tile& tile) { held_.emplace(slot, tile); }
  /// For a block that was sliced from this one.
  Elements within(const tile::Block& part) const;

 private:
  const Space& space_;
  const MapInputs& inputs_;
  tile::Block at_;
  std::map<int, tile::Tile> held_;
};

using MapFunction = std::function<tile::Tile(const Elements&)>;

/// Stores `function` of the inputs all over `dst`, a few registers at a time.
void map_program(const Space& space, const MapSchedule& schedule, const MapInputs& inputs, const tile::View& dst,
                 const MapFunction& function);
/// The same, for `element(src's tile, where it lies)`.
void map_program(const Space& space, const MapSchedule& schedule, const tile::View& src, const tile::View& dst,
                 const std::function<tile::Tile(const tile::Tile&, const tile::Block&)>& element);

}  // namespace kiln::ops
