// Recurrent layers, checked, and what their forward and backward passes share.
#pragma once

#include <functional>
#include <optional>

#include "kiln/recurrent.hpp"
#include "ops/sequence/sequence.hpp"

namespace kiln::ops::recurrent {

inline constexpr std::string_view operation = "recurrent";

struct Problem {
  /// Throws for a description that is not valid.
  explicit Problem(Recurrent description);

  /// With their roles. Those that are optional may be absent.
  std::vector<std::pair<Role, std::optional<Tensor>>> tensors() const;
  Saved saved(bool is_read) const;

  bool is(Recurrent::Cell cell) const { return layers.cell == cell; }
  bool runs_backwards(int64_t direction) const {
    return direction == 1 || layers.direction == Recurrent::Direction::right_to_left;
  }
  /// That direction's share of a tensor like `dst`.
  Placed share_of(const Placed& dst, int64_t direction) const;

  Recurrent layers;
  int64_t steps, batch, depth, directions, gates, units;
  int64_t outputs, state_width;  ///< Of h after a step, and before.
};

/// What one direction of one layer makes. Each tensor's first axis is the steps, in the order of `src`.
struct History {
  /// `place` finds room for each.
  History(const Problem& problem, int64_t direction, const std::function<Placed(Tensor)>& place);

  Placed gates;  ///< Steps x gates x batch x units. A step replaces its sums by their activations, unless it is plain.
  Placed state_before, state_after;  ///< They overlap, as do the next two.
  Placed cell_before, cell_after;
  /// An LSTM's h before its projection; a GRU's r * h, or what r multiplies if it comes after the product.
  Placed inner;
};

/// The histories that a workspace holds, by direction and then by layer. Returns its bytes too.
std::pair<std::vector<History>, int64_t> saved_histories(const Problem& problem);

/// The step of such a tensor that a loop's turn is at.
Placed at_turn(const Placed& tensor, const Size& turn, bool backwards);

}  // namespace kiln::ops::recurrent
