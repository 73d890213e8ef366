// A layer multiplies all its inputs at once, since they do not wait for any step. Each step then adds its state's
// share.
#include "kiln/tile/math.hpp"
#include "ops/common/candidates.hpp"
#include "ops/common/eltwise.hpp"
#include "ops/common/post_ops.hpp"
#include "ops/recurrent/problem.hpp"
#include "ops/recurrent/step.hpp"
#include "ops/sequence/backward.hpp"

namespace kiln::ops::recurrent {
namespace {

using namespace tile;
using Cell = Recurrent::Cell;

/// One direction of one layer.
class ForwardLayer {
 public:
  ForwardLayer(const Sequence& sequence, const Problem& problem, int64_t layer, int64_t direction, History history)
      : s_(sequence),
        p_(problem),
        layer_(layer),
        direction_(direction),
        backwards_(problem.runs_backwards(direction)),
        h_(std::move(history)) {}

  void add(const Placed& inputs) {
    multiply_inputs(inputs);
    const auto start = [&](Role role, const Placed& history) {
      const Placed first = at_turn(history, 0, backwards_);
      s_.has(role) ? s_.copy(own(role), first) : s_.clear(first);
    };
    start(Role::src_state, h_.state_before);
    if (p_.is(Cell::lstm)) start(Role::src_cell, h_.cell_before);

    const Placed weights = own(Role::state_weights);
    const Placed projection = s_.has(Role::projection_weights) ? own(Role::projection_weights) : Placed();
    s_.repeat(p_.steps, [&](const Size& turn) {
      turn_ = turn;
      if (p_.is(Cell::gru)) return add_gru(weights);
      add_step(s_, now(h_.state_before), weights, turn_, [&](const Cells& at) {
        p_.is(Cell::plain) ? plain(at) : p_.is(Cell::lstm) ? lstm(at) : linear_gru(at);
      });
      if (!s_.has(Role::projection_weights)) return;
      add_step(s_, now(h_.inner), projection, turn_, [&](const Cells& at) { at.store(now(h_.state_after), at.sum()); });
    });
    for (const auto& [role, history] :
         {std::pair(Role::dst_state, h_.state_after), std::pair(Role::dst_cell, h_.cell_after)}) {
      if (s_.has(role)) s_.copy(at_turn(history, p_.steps - 1, backwards_), own(role));
    }
  }

 private:
  Placed own(Role role) const { return s_[role][layer_][direction_]; }
  Placed now(const Placed& history) const { return at_turn(history, turn_, backwards_); }
  Placed row_of(Role role, int64_t row) const { return own(role).narrowed(0, row, 1); }

  void multiply_inputs(const Placed& inputs) {
    Sequence s = s_;
    const Placed rows = s.copy_unless(inputs.can_merge(0), inputs).merged(0).with_axes(0);
    const Placed to = h_.gates.swapped(0, 1).merged(1);
    if (!s.has(Role::bias)) return s.multiply(rows, own(Role::weights), to);
    const Placed bias = own(Role::bias).narrowed(0, 0, p_.gates).with_axes(1);
    s.multiply(rows, own(Role::weights), to, {kiln::add(bias.tensor)}, {bias});
  }

  /// A gate's sum, with the state's share.
  Tile total(const Cells& at, int gate) const { return at(now(h_.gates)[gate]) + at.sum(gate); }
  Tile kept(const Cells& at, int gate, const Tile& value) const {
    if (p_.layers.keeps_workspace || p_.is(Cell::gru)) at.store(now(h_.gates)[gate], value);
    return value;
  }

  void plain(const Cells& at) const {
    at.store(now(h_.state_after), evaluate(p_.layers.activation, kept(at, 0, total(at, 0))));
  }

  void lstm(const Cells& at) const {
    const auto gate = [&](int which, int peephole, const Tile& cell) {
      const Tile z = total(at, which);
      return kept(
          at, which,
          logistic(s_.has(Role::peephole_weights) ? fma(at(row_of(Role::peephole_weights, peephole)), cell, z) : z));
    };
    const Tile before = at(now(h_.cell_before));
    const Tile added = gate(0, 0, before) * kept(at, 2, tanh(total(at, 2)));
    const Tile after = fma(gate(1, 1, before), before, added);
    at.store(now(h_.cell_after), after);
    at.store(now(s_.has(Role::projection_weights) ? h_.inner : h_.state_after), gate(3, 2, after) * tanh(after));
  }

  void blend(const Cells& at, Tile update, const Tile& candidate) const {
    if (s_.has(Role::attention)) update = update * (1 - at(now(s_[Role::attention])));
    at.store(now(h_.state_after), fma(update, at(now(h_.state_before)), (1 - update) * candidate));
  }

  void linear_gru(const Cells& at) const {
    const Tile linear = s_.has(Role::bias) ? at.sum(2) + at(row_of(Role::bias, 3)) : at.sum(2);
    if (p_.layers.keeps_workspace) at.store(now(h_.inner), linear);
    const Tile reset = kept(at, 1, logistic(total(at, 1)));
    const Tile candidate = kept(at, 2, tanh(fma(reset, linear, at(now(h_.gates)[2]))));
    blend(at, kept(at, 0, logistic(total(at, 0))), candidate);
  }

  void add_gru(const Placed& weights) {
    const auto some = [&](int first, int count) {
      Placed part{weights.tensor, weights[first].home};
      part.tensor.dims[0] = count;
      return part;
    };
    add_step(s_, now(h_.state_before), some(0, 2), turn_, [&](const Cells& at) {
      kept(at, 0, logistic(total(at, 0)));
      at.store(now(h_.inner), kept(at, 1, logistic(total(at, 1))) * at(now(h_.state_before)));
    });
    add_step(s_, now(h_.inner), some(2, 1), turn_, [&](const Cells& at) {
      blend(at, at(now(h_.gates)[0]), kept(at, 2, tanh(at(now(h_.gates)[2]) + at.sum())));
    });
  }

  Sequence s_;
  const Problem& p_;
  int64_t layer_, direction_;
  bool backwards_;
  History h_;
  Size turn_;
};

/// Layers x directions x depth x units, whose first two axes are the slowest, with an axis of 1 after those.
Placed with_one_gate(Placed weights) {
  if (!weights.has_blocks()) return weights.with_axes(2);
  Tensor& tensor = weights.tensor;
  std::vector<int> order = tensor.layout.order();
  std::vector<Layout::Block> blocks = tensor.layout.blocks();
  for (int& axis : order) axis += axis >= 2 ? 1 : 0;
  for (Layout::Block& block : blocks) ++block.axis;
  order.insert(order.begin() + 2, 2);
  tensor.dims.insert(tensor.dims.begin() + 2, 1);
  tensor.layout = Layout::blocked(std::move(order), std::move(blocks));
  return weights;
}

/// From now on the role is layers x directions x gates x depth x units, and packed if that is worth a copy.
void arrange_weights(Sequence& s, Role role, const Tensor& src) {
  const bool has_gates = role != Role::projection_weights;
  const auto by_gates = [&](const Placed& weights) { return has_gates ? weights.swapped(2, 3) : weights; };
  Placed best = by_gates(s[role]);
  best.tensor.layout =
      role == Role::weights ? s.packed_layout(src.type, best.tensor) : layout_for_steps(s, best.tensor, src);
  s.choose_layout(role, by_gates(best).tensor.layout);
  Placed weights = by_gates(s[role]);
  if (role != Role::weights) {
    weights = packed_for_steps(s, weights, src);
  } else if (weights.tensor != best.tensor) {
    weights = s.without_blocks(weights);  // They are multiplied once, by a product that packs them as it goes.
  }
  s.redirect(role, has_gates ? weights : with_one_gate(weights));
}

void add_forward(Sequence& s, const Problem& p) {
  std::vector<std::pair<Placed, Placed>> copies;
  for (const auto& [role, tensor] : p.tensors()) {
    if (!tensor) continue;
    if (role == Role::weights || role == Role::state_weights || role == Role::projection_weights) {
      arrange_weights(s, role, p.layers.src);
      continue;
    }
    s.choose_layout(role, {});
    if (!s[role].has_blocks()) continue;
    const Placed given = s[role];
    const bool is_written = name_of(role).starts_with("dst");
    s.redirect(role, is_written ? s.reserve({given.tensor.type, given.dims()}) : s.without_blocks(given));
    if (is_written) copies.emplace_back(s[role], given);
  }
  if (p.batch == 0) return;

  const std::vector<History> saved = saved_histories(p).first;
  std::vector<Placed> results;
  for (int64_t direction = 0; direction < p.directions; ++direction) {
    // Without a workspace, two histories serve every layer in turn.
    std::vector<History> own;
    while (!p.layers.keeps_workspace && std::ssize(own) < std::min<int64_t>(p.depth, 2))
      own.emplace_back(p, direction, [&](Tensor tensor) { return s.reserve(std::move(tensor)); });
    Placed inputs = s[Role::src];
    for (int64_t layer = 0; layer < p.depth; ++layer) {
      History history = own.empty() ? saved[direction * p.depth + layer] : own[layer % 2];
      if (!own.empty()) history.gates = own[0].gates;
      ForwardLayer(s, p, layer, direction, history).add(inputs);
      inputs = history.state_after;
    }
    results.push_back(inputs);
    if (p.layers.direction != Recurrent::Direction::both_summed) s.copy(inputs, p.share_of(s[Role::dst], direction));
  }
  if (p.layers.direction == Recurrent::Direction::both_summed)
    s.map(s[Role::dst], {results[0], results[1]}, [](const Terms& x) { return x(0) + x(1); });
  for (const auto& [from, to] : copies) s.copy(from, to);
}

}  // namespace
}  // namespace kiln::ops::recurrent

std::vector<kiln::Candidate> kiln::ranked(const Recurrent& layers, const Device& device, const PlanOptions& options) {
  using namespace ops::recurrent;
  const Problem problem(layers);
  Plan::State plan{.operation = operation, .device = device};
  for (const auto& [role, tensor] : problem.tensors()) {
    plan.tensor(role) = tensor;
    plan.buffers |= tensor ? slot::bit(slot::of(role)) : 0;
  }
  if (layers.keeps_workspace) plan.saved = problem.saved(false);
  return ops::rank_sequence(std::move(plan), "steps", options,
                            [problem](ops::Sequence& sequence) { add_forward(sequence, problem); });
}
