"""Every primitive as a function of arrays.

An array is NumPy's, any that DLPack can export, or a `kiln.Array`, with any strides; none is copied. The result is of
the first array's kind, and on its device. Every function also takes:

- `post_ops`: a list of those in `kiln.post`, applied inside the kernel
- `dtype`: the result's type
- `out`: where to write the result, which is then returned

The first call with each mix of types, shapes and strides compiles a kernel. The GIL is released while it runs. On
CUDA it is queued on PyTorch's current stream if a tensor is PyTorch's, and otherwise on the default stream.
"""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, TypeVar

from . import recipes
from ._core import call
from .descriptions import Causal, MathMode, PoolingAlgorithm, ReductionAlgorithm, SoftmaxAlgorithm
from .post import Function, Operation, PostOp

A = TypeVar("A")
PostOps = Sequence[PostOp]
Spatial = int | Sequence[int]


class Quantized(NamedTuple):
    """Stands for scales * (values - zero_points). Along each axis those have one entry, or one for each of some equal
    groups of the values."""

    values: Any
    scales: Any = None
    zero_points: Any = None


def _parts(array: object) -> tuple[object, ...]:
    return array if type(array) is Quantized else (array, None, None)


def _frozen(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value


def matmul(
    src: A | Quantized,
    weights: object,
    bias: object = None,
    *,
    math: MathMode = "strict",
    quantize_src: str | None = None,
    post_ops: PostOps = (),
    dtype: object = None,
    out: A | None = None,
) -> A:
    """src @ weights + bias, where batches and the bias broadcast. Either factor may be `Quantized`.

    `math` gives leave to narrow f32 factors. `quantize_src` names a type to quantise each row of the source to first.
    """
    return call((recipes.matmul, math, quantize_src), dtype, post_ops, out, *_parts(src), *_parts(weights), bias)


def inner_product(
    src: A | Quantized,
    weights: object,
    bias: object = None,
    *,
    math: MathMode = "strict",
    quantize_src: str | None = None,
    post_ops: PostOps = (),
    dtype: object = None,
    out: A | None = None,
) -> A:
    """A fully connected layer: `src` is [batch, c...], `weights` [outputs, c...] and `bias` [outputs]."""
    return call((recipes.inner_product, math, quantize_src), dtype, post_ops, out, *_parts(src), *_parts(weights), bias)


def grouped_matmul(
    src: A | Quantized,
    weights: object,
    group_ends: object,
    bias: object = None,
    *,
    math: MathMode = "strict",
    quantize_src: str | None = None,
    post_ops: PostOps = (),
    dtype: object = None,
    out: A | None = None,
) -> A:
    """A product for each of G experts: `src` is M x K, sorted by expert, `weights` G x K x N and `bias` G x N.

    `group_ends` has G int32, the running totals of the experts' rows. Rows after the last are not written.
    """
    recipe = (recipes.grouped_matmul, math, quantize_src)
    return call(recipe, dtype, post_ops, out, *_parts(src), *_parts(weights), bias, group_ends)


def convolution(
    src: A | Quantized,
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
    post_ops: PostOps = (),
    dtype: object = None,
    out: A | None = None,
) -> A:
    """`src` is batch x channels x 1 to 3 spatial axes, and `weights` outputs x one group's inputs x kernel, for a
    deconvolution (`transposed`) too. The result's axes are in the source's order; channels last is fastest."""
    sliding = (_frozen(stride), _frozen(padding), _frozen(padding_after), _frozen(dilation))
    recipe = (recipes.convolution, math, sliding, groups, transposed, algorithm)
    return call(recipe, dtype, post_ops, out, *_parts(src), *_parts(weights), bias)


def pool(
    src: A,
    kernel: Spatial,
    algorithm: PoolingAlgorithm = "max",
    *,
    stride: Spatial | None = None,
    padding: Spatial = 0,
    padding_after: Spatial | None = None,
    dilation: Spatial = 1,
    ceil_mode: bool = False,
    post_ops: PostOps = (),
    dtype: object = None,
    out: A | None = None,
) -> A:
    """The maximum or the mean of each window. The stride is the kernel by default. "average" leaves out the padding."""
    sliding = (
        _frozen(kernel if stride is None else stride),
        _frozen(padding),
        _frozen(padding_after),
        _frozen(dilation),
    )
    return call((recipes.pool, algorithm, _frozen(kernel), sliding, ceil_mode), dtype, post_ops, out, src)


def resample(
    src: A,
    size: Spatial,
    algorithm: Literal["nearest", "linear"] = "nearest",
    *,
    post_ops: PostOps = (),
    dtype: object = None,
    out: A | None = None,
) -> A:
    """Resizes the spatial axes. Output y reads position (y + 0.5) * the old length / the new - 0.5."""
    return call((recipes.resample, _frozen(size), algorithm), dtype, post_ops, out, src)


def local_response_norm(
    src: A,
    size: int = 5,
    *,
    alpha: float = 1e-4,
    beta: float = 0.75,
    k: float = 1,
    region: Literal["across_channels", "within_channel"] = "across_channels",
    post_ops: PostOps = (),
    dtype: object = None,
    out: A | None = None,
) -> A:
    """src * (k + alpha * the mean of the squares within (size - 1) / 2 places)^-beta"""
    return call((recipes.local_response_norm, (region, size, alpha, beta, k)), dtype, post_ops, out, src)


def attention(
    query: A,
    key: object,
    value: object,
    mask: object = None,
    *,
    scale: float | None = None,
    causal: Causal = "none",
    window: int = 0,
    key_lengths: object = None,
    block_table: object = None,
    post_ops: PostOps = (),
    dtype: object = None,
    out: A | None = None,
) -> A:
    """softmax(scale * query @ key^T + mask) @ value, each of which is batch x heads x tokens x size.

    A boolean mask hides the keys where it is false. Fewer heads of keys and values are shared by the queries'.
    `key_lengths` has an int32 for each sequence, and `block_table` the page numbers of a paged cache.
    """
    recipe = (recipes.attention, scale, causal, window)
    return call(recipe, dtype, post_ops, out, query, key, value, mask, key_lengths, block_table)


def softmax(
    src: A,
    axis: int = -1,
    algorithm: SoftmaxAlgorithm = "softmax",
    *,
    post_ops: PostOps = (),
    dtype: object = None,
    out: A | None = None,
) -> A:
    """Along one axis. "softmax_or_zero" gives zeros where every element is -infinity."""
    return call((recipes.softmax, axis, algorithm), dtype, post_ops, out, src)


def layer_norm(
    src: A,
    weights: object = None,
    bias: object = None,
    *,
    epsilon: float = 1e-5,
    post_ops: PostOps = (),
    dtype: object = None,
    out: A | None = None,
) -> A:
    """weights * (src - mean) / sqrt(variance + epsilon) + bias, over the last axis."""
    recipe = (recipes.normalization, "layer", epsilon, 1, False)
    return call(recipe, dtype, post_ops, out, src, weights, bias, None, None)


def rms_norm(
    src: A,
    weights: object = None,
    bias: object = None,
    *,
    epsilon: float = 1e-5,
    post_ops: PostOps = (),
    dtype: object = None,
    out: A | None = None,
) -> A:
    """weights * src / sqrt(the mean of its squares + epsilon) + bias, over the last axis."""
    recipe = (recipes.normalization, "rms", epsilon, 1, False)
    return call(recipe, dtype, post_ops, out, src, weights, bias, None, None)


def group_norm(
    src: A,
    groups: int,
    weights: object = None,
    bias: object = None,
    *,
    epsilon: float = 1e-5,
    post_ops: PostOps = (),
    dtype: object = None,
    out: A | None = None,
) -> A:
    """Normalises each group of channels of each sample. The weights and the bias have one for each channel."""
    recipe = (recipes.normalization, "group", epsilon, groups, False)
    return call(recipe, dtype, post_ops, out, src, weights, bias, None, None)


def batch_norm(
    src: A,
    mean: object = None,
    variance: object = None,
    weights: object = None,
    bias: object = None,
    *,
    epsilon: float = 1e-5,
    post_ops: PostOps = (),
    dtype: object = None,
    out: A | None = None,
) -> A:
    """Normalises each channel, by the given statistics or else by the batch's own."""
    recipe = (recipes.normalization, "batch", epsilon, 1, variance is not None)
    return call(recipe, dtype, post_ops, out, src, weights, bias, mean, variance)


def reduce(
    src: A,
    algorithm: ReductionAlgorithm = "sum",
    axis: Spatial | None = None,
    *,
    keepdims: bool = False,
    p: float = 2,
    eps: float = 0,
    post_ops: PostOps = (),
    dtype: object = None,
    out: A | None = None,
) -> A:
    """Along some axes, or all. The norms combine S, the sum of |x|^p, with `eps`; those without "power_p" take the
    root. The post-ops' operands line up with the source's axes."""
    return call((recipes.reduce, algorithm, _frozen(axis), keepdims, p, eps), dtype, post_ops, out, src)


def reorder(
    src: A | Quantized,
    layout: str | None = None,
    *,
    scales: object = None,
    zero_points: object = None,
    post_ops: PostOps = (),
    dtype: object = None,
    out: A | None = None,
) -> A:
    """A copy in another type or layout, which is a tag such as "acdb", or row-major by default.

    A `Quantized` source is dequantised, and `scales` and `zero_points` quantise the result. A type or a layout that the
    source's kind cannot hold gives a `kiln.Array`.
    """
    return call((recipes.reorder, layout), dtype, post_ops, out, *_parts(src), scales, zero_points)


def unary(
    src: A,
    function: Function,
    alpha: float = 0,
    beta: float = 0,
    *,
    post_ops: PostOps = (),
    dtype: object = None,
    out: A | None = None,
) -> A:
    """One of the functions of `kiln.post.Eltwise`, for each element."""
    return call((recipes.unary, function, alpha, beta), dtype, post_ops, out, src)


def binary(
    src: A,
    src1: object,
    operation: Operation = "add",
    *,
    post_ops: PostOps = (),
    dtype: object = None,
    out: A | None = None,
) -> A:
    """Both sources broadcast. Different types give float32, or float64 if either is."""
    return call((recipes.binary, operation), dtype, post_ops, out, src, src1, None)


def where(
    condition: object,
    src: A,
    src1: object,
    *,
    post_ops: PostOps = (),
    dtype: object = None,
    out: A | None = None,
) -> A:
    """`src` where the condition is not 0, and elsewhere `src1`. The result is of `src`'s kind."""
    return call((recipes.where,), dtype, post_ops, out, src, src1, condition)


def prelu(src: A, weights: object, *, post_ops: PostOps = (), dtype: object = None, out: A | None = None) -> A:
    """`src` where it is positive, and elsewhere `src` times the weights, which broadcast."""
    return call((recipes.prelu,), dtype, post_ops, out, src, weights)


def sum(
    sources: Sequence[A],
    scales: Sequence[float] = (),
    *,
    post_ops: PostOps = (),
    dtype: object = None,
    out: A | None = None,
) -> A:
    """The sum of several arrays of one shape, each times its scale."""
    return call((recipes.sum, tuple(scales)), dtype, post_ops, out, *sources)


def concat(
    sources: Sequence[A], axis: int = 0, *, post_ops: PostOps = (), dtype: object = None, out: A | None = None
) -> A:
    """Joins the arrays along an axis."""
    return call((recipes.concat, axis), dtype, post_ops, out, *sources)


def shuffle(
    src: A, group_size: int, axis: int = 1, *, post_ops: PostOps = (), dtype: object = None, out: A | None = None
) -> A:
    """Interleaves groups of neighbours: along an axis of length L, element r of group j moves to r * L / size + j."""
    return call((recipes.shuffle, group_size, axis), dtype, post_ops, out, src)
