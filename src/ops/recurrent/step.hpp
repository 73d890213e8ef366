// One step's product, and the cells that follow it.
#pragma once

#include <functional>

#include "ops/sequence/sequence.hpp"

namespace kiln::ops::recurrent {

/// One block of a step: some rows of the batch by some units.
class Cells {
 public:
  Cells(tile::Block at, std::function<tile::Tile(int gate)> sum) : at_(std::move(at)), sum_(std::move(sum)) {}

  /// The step's product, for one gate.
  tile::Tile sum(int gate = 0) const { return sum_(gate); }
  /// Tensors are batch x units, with 1 for an axis that they do not vary along.
  tile::Tile operator()(const Placed& tensor) const;
  void store(const Placed& tensor, const tile::Tile& value) const;

 private:
  tile::Block at_;
  std::function<tile::Tile(int)> sum_;
};

/// Multiplies `rows`, batch x depth, by each of `weights`, gates x depth x units, and runs `cell` on each block of the
/// product. That takes one kernel, except for a large batch on a GPU. `turn` counts the steps.
void add_step(Sequence sequence, const Placed& rows, const Placed& weights, const Size& turn,
              const std::function<void(const Cells&)>& cell);

/// The layout that is fastest for `add_step`'s weights, which may have more leading axes. `src` is the layers'.
Layout layout_for_steps(const Sequence& sequence, const Tensor& weights, const Tensor& src);
/// The weights in that layout: a copy, unless they have it.
Placed packed_for_steps(Sequence& sequence, const Placed& weights, const Tensor& src);

}  // namespace kiln::ops::recurrent
