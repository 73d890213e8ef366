"""Bad input is rejected by name, before anything is written."""

from collections.abc import Callable
from typing import Any

import numpy
import pytest
import torch
from numpy.lib.stride_tricks import as_strided

import kiln
from arrays import Bare, assert_close
from kiln import Array, Device, Quantized, Tensor, post


def ones(*shape: int, dtype: Any = numpy.float32) -> Any:
    return numpy.ones(shape, dtype)


def read_only(array: Any) -> Any:
    array.flags.writeable = False
    return array


def freed() -> torch.Tensor:
    tensor = torch.ones(4, 4)
    tensor.untyped_storage().resize_(0)
    return tensor


X, IMAGE, HEADS = ones(4, 4), ones(1, 4, 5, 5), ones(2, 1, 4, 16)

TYPE_ERRORS: dict[str, Callable[[], object]] = {
    "weights is a list": lambda: kiln.matmul(X, [[1.0]]),
    "src1 is a float": lambda: kiln.binary(X, 2.0),
    "out is a str": lambda: kiln.softmax(X, out="here"),
    "weights is None": lambda: kiln.matmul(X, None),
    "src is None": lambda: kiln.unary(None, "exp"),
    "condition is None": lambda: kiln.where(None, X, X),
    "group_ends is None": lambda: kiln.grouped_matmul(X, ones(1, 4, 4), None),
    r"sources\[1\] is None": lambda: kiln.concat([X, None]),
    "weights.scales is a float": lambda: kiln.matmul(X, Quantized(X, 0.5)),
    r"the operand of post_ops\[1\] is a int": lambda: kiln.softmax(X, post_ops=[post.relu(), post.add(1)]),
    r"the operand of post_ops\[0\] is None": lambda: kiln.softmax(X, post_ops=[post.add(None)]),
    "post_ops has 'relu'": lambda: kiln.softmax(X, post_ops=["relu"]),
    "post_ops is a .*Eltwise": lambda: kiln.softmax(X, post_ops=post.relu()),
    "post_ops is a .*ndarray": lambda: kiln.softmax(X, post_ops=X),
    "bias's dtype is complex64": lambda: kiln.matmul(X, X, ones(4, dtype="complex64")),
    "src's dtype is >f4": lambda: kiln.softmax(ones(4, dtype=">f4")),
    "src's dtype is object": lambda: kiln.softmax(ones(4, dtype=object)),
    "key has the type torch.complex64": lambda: kiln.attention(HEADS, torch.ones(1, dtype=torch.complex64), HEADS),
    "src is a tensor that DLPack cannot": lambda: kiln.softmax(torch.eye(3).to_sparse()),
    "src1 is a tensor that DLPack cannot": lambda: kiln.binary(X, torch.ones(4, device="meta")),
    "dtype is f33": lambda: kiln.softmax(X, dtype="f33"),
    "dtype is f16, but out": lambda: kiln.softmax(X, dtype="f16", out=ones(4, 4)),
    "axis is 'last'": lambda: kiln.softmax(X, "last"),
    r"axis is \[1\]": lambda: kiln.softmax(X, [1]),
    "axis is 'first'": lambda: kiln.reduce(X, axis="first"),
    "axis is None": lambda: kiln.concat([X], None),
    "size is 2.5": lambda: kiln.resample(IMAGE, 2.5),
    "groups is None": lambda: kiln.convolution(IMAGE, IMAGE, groups=None),
    "group_size is 2.0": lambda: kiln.quantize(X, "u4", 2.0),
    "quantize_src is s7": lambda: kiln.matmul(X, X, quantize_src="s7"),
    "device is 'cpu'": lambda: kiln.make_plan(X, "cpu"),
    "epsilon is None": lambda: kiln.layer_norm(X, epsilon=None),
    "strides is 1.5": lambda: kiln.pool(IMAGE, 2, stride=1.5),
    "tensor is a tuple": lambda: Array.empty((4, 4), Device.cpu()),
    "src is a .*ndarray": lambda: kiln.make_plan(kiln.Softmax(src=X, dst=Tensor("f32", (4, 4)))),
    "describes no primitive": lambda: kiln.make_plan(X),
    "array is a list": lambda: kiln.to_device([1], Device.cpu()),
    "array is a ndarray": lambda: kiln.to_numpy(X),
}

VALUE_ERRORS: dict[str, Callable[[], object]] = {
    "src is 4x4 but weights is 5x4": lambda: kiln.matmul(X, ones(5, 4)),
    r"weights has the shape \(4,\)": lambda: kiln.matmul(X, ones(4)),
    r"\(2,\) for src, \(3,\) for weights": lambda: kiln.matmul(ones(2, 4, 4), ones(3, 4, 4)),
    r"\(4, 4\) for src, \(3,\) for src1": lambda: kiln.binary(X, ones(3)),
    "bias is": lambda: kiln.matmul(X, X, ones(3)),
    "weights_scales is": lambda: kiln.matmul(X, Quantized(X, ones(3, 4))),
    "post.op": lambda: kiln.softmax(X, post_ops=[post.add(ones(3))]),
    "weights is": lambda: kiln.layer_norm(X, ones(3)),
    "mean is": lambda: kiln.batch_norm(IMAGE, ones(3), ones(4)),
    "but variance is None": lambda: kiln.batch_norm(IMAGE, ones(4)),
    "mean is None": lambda: kiln.batch_norm(IMAGE, None, ones(4)),
    "group_ends is .* 2 contiguous": lambda: kiln.grouped_matmul(X, ones(2, 4, 4), ones(1, dtype="int32")),
    "group_ends is .*s64": lambda: kiln.grouped_matmul(X, ones(2, 4, 4), ones(2, dtype="int64")),
    "key_lengths is": lambda: kiln.attention(HEADS, HEADS, HEADS, key_lengths=ones(4, dtype="int32")[::2]),
    "3 groups": lambda: kiln.convolution(IMAGE, ones(4, 1, 1, 1), groups=3),
    "convolution: src has the shape": lambda: kiln.convolution(X, X),
    "stride": lambda: kiln.pool(IMAGE, 2, stride=0),
    "axis": lambda: kiln.reduce(X, axis=2),
    "function is 'rel'": lambda: kiln.unary(X, "rel"),
    "layout is 'any'": lambda: kiln.reorder(X, "any"),
    "sources is empty": lambda: kiln.sum([], out=ones(4)),
    "src has 13 dimensions": lambda: kiln.unary(ones(*[1] * 13), "exp"),
    "weights has a negative stride along axis 1.*copy": lambda: kiln.matmul(X, X[:, ::-1]),
    "src has a negative stride along axis 0": lambda: kiln.softmax(Bare(X[::-1])),
    "src has a stride of 5 bytes": lambda: kiln.softmax(numpy.zeros(4, "f4,u1")["f0"]),
    "src has elements but no memory": lambda: kiln.softmax(freed()),
    "src is a view whose negation": lambda: kiln.softmax(torch.tensor([1j]).conj().imag),
    "groups is 4, but weights": lambda: kiln.convolution(IMAGE, ones(2, 2, 2, 1, 1), groups=4),
    "axis is 4294967296, which does not fit": lambda: kiln.softmax(X, 2**32),
    "needs out=": lambda: kiln.softmax(X, post_ops=[post.Accumulate()]),
    r"out has the shape \(4, 3\)": lambda: kiln.softmax(X, out=ones(4, 3)),
    "src is on .*cpu.* but src1 is on .*opencl": lambda: kiln.binary(X, kiln.to_device(X, Device.opencl())),
    "data has 64 bytes, but the tensor needs 68": lambda: Array.view(Tensor("f32", (17,)), X),
    "data has gaps": lambda: Array.view(Tensor("f32", (2,)), X[:, ::2]),
    "data has 3 bytes": lambda: Array.empty(Tensor("f32", (1,)), Device.cpu()).write(ones(3, dtype="uint8")),
    "only stands in for sm_80": lambda: Array.empty(Tensor("f32", (1,)), Device.for_target("sm_80")),
    "-1": lambda: Array.empty(Tensor("f32", (-1,)), Device.cpu()),
    "group_size is 3": lambda: kiln.quantize(X, "u4", 3),
    "dtype is f32": lambda: kiln.quantize(X, "f32"),
}


@pytest.mark.parametrize("message", [*TYPE_ERRORS, *VALUE_ERRORS])
def test_the_error_names_the_argument(message: str) -> None:
    with pytest.raises(TypeError if message in TYPE_ERRORS else ValueError, match=message):
        (TYPE_ERRORS | VALUE_ERRORS)[message]()


@pytest.mark.parametrize("wrap", [lambda a: a, Bare, lambda a: Array.view(Tensor("f32", (4, 4)), a)])
def test_a_read_only_out_is_rejected_even_once_the_plan_is_known(wrap: Callable[[Any], Any]) -> None:
    kiln.softmax(X, out=wrap(ones(4, 4)))
    out = read_only(ones(4, 4))
    with pytest.raises(ValueError, match="out is read-only"):
        kiln.softmax(X, out=wrap(out))
    assert (out == 1).all()


@pytest.mark.parametrize("out", [torch.ones(1, 4).expand(4, 4), as_strided(ones(10), (4, 4), (8, 4))])
def test_an_out_that_overlaps_itself_is_rejected(out: Any) -> None:
    with pytest.raises(ValueError, match="dst"):
        kiln.matmul(X, X, out=out)


def test_an_out_that_overlaps_an_input_is_rejected() -> None:
    square, line = ones(4, 4), ones(9)
    for name, call in {
        "weights": lambda: kiln.matmul(X, square, out=square),
        "src": lambda: kiln.unary(line[:-1], "exp", out=line[1:]),
        "src1": lambda: kiln.binary(X, square.T, out=square),
        r"sources\[1\]": lambda: kiln.sum([X, square.T], out=square),
        r"post_op_inputs\[0\]": lambda: kiln.softmax(X, post_ops=[post.add(square[2])], out=square),
    }.items():
        with pytest.raises(ValueError, match=f"dst overlaps {name},"):
            call()
    assert_close(square, X, 0)
    assert_close(kiln.unary(line[:4], "linear", 2, out=line[4:8]), 2 * ones(4))


def test_a_recipe_cannot_use_a_tensor_that_is_none_of_the_calls() -> None:
    def recipe(result: Any, src: Tensor) -> kiln.Softmax:
        return kiln.Softmax(src=Tensor(src.type, src.dims), dst=result(src.shape, src.type))

    with pytest.raises(RuntimeError, match="src describes none"):
        kiln._core.call((recipe,), None, (), None, X)
