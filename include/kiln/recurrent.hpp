#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "kiln/plan.hpp"
#include "kiln/post_ops.hpp"

#pragma GCC visibility push(default)
namespace kiln {

/// A stack of recurrent layers, run over a sequence. Its tensors are f32, bf16 or f16.
///
/// In each step, gate g of a layer has z[g] = x * weights[g] + h * state_weights[g] + bias[g]. x is the step of `src`,
/// or the h that the layer below has just made. Each direction is a stack of its own.
struct Recurrent {
  enum class Cell : uint8_t {
    plain,  ///< One gate: h' = activation(z).
    /// Gates i, f, c, o: c' = logistic(z[f]) * c + logistic(z[i]) * tanh(z[c]), and h' = logistic(z[o]) * tanh(c').
    lstm,
    /// Gates u, r, o: with u and r their logistics, h' = u * h + (1 - u) * tanh(z[o]), where z[o] takes r * h for h.
    gru,
    /// The same, but r multiplies (h * state_weights[o] + a fourth bias), as PyTorch's does.
    linear_before_reset_gru,
  };
  enum class Direction : uint8_t {
    left_to_right,
    right_to_left,
    both_joined,  ///< `dst` has the first direction's outputs, and then the second's.
    both_summed,
  };

  Cell cell = Cell::lstm;
  Direction direction = Direction::left_to_right;
  Tensor src;            ///< Steps x batch x inputs. With several layers, there are as many inputs as outputs.
  Tensor weights;        ///< Layers x directions x inputs x gates x units.
  Tensor state_weights;  ///< Layers x directions x outputs x gates x units. For one step, h may have another width.
  std::optional<Tensor> bias;  ///< Layers x directions x gates x units.
  Tensor dst;                  ///< Steps x batch x outputs.
  /// h before the first step, which is otherwise 0, and after the last: layers x directions x batch x its width.
  /// They may be one buffer, and so may the next two.
  std::optional<Tensor> src_state, dst_state;
  /// The same for an LSTM's c, whose width is the units.
  std::optional<Tensor> src_cell, dst_cell;
  /// Layers x directions x 3 x units. An LSTM's z[i] and z[f] gain c times the first two, and z[o] c' times the third.
  std::optional<Tensor> peephole_weights;
  /// Layers x directions x units x outputs: an LSTM's h' is multiplied by it. Otherwise the outputs are the units.
  std::optional<Tensor> projection_weights;
  /// Steps x batch x 1. A GRU's u is multiplied by 1 minus it.
  std::optional<Tensor> attention;
  Eltwise activation{Eltwise::Function::tanh};
  /// Fills `Arguments::workspace`, which the backward pass needs.
  bool keeps_workspace = false;
};

std::vector<Candidate> implementations(const Recurrent& layers, const Device& device, const PlanOptions& options = {});

}  // namespace kiln
#pragma GCC visibility pop
