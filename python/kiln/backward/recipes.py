"""For each gradient function, how its tensors and options become a description.

Each makes the forward description with the forward function's own recipe. `wanted` names the results, in order.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from .. import descriptions as d
from .. import post, recipes
from ..dispatch import Result, takes
from ..tensor import Tensor, split, with_rank
from .descriptions import Backward, Gradients

Wanted = tuple[str, ...]


def _forward(result: Result, recipe: Callable[..., Any], *arguments: Any) -> Any:
    return recipe(Result(None, None, result.device), *arguments)


def _allocated(result: Result, wanted: Wanted, **inputs: Tensor | None) -> dict[str, Tensor]:
    """A gradient has its input's type, and its axes in that order."""
    known = {name: tensor for name, tensor in inputs.items() if tensor is not None}
    if not wanted or len(set(wanted)) < len(wanted) or not known.keys() >= set(wanted):
        raise ValueError(f"wanted is {wanted}; it must name one or more of these, once each: {', '.join(known)}")
    return {
        name: (result.another if which else result)(known[name].shape, known[name].type, known[name])
        for which, name in enumerate(wanted)
    }


def _bias(bias: Tensor | None, wanted: Wanted, type: str, count: tuple[int, ...]) -> Tensor | None:
    """Its gradient does not depend on it, so a caller need not have it."""
    return bias or (Tensor(type, count) if "bias" in wanted else None)


@takes("dst_gradient src weights bias?")
def convolution(result: Result, wanted: Wanted, options: tuple[Any, ...], *tensors: Any) -> Backward:
    given, src, weights, bias = tensors
    forward = _forward(result, recipes.convolution, *options, src, None, None, weights, None, None, bias)
    bias = _bias(bias, wanted, weights.type, forward.dst.shape[1:2])
    gradients = _allocated(result, wanted, src=src, weights=weights, bias=bias)
    if "weights" in gradients and forward.weights.dims != weights.dims:
        gradients["weights"] = split(gradients["weights"], 0, forward.weights.dims[0])
    return Backward(forward=replace(forward, bias=bias), gradients=Gradients(dst=given, **gradients))


@takes("dst_gradient src weights bias?")
def inner_product(result: Result, wanted: Wanted, math: d.MathMode, *tensors: Any) -> Backward:
    given, src, weights, bias = tensors
    bias = _bias(bias, wanted, weights.type, weights.shape[:1])
    forward = _forward(result, recipes.inner_product, math, None, src, None, None, weights, None, None, bias)
    gradients = _allocated(result, wanted, src=src, weights=weights, bias=bias)
    return Backward(forward=forward, gradients=Gradients(dst=given, **gradients))


@takes("dst_gradient src")
def of_source(result: Result, recipe: tuple[Any, ...], given: Tensor, src: Tensor) -> Backward:
    """For a forward recipe that takes only a source."""
    forward = _forward(result, *recipe, src)
    gradient = result(src.shape, src.type, src)
    if isinstance(forward, d.UnaryOp):
        given, gradient = with_rank(given, 1), with_rank(gradient, 1)
    return Backward(forward=forward, gradients=Gradients(dst=given, src=gradient))


@takes("dst_gradient dst")
def of_result(result: Result, recipe: tuple[Any, ...], given: Tensor, dst: Tensor) -> Backward:
    """The same, where the result has the source's shape and is read in its place."""
    backward = of_source(result, recipe, given, dst)
    forward: Any = backward.forward
    return replace(backward, forward=replace(forward, dst=forward.src), from_dst=isinstance(forward, d.UnaryOp))


@takes("dst_gradient")
def resample(result: Result, size: recipes.Spatial, algorithm: Any, given: Tensor) -> Backward:
    gradient = recipes.resample(result, size, algorithm, given).dst
    forward = d.Resampling(src=gradient, dst=Tensor(given.type, given.dims), algorithm=algorithm)
    return Backward(forward=forward, gradients=Gradients(dst=given, src=gradient))


@takes("dst_gradient")
def shuffle(result: Result, group_size: int, axis: int, given: Tensor) -> Backward:
    forward = recipes.shuffle(result, group_size, axis, given)
    return Backward(forward=forward, gradients=Gradients(dst=given, src=forward.dst))


@takes("dst_gradient src weights")
def prelu(result: Result, wanted: Wanted, given: Tensor, src: Tensor, weights: Tensor) -> Backward:
    forward = _forward(result, recipes.prelu, src, weights)
    gradients = _allocated(result, wanted, src=src, weights=weights) | {"dst": given}
    rank = len(forward.dst.dims)
    return Backward(forward=forward, gradients=Gradients(**{n: with_rank(t, rank) for n, t in gradients.items()}))


@takes("dst_gradient src mean? variance weights? bias? dst?")
def normalize(result: Result, wanted: Wanted, options: tuple[Any, ...], *tensors: Any) -> Backward:
    """With `dst`, a ReLU followed the norm."""
    given, src, mean, variance, weights, bias, dst = tensors
    bias = _bias(
        bias, wanted, (weights or src).type, src.shape[-1:] if options[0] in ("layer", "rms") else src.shape[1:2]
    )
    forward = _forward(result, recipes.normalization, *options, src, weights, bias, mean, variance)
    forward.check()
    if dst is not None:
        forward = replace(forward, dst=dst, post_ops=(post.add(dst), post.relu()))
    gradients = _allocated(result, wanted, src=src, weights=weights, bias=bias, addend=dst)
    return Backward(forward=forward, gradients=Gradients(dst=given, **gradients))


@takes("dst_gradient query key value mask?")
def attention(result: Result, wanted: Wanted, options: tuple[Any, ...], given: Tensor, *tensors: Any) -> Backward:
    forward = _forward(result, recipes.attention, *options, *tensors, None, None)
    gradients = _allocated(result, wanted, query=forward.query, key=forward.key, value=forward.value)
    return Backward(forward=forward, gradients=Gradients(dst=given, **gradients))


@takes(f"dst_gradient dst_state_gradient? dst_cell_gradient? {recipes.RECURRENT_ARRAYS}")
def recurrent(result: Result, wanted: Wanted, options: tuple[Any, ...], *tensors: Any) -> Backward:
    given = dict(zip(("dst", "dst_state", "dst_cell"), tensors, strict=False))
    forward = _forward(result, recipes.recurrent, *options, True, *tensors[3:])
    inputs = {name: tensor for name, tensor in forward.tensors() if name not in given}
    return Backward(forward=forward, gradients=Gradients(**given, **_allocated(result, wanted, **inputs)))
