"""Recurrent layers in PyTorch, as functions of tensors in Kiln's forms."""

import torch
from torch import nn

from arrays import normal

# PyTorch's module, and where it keeps each of Kiln's gates.
MODULES = {"plain": (nn.RNN, [0]), "lstm": (nn.LSTM, [0, 1, 2, 3]), "linear_before_reset_gru": (nn.GRU, [1, 0, 2])}


def inputs_for(cell, layers, directions, inputs, units, outputs=None, steps=4, batch=3):
    """With `outputs`, there is a projection."""
    stack, gates = (layers, directions), len(MODULES[cell][1])
    shapes = {
        "src": (steps, batch, inputs),
        "weights": (*stack, inputs, gates, units),
        "state_weights": (*stack, outputs or units, gates, units),
        "bias": (*stack, 1 if cell == "plain" else 4, units),
        "src_state": (*stack, batch, outputs or units),
    }
    if cell == "lstm":
        shapes["src_cell"] = (*stack, batch, units)
    if outputs:
        shapes["projection_weights"] = (*stack, units, outputs)
    return {name: normal(*shape, seed=seed) / 2 for seed, (name, shape) in enumerate(shapes.items())}


def run_module(cell, src, weights, state_weights, bias, src_state, src_cell=None, projection_weights=None):
    """Gives dst, dst_state, and an LSTM's dst_cell. Kiln's directions do not feed each other, and PyTorch's do, so
    there may be several layers or two directions."""
    kind, places = MODULES[cell]
    layers, directions, inputs, gates, units = weights.shape
    options = {} if projection_weights is None else {"proj_size": projection_weights.shape[-1]}
    module = kind(inputs, units, layers, bidirectional=directions == 2, **options)
    parameters = {}
    for layer in range(layers):
        for direction in range(directions):
            at, suffix = (layer, direction), f"_l{layer}{'_reverse' * direction}"
            parameters[f"weight_ih{suffix}"] = weights[at][:, places].flatten(1).T
            parameters[f"weight_hh{suffix}"] = state_weights[at][:, places].flatten(1).T
            parameters[f"bias_ih{suffix}"] = bias[at][places].flatten()
            fourth = bias[at][gates:].flatten()
            parameters[f"bias_hh{suffix}"] = nn.functional.pad(fourth, (gates * units - len(fourth), 0))
            if options:
                parameters[f"weight_hr{suffix}"] = projection_weights[at].T
    state = src_state.flatten(0, 1) if src_cell is None else (src_state.flatten(0, 1), src_cell.flatten(0, 1))
    dst, last = torch.func.functional_call(module, parameters, (src, state))
    return dst, *(each.unflatten(0, (layers, directions)) for each in (last if cell == "lstm" else [last]))
