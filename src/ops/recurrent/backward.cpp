// The steps run in reverse. Each multiplies the gradients of the next step's gates by the state's weights, which with
// what comes from the layer above is the gradient of its own h, and turns that into those of its own gates. Once a
// layer has those for every step, all its other gradients are single products and sums.
#include "ops/sequence/backward.hpp"
#include "ops/common/candidates.hpp"

#include <utility>

#include "core/arithmetic.hpp"
#include "core/check.hpp"
#include "kiln/tile/math.hpp"
#include "ops/common/eltwise.hpp"
#include "ops/recurrent/problem.hpp"
#include "ops/recurrent/step.hpp"

namespace kiln::ops::recurrent {
namespace {

using namespace tile;
using Cell = Recurrent::Cell;

/// One direction of one layer.
class BackwardLayer {
 public:
  BackwardLayer(const Sequence& sequence, const Problem& problem, int64_t layer, int64_t direction, History history,
                bool accumulates)
      : s_(sequence),
        p_(problem),
        layer_(layer),
        direction_(direction),
        backwards_(!problem.runs_backwards(direction)),
        h_(std::move(history)),
        type_(problem.layers.src.type),
        to_parameters_(accumulates ? PostOps{Accumulate{}} : PostOps{}) {}

  /// `above` is the gradient of its outputs. That of its inputs goes to `below`, if there is one.
  void add(const Placed& inputs, const Placed& above, const std::optional<Placed>& below, bool adds_below) {
    above_ = above;
    prepare();
    run_steps();
    const Placed gates = gates_.merged(0);
    if (below) {
      const Placed weights = own(Role::weights);
      s_.multiply(gates, s_.copy_unless(weights.can_merge(1), weights).merged(1).swapped(0, 1), below->merged(0),
                  adds_below ? PostOps{Accumulate{}} : PostOps{});
    }
    add_weights_gradients(inputs);
    add_sums();
  }

 private:
  Placed own(Role role) const { return s_[role][layer_][direction_]; }
  Placed now(const Placed& history) const { return at_turn(history, turn_, backwards_); }
  /// Gradients have a row of all the gates' units for each sample.
  Placed gate(const Placed& all, int64_t which) const {
    return all.narrowed(all.tensor.rank() - 1, which * p_.units, p_.units);
  }
  /// Those that multiply the state itself.
  int64_t direct_gates() const { return p_.is(Cell::gru) ? 2 : p_.gates; }

  Placed rows(DataType type, int64_t steps, int64_t width) {
    return s_.reserve({type, {steps, p_.batch, round_up(width, 64 / size_of(type))}}).narrowed(2, 0, width);
  }

  void prepare() {
    // The step that comes after the last has gradients of 0.
    const Placed all = rows(type_, p_.steps + 1, p_.gates * p_.units);
    const Placed mine = all.narrowed(0, backwards_ ? 0 : 1, p_.steps);
    through_state_ = mine.narrowed(2, 0, direct_gates() * p_.units);
    next_ = all.narrowed(0, backwards_ ? 1 : 0, p_.steps).narrowed(2, 0, direct_gates() * p_.units);
    s_.clear(at_turn(next_, 0, backwards_));
    gates_ = p_.is(Cell::linear_before_reset_gru) ? rows(type_, p_.steps, p_.gates * p_.units) : mine;
    if (s_.has(Role::projection_weights)) projected_ = rows(type_, p_.steps, p_.outputs);
    if (s_.has(Role::attention_gradient)) of_attention_ = rows(f32, p_.steps, p_.units);

    const auto start = [&](Role role, int64_t width) {
      Placed carried = rows(f32, 1, width)[0];
      s_.has(role) ? s_.copy(own(role), carried) : s_.clear(carried);
      return carried;
    };
    carried_state_ = start(Role::dst_state_gradient, p_.outputs);
    if (p_.is(Cell::lstm)) carried_cell_ = start(Role::dst_cell_gradient, p_.units);
  }

  /// Some gates of the state's weights as one matrix, transposed and packed.
  Placed transposed_gates(int64_t first, int64_t count) {
    const Placed weights = own(Role::state_weights).narrowed(1, first, count);
    return packed_for_steps(s_, s_.copy_unless(weights.can_merge(1), weights).merged(1).swapped(0, 1).with_axes(0),
                            p_.layers.src);
  }

  void run_steps() {
    const Placed weights = transposed_gates(0, direct_gates());
    const Placed second =
        p_.is(Cell::gru) ? transposed_gates(2, 1)
        : s_.has(Role::projection_weights)
            ? packed_for_steps(s_, own(Role::projection_weights).swapped(0, 1).with_axes(0), p_.layers.src)
            : Placed();
    // A lone step's h may have another width than its state, and then no product of its width is there to be had.
    Placed later = weights;
    if (p_.state_width != p_.outputs) s_.clear(later = s_.reserve({type_, {1, weights.dims()[1], p_.outputs}}));

    s_.repeat(p_.steps, [&](const Size& turn) {
      turn_ = turn;
      add_step(s_, now(next_), later, turn_, [&](const Cells& at) {
        const Tile state = at.sum() + at(carried_state_) + at(now(above_));
        if (p_.layers.cell >= Cell::gru) return gru(at, state);
        at.store(carried_state_, Tile::constant(Type::f32, 0));
        if (p_.is(Cell::plain))
          return at.store(now(gates_), gradient(p_.layers.activation, at(now(h_.gates)[0]), state));
        s_.has(Role::projection_weights) ? at.store(now(projected_), state) : lstm(at, state);
      });
      if (p_.is(Cell::gru))
        add_step(s_, gate(now(gates_), 2), second, turn_, [&](const Cells& at) { reset(at, at.sum()); });
      if (s_.has(Role::projection_weights))
        add_step(s_, now(projected_), second, turn_, [&](const Cells& at) { lstm(at, at.sum()); });
    });
    if (s_.has(Role::src_cell_gradient)) s_.copy(carried_cell_, own(Role::src_cell_gradient));
    if (!s_.has(Role::src_state_gradient)) return;
    add_step(s_, at_turn(through_state_, p_.steps - 1, backwards_), weights, p_.steps, [&](const Cells& at) {
      at.store(own(Role::src_state_gradient), p_.layers.cell >= Cell::gru ? at.sum() + at(carried_state_) : at.sum());
    });
  }

  Tile activation(const Cells& at, int which) const { return at(now(h_.gates)[which]); }

  void lstm(const Cells& at, const Tile& state) const {
    // Stores the gradient of a gate's sum, and adds what its peephole passes on to that of c.
    const auto through = [&](int which, int peephole, const Tile& of_gate, const Tile& of_cell) {
      const Tile value = activation(at, which);
      const Tile own_gradient = of_gate * value * (1 - value);
      at.store(gate(now(gates_), which), own_gradient);
      return s_.has(Role::peephole_weights)
                 ? fma(own_gradient, at(own(Role::peephole_weights).narrowed(0, peephole, 1)), of_cell)
                 : of_cell;
    };
    const Tile squashed = tanh(at(now(h_.cell_after)));
    const Tile after =
        through(3, 2, state * squashed, fma(state * activation(at, 3), fma(-squashed, squashed, 1), at(carried_cell_)));
    const Tile candidate = activation(at, 2);
    at.store(gate(now(gates_), 2), after * activation(at, 0) * fma(-candidate, candidate, 1));
    const Tile before = through(0, 0, after * candidate, after * activation(at, 1));
    at.store(carried_cell_, through(1, 1, after * at(now(h_.cell_before)), before));
  }

  void gru(const Cells& at, const Tile& state) const {
    const Tile update = activation(at, 0);
    const Tile candidate = activation(at, 2);
    const Tile share = s_.has(Role::attention) ? 1 - at(now(s_[Role::attention])) : Tile::constant(Type::f32, 1);
    const Tile of_blend = state * (at(now(h_.state_before)) - candidate) * update;
    if (s_.has(Role::attention_gradient)) at.store(now(of_attention_), -of_blend);
    at.store(carried_state_, state * update * share);
    const Tile of_update = of_blend * share * (1 - update);
    const Tile of_candidate = state * (1 - update * share) * fma(-candidate, candidate, 1);
    at.store(gate(now(gates_), 0), of_update);
    at.store(gate(now(gates_), 2), of_candidate);
    if (p_.is(Cell::gru)) return;
    const Tile r = activation(at, 1);
    const Tile of_reset = of_candidate * at(now(h_.inner)) * r * (1 - r);
    at.store(gate(now(gates_), 1), of_reset);
    at.store(gate(now(through_state_), 0), of_update);
    at.store(gate(now(through_state_), 1), of_reset);
    at.store(gate(now(through_state_), 2), of_candidate * r);
  }

  /// From the gradient of r * h.
  void reset(const Cells& at, const Tile& product) const {
    const Tile r = activation(at, 1);
    at.store(gate(now(gates_), 1), product * at(now(h_.state_before)) * r * (1 - r));
    at.store(carried_state_, fma(product, r, at(carried_state_)));
  }

  /// The gradients of all the steps as one matrix, ready for `correlate`.
  Placed stacked(Sequence& s, const Placed& gradients) const {
    const Placed all = gradients.merged(0);
    return s.copy_unless(s.target().is_gpu(), all, s.packed_layout(type_, all.tensor));
  }

  /// The gradient of weights, depth x gates x units, from what they multiplied and their sums' stacked gradients.
  void correlate(Sequence s, const Placed& multiplied, const Placed& gradients, const Placed& to) const {
    const Placed columns = s.copy_unless(multiplied.can_merge(0), multiplied).merged(0).swapped(0, 1);
    // A CPU's product would transpose it again for each block of the result.
    const Placed depth = s.copy_unless(s.target().is_gpu(), columns);
    if (to.can_merge(1)) return s.multiply(depth, gradients, to.merged(1), to_parameters_);
    const Placed result = s.reserve({f32, to.dims()});
    s.multiply(depth, gradients, result.merged(1));
    s.copy(result, to, to_parameters_);
  }

  void add_weights_gradients(const Placed& inputs) const {
    Sequence s = s_;
    std::optional<Placed> gates;
    if (s.has(Role::weights_gradient)) {
      gates = stacked(s, gates_);
      correlate(s, inputs, *gates, own(Role::weights_gradient));
    }
    if (s.has(Role::state_weights_gradient)) {
      const Placed to = own(Role::state_weights_gradient);
      if (!gates || p_.layers.cell >= Cell::gru) {
        s = s_;
        gates = stacked(s, through_state_);
      }
      correlate(s, h_.state_before, *gates, to.narrowed(1, 0, direct_gates()));
      if (p_.is(Cell::gru)) {
        const Placed last = stacked(s, gate(gates_, 2));
        correlate(s, h_.inner, last, to.narrowed(1, 2, 1));
      }
    }
    if (!s.has(Role::projection_weights_gradient)) return;
    s = s_;
    const Placed projected = stacked(s, projected_);
    correlate(s, h_.inner, projected, own(Role::projection_weights_gradient).with_axes(1));
  }

  void add_sums() {
    const auto sum_to = [&](const Placed& to, const std::vector<Term>& factors) {
      Sequence s = s_;
      const Formula product = [&](const Terms& x) { return factors.size() == 1 ? x(0) : x(0) * x(1); };
      s.copy(s.sum({1, 1, factors[0].placed.dims()[2]}, factors, {product})[0][0][0].split(0, to.dims()[0]), to,
             to_parameters_);
    };
    if (s_.has(Role::bias_gradient)) {
      sum_to(own(Role::bias_gradient).narrowed(0, 0, p_.gates), {gates_});
      if (p_.is(Cell::linear_before_reset_gru))
        sum_to(own(Role::bias_gradient).narrowed(0, 3, 1), {gate(through_state_, 2)});
    }
    for (int row = 0; row < 3 && s_.has(Role::peephole_weights_gradient); ++row)
      sum_to(own(Role::peephole_weights_gradient).narrowed(0, row, 1),
             {gate(gates_, row == 2 ? 3 : row), row == 2 ? h_.cell_after : h_.cell_before});
    if (!s_.has(Role::attention_gradient)) return;
    const Placed total = s_.sum({p_.steps, p_.batch, 1}, {of_attention_}, {[](const Terms& x) { return x(0); }})[0];
    s_.copy(total, s_[Role::attention_gradient], {Accumulate{}});
  }

  Sequence s_;
  const Problem& p_;
  int64_t layer_, direction_;
  bool backwards_;  // The way that this pass goes.
  History h_;
  DataType type_;
  PostOps to_parameters_;
  Size turn_;
  // Gradients, for each step: of the outputs; of the gates' sums; of the state's share of them, and the same for the
  // step that came next; of a projection's result; and of the attention, for each unit.
  Placed above_, gates_, through_state_, next_, projected_, of_attention_;
  Placed carried_state_, carried_cell_;  // What a step passes to the one before, other than through a product.
};

/// Each tensor's gradient.
constexpr auto gradient_roles = std::to_array<std::pair<Role, Role>>({
    {Role::src, Role::src_gradient},
    {Role::weights, Role::weights_gradient},
    {Role::state_weights, Role::state_weights_gradient},
    {Role::bias, Role::bias_gradient},
    {Role::dst, Role::dst_gradient},
    {Role::src_state, Role::src_state_gradient},
    {Role::dst_state, Role::dst_state_gradient},
    {Role::src_cell, Role::src_cell_gradient},
    {Role::dst_cell, Role::dst_cell_gradient},
    {Role::peephole_weights, Role::peephole_weights_gradient},
    {Role::projection_weights, Role::projection_weights_gradient},
    {Role::attention, Role::attention_gradient},
});

void add_backward(Sequence& s, const Problem& p, bool accumulates) {
  std::vector<std::pair<Placed, Placed>> copies;
  for (const auto& [role, gradient] : gradient_roles) {
    for (const Role each : {role, gradient}) {
      if (!s.has(each)) continue;
      s.choose_layout(each, {});
      const Placed given = s[each];
      if (each == role || name_of(each).starts_with("dst")) {
        s.redirect(each, s.without_blocks(given));
        continue;
      }
      // Several layers or directions add to these two.
      const bool is_total =
          each == Role::attention_gradient || (each == Role::src_gradient && (p.directions > 1 || !given.can_merge(0)));
      if (is_total || given.has_blocks())
        s.redirect(each, copies.emplace_back(s.reserve({f32, given.dims()}), given).first);
      if (accumulates && (role == Role::bias || name_of(role).ends_with("weights"))) {
        if (given.has_blocks()) s.copy(given, s[each]);
      } else if (p.batch == 0 || each == Role::attention_gradient) {
        s.clear(s[each]);
      }
    }
  }
  const std::vector<History> saved = saved_histories(p).first;
  std::vector<Placed> between;
  while (std::ssize(between) < std::min<int64_t>(p.depth - 1, 2))
    between.push_back(s.reserve({f32, {p.steps, p.batch, p.outputs}}));
  for (int64_t direction = 0; direction < p.directions && p.batch > 0; ++direction) {
    Placed above = p.share_of(s[Role::dst_gradient], direction);
    for (int64_t layer = p.depth - 1; layer > 0; --layer) {
      const History* history = &saved[direction * p.depth + layer];
      const Placed& below = between[(layer - 1) % 2];
      BackwardLayer(s, p, layer, direction, *history, accumulates).add(history[-1].state_after, above, below, false);
      above = below;
    }
    BackwardLayer(s, p, 0, direction, saved[direction * p.depth], accumulates)
        .add(s[Role::src], above, s.has(Role::src_gradient) ? std::optional(s[Role::src_gradient]) : std::nullopt,
             direction > 0);
  }
  for (const auto& [from, to] : copies) s.copy(from, to);
}

}  // namespace
}  // namespace kiln::ops::recurrent

std::vector<kiln::Candidate> kiln::ranked(const Backward<Recurrent>& backward, const Device& device,
                                          const PlanOptions& options) {
  using namespace ops::recurrent;
  const Problem problem(backward.forward);
  // Its products add to the gradients themselves, which saves a pass over each.
  Backward<Recurrent> overwriting = backward;
  const bool accumulates = std::exchange(overwriting.accumulates, false);
  ops::BackwardPass pass("recurrent backward", overwriting, device);
  if (!backward.forward.keeps_workspace)
    reject(
        "recurrent backward: forward does not keep a workspace, which this pass reads; set keeps_workspace for both");
  pass.plan().saved = problem.saved(true);
  for (const auto& [role, tensor] : problem.tensors()) {
    pass.differentiates(std::ranges::find(gradient_roles, role, &std::pair<Role, Role>::first)->second, tensor);
    if (role == Role::src || role == Role::attention || name_of(role).ends_with("weights")) pass.reads(role, tensor);
  }
  return std::move(pass).rank(
      options, [problem, accumulates](ops::Sequence& sequence) { add_backward(sequence, problem, accumulates); });
}
