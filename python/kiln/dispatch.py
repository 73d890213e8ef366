"""The first call with each mix of types, shapes and strides: from arrays to a plan. `_core.call` keeps the outcome.

A recipe is a hashable tuple: a function, then its options. The function takes a `Result`, the options, and a `Tensor`
or None for each array, and returns a description made of those tensors or of views of them.
"""

import itertools
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, cast

import ml_dtypes
import numpy

from . import _core
from .descriptions import Description
from .post import Accumulate, PostOp
from .tensor import DTYPE_NAMES, Tensor, dense_like, type_name, with_rank

_RESULTS = ("dst", "computed_scales", "s8s8_compensation", "zero_point_compensation")


class Prepared(NamedTuple):
    plan: _core.Plan
    slots: list[tuple[str, int, bool]]  # Each argument, the position of its array, and whether that is written.
    allocate: Callable[[], object] | None = None
    finish: Callable[[Any], object] | None = None
    src_dims: Sequence[int] = ()
    weights_dims: Sequence[int] = ()


@dataclass
class Result:
    """Describes what a call returns: the caller's `out`, or a new array."""

    tensor: Tensor | None
    type: str | None
    device: _core.Device

    def __call__(self, shape: tuple[int, ...], type: str, like: Tensor | None = None) -> Tensor:
        """`type` serves unless the caller chose one. A new array's axes are in the order of `like`'s."""
        if self.tensor is None:
            self.tensor = Tensor(self.type or type, shape, dense_like(shape, like))
        if self.tensor.dims != shape:
            raise ValueError(f"out has the shape {self.tensor.dims}, but the result has {shape}")
        if self.type not in (None, self.tensor.type):
            raise TypeError(f"dtype is {self.type}, but out has the type {self.tensor.type}")
        return self.tensor


def numpy_dtype(type: str) -> "numpy.dtype[Any]":
    return numpy.dtype(getattr(ml_dtypes, DTYPE_NAMES[type], DTYPE_NAMES[type]))


def _allocator(model: object, tensor: Tensor, device: _core.Device) -> tuple[Callable[[], object], Any]:
    """How to get an array of the model's kind: one to write, and what to do with it afterwards, if anything."""
    own = partial(_core.Array.empty, tensor, device)
    strides = tensor.strides
    if isinstance(model, _core.Array) or tensor.type not in DTYPE_NAMES or strides is None:
        return own, None
    if isinstance(model, numpy.ndarray):
        dtype = numpy_dtype(tensor.type)
        in_bytes = tuple(stride * dtype.itemsize for stride in strides)
        return partial(cast(Any, numpy.ndarray), tensor.shape, dtype, None, 0, in_bytes), None
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(model, torch.Tensor):
        dtype = getattr(torch, DTYPE_NAMES[tensor.type])
        return partial(torch.empty_strided, tensor.shape, strides, dtype=dtype, device=model.device), None
    # Other libraries' arrays may be immutable, so they take over memory that is already written.
    namespace = getattr(model, "__array_namespace__", lambda: sys.modules[type(model).__module__.partition(".")[0]])()
    return own, getattr(namespace, "from_dlpack", None)


def split_post_ops(post_ops: Sequence[PostOp]) -> tuple[tuple[PostOp, ...], list[object]]:
    """The post-ops without their arrays, and the arrays."""
    if not isinstance(post_ops, list | tuple) or not all(isinstance(op, PostOp) for op in post_ops):
        raise TypeError(f"post_ops is {post_ops!r}; it must be a list of those in kiln.post")
    arrays = [array for op in post_ops for array in op.operands()]
    return tuple([op.with_operands(itertools.repeat(None)) for op in post_ops] if arrays else post_ops), arrays


def slots_of(description: Description) -> list[tuple[str, int, bool]]:
    written = _RESULTS if getattr(description, "statistics_are_given", False) else (*_RESULTS, "mean", "variance")
    return [(name, tensor.position, name in written) for name, tensor in description.tensors()]


def _described(arrays: list[object]) -> tuple[list[Tensor | None], _core.Device]:
    tensors: list[Tensor | None] = []
    devices: list[_core.Device] = []
    for position, array in enumerate(arrays):
        if array is None:
            tensors.append(None)
            continue
        tensor, device = _core.describe(array, "an argument")
        tensors.append(replace(tensor, position=position))
        devices.append(device)
    if not devices:
        raise TypeError("no array was given")
    for device in devices:
        if device != devices[0] and not device.kind == devices[0].kind == "cpu":
            raise ValueError(f"the arrays are on different devices: {devices[0]} and {device}")
    return tensors, devices[0]


def prepare(recipe: tuple[Any, ...], dtype: object, post_ops: tuple[PostOp, ...], arrays: list[object]) -> Prepared:
    """`arrays` has the caller's `out` or None, the recipe's arrays, and the post-ops'."""
    (out, *tensors), device = _described(arrays)
    own = len(tensors) - sum(len(op.operands()) for op in post_ops)
    result = Result(out, None if dtype is None else type_name(dtype), device)
    describe, *options = recipe
    try:
        description = describe(result, *options, *tensors[:own])
    except AttributeError as error:
        if error.obj is None and None in tensors:
            raise TypeError("an argument is None, where an array is needed") from None
        raise
    if isinstance(description, Prepared):
        return description
    if out is None and any(isinstance(op, Accumulate) for op in post_ops):
        raise ValueError("Accumulate adds to what the result held, so it needs out=")
    operands = (tensor and with_rank(tensor, len(description.dst.dims)) for tensor in tensors[own:])
    added = tuple(op.with_operands(operands) for op in post_ops)
    description = replace(description, post_ops=description.post_ops + added)
    plan = _core.make_plan(description, device, 0, False)
    description.check()
    assert result.tensor is not None
    return Prepared(plan, slots_of(description), *_allocator(arrays[1], result.tensor, device))
