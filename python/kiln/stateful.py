"""The functions that return statistics or states along with their result. They take arrays as `kiln.functions` do."""

from typing import Any, Generic, NamedTuple

from . import recipes
from ._core import Workspace, call
from .descriptions import Cell, Direction, NormKind
from .functions import A, PostOps
from .post import Eltwise

TANH = Eltwise("tanh")


class Normalized(NamedTuple, Generic[A]):
    dst: A
    mean: A | None
    """An RMS norm has none."""
    variance: A


class States(NamedTuple, Generic[A]):
    dst: A
    dst_state: A
    dst_cell: A | None = None
    """Only an LSTM has one."""


def normalize(
    src: A,
    kind: NormKind,
    weights: object = None,
    bias: object = None,
    *,
    groups: int = 1,
    epsilon: float = 1e-5,
    post_ops: PostOps = (),
    dtype: object = None,
) -> Normalized[A]:
    """A layer, RMS, group or batch norm, with the float32 statistics that `kiln.backward.normalize` needs.

    The variance divides by the count. There is one for each row, for each group of each sample, or for each channel.
    """
    results: Any = call((recipes.normalize, kind, epsilon, groups), dtype, post_ops, None, src, weights, bias)
    return Normalized(results[0], None, results[1]) if kind == "rms" else Normalized(*results)


def recurrent(
    src: A,
    weights: object,
    state_weights: object,
    bias: object = None,
    *,
    cell: Cell = "lstm",
    direction: Direction = "left_to_right",
    activation: Eltwise = TANH,
    src_state: object = None,
    src_cell: object = None,
    peephole_weights: object = None,
    projection_weights: object = None,
    attention: object = None,
    workspace: Workspace | None = None,
    dtype: object = None,
) -> States[A]:
    """A stack of recurrent layers over `src`, which is steps x batch x inputs. Each direction is a stack of its own.

    Gate g has z[g] = x @ weights[g] + h @ state_weights[g] + bias[g]. Both weights are layers x directions x inputs x
    gates x units, and the bias layers x directions x gates x units. With s for the logistic function:

    - "plain": h' = activation(z)
    - "lstm", gates i, f, c, o: c' = s(z[f]) * c + s(z[i]) * tanh(z[c]), and h' = s(z[o]) * tanh(c')
    - "gru", gates u, r, o: h' = s(z[u]) * h + (1 - s(z[u])) * tanh(z[o]), where z[o] takes s(z[r]) * h for h
    - "linear_before_reset_gru", which is PyTorch's: s(z[r]) multiplies (h @ state_weights[o] + a fourth bias) instead

    The states h and cells c are layers x directions x batch x width, and start at 0 unless they are given. An LSTM may
    have `peephole_weights` (layers x directions x 3 x units) and `projection_weights` (layers x directions x units x
    outputs), and a GRU `attention` (steps x batch x 1). A `workspace` is filled for `kiln.backward.recurrent`.
    """
    recipe = (recipes.recurrent, cell, direction, activation, workspace is not None)
    arrays = (src, weights, state_weights, bias, src_state, src_cell, peephole_weights, projection_weights, attention)
    results: Any = call(recipe, dtype, (), None, *arrays, workspace=workspace)
    return States(*results)
