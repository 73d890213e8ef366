"""Recurrent layers and their gradients, against PyTorch's modules, and against formulas where it has none."""

from functools import partial

import pytest
import torch

import kiln
from arrays import DEVICES, assert_close, normal, results_and_gradients
from torch_layers import inputs_for, run_module


def check(function, inputs, device, **options):
    results, given, wanted = results_and_gradients(function, inputs)
    arrays = {name: each.to(device) for name, each in inputs.items()}
    workspace = kiln.Workspace()
    for own in (None, workspace):
        got = [each for each in kiln.recurrent(**arrays, **options, workspace=own) if each is not None]
        for pair in zip(got, results, strict=True):
            assert_close(*pair)
    names = ("dst_gradient", "dst_state_gradient", "dst_cell_gradient")
    arrays |= {name: each.to(device) for name, each in zip(names, given, strict=False)}
    gradients = kiln.backward.recurrent(**arrays, **options, workspace=workspace)
    assert gradients.keys() == wanted.keys()
    for name in wanted:
        assert_close(gradients[name], wanted[name], 1e-4)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("cell", "sizes"),
    [
        ("plain", (1, 2, 5, 7)),
        ("lstm", (2, 1, 6, 6)),
        ("lstm", (1, 2, 5, 7, 4)),
        ("linear_before_reset_gru", (2, 1, 6, 6)),
    ],
)
def test_pytorchs_modules(cell, sizes, device):
    direction = "both_joined" if sizes[1] == 2 else "left_to_right"
    check(partial(run_module, cell), inputs_for(cell, *sizes), device, cell=cell, direction=direction)


def products(x, weights):
    return torch.einsum("bi,igu->gbu", x, weights[0, 0])


@pytest.mark.parametrize("device", DEVICES)
def test_a_gru_with_attention_from_right_to_left(device):
    def layer(src, weights, state_weights, attention):
        h, outputs = src.new_zeros(3, 7), []
        for x, share in zip(src.flip(0), attention.flip(0), strict=True):
            z = products(x, weights)
            u, r = (z + products(h, state_weights))[:2].sigmoid()
            u = u * (1 - share)
            h = u * h + (1 - u) * torch.tanh(z[2] + products(r * h, state_weights)[2])
            outputs.insert(0, h)
        return torch.stack(outputs), h[None, None]

    inputs = inputs_for("linear_before_reset_gru", 1, 1, 5, 7) | {"attention": normal(4, 3, 1).sigmoid()}
    del inputs["bias"], inputs["src_state"]
    check(layer, inputs, device, cell="gru", direction="right_to_left")


@pytest.mark.parametrize("device", DEVICES)
def test_an_lstm_with_peepholes(device):
    def layer(src, weights, state_weights, bias, src_state, src_cell, peephole_weights):
        h, c, peepholes, outputs = src_state[0, 0], src_cell[0, 0], peephole_weights[0, 0], []
        for x in src:
            z = products(x, weights) + products(h, state_weights) + bias[0, 0, :, None]
            c = (z[1] + c * peepholes[1]).sigmoid() * c + (z[0] + c * peepholes[0]).sigmoid() * z[2].tanh()
            h = (z[3] + c * peepholes[2]).sigmoid() * c.tanh()
            outputs.append(h)
        return torch.stack(outputs), h[None, None], c[None, None]

    check(layer, inputs_for("lstm", 1, 1, 5, 7) | {"peephole_weights": normal(1, 1, 3, 7)}, device)


def test_the_backward_pass_needs_the_workspace_of_its_own_forward_call():
    inputs, workspace = inputs_for("plain", 1, 1, 5, 7), kiln.Workspace()
    with pytest.raises(ValueError, match="no forward call has filled the workspace"):
        kiln.backward.recurrent(normal(4, 3, 7), **inputs, cell="plain", workspace=workspace)
    kiln.recurrent(**inputs_for("plain", 1, 1, 5, 7, steps=5), cell="plain", workspace=workspace)
    with pytest.raises(ValueError, match="filled for another problem"):
        kiln.backward.recurrent(normal(4, 3, 7), **inputs, cell="plain", workspace=workspace)
