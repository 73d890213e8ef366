"""Recipes for convolutions whose weights are read where PyTorch keeps them."""

from dataclasses import replace
from typing import Any

from .. import recipes
from ..descriptions import Convolution, MathMode
from ..dispatch import Result
from ..tensor import Tensor, split, strides_of


def _exchanged(weights: Tensor, groups: int) -> Tensor:
    """With each group's inputs and outputs in each other's places."""
    grouped, first = (weights, 0) if groups == 1 else (split(weights, 0, groups), 1)
    axes = [*range(first), first + 1, first, *range(first + 2, len(grouped.dims))]
    strides = strides_of(grouped)
    return replace(grouped, dims=tuple(grouped.dims[a] for a in axes), layout=tuple(strides[a] for a in axes))


def forward(
    result: Result, math: MathMode, sliding: Any, groups: int, transposed: bool, algorithm: str, *tensors: Any
) -> Convolution:
    src, weights, bias = tensors
    own = _exchanged(weights, groups) if transposed else weights
    return recipes.convolution(
        result, math, sliding, groups, transposed, algorithm, src, None, None, own, None, None, bias
    )


def src_gradient(
    result: Result, math: MathMode, sliding: Any, groups: int, transposed: bool, algorithm: str, *tensors: Any
) -> Convolution:
    """It takes the result's gradient, the weights, and the source for its shape."""
    given, weights, src = tensors
    stride, padding, after, dilation = sliding
    if not transposed:
        # The end of the source that no window reaches has a gradient too.
        axes = zip(given.shape[2:], stride, weights.shape[2:], dilation, padding, src.shape[2:], strict=True)
        after = tuple(
            (outputs - 1) * step + (taps - 1) * gap + 1 - before - inputs
            for outputs, step, taps, gap, before, inputs in axes
        )
    sliding = stride, padding, after, dilation
    return forward(result, math, sliding, groups, not transposed, algorithm, given, weights, None)
