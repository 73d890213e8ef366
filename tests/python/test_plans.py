"""Descriptions, their implementations, and plans."""

from typing import Any

import pytest
import torch
from torch.nn import functional

import kiln
from arrays import KINDS, assert_close, normal
from kiln import Array, Coefficients, Device, Tensor, post


def f32(*dims: int | None, layout: Any = None) -> Tensor:
    return Tensor("f32", dims, layout)


ROWS = f32(None, 8)
MATMUL = kiln.Matmul(src=f32(None, 16), weights=f32(16, 8, layout="any"), dst=ROWS, post_ops=(post.add(ROWS),))


@pytest.mark.parametrize("kind", ["torch", "opencl"])
def test_one_plan_serves_any_number_of_rows(kind: str) -> None:
    convert, weights = KINDS[kind][0], normal(16, 8)
    plan = kiln.make_plan(MATMUL, Device.opencl() if kind == "opencl" else None)
    packed = plan.pack(convert(weights))
    assert packed.tensor == plan.description.weights and packed.tensor.layout != "any"
    for rows in (1, 0, 37, 2):
        src, residual, dst = normal(rows, 16), normal(rows, 8), convert(torch.empty(rows, 8))
        plan.run(src=convert(src), weights=packed, post_op_inputs=[convert(residual)], dst=dst)
        assert_close(dst, src @ weights + residual)


def test_run_time_dimensions_of_weights_and_of_a_sum() -> None:
    free, a, b, dst = f32(None, None), normal(3, 5), normal(5, 8), torch.empty(3, 8)
    kiln.make_plan(kiln.Matmul(src=free, weights=free, dst=free)).run(src=a, weights=b, dst=dst)
    assert_close(dst, a @ b)
    kiln.make_plan(kiln.Sum(sources=(ROWS, ROWS), dst=ROWS)).run(sources=[b[:3], b[2:]], dst=dst)
    assert_close(dst, b[:3] + b[2:])


def test_every_implementation_that_applies_agrees() -> None:
    candidates = kiln.implementations(kiln.Softmax(src=ROWS, dst=ROWS))
    assert candidates[0].name.startswith("jit:") and candidates[-1].name == "simple:any"
    for candidate in candidates:
        if not candidate.applies:
            with pytest.raises((ValueError, NotImplementedError)) as raised:
                candidate.compile()
            assert candidate.why_not in str(raised.value)
            continue
        plan, dst = candidate.compile(), torch.empty(3, 8)
        plan.run(src=normal(3, 8), dst=dst)
        assert plan.name == candidate.name
        assert_close(dst, normal(3, 8).softmax(1))


def test_plans_for_an_absent_chip_have_listings_but_do_not_run() -> None:
    plan = kiln.make_plan(kiln.Softmax(src=ROWS, dst=ROWS), Device.for_target("sm_80"))
    assert ".target sm_80" in plan.listing() and ".target" not in plan.listing("ir")
    with pytest.raises(ValueError, match="the plan is for"):
        plan.run(src=normal(3, 8), dst=torch.empty(3, 8))


def test_layouts_that_kiln_chooses_for_a_convolution_and_its_depthwise_one() -> None:
    image, first, second = normal(1, 8, 5, 5), normal(16, 8, 1, 1), normal(16, 1, 3, 3)
    depthwise = kiln.Depthwise(weights=f32(16, 1, 1, 3, 3, layout="any"), dst=f32(1, 16, 3, 3, layout="any"))
    plan = kiln.make_plan(
        kiln.Convolution(
            src=f32(1, 8, 5, 5, layout="any"),
            weights=f32(16, 8, 1, 1, layout="any"),
            dst=f32(1, 16, 5, 5, layout="any"),
            depthwise=depthwise,
        )
    )
    arrays = {name: Array.empty(tensor, plan.device) for name, tensor in plan.description.tensors()}
    for name, values in {"src": image, "weights": first, "depthwise_weights": second[:, None]}.items():
        kiln.reorder(values, out=arrays[name])
    plan.run(**arrays)
    assert_close(arrays["dst"], functional.conv2d(functional.conv2d(image, first), second, groups=16))


def test_a_plan_writes_statistics_and_scales() -> None:
    src, dst, mean, variance = normal(3, 8), torch.empty(3, 8), torch.empty(3), torch.empty(3)
    plan = kiln.make_plan(kiln.Normalization(src=ROWS, dst=ROWS, mean=f32(None), variance=f32(None)))
    plan.run(src=src, dst=dst, mean=mean, variance=variance)
    assert_close(mean, src.mean(1))
    assert_close(variance, src.var(1, correction=0))
    fixed = mean.numpy()
    fixed.flags.writeable = False
    with pytest.raises(ValueError, match="mean is read-only"):
        plan.run(src=src, dst=dst, mean=fixed, variance=variance)

    narrow, scales = torch.empty(3, 8, dtype=torch.float8_e4m3fn), torch.empty(3, 1)
    product = kiln.Matmul(
        src=f32(3, 8),
        weights=f32(8, 8),
        dst=Tensor("f8_e4m3", (3, 8)),
        dst_scales=Coefficients(f32(3, 1)),
        dst_scale_rule="dynamic",
    )
    kiln.make_plan(product).run(src=src, weights=torch.eye(8), dst=narrow, computed_scales=scales)
    assert_close(scales, src.abs().amax(1, keepdim=True) / 448)
    assert_close(narrow.float() * scales, src, 1 / 16)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"src": normal(3, 16).double()}, TypeError, "src has the type f64"),
        ({"src": None}, TypeError, "src is None"),
        ({"dst": None}, TypeError, "dst is None"),
        ({"dst": "here"}, TypeError, "dst is a str"),
        ({"bias": normal(8)}, TypeError, "the plan takes"),
        ({"post_op_inputs": []}, TypeError, "post_op_inputs must be a list of 1"),
        ({"post_op_inputs": [1.0]}, TypeError, r"post_op_inputs\[0\] is a float"),
        ({"src": normal(3, 15)}, ValueError, "src is .* but the plan is for"),
        ({"src": normal(48)}, ValueError, "src is .* but the plan is for"),
        ({"src": normal(16, 3).T}, ValueError, "src is .* but the plan is for"),
        ({"weights": normal(16, 16)[:, ::2]}, ValueError, "weights is .* but the plan is for"),
        ({"dst": torch.empty(2, 8)}, ValueError, "dst is"),
        ({"dst": torch.empty(1, 8)}, ValueError, "dst is"),
        ({"post_op_inputs": [normal(2, 8)]}, ValueError, "post.op"),
        ({"post_op_inputs": [normal(1, 8)]}, ValueError, "post_op_inputs .* cannot be broadcast"),
    ],
)
def test_arrays_must_match_the_plan(change: dict[str, Any], error: type[Exception], message: str) -> None:
    plan = kiln.make_plan(MATMUL)
    good = {"src": normal(3, 16), "weights": plan.pack(normal(16, 8)), "post_op_inputs": [normal(3, 8)]}
    with pytest.raises(error, match=message):
        plan.run(**(good | {"dst": torch.empty(3, 8)} | change))


def test_a_run_time_dimension_is_never_broadcast() -> None:
    one, three, dst = normal(1, 8), normal(3, 8), torch.empty(3, 8)
    plan = kiln.make_plan(kiln.BinaryOp(src=ROWS, src1=ROWS, dst=ROWS))
    for name, arrays in {"src1": (three, one), "src": (one, three)}.items():
        with pytest.raises(ValueError, match=f"{name} has .* cannot be broadcast"):
            plan.run(src=arrays[0], src1=arrays[1], dst=dst)
    plan = kiln.make_plan(kiln.Reorder(src=ROWS, dst=ROWS, src_scales=Coefficients(f32(None, 1))))
    with pytest.raises(ValueError, match=r"src_scales has .* cannot be broadcast"):
        plan.run(src=three, src_scales=normal(1, 1), dst=dst)
    plan.run(src=one, src_scales=normal(1, 1), dst=dst[:1])
    assert_close(dst[:1], one * normal(1, 1))
