"""For each function on arrays, how its tensors and options become a description."""

from dataclasses import replace
from typing import Any

import numpy

from . import _core
from . import descriptions as d
from .dispatch import Result, takes
from .post import Eltwise, Operation
from .tensor import Coefficients, Tensor, expanded, integer, split, strides_of, with_rank

Spatial = int | tuple[int, ...]

_SOURCE = "src src.scales? src.zero_points?"
_PRODUCT = f"{_SOURCE} weights weights.scales? weights.zero_points? bias?"
RECURRENT_ARRAYS = (
    "src weights state_weights bias? src_state? src_cell? peephole_weights? projection_weights? attention?"
)
RECURRENT_INPUTS = RECURRENT_ARRAYS.replace("?", "").split()


def broadcast(*shapes: tuple[int, ...]) -> tuple[int, ...]:
    return numpy.broadcast_shapes(*shapes)


def _broadcast_named(operation: str, **shapes: tuple[int, ...]) -> tuple[int, ...]:
    try:
        return broadcast(*shapes.values())
    except ValueError:
        listed = ", ".join(f"{shape} for {name}" for name, shape in shapes.items() if shape)
        raise ValueError(f"{operation} do not broadcast together: {listed}") from None


def _is_integer(tensor: Tensor) -> bool:
    return tensor.type[0] in "su" or tensor.type == "boolean"


def _real_type(tensor: Tensor) -> str:
    return "f32" if _is_integer(tensor) else tensor.type


def _common_type(*tensors: Tensor) -> str:
    types = {tensor.type for tensor in tensors}
    return tensors[0].type if len(types) == 1 else "f64" if "f64" in types else "f32"


def coefficients(tensor: Tensor | None, owner: Tensor) -> Coefficients | None:
    """The groups are what makes the tensor cover its owner."""
    if tensor is None:
        return None
    own = with_rank(tensor, len(owner.dims))
    pairs = zip(own.shape, owner.shape, strict=False)
    groups = tuple(whole // count if count > 1 and whole >= count else 1 for count, whole in pairs)
    return Coefficients(own, groups if max(groups, default=1) > 1 else ())


def _product(result: Result, math: d.MathMode, quantize_src: str | None, tensors: tuple[Any, ...]) -> dict[str, Any]:
    """`tensors` has the source and the weights, each followed by its scales and its zero points."""
    src, src_scales, src_zero_points, weights, weights_scales, weights_zero_points = tensors
    is_exact = _is_integer(src) and _is_integer(weights) and src_scales is None and weights_scales is None
    is_wide = not {src.type, weights.type}.isdisjoint(("s64", "u64", "u32"))
    is_narrow = _is_integer(src) or src.type[:2] in ("f8", "f4")
    return {
        "src": src,
        "weights": weights,
        "dst": Tensor(("s64" if is_wide else "s32") if is_exact else "f32" if is_narrow else src.type),
        "src_scales": coefficients(src_scales, src),
        "src_zero_points": coefficients(src_zero_points, src),
        "weights_scales": coefficients(weights_scales, weights),
        "weights_zero_points": coefficients(weights_zero_points, weights),
        "math": math,
        "quantize_src": quantize_src,
    }


def _require_rank(name: str, tensor: Tensor, least: int) -> None:
    if len(tensor.dims) < least:
        raise ValueError(f"{name} has the shape {tensor.dims}; it needs {least} dimensions or more")


@takes(_PRODUCT)
def matmul(result: Result, math: d.MathMode, quantize_src: str | None, *tensors: Any) -> d.Matmul:
    src, weights, bias = tensors[0], tensors[3], tensors[6]
    _require_rank("matmul: src", src, 2)
    _require_rank("matmul: weights", weights, 2)
    batch = _broadcast_named("matmul: the batches", src=src.shape[:-2], weights=weights.shape[:-2])
    shape = (*batch, src.shape[-2], weights.shape[-1])
    lifted = tuple(tensor and with_rank(tensor, len(shape)) for tensor in tensors[:6])
    own = d.Matmul(**_product(result, math, quantize_src, lifted), bias=bias and with_rank(bias, len(shape)))
    return replace(own, dst=result(shape, own.dst.type))


@takes(_PRODUCT)
def inner_product(result: Result, math: d.MathMode, quantize_src: str | None, *tensors: Any) -> d.InnerProduct:
    _require_rank("inner_product: src", tensors[0], 2)
    _require_rank("inner_product: weights", tensors[3], 2)
    own = d.InnerProduct(**_product(result, math, quantize_src, tensors[:6]), bias=tensors[6])
    return replace(own, dst=result(own.src.shape[:1] + own.weights.shape[:1], own.dst.type))


@takes(f"{_PRODUCT} group_ends")
def grouped_matmul(result: Result, math: d.MathMode, quantize_src: str | None, *tensors: Any) -> d.GroupedMatmul:
    own = d.GroupedMatmul(**_product(result, math, quantize_src, tensors[:6]), bias=tensors[6], group_ends=tensors[7])
    return replace(own, dst=result(own.src.shape[:1] + own.weights.shape[-1:], own.dst.type))


def per_axis(value: Spatial, image: Tensor) -> tuple[int, ...]:
    return value if isinstance(value, tuple) else (value,) * (len(image.dims) - 2)


def geometry(
    image: Tensor, stride: Spatial, padding: Spatial, after: Spatial | None, dilation: Spatial
) -> dict[str, Any]:
    return {
        "strides": per_axis(stride, image),
        "padding": per_axis(padding, image),
        "padding_after": () if after is None else per_axis(after, image),
        "dilations": per_axis(dilation, image),
    }


@takes(_PRODUCT)
def convolution(
    result: Result,
    math: d.MathMode,
    sliding: tuple[Any, ...],
    groups: int,
    transposed: bool,
    algorithm: Any,
    *tensors: Any,
) -> d.Convolution:
    src, weights = tensors[0], tensors[3]
    _require_rank("convolution: src", src, 3)
    operands = list(tensors[:6])
    if integer("groups", groups) != 1 and len(weights.dims) > len(src.dims) and weights.dims[0] != groups:
        raise ValueError(f"convolution: groups is {groups}, but weights has the shape {weights.dims}, with its own")
    if groups != 1 and len(weights.dims) == len(src.dims):
        for which in range(3, 6):
            if operands[which] is not None:
                own = with_rank(operands[which], len(weights.dims))
                operands[which] = split(own, 0, 1 if own.dims[0] == 1 and which > 3 else groups)
    described = d.Convolution(
        **_product(result, math, None, tuple(operands)),
        **geometry(src, *sliding),
        bias=tensors[6],
        transposed=transposed,
        algorithm=algorithm,
    )
    return replace(described, dst=result(_core.result_dims(described), described.dst.type, src))


@takes("src")
def pool(
    result: Result, algorithm: Any, kernel: Spatial, sliding: tuple[Any, ...], ceil: bool, src: Tensor
) -> d.Pooling:
    own = d.Pooling(
        src=src, dst=src, algorithm=algorithm, kernel=per_axis(kernel, src), ceil_mode=ceil, **geometry(src, *sliding)
    )
    return replace(own, dst=result(_core.result_dims(own), src.type, src))


@takes("src")
def resample(result: Result, size: Spatial, algorithm: Any, src: Tensor) -> d.Resampling:
    lengths = tuple(integer("size", each) for each in per_axis(size, src))
    return d.Resampling(src=src, dst=result(src.shape[:2] + lengths, src.type, src), algorithm=algorithm)


@takes("src")
def local_response_norm(result: Result, options: tuple[Any, ...], src: Tensor) -> d.LocalResponseNorm:
    region, size, alpha, beta, k = options
    dst = result(src.shape, _real_type(src), src)
    return d.LocalResponseNorm(src=src, dst=dst, region=region, size=size, alpha=alpha, beta=beta, k=k)


@takes("query key value mask? key_lengths? block_table?")
def attention(result: Result, scale: float | None, causal: d.Causal, window: int, *tensors: Any) -> d.Attention:
    query, key, value, mask, key_lengths, block_table = tensors
    return d.Attention(
        query=query,
        key=key,
        value=value,
        dst=result(query.shape[:-1] + value.shape[-1:], _real_type(query), query),
        scale=scale,
        mask=mask and with_rank(mask, 4),
        causal=causal,
        window=window,
        key_lengths=key_lengths,
        block_table=block_table,
    )


@takes("src")
def softmax(result: Result, axis: int, algorithm: Any, src: Tensor) -> d.Softmax:
    return d.Softmax(src=src, dst=result(src.shape, _real_type(src), src), axis=axis, algorithm=algorithm)


@takes("src weights? bias? mean? variance?")
def normalization(
    result: Result, kind: Any, epsilon: float, groups: int, given: bool, *tensors: Any
) -> d.Normalization:
    src, weights, bias, mean, variance = tensors
    return d.Normalization(
        kind=kind,
        src=src,
        dst=result(src.shape, _real_type(src), src),
        weights=weights,
        bias=bias,
        epsilon=epsilon,
        groups=groups,
        mean=mean,
        variance=variance,
        statistics_are_given=given,
    )


@takes("src weights? bias?")
def normalize(result: Result, kind: d.NormKind, epsilon: float, groups: int, *tensors: Any) -> d.Normalization:
    """Its other results are the mean, unless it is an RMS norm, and the variance."""
    norm = normalization(result, kind, epsilon, groups, False, *tensors, None, None)
    dims = norm.src.shape
    shape = dims[1:2] if kind == "batch" else (*dims[:1], integer("groups", groups)) if kind == "group" else dims[:-1]
    mean = None if kind == "rms" else result.another(shape, "f32")
    return replace(norm, mean=mean, variance=result.another(shape, "f32"))


@takes(RECURRENT_ARRAYS)
def recurrent(
    result: Result, cell: d.Cell, direction: d.Direction, activation: Eltwise, keeps: bool, *tensors: Any
) -> d.Recurrent:
    """Its other results are the last state, and an LSTM's last cell."""
    given = dict(zip(RECURRENT_INPUTS, tensors, strict=True))
    src, weights, projection = given["src"], given["weights"], given["projection_weights"]
    _require_rank("recurrent: src", src, 3)
    _require_rank("recurrent: weights", weights, 5)
    if not isinstance(activation, Eltwise):
        raise TypeError(f"recurrent: activation is {activation!r}; it must be a kiln.post.Eltwise")
    units = weights.shape[-1]
    outputs = projection.shape[-1] if projection and projection.dims else units
    dst = result((*src.shape[:2], outputs * (2 if direction == "both_joined" else 1)), src.type)
    stacks = (*weights.shape[:2], src.shape[1])
    return d.Recurrent(
        **given,
        dst=dst,
        dst_state=result.another((*stacks, outputs), dst.type),
        dst_cell=result.another((*stacks, units), (given["src_cell"] or dst).type) if cell == "lstm" else None,
        cell=cell,
        direction=direction,
        activation=activation,
        keeps_workspace=keeps,
    )


@takes("src")
def reduce(
    result: Result, algorithm: Any, axis: Spatial | None, keep: bool, p: float, eps: float, src: Tensor
) -> d.Reduction:
    rank = len(src.dims)
    given = range(rank) if axis is None else axis if isinstance(axis, tuple) else (axis,)
    axes = numpy.lib.array_utils.normalize_axis_tuple([integer("axis", each) for each in given], rank)
    kept = tuple(1 if each in axes else dim for each, dim in enumerate(src.shape))
    is_exact = algorithm in ("max", "min") or not _is_integer(src)
    type = src.type if is_exact else "s64" if algorithm in ("sum", "mul") else "f32"
    if keep:
        dst = result(kept, type, src)
    else:
        dst = result(tuple(dim for each, dim in enumerate(kept) if each not in axes), type)
        strides = iter(strides_of(dst))
        dst = replace(dst, dims=kept, layout=tuple(1 if each in axes else next(strides) for each in range(rank)))
    return d.Reduction(src=with_rank(src, 1), dst=with_rank(dst, 1), algorithm=algorithm, p=p, eps=eps)


@takes(f"{_SOURCE} scales? zero_points?")
def reorder(result: Result, layout: str | None, *tensors: Any) -> d.Reorder:
    src, src_scales, src_zero_points, dst_scales, dst_zero_points = tensors
    if result.tensor is None:
        result.tensor = Tensor(result.type or (src.type if src_scales is None else "f32"), src.dims, layout)
    elif layout is not None:
        raise ValueError("reorder: out has a layout of its own, so layout must be None")
    if layout == "any" or not isinstance(layout, str | None):
        raise ValueError(f"reorder: layout is {layout!r}; it must be None, or a tag such as 'acdb'")
    dst, src = with_rank(result(src.shape, src.type), 1), with_rank(src, 1)
    return d.Reorder(
        src=src,
        dst=dst,
        src_scales=coefficients(src_scales, src),
        src_zero_points=coefficients(src_zero_points, src),
        dst_scales=coefficients(dst_scales, src),
        dst_zero_points=coefficients(dst_zero_points, src),
    )


@takes("src")
def unary(result: Result, function: Any, alpha: float, beta: float, src: Tensor) -> d.UnaryOp:
    keeps_integers = function in ("abs", "clip", "round", "square") or (function == "relu" and alpha == 0)
    dst = result(src.shape, src.type if keeps_integers else _real_type(src), src)
    return d.UnaryOp(src=with_rank(src, 1), dst=with_rank(dst, 1), function=Eltwise(function, alpha, beta))


@takes("src src1 condition?")
def binary(result: Result, operation: Operation, src: Tensor, src1: Tensor, condition: Tensor | None) -> d.BinaryOp:
    mask = condition.shape if condition else ()
    shape = _broadcast_named("binary: the shapes", src=src.shape, src1=src1.shape, condition=mask)
    compares = operation in ("eq", "ne", "lt", "le", "gt", "ge")
    type = "boolean" if compares else _common_type(src, src1)
    dst = result(shape, _real_type(Tensor(type)) if operation == "div" else type, src if src.dims == shape else src1)
    rank = max(len(shape), 1)
    if broadcast(src.shape, src1.shape) != shape:
        src = expanded(src, shape)
    return d.BinaryOp(
        src=with_rank(src, rank),
        src1=with_rank(src1, rank),
        condition=condition and with_rank(condition, rank),
        dst=with_rank(dst, rank),
        operation=operation,
    )


@takes("src src1 condition")
def where(result: Result, src: Tensor, src1: Tensor, condition: Tensor) -> d.BinaryOp:
    return binary(result, "add", src, src1, condition)


@takes("src weights")
def prelu(result: Result, src: Tensor, weights: Tensor) -> d.PreluOp:
    dst = with_rank(result(src.shape, src.type, src), 1)
    return d.PreluOp(src=with_rank(src, 1), weights=with_rank(weights, len(dst.dims)), dst=dst)


@takes("sources*")
def sum(result: Result, scales: tuple[float, ...], *sources: Tensor) -> d.Sum:
    dst = result(sources[0].shape, _common_type(*sources), sources[0])
    return d.Sum(sources=tuple(with_rank(source, 1) for source in sources), scales=scales, dst=with_rank(dst, 1))


@takes("sources*")
def concat(result: Result, axis: int, *sources: Tensor) -> d.Concat:
    shape = list(sources[0].shape)
    own = numpy.lib.array_utils.normalize_axis_index(integer("axis", axis), len(shape))
    shape[own] = 0
    for source in sources:
        # The library names a source whose rank differs.
        shape[own] += source.shape[own] if len(source.dims) == len(shape) else 0
    return d.Concat(sources=sources, axis=axis, dst=result(tuple(shape), _common_type(*sources), sources[0]))


@takes("src")
def shuffle(result: Result, group_size: int, axis: int, src: Tensor) -> d.Shuffle:
    return d.Shuffle(src=src, dst=result(src.shape, src.type, src), axis=axis, group_size=group_size)
