"""Every primitive against PyTorch, on every kind of array."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, get_args

import numpy
import pytest
import torch
from torch.nn import functional

import kiln
from arrays import KINDS, assert_close, normal, with_gaps
from kiln import post


class Case(NamedTuple):
    own: Callable[..., Any]
    oracle: Callable[..., torch.Tensor]
    inputs: list[torch.Tensor]


def int32(*values: Any) -> torch.Tensor:
    return torch.tensor(values, dtype=torch.int32)


def grouped(src: torch.Tensor, weights: torch.Tensor, ends: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    return torch.cat(
        [rows @ w + b for rows, w, b in zip(src.tensor_split(ends[:-1].tolist()), weights, bias, strict=True)]
    )


IMAGE, ROWS, CHANNELS, COLUMNS = normal(2, 6, 7, 9), normal(5, 19), normal(6), normal(19)
HEADS = [normal(2, 4, 5, 16), normal(2, 2, 7, 16), normal(2, 2, 7, 16, seed=1)]
sdpa = partial(functional.scaled_dot_product_attention, enable_gqa=True)

# One for each function.
CASES = {
    "matmul": Case(kiln.matmul, lambda a, b, c: a @ b + c, [normal(2, 5, 7), normal(7, 19), COLUMNS]),
    "inner_product": Case(kiln.inner_product, functional.linear, [ROWS, normal(6, 19), CHANNELS]),
    "grouped_matmul": Case(kiln.grouped_matmul, grouped, [ROWS, normal(3, 19, 6), int32(2, 2, 5), normal(3, 6)]),
    "convolution": Case(
        partial(kiln.convolution, stride=(2, 1), padding=1, groups=2),
        partial(functional.conv2d, stride=(2, 1), padding=1, groups=2),
        [IMAGE, normal(6, 3, 3, 2), CHANNELS],
    ),
    "pool": Case(
        partial(kiln.pool, kernel=3, stride=2, padding=1),
        partial(functional.max_pool2d, kernel_size=3, stride=2, padding=1),
        [IMAGE],
    ),
    "resample": Case(
        partial(kiln.resample, size=(10, 5), algorithm="linear"),
        partial(functional.interpolate, size=(10, 5), mode="bilinear"),
        [IMAGE],
    ),
    "local_response_norm": Case(
        partial(kiln.local_response_norm, size=3, alpha=0.5, k=2),
        partial(functional.local_response_norm, size=3, alpha=0.5, k=2),
        [IMAGE],
    ),
    "attention": Case(kiln.attention, sdpa, [*HEADS, normal(5, 7)]),
    "softmax": Case(partial(kiln.softmax, axis=1), partial(torch.softmax, dim=1), [IMAGE]),
    "layer_norm": Case(
        kiln.layer_norm, lambda x, w, b: functional.layer_norm(x, [19], w, b), [ROWS, COLUMNS, normal(19, seed=1)]
    ),
    "rms_norm": Case(
        partial(kiln.rms_norm, epsilon=0.1), lambda x, w: functional.rms_norm(x, [19], w, 0.1), [ROWS, COLUMNS]
    ),
    "group_norm": Case(
        lambda x, w, **options: kiln.group_norm(x, 2, w, **options),
        lambda x, w: functional.group_norm(x, 2, w),
        [IMAGE, CHANNELS],
    ),
    "batch_norm": Case(kiln.batch_norm, functional.batch_norm, [IMAGE, CHANNELS, CHANNELS.exp(), CHANNELS.cos()]),
    "reduce": Case(
        partial(kiln.reduce, algorithm="mean", axis=(1, -1), keepdims=True),
        partial(torch.mean, dim=(1, -1), keepdim=True),
        [IMAGE],
    ),
    "reorder": Case(kiln.reorder, torch.clone, [IMAGE]),
    "unary": Case(partial(kiln.unary, function="tanh"), torch.tanh, [ROWS]),
    "binary": Case(partial(kiln.binary, operation="sub"), torch.sub, [normal(5, 1), COLUMNS]),
    "where": Case(
        lambda a, b, c, **options: kiln.where(c, a, b, **options),
        lambda a, b, c: torch.where(c, a, b),
        [COLUMNS, normal(1), ROWS > 0],
    ),
    "prelu": Case(kiln.prelu, lambda x, w: functional.prelu(x, w.flatten()), [IMAGE, normal(6, 1, 1)]),
    "sum": Case(lambda *all, **options: kiln.sum(all, [2, -1], **options), lambda a, b: 2 * a - b, [ROWS, ROWS.cos()]),
    "concat": Case(
        lambda *all, **options: kiln.concat(all, -1, **options), lambda *all: torch.cat(all, -1), [ROWS, normal(5, 3)]
    ),
    "shuffle": Case(partial(kiln.shuffle, group_size=2), partial(torch.channel_shuffle, groups=3), [IMAGE]),
}


def test_every_function_has_a_case() -> None:
    functions = {name for name in kiln.__all__ if getattr(getattr(kiln, name), "__module__", "") == "kiln.functions"}
    assert functions - {"Quantized"} == set(CASES)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "opencl"])
def test_agrees_with_pytorch_and_returns_the_callers_kind(name: str, kind: str) -> None:
    (own, oracle, inputs), (convert, result_type) = CASES[name], KINDS[kind]
    # Totals of rows must be contiguous.
    got = own(*(each.numpy() if kind == "strided" and each.dtype == torch.int32 else convert(each) for each in inputs))
    assert type(got) is result_type
    assert_close(got, oracle(*inputs))


@pytest.mark.parametrize("name", ["matmul", "layer_norm", "binary", "concat"])
def test_runs_on_opencl(name: str) -> None:
    own, oracle, inputs = CASES[name]
    got = own(*map(KINDS["opencl"][0], inputs))
    assert got.device == kiln.Device.opencl()
    assert_close(got, oracle(*inputs))


@pytest.mark.parametrize("name", CASES)
def test_applies_post_ops_and_writes_out_in_its_type_and_layout(name: str) -> None:
    own, oracle, inputs = CASES[name]
    wanted = oracle(*inputs)
    residual = normal(wanted.shape[-1], seed=2)
    out = with_gaps(torch.zeros_like(wanted, dtype=torch.float16))
    assert own(*inputs, post_ops=[post.add(residual), post.relu(0.5)], out=out) is out
    assert_close(out, functional.leaky_relu(wanted + residual, 0.5).half(), 2e-3)
    assert numpy.count_nonzero(out._base) == numpy.count_nonzero(out)


@pytest.mark.parametrize("name", CASES)
def test_reads_bf16_and_gives_the_chosen_dtype(name: str) -> None:
    own, oracle, inputs = CASES[name]
    narrow = [each.bfloat16() if each.is_floating_point() else each for each in inputs]
    wanted = oracle(*(each.float() if each.is_floating_point() else each for each in narrow))
    assert_close(own(*narrow, dtype=torch.float32), wanted, 1e-2 if name == "attention" else 1e-4)


@pytest.mark.parametrize("name", sorted(set(CASES) - {"where"}))
def test_takes_an_empty_batch(name: str) -> None:
    own, oracle, inputs = CASES[name]
    batched = {"attention": 3, "sum": 2, "concat": 2}.get(name, 1)
    got = own(*(each[:0] for each in inputs[:batched]), *inputs[batched:])
    assert got.shape == (0, *oracle(*inputs).shape[1:])


def test_convolution_options() -> None:
    line, kernel = normal(2, 3, 9), normal(4, 3, 3)
    assert_close(kiln.convolution(line, kernel, dilation=2), functional.conv1d(line, kernel, dilation=2))
    padded = functional.pad(line, (1, 2))
    assert_close(kiln.convolution(line, kernel, padding=1, padding_after=[2]), functional.conv1d(padded, kernel))
    volume, kernel = normal(1, 2, 4, 5, 6), normal(3, 2, 2, 3, 2)
    assert_close(kiln.convolution(volume, kernel), functional.conv3d(volume, kernel))
    kernel = normal(6, 4, 3, 3)
    wanted = functional.conv_transpose2d(IMAGE, kernel, stride=2, padding=1)
    assert_close(kiln.convolution(IMAGE, kernel.transpose(0, 1), stride=2, padding=1, transposed=True), wanted)
    kernel = normal(4, 6, 3, 3)
    assert_close(kiln.convolution(IMAGE, kernel, algorithm="winograd"), functional.conv2d(IMAGE, kernel), 1e-3)


def test_an_image_keeps_its_order_of_axes() -> None:
    image = IMAGE.contiguous(memory_format=torch.channels_last)
    assert kiln.convolution(image, normal(4, 6, 3, 3)).is_contiguous(memory_format=torch.channels_last)
    assert kiln.reorder(IMAGE, "acdb").stride() == image.stride()


@pytest.mark.parametrize("algorithm", ["average", "average_with_padding"])
def test_average_pooling(algorithm: Any) -> None:
    wanted = functional.avg_pool2d(IMAGE, 4, padding=1, ceil_mode=True, count_include_pad=algorithm != "average")
    assert_close(kiln.pool(IMAGE, 4, algorithm, padding=1, ceil_mode=True), wanted)


def test_other_algorithms() -> None:
    assert_close(kiln.resample(IMAGE, 11), functional.interpolate(IMAGE, 11, mode="nearest-exact"))
    assert_close(kiln.softmax(ROWS, algorithm="log_softmax"), ROWS.log_softmax(-1))
    assert_close(kiln.softmax(torch.full((1, 3), -torch.inf), algorithm="softmax_or_zero"), torch.zeros(1, 3))
    assert_close(kiln.batch_norm(IMAGE), functional.batch_norm(IMAGE, None, None, training=True))


def test_attention_options() -> None:
    query, key, value = HEADS
    ones = torch.ones(5, 7, dtype=torch.bool)
    assert_close(kiln.attention(*HEADS, causal="top_left", scale=0.3), sdpa(*HEADS, is_causal=True, scale=0.3))
    assert_close(kiln.attention(*HEADS, causal="bottom_right", window=3), sdpa(*HEADS, ones.tril(2).triu(0)))
    assert_close(kiln.attention(*HEADS, ones.triu(1)), sdpa(*HEADS, ones.triu(1)))
    lengths = int32(3, 6)
    wanted = sdpa(*HEADS, torch.arange(7) < lengths.view(2, 1, 1, 1))
    assert_close(kiln.attention(*HEADS, key_lengths=lengths), wanted)
    assert_close(
        kiln.attention(query, key.flip(0), value.flip(0), key_lengths=lengths, block_table=int32([1], [0])), wanted
    )


REDUCTIONS = {
    "sum": numpy.sum,
    "mean": numpy.mean,
    "mul": numpy.prod,
    "max": numpy.max,
    "min": numpy.min,
    "norm_lp_max": lambda x, axis: numpy.maximum((abs(x) ** 3).sum(axis), 20) ** (1 / 3),
    "norm_lp_sum": lambda x, axis: ((abs(x) ** 3).sum(axis) + 20) ** (1 / 3),
    "norm_lp_power_p_max": lambda x, axis: numpy.maximum((abs(x) ** 3).sum(axis), 20),
    "norm_lp_power_p_sum": lambda x, axis: (abs(x) ** 3).sum(axis) + 20,
}


@pytest.mark.parametrize("algorithm", get_args(kiln.descriptions.ReductionAlgorithm))
@pytest.mark.parametrize("axis", [1, None])
def test_reductions_agree_with_numpy(algorithm: Any, axis: int | None) -> None:
    rows = ROWS.numpy()
    assert_close(kiln.reduce(rows, algorithm, axis, p=3, eps=20), numpy.asarray(REDUCTIONS[algorithm](rows, axis)))


# For an alpha of 0.25 and a beta of 0.5.
FUNCTIONS = {
    "clip": lambda x: x.clamp(0.25, 0.5),
    "elu": lambda x: functional.elu(x, 0.25),
    "gelu_erf": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "hardsigmoid": lambda x: (x / 4 + 0.5).clamp(0, 1),
    "hardswish": lambda x: x * (x / 4 + 0.5).clamp(0, 1),
    "linear": lambda x: x / 4 + 0.5,
    "logistic": torch.sigmoid,
    "mish": functional.mish,
    "pow": lambda x: x.sqrt() / 4,
    "relu": lambda x: functional.leaky_relu(x, 0.25),
    "soft_relu": lambda x: functional.softplus(x, 0.25),
    "swish": lambda x: x * torch.sigmoid(x / 4),
}


@pytest.mark.parametrize("function", get_args(post.Function))
def test_each_function_is_the_one_of_its_name(function: Any) -> None:
    x = 2 * (ROWS.abs() if function in ("log", "sqrt", "pow") else ROWS)
    assert_close(kiln.unary(x, function, 0.25, 0.5), (FUNCTIONS.get(function) or getattr(torch, function))(x))


@pytest.mark.parametrize("operation", get_args(post.Operation))
def test_each_operation_is_the_one_of_its_name(operation: Any) -> None:
    a, b = ROWS.round(), COLUMNS.round().abs() + 1
    assert_close(kiln.binary(a, b, operation), getattr(torch, operation)(a, b))


def test_integers_stay_exact_until_a_function_needs_fractions() -> None:
    a, b = (100 * ROWS).to(torch.int8), (100 * normal(19, 4)).to(torch.int8)
    assert_close(kiln.matmul(a, b), a.int() @ b.int(), 0)
    assert_close(kiln.matmul(a, b.long() << 30), a.long() @ (b.long() << 30), 0)
    assert_close(kiln.reduce(a, axis=0), a.sum(0), 0)
    large = int32(2**30 + 1, -5)
    assert_close(kiln.binary(large, int32(2)), large + 2, 0)
    assert_close(kiln.unary(large, "abs"), large.abs(), 0)
    assert_close(kiln.binary(large, int32(2), "div"), large / 2)
    assert_close(kiln.unary(int32(1, 2), "sqrt"), int32(1, 2).sqrt())


def test_every_kind_of_post_op_and_their_order() -> None:
    old, slope, other, keep = normal(5, 19, seed=3), COLUMNS, normal(5, 1), normal(5, 19, seed=4) > 0
    post_ops = [post.Prelu(slope), post.Accumulate(2), post.Select(other, keep), post.mul(slope.numpy()), post.silu()]
    wanted = functional.silu(torch.where(keep, functional.prelu(ROWS, slope) + 2 * old, other) * slope)
    assert_close(kiln.reorder(ROWS, post_ops=post_ops, out=old), wanted)


def test_calls_that_differ_only_in_their_post_ops_do_not_share_a_plan() -> None:
    for op, wanted in [
        (post.relu(), ROWS.relu()),
        (post.relu(-1), ROWS.abs()),
        (post.relu(-2), ROWS.abs() + (-ROWS).relu()),  # In Python, -1 and -2 have one hash.
        (post.add(COLUMNS), ROWS + COLUMNS),
        (post.add(-COLUMNS), ROWS - COLUMNS),
        (post.mul(COLUMNS), ROWS * COLUMNS),
        (post.gelu_erf(), functional.gelu(ROWS)),
        (post.gelu_tanh(), functional.gelu(ROWS, approximate="tanh")),
    ]:
        assert_close(kiln.reorder(ROWS, post_ops=[op]), wanted)
