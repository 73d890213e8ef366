// The definition of recurrent layers, for one sample at a time. Their gradients come from the tape.
#include "oracle/recurrent.hpp"

#include <map>

#include "data/indexing.hpp"
#include "oracle/gradients.hpp"
#include "oracle/tape.hpp"

namespace kiln::bench {
namespace {

// Each of these two is within 4 ULP, and is steepest at the point of its argument's range that is nearest to 0.
double nearest_to_zero(const Estimate& z) { return std::max(std::abs(z.value) - z.error, 0.0); }

Tape::Tangent logistic_tangent(const Estimate& z) {
  const auto logistic = [](double x) { return 1 / (1 + std::exp(-x)); };
  const double steepest = logistic(nearest_to_zero(z));
  const Estimate y = Estimate::of(logistic(z.value), steepest * (1 - steepest) * z.error, 8);
  return {y, y * (1 - y)};
}

Tape::Tangent tanh_tangent(const Estimate& z) {
  const double steepest = std::tanh(nearest_to_zero(z));
  const Estimate y = Estimate::of(std::tanh(z.value), (1 - steepest * steepest) * z.error, 8);
  return {y, 1 - y * y};
}

Tape::Tangent activation_tangent(const Eltwise& activation, const Estimate& z) {
  if (activation.function == Eltwise::Function::logistic) return logistic_tangent(z);
  if (activation.function == Eltwise::Function::tanh) return tanh_tangent(z);
  // A ReLU. Near its corner either slope is right.
  const double slope = z.value > 0 ? 1 : activation.alpha;
  return {Estimate::of(z.value * slope, z.error),
          {slope, nearest_to_zero(z) > 0 ? 0 : std::abs(1.0 - activation.alpha)}};
}

Tape::Tangent complement_tangent(const Estimate& x) { return {1 - x, -1}; }

class RecurrentOracle {
 public:
  RecurrentOracle(const Recurrent& layers, const Inputs& inputs)
      : r_(layers),
        inputs_(inputs),
        type_(layers.src.type),
        steps_(layers.src.dims[0]),
        batch_(layers.src.dims[1]),
        directions_(layers.weights.dims[1]),
        gates_(layers.weights.dims[3]),
        units_(layers.weights.dims[4]),
        width_(layers.projection_weights ? layers.projection_weights->dims[3] : units_) {
    for (const Slot slot : {Slot::src, Slot::weights, Slot::state_weights, Slot::bias, Slot::src_state, Slot::src_cell,
                            Slot::peephole_weights, Slot::projection_weights, Slot::attention}) {
      if (const Array* array = inputs.find(slot))
        given_.emplace(slot, std::vector<Estimate>(array->values.begin(), array->values.end()));
    }
    outputs_[Slot::dst].resize(count_of(layers.dst.dims));
    if (layers.dst_state) outputs_[Slot::dst_state].resize(count_of(layers.dst_state->dims));
    if (layers.dst_cell) outputs_[Slot::dst_cell].resize(count_of(layers.dst_cell->dims));
    for (sample_ = 0; sample_ < batch_; ++sample_) {
      tape_ = {};
      for (size_t direction = 0; direction < directions_; ++direction) run_stack(direction);
      if (inputs.problem().is_backward()) tape_.run_backwards();
    }
  }

  Expected outputs() const {
    Expected all;
    for (const auto& [slot, sums] : outputs_) all[slot] = bounds_of(sums);
    return all;
  }

  std::vector<Bounds> gradient_of(Slot slot) const {
    return has(slot) ? bounds_of(given_.at(slot).gradients) : std::vector<Bounds>();
  }

 private:
  using Cell = Recurrent::Cell;

  bool has(Slot slot) const { return given_.contains(slot); }
  /// Zeros, if there is no such tensor.
  Variable* row(Slot slot, size_t which, size_t size) {
    return has(slot) ? tape_.row(&given_.at(slot), which, size) : tape_.constant(size, 0);
  }

  /// Adds `x` to a row of an output, and gives it that row's gradient.
  void emit(Variable* x, Slot slot, Slot gradient, size_t which) {
    if (!outputs_.contains(slot)) return;
    const Array* seeds = inputs_.find(gradient);
    for (size_t i = 0; i < x->size(); ++i) {
      outputs_[slot][which * x->size() + i] += x->values[i];
      if (seeds != nullptr) x->gradients[i] += seeds->values[which * x->size() + i];
    }
  }

  void run_stack(size_t direction) {
    const bool is_reversed = direction == 1 || r_.direction == Recurrent::Direction::right_to_left;
    std::vector<Variable*> sequence(steps_);
    for (size_t step = 0; step < steps_; ++step)
      sequence[step] = row(Slot::src, step * batch_ + sample_, r_.src.dims[2]);
    for (int64_t layer = 0; layer < r_.weights.dims[0]; ++layer) {
      layer_ = layer * directions_ + direction;
      const size_t own = layer_ * batch_ + sample_;
      h_ = row(Slot::src_state, own, r_.state_weights.dims[2]);
      c_ = row(Slot::src_cell, own, units_);
      for (size_t turn = 0; turn < steps_; ++turn) {
        const size_t step = is_reversed ? steps_ - 1 - turn : turn;
        x_ = sequence[step];
        h_ = sequence[step] = tape_.narrowed(next_state(step), type_);
      }
      emit(h_, Slot::dst_state, Slot::dst_state_gradient, own);
      emit(c_, Slot::dst_cell, Slot::dst_cell_gradient, own);
    }
    for (size_t step = 0; step < steps_; ++step) {
      const size_t place = step * batch_ + sample_;
      emit(sequence[step], Slot::dst, Slot::dst_gradient,
           r_.direction == Recurrent::Direction::both_joined ? 2 * place + direction : place);
    }
  }

  Variable* times(Variable* x, Slot weights, size_t gate) {
    return tape_.product(x, &given_.at(weights), (layer_ * x->size() * gates_ + gate) * units_, gates_ * units_,
                         units_);
  }
  Variable* bias(size_t gate) { return row(Slot::bias, layer_ * (r_.bias ? r_.bias->dims[2] : 0) + gate, units_); }
  /// A gate's sum, given all but the input's share and the bias.
  Variable* sum(size_t gate, Variable* rest) {
    return tape_.with_narrow_gradient(tape_.add(tape_.add(times(x_, Slot::weights, gate), bias(gate)), rest), type_);
  }
  Variable* from_state(size_t gate) { return times(h_, Slot::state_weights, gate); }

  Variable* next_state(size_t step) {
    if (r_.cell == Cell::lstm) return lstm();
    if (r_.cell != Cell::plain) return gru(step);
    return tape_.map(sum(0, from_state(0)), [this](const Estimate& z) { return activation_tangent(r_.activation, z); });
  }

  Variable* lstm() {
    const auto gate = [&](size_t which, size_t peephole) {
      Variable* seen = tape_.multiply(row(Slot::peephole_weights, 3 * layer_ + peephole, units_), c_);
      return tape_.map(sum(which, tape_.add(from_state(which), seen)), logistic_tangent);
    };
    Variable* added = tape_.multiply(gate(0, 0), tape_.map(sum(2, from_state(2)), tanh_tangent));
    c_ = tape_.add(tape_.multiply(gate(1, 1), c_), added);
    Variable* h = tape_.multiply(gate(3, 2), tape_.map(c_, tanh_tangent));
    if (!has(Slot::projection_weights)) return h;
    Variable* projected = tape_.product(tape_.narrowed(h, type_), &given_.at(Slot::projection_weights),
                                        layer_ * units_ * width_, width_, width_);
    return tape_.with_narrow_gradient(projected, type_);
  }

  Variable* gru(size_t step) {
    Variable* attention = row(Slot::attention, step * batch_ + sample_, 1);
    Variable* u =
        tape_.multiply(tape_.map(sum(0, from_state(0)), logistic_tangent), tape_.map(attention, complement_tangent));
    Variable* r = tape_.map(sum(1, from_state(1)), logistic_tangent);
    Variable* reset = r_.cell == Cell::gru
                          ? times(tape_.narrowed(tape_.multiply(r, h_), type_), Slot::state_weights, 2)
                          : tape_.multiply(r, tape_.with_narrow_gradient(tape_.add(from_state(2), bias(3)), type_));
    Variable* candidate = tape_.map(sum(2, reset), tanh_tangent);
    return tape_.add(tape_.multiply(u, h_), tape_.multiply(tape_.map(u, complement_tangent), candidate));
  }

  const Recurrent& r_;
  const Inputs& inputs_;
  DataType type_;
  size_t steps_, batch_, directions_, gates_, units_, width_;
  std::map<Slot, Variable> given_;
  std::map<Slot, std::vector<EstimatedSum>> outputs_;

  Tape tape_;
  size_t sample_ = 0;
  size_t layer_ = 0;  // It counts the directions too.
  Variable *x_ = nullptr, *h_ = nullptr, *c_ = nullptr;
};

}  // namespace

Expected recurrent_outputs(const Inputs& inputs) {
  return RecurrentOracle(std::get<Recurrent>(inputs.problem().description), inputs).outputs();
}

Expected gradients_of(const Backward<Recurrent>& backward, const Inputs& inputs) {
  const RecurrentOracle oracle(backward.forward, inputs);
  return {{Slot::src_gradient, oracle.gradient_of(Slot::src)},
          {Slot::weights_gradient, oracle.gradient_of(Slot::weights)},
          {Slot::state_weights_gradient, oracle.gradient_of(Slot::state_weights)},
          {Slot::bias_gradient, oracle.gradient_of(Slot::bias)},
          {Slot::src_state_gradient, oracle.gradient_of(Slot::src_state)},
          {Slot::src_cell_gradient, oracle.gradient_of(Slot::src_cell)},
          {Slot::peephole_weights_gradient, oracle.gradient_of(Slot::peephole_weights)},
          {Slot::projection_weights_gradient, oracle.gradient_of(Slot::projection_weights)},
          {Slot::attention_gradient, oracle.gradient_of(Slot::attention)}};
}

}  // namespace kiln::bench
