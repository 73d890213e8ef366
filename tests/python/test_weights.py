"""Quantised operands, `quantize` and `pack`."""

import numpy
import pytest
import torch
from torch.nn import functional

import kiln
from arrays import KINDS, assert_close, normal
from kiln import Quantized

SRC, WEIGHTS = normal(5, 64), normal(64, 24)
STEPS = {"s8": 127, "u8": 255, "s4": 7, "u4": 15, "s2": 1, "u2": 3}


def per_element(part: object, rows: int) -> torch.Tensor:
    own = torch.from_numpy(kiln.to_numpy(part).astype(numpy.float64))
    return own.repeat_interleave(rows // len(own), 0)


def dequantized(weights: Quantized) -> torch.Tensor:
    rows = weights.values.tensor.dims[0]
    values, scales, zero_points = (0 if part is None else per_element(part, rows) for part in weights)
    return scales * (values - zero_points)


def awkward_weights() -> torch.Tensor:
    """Each column is a kind of group."""
    unit = WEIGHTS[:, 0] / WEIGHTS[:, 0].abs().max()
    constants = [torch.full((64,), value) for value in (0.0, 1.0, -0.3, 1e-41, 3.3e38, -3.3e38)]
    scaled = [unit * scale for scale in (1, 1e-30, 1e-37, 1e-42, 1e30, 3.3e38)]
    return torch.stack([*constants, *scaled, unit.sign() * 3.3e38, unit + 100, unit - 100, unit.relu()], 1)


@pytest.mark.parametrize("dtype", STEPS)
@pytest.mark.parametrize("group_size", [None, 16])
def test_quantize_is_within_half_a_step_of_the_finest_scale(dtype: str, group_size: int | None) -> None:
    weights = torch.cat([WEIGHTS, awkward_weights()], 1)
    quantized = kiln.quantize(weights, dtype, group_size)
    steps = per_element(quantized.scales, 64)
    assert ((dequantized(quantized) - weights).abs() <= 0.5001 * steps).all()

    groups = weights.double().view(-1, group_size or 64, weights.shape[1])
    above, below = groups.amax(1).relu(), (-groups.amin(1)).relu()
    finest = (above + below if dtype[0] == "u" else above.maximum(below)) / STEPS[dtype]
    assert (steps[:: group_size or 64] <= (1.01 * finest).clamp(min=2.0**-126)).all()


@pytest.mark.parametrize(("dtype", "error"), [("f8_e4m3", 1 / 16), ("f8_e5m2", 1 / 8), ("f4_e2m1", 1 / 4)])
def test_quantize_to_floats_keeps_their_precision(dtype: str, error: float) -> None:
    quantized = kiln.quantize(WEIGHTS.numpy(), dtype, 32)
    bound = error * WEIGHTS.abs().maximum(per_element(quantized.scales, 64))
    assert ((dequantized(quantized) - WEIGHTS).abs() <= bound).all()


@pytest.mark.parametrize(("dtype", "group_size"), [("u4", 32), ("s8", None), ("f8_e4m3", 16)])
def test_quantized_weights_give_one_product_packed_or_not(dtype: str, group_size: int | None) -> None:
    quantized = kiln.quantize(WEIGHTS.T.contiguous().T, dtype, group_size)
    wanted = (SRC.double() @ dequantized(quantized)).float()
    assert_close(kiln.matmul(SRC, quantized), wanted, 1e-4)
    assert_close(kiln.matmul(SRC, kiln.pack(quantized)), wanted, 1e-4)


def test_packed_weights_serve_any_rows_and_batches_and_unpack() -> None:
    packed = kiln.pack(WEIGHTS)
    assert packed.tensor.layout is not None
    assert_close(packed, WEIGHTS, 0)
    for src in (SRC[:1], normal(40, 64), normal(2, 3, 64)):
        assert_close(kiln.matmul(src, packed), src @ WEIGHTS)
    got = kiln.matmul(SRC.bfloat16(), kiln.pack(WEIGHTS.bfloat16(), torch.bfloat16), dtype="f32")
    assert_close(got, SRC.bfloat16().float() @ WEIGHTS.bfloat16().float(), 1e-4)


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind in ("opencl", "cuda")])
def test_weights_are_quantized_and_packed_on_a_gpu(kind: str) -> None:
    convert = KINDS[kind][0]
    quantized = kiln.quantize(convert(WEIGHTS), "s8")
    wanted = (SRC.double() @ dequantized(kiln.quantize(WEIGHTS, "s8"))).float()
    assert_close(kiln.matmul(convert(SRC), kiln.pack(quantized)), wanted, 1e-4)


def test_the_callers_own_scales_and_zero_points() -> None:
    src, weights = (40 * SRC + 128).clamp(0, 255).to(torch.uint8), (30 * WEIGHTS).to(torch.int8)
    scale, zero_point, columns = torch.tensor(0.025), torch.tensor(128, dtype=torch.int32), normal(24).exp() / 30
    wanted = (scale * (src - 128.0)) @ (weights * columns)
    assert_close(kiln.matmul(Quantized(src, scale, zero_point), Quantized(weights, columns)), wanted, 1e-4)
    assert_close(
        kiln.inner_product(Quantized(src, scale, zero_point), Quantized(weights.T, columns[:, None])), wanted, 1e-4
    )
    rounded = kiln.reorder(SRC, scales=scale, zero_points=zero_point, dtype="u8")
    assert_close(rounded, (SRC / scale + 128).round().clamp(0, 255).to(torch.uint8), 0)

    image, kernel, outputs = normal(1, 4, 5, 5), (30 * normal(6, 2, 3, 3)).to(torch.int8), normal(6, 1, 1, 1) / 30
    wanted = functional.conv2d(image, kernel * outputs, groups=2)
    assert_close(kiln.convolution(image, Quantized(kernel, outputs), groups=2), wanted, 1e-4)


def test_quantize_src_rounds_each_row() -> None:
    weights = kiln.quantize(WEIGHTS, "s8")
    steps = SRC.abs().amax(1, keepdim=True) / 127
    wanted = ((SRC / steps).round() * steps).double() @ dequantized(weights)
    assert_close(kiln.matmul(SRC, weights, quantize_src="s8"), wanted.float(), 1e-4)
