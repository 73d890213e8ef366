"""Gradients, as functions of arrays of float32, bfloat16 or float16.

Each takes the gradient of a loss at the result of the function of its name, and then that function's arguments. Where
that has one input, it returns the gradient there, and takes `out`. Otherwise it returns a dict with a gradient for each
input that was given, or for each that is named in `wanted`. A gradient has its input's type, and is of the first
array's kind.
"""

from collections.abc import Sequence
from typing import Any, Literal

from .. import recipes as forward
from .._core import Workspace, call
from ..descriptions import Causal, Cell, Direction, MathMode, NormKind, PoolingAlgorithm, SoftmaxAlgorithm
from ..functions import A, Spatial, _frozen
from ..post import Eltwise, Function
from ..stateful import TANH
from . import recipes

__all__ = [
    "attention",
    "convolution",
    "inner_product",
    "local_response_norm",
    "normalize",
    "pool",
    "prelu",
    "recurrent",
    "resample",
    "shuffle",
    "softmax",
    "unary",
]

Wanted = Sequence[str] | None


def _names(wanted: Wanted, **inputs: object) -> tuple[str, ...]:
    if wanted is None:
        return tuple([name for name, array in inputs.items() if array is not None])
    return (wanted,) if isinstance(wanted, str) else tuple(wanted)


def _several(recipe: tuple[Any, ...], *arrays: object, workspace: Workspace | None = None) -> dict[str, Any]:
    """The recipe's first option names its results."""
    results: Any = call(recipe, None, (), None, *arrays, workspace=workspace)
    return dict(zip(recipe[1], results if len(recipe[1]) > 1 else [results], strict=True))


def convolution(
    dst_gradient: A,
    src: object,
    weights: object,
    bias: object = None,
    *,
    stride: Spatial = 1,
    padding: Spatial = 0,
    padding_after: Spatial | None = None,
    dilation: Spatial = 1,
    groups: int = 1,
    transposed: bool = False,
    algorithm: Literal["direct", "winograd", "automatic"] = "direct",
    math: MathMode = "strict",
    wanted: Wanted = None,
) -> dict[str, A]:
    """For "src", "weights" and "bias"."""
    sliding = (_frozen(stride), _frozen(padding), _frozen(padding_after), _frozen(dilation))
    names = _names(wanted, src=src, weights=weights, bias=bias)
    recipe = (recipes.convolution, names, (math, sliding, groups, transposed, algorithm))
    return _several(recipe, dst_gradient, src, weights, bias)


def inner_product(
    dst_gradient: A,
    src: object,
    weights: object,
    bias: object = None,
    *,
    math: MathMode = "strict",
    wanted: Wanted = None,
) -> dict[str, A]:
    """For "src", "weights" and "bias"."""
    names = _names(wanted, src=src, weights=weights, bias=bias)
    return _several((recipes.inner_product, names, math), dst_gradient, src, weights, bias)


def prelu(dst_gradient: A, src: object, weights: object, *, wanted: Wanted = None) -> dict[str, A]:
    """For "src" and "weights"."""
    return _several((recipes.prelu, _names(wanted, src=src, weights=weights)), dst_gradient, src, weights)


def normalize(
    dst_gradient: A,
    src: object,
    kind: NormKind,
    weights: object = None,
    bias: object = None,
    *,
    mean: object = None,
    variance: object,
    groups: int = 1,
    epsilon: float = 1e-5,
    statistics_are_given: bool = False,
    relu_result: object = None,
    wanted: Wanted = None,
) -> dict[str, A]:
    """For "src", "weights" and "bias", from the statistics that `kiln.normalize` gave.

    `statistics_are_given` says that they did not come from `src`, as for `kiln.batch_norm` with running ones. If a ReLU
    followed the norm, pass its result; "addend" may then be wanted too, for an array that was added between the two.
    """
    names = _names(wanted, src=src, weights=weights, bias=bias)
    recipe = (recipes.normalize, names, (kind, epsilon, groups, statistics_are_given))
    return _several(recipe, dst_gradient, src, mean, variance, weights, bias, relu_result)


def attention(
    dst_gradient: A,
    query: object,
    key: object,
    value: object,
    mask: object = None,
    *,
    scale: float | None = None,
    causal: Causal = "none",
    window: int = 0,
    wanted: Wanted = None,
) -> dict[str, A]:
    """For "query", "key" and "value". It works out the scores again, and never holds them all."""
    recipe = (recipes.attention, _names(wanted, query=query, key=key, value=value), (scale, causal, window))
    return _several(recipe, dst_gradient, query, key, value, mask)


def recurrent(
    dst_gradient: A,
    src: object,
    weights: object,
    state_weights: object,
    bias: object = None,
    *,
    workspace: Workspace,
    dst_state_gradient: object = None,
    dst_cell_gradient: object = None,
    cell: Cell = "lstm",
    direction: Direction = "left_to_right",
    activation: Eltwise = TANH,
    src_state: object = None,
    src_cell: object = None,
    peephole_weights: object = None,
    projection_weights: object = None,
    attention: object = None,
    wanted: Wanted = None,
) -> dict[str, A]:
    """For each input, by its argument's name. `workspace` is the one that `kiln.recurrent` filled."""
    arrays = (src, weights, state_weights, bias, src_state, src_cell, peephole_weights, projection_weights, attention)
    names = _names(wanted, **dict(zip(forward.RECURRENT_INPUTS, arrays, strict=True)))
    recipe = (recipes.recurrent, names, (cell, direction, activation))
    return _several(recipe, dst_gradient, dst_state_gradient, dst_cell_gradient, *arrays, workspace=workspace)


def unary(
    dst_gradient: A,
    src: object,
    function: Function,
    alpha: float = 0,
    beta: float = 0,
    *,
    from_dst: bool = False,
    out: A | None = None,
) -> A:
    """With `from_dst`, `src` is the function's result. That suits clip, elu, exp, logistic, relu, sqrt and tanh."""
    recipe = (recipes.of_result if from_dst else recipes.of_source, (forward.unary, function, alpha, beta))
    return call(recipe, None, (), out, dst_gradient, src)


def softmax(
    dst_gradient: A, dst: object, axis: int = -1, algorithm: SoftmaxAlgorithm = "softmax", *, out: A | None = None
) -> A:
    """It reads the softmax's result, not its source."""
    return call((recipes.of_result, (forward.softmax, axis, algorithm)), None, (), out, dst_gradient, dst)


def pool(
    dst_gradient: A,
    src: object,
    kernel: Spatial,
    algorithm: PoolingAlgorithm = "max",
    *,
    stride: Spatial | None = None,
    padding: Spatial = 0,
    padding_after: Spatial | None = None,
    dilation: Spatial = 1,
    ceil_mode: bool = False,
    out: A | None = None,
) -> A:
    """It finds the maxima in `src` again. Of equal ones, the first gets the gradient."""
    sliding = tuple(map(_frozen, (kernel if stride is None else stride, padding, padding_after, dilation)))
    recipe = (recipes.of_source, (forward.pool, algorithm, _frozen(kernel), sliding, ceil_mode))
    return call(recipe, None, (), out, dst_gradient, src)


def local_response_norm(
    dst_gradient: A,
    src: object,
    size: int = 5,
    *,
    alpha: float = 1e-4,
    beta: float = 0.75,
    k: float = 1,
    region: Literal["across_channels", "within_channel"] = "across_channels",
    out: A | None = None,
) -> A:
    """It works out the sums of squares again."""
    recipe = (recipes.of_source, (forward.local_response_norm, (region, size, alpha, beta, k)))
    return call(recipe, None, (), out, dst_gradient, src)


def resample(
    dst_gradient: A, src_size: Spatial, algorithm: Literal["nearest", "linear"] = "nearest", *, out: A | None = None
) -> A:
    """It needs only the lengths of the source's spatial axes."""
    return call((recipes.resample, _frozen(src_size), algorithm), None, (), out, dst_gradient)


def shuffle(dst_gradient: A, group_size: int, axis: int = 1, *, out: A | None = None) -> A:
    """Undoes the shuffle, for any type."""
    return call((recipes.shuffle, group_size, axis), None, (), out, dst_gradient)
