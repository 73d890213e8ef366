"""Preparing the K x N weights of `matmul`, and moving arrays to and from devices."""

from dataclasses import replace
from typing import Any

import numpy

from . import _core, post
from ._core import Array, Device
from .descriptions import MathMode, Matmul, Reduction
from .dispatch import Result, numpy_dtype
from .functions import Quantized, binary, reorder
from .plans import make_plan
from .recipes import coefficients
from .tensor import DTYPE_NAMES, Tensor, integer, split, type_name

_LARGEST = {"s8": 127, "u8": 255, "s4": 7, "u4": 15, "s2": 1, "u2": 3, "f8_e4m3": 448, "f8_e5m2": 57344, "f4_e2m1": 6}


def _extreme(result: Result, algorithm: Any, weights: Tensor) -> Reduction:
    assert result.tensor is not None
    groups = result.tensor.shape[0]
    return Reduction(src=split(weights, 0, groups), dst=split(result.tensor, 0, groups), algorithm=algorithm)


def quantize(weights: object, dtype: object = "u4", group_size: int | None = None) -> Quantized:
    """Rounds K x N weights to the nearest values of a narrow type, with a bf16 scale for each `group_size` of a column,
    or for all of it.

    An unsigned type spans each group's range, with a zero point; the others span its largest magnitude.
    """
    tensor, device = _core.describe(weights, "weights")
    type = type_name(dtype)
    if type not in _LARGEST:
        raise ValueError(f"quantize: dtype is {type}; it must be one of {', '.join(_LARGEST)}")
    if len(tensor.dims) != 2 or 0 in tensor.dims:
        raise ValueError(f"quantize: weights has the shape {tensor.dims}; it must be K x N, and not empty")
    k, n = tensor.shape
    if group_size is not None and (integer("group_size", group_size) <= 0 or k % group_size != 0):
        raise ValueError(f"quantize: group_size is {group_size}; it must divide K, which is {k}")

    def per_group(own: str) -> Array:
        return Array.empty(Tensor(own, (k // (group_size or k), n)), device)

    # Each range takes in zero, so that a zero point fits the type. `below` is how far it goes under. Both are divided
    # into steps before they are added, which could overflow; and a scale that was rounded down would cut off the ends.
    to_steps = (1 + 2**-8) / _LARGEST[type]
    above, below = per_group("f32"), per_group("f32")
    _core.call((_extreme, "max"), None, [post.relu(), post.Eltwise("linear", to_steps)], above, weights)
    _core.call((_extreme, "min"), None, [post.Eltwise("linear", -to_steps), post.relu()], below, weights)
    normal = [post.Eltwise("clip", 2.0**-126, 2.0**128 - 2.0**120)]
    scales = binary(above, below, "add" if type[0] == "u" else "max", post_ops=normal, out=per_group("bf16"))
    zero_points = None
    if type[0] == "u":
        zero_points = binary(below, scales, "div", post_ops=[post.Eltwise("linear", 1 / to_steps)], out=per_group("u8"))
    values = Array.empty(Tensor(type, (k, n)), device)
    reorder(weights, scales=scales, zero_points=zero_points, out=values)
    return Quantized(values, scales, zero_points)


def pack(weights: object, src_dtype: object = "f32", *, math: MathMode = "strict") -> Any:
    """A copy of `matmul`'s weights in the layout that is fastest for sources of that type, with any number of rows.

    It is a `kiln.Array`; or for `Quantized` weights, the same with its values packed.
    """
    parts = weights if isinstance(weights, Quantized) else Quantized(weights)
    tensor, device = _core.describe(parts.values, "weights")
    if len(tensor.dims) < 2:
        raise ValueError(f"pack: weights has the shape {tensor.dims}; it needs 2 dimensions or more")
    scales, zero_points = (
        None if each is None else coefficients(_core.describe(each, f"weights.{name}")[0], tensor)
        for name, each in zip(parts._fields[1:], parts[1:], strict=True)
    )
    product = Matmul(
        src=Tensor(type_name(src_dtype, "src_dtype"), (*tensor.dims[:-2], 1, tensor.dims[-2])),
        weights=replace(tensor, layout="any"),
        dst=Tensor("f32", (*tensor.dims[:-2], 1, tensor.dims[-1])),
        weights_scales=scales,
        weights_zero_points=zero_points,
        math=math,
    )
    packed = make_plan(product, device).pack(parts.values)
    return parts._replace(values=packed) if isinstance(weights, Quantized) else packed


def to_device(array: "numpy.ndarray[Any, Any]", device: Device) -> Array:
    """A row-major copy of a NumPy array, on any device."""
    if not isinstance(array, numpy.ndarray):
        raise TypeError(f"to_device: array is a {type(array).__name__}; it must be a NumPy array")
    copy = Array.empty(Tensor(type_name(array.dtype), array.shape), device)
    copy.write(numpy.ascontiguousarray(array).reshape(-1).view(numpy.uint8))
    return copy


def to_numpy(array: Array) -> "numpy.ndarray[Any, Any]":
    """A row-major copy on the host. Numbers of under 8 bits become bytes, or floats."""
    if not isinstance(array, Array):
        raise TypeError(f"to_numpy: array is a {array.__class__.__name__}; it must be a kiln.Array")
    tensor = array.tensor
    type = tensor.type if tensor.type in DTYPE_NAMES else {"s": "s8", "u": "u8", "f": "f32"}[tensor.type[0]]
    return numpy.frombuffer(reorder(array, dtype=type).read(), numpy_dtype(type)).reshape(tensor.shape)
