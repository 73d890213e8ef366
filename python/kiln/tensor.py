"""Descriptions of tensors, and the views of them that need no copy."""

import math
import operator
import string
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from . import _core

# NumPy, ml_dtypes and PyTorch agree on these.
DTYPE_NAMES = {
    "f32": "float32",
    "f64": "float64",
    "f16": "float16",
    "bf16": "bfloat16",
    "f8_e4m3": "float8_e4m3fn",
    "f8_e5m2": "float8_e5m2",
    "e8m0": "float8_e8m0fnu",
    "boolean": "bool",
} | {f"{own}{bits}": f"{name}{bits}" for own, name in (("s", "int"), ("u", "uint")) for bits in (8, 16, 32, 64)}
_TYPES = {name: own for own, name in DTYPE_NAMES.items()}
_PACKED_TYPES = ("f4_e2m1", "s4", "u4", "s2", "u2")


def type_name(dtype: object, argument: str = "dtype") -> str:
    """Kiln's name for a type, given by that name or as a dtype of NumPy, ml_dtypes or PyTorch."""
    name = dtype.__name__ if isinstance(dtype, type) else str(dtype).removeprefix("torch.")
    if name in DTYPE_NAMES or name in _PACKED_TYPES:
        return name
    if name not in _TYPES:
        raise TypeError(f"{argument} is {name}, which Kiln lacks; it has {', '.join([*DTYPE_NAMES, *_PACKED_TYPES])}")
    return _TYPES[name]


def integer(argument: str, value: Any) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"{argument} is {value!r}; it must be an int") from None


@dataclass(frozen=True)
class Tensor:
    """Describes a tensor; it holds no data.

    `type` is one of Kiln's names, such as "f32" or "u4", or a dtype. A dimension of None is given when the plan runs.
    `layout` is None for row-major, "any" for Kiln's choice, a tag such as "acdb" or "aBcd16b", or strides in elements.
    """

    type: str
    dims: tuple[int | None, ...] = ()
    layout: str | tuple[int, ...] | None = None
    # Which of a call's arrays it describes.
    position: int | None = field(default=None, compare=False, repr=False, kw_only=True)

    def __post_init__(self) -> None:
        object.__setattr__(self, "type", type_name(self.type, "type"))
        object.__setattr__(self, "dims", tuple(self.dims))
        if isinstance(self.layout, list):
            object.__setattr__(self, "layout", tuple(self.layout))

    @property
    def shape(self) -> tuple[int, ...]:
        """The dimensions, which must all be known."""
        known = tuple(dim for dim in self.dims if dim is not None)
        if len(known) < len(self.dims):
            raise ValueError(f"{self} has run-time dimensions")
        return known

    @property
    def bytes(self) -> int:
        """The size of its buffer, with any padding and gaps."""
        return _core.bytes_of(self)

    @property
    def strides(self) -> tuple[int, ...] | None:
        """In elements; None if the layout has blocks."""
        return self.layout if isinstance(self.layout, tuple) else _core.strides_of(self)


@dataclass(frozen=True)
class Coefficients:
    """The scales or the zero points of a tensor, whose element x stands for scale * (x - zero point).

    Each dimension of `tensor` is 1, or the owner's divided by its group size. `groups` has the sizes for the owner's
    last few axes.
    """

    tensor: Tensor
    groups: tuple[int, ...] = ()


def strides_of(tensor: Tensor) -> tuple[int, ...]:
    strides = tensor.strides
    if strides is None:
        raise ValueError(f"{tensor} has a blocked layout, which cannot be used here; kiln.reorder converts it")
    return strides


def same_memory(a: Tensor, b: Tensor) -> bool:
    """Whether each element has the same type and place in both."""
    if (a.type, a.dims) != (b.type, b.dims):
        return False
    first, second = a.strides, b.strides
    if first is None or second is None:
        return a.layout == b.layout
    return 0 in a.dims or all(x == y or dim == 1 for x, y, dim in zip(first, second, a.dims, strict=True))


def with_rank(tensor: Tensor, rank: int) -> Tensor:
    """The tensor with as many leading dimensions of 1 as that takes."""
    extra = rank - len(tensor.dims)
    if extra <= 0:
        return tensor
    layout = tensor.layout
    if isinstance(layout, tuple):
        layout = (0,) * extra + layout
    elif layout is not None and layout != "any":
        layout = string.ascii_lowercase[:extra] + "".join(chr(ord(c) + extra) if c.isalpha() else c for c in layout)
    return replace(tensor, dims=(1,) * extra + tensor.dims, layout=layout)


def split(tensor: Tensor, axis: int, count: int) -> Tensor:
    """The tensor with that axis cut into `count` runs: an axis for the runs, and then one within them."""
    dims, strides = list(tensor.shape), list(strides_of(tensor))
    if count <= 0 or dims[axis] % count != 0:
        raise ValueError(f"dimension {axis} of {tensor.shape} does not divide into {count} groups")
    run = dims[axis] // count
    dims[axis : axis + 1], strides[axis : axis + 1] = [count, run], [run * strides[axis], strides[axis]]
    return replace(tensor, dims=tuple(dims), layout=tuple(strides))


def expanded(tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
    """The tensor with its dimensions of 1 repeated."""
    own = with_rank(tensor, len(shape))
    if own.dims == shape:
        return own
    strides = (0 if dim == 1 else stride for dim, stride in zip(own.dims, strides_of(own), strict=True))
    return replace(own, dims=shape, layout=tuple(strides))


def dense_in(shape: tuple[int, ...], order: Sequence[int]) -> tuple[int, ...]:
    """Strides with no gaps, for axes in that order, slowest first."""
    return tuple(math.prod(max(shape[a], 1) for a in order[order.index(axis) + 1 :]) for axis in range(len(shape)))


def dense_like(shape: tuple[int, ...], model: Tensor | None) -> tuple[int, ...]:
    """Strides with no gaps, whose axes are in the model's order if it has one of that rank."""
    order = list(range(len(shape)))
    strides = model.strides if model is not None and len(model.dims) == len(shape) else None
    if model is not None and strides is not None:
        # Axes along which the model does not vary keep their places.
        varied = [axis for axis in order if model.dims[axis] != 1 and strides[axis] != 0]
        for place, axis in zip(varied, sorted(varied, key=lambda axis: -abs(strides[axis])), strict=True):
            order[place] = axis
    return dense_in(shape, order)
