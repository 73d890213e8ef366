"""How arrays come in and go out: their types, their strides, and calls from many threads."""

import gc
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import ml_dtypes
import numpy
import pytest
import torch

import kiln
from arrays import KINDS, Bare, assert_close, normal
from kiln import post

DTYPES = "float16 float32 float64 bfloat16 float8_e4m3fn float8_e5m2 float8_e8m0fnu bool".split()  # noqa: SIM905
DTYPES += [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]


@pytest.mark.parametrize("name", DTYPES)
def test_each_type_is_read_and_written_as_numpy_and_pytorch_do(name: str) -> None:
    values, dtype = numpy.array([1, 2, 4, 64], numpy.float32), getattr(ml_dtypes, name, name)
    narrow = kiln.reorder(values, dtype=dtype)
    assert narrow.dtype == dtype and narrow.tobytes() == values.astype(dtype).tobytes()
    assert_close(kiln.reorder(narrow, dtype="f32"), narrow.astype(numpy.float32), 0)
    tensor = kiln.reorder(torch.from_numpy(values), dtype=getattr(torch, name))
    assert tensor.dtype == getattr(torch, name) and tensor.view(torch.uint8).numpy().tobytes() == narrow.tobytes()
    assert_close(kiln.reorder(tensor, dtype="f32"), narrow.astype(numpy.float32), 0)


@pytest.mark.parametrize("kind", KINDS)
def test_arrays_of_no_dimensions(kind: str) -> None:
    convert = KINDS[kind][0]
    a, b = convert(torch.tensor(-3.0)), convert(torch.tensor(2.0))
    assert_close(kiln.binary(a, b, "mul", post_ops=[post.add(b)]), torch.tensor(-4.0))
    if kind != "opencl":
        assert_close(kiln.unary(a, "abs"), torch.tensor(3.0))
        assert_close(kiln.prelu(a, b), torch.tensor(-6.0))
        assert_close(kiln.sum([a, b]), torch.tensor(-1.0))
        assert_close(kiln.reduce(a), torch.tensor(-3.0))
        assert_close(kiln.reorder(kiln.Quantized(a, b)), torch.tensor(-6.0))


def test_an_empty_sum_is_zero() -> None:
    assert_close(kiln.matmul(normal(3, 0), normal(0, 4)), torch.zeros(3, 4))
    assert_close(kiln.reduce(normal(3, 0).numpy(), axis=1), torch.zeros(3))


def test_a_broadcast_array_is_not_copied() -> None:
    row = numpy.arange(1000, dtype=numpy.float32)
    repeated = numpy.broadcast_to(row, (4096, 1000))
    tracemalloc.start()  # NumPy reports its buffers to it.
    got = kiln.reduce(repeated, "max", 0)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert_close(got, row, 0)
    assert peak < repeated.size


def test_strides_of_zero_in_a_product() -> None:
    src, weights = normal(1, 7).expand(5, 7), normal(7, 1).expand(7, 19)
    assert_close(kiln.matmul(src, weights), src @ weights)


def test_a_reversed_axis_of_one_element_and_an_unaligned_buffer() -> None:
    rows = normal(1, 40).numpy()[::-1, ::2]
    assert_close(kiln.unary(rows, "abs"), abs(rows))
    odd = numpy.frombuffer(bytearray(4 * 100 + 1), numpy.float32, offset=1)
    odd[:] = normal(100)
    wanted = abs(odd)
    assert_close(kiln.unary(odd, "abs", out=odd).copy(), wanted)


def test_results_may_replace_their_sources_or_lie_between_them() -> None:
    rows = normal(5, 8)
    wanted = rows.softmax(-1)
    assert_close(kiln.softmax(rows, out=rows), wanted)
    kiln.unary(rows[:, :4], "sqrt", out=rows[:, 4:])
    assert_close(rows[:, 4:], wanted[:, :4].sqrt())


def test_parameters_are_read_and_results_need_no_gradient() -> None:
    weights = torch.nn.Parameter(normal(4, 4))
    got = kiln.matmul(weights, weights)
    assert type(got) is torch.Tensor and not got.requires_grad
    assert_close(got, (weights @ weights).detach())


def test_another_library_gets_its_own_kind_back() -> None:
    class Foreign(Bare):
        from_dlpack = staticmethod(lambda array: Foreign(array))

        def __array_namespace__(self) -> Any:
            return Foreign

    got = kiln.unary(Foreign(normal(3)), "exp")
    assert type(got) is Foreign
    assert_close(numpy.from_dlpack(got).copy(), normal(3).exp())


def test_an_exported_array_shares_its_memory_and_keeps_it_alive() -> None:
    own = kiln.reorder(KINDS["kiln"][0](normal(3, 4)), "ba")
    tensor = torch.from_dlpack(own)
    kiln.unary(own, "abs", out=own)
    del own
    gc.collect()
    assert tensor.stride() == (1, 3)
    assert_close(tensor, normal(3, 4).abs())


def test_a_view_unpacks_nibbles_and_stays_read_only() -> None:
    data = numpy.frombuffer(b"\x21\xf3", numpy.uint8)
    assert kiln.to_numpy(kiln.Array.view(kiln.Tensor("s4", (4,)), data)).tolist() == [1, 2, 3, -1]
    assert not numpy.from_dlpack(kiln.Array.view(kiln.Tensor("s8", (2,)), data)).flags.writeable


def test_a_blocked_layout_goes_there_and_back() -> None:
    image = normal(2, 5, 3, 3)
    blocked = kiln.reorder(image, "aBcd4b")
    assert blocked.tensor == kiln.Tensor("f32", (2, 5, 3, 3), "aBcd4b") and len(blocked.read()) == 2 * 8 * 9 * 4
    assert_close(kiln.pool(blocked, 3), image.amax((2, 3), keepdim=True))


def test_a_call_keeps_no_array() -> None:
    src, operand = numpy.ones(13, numpy.float32), numpy.ones(13, numpy.float32)
    before = sys.getrefcount(src), sys.getrefcount(operand)
    for _ in range(2):
        kiln.unary(src, "exp", post_ops=[post.add(operand)])
    gc.collect()
    assert (sys.getrefcount(src), sys.getrefcount(operand)) == before


def test_the_gil_is_released_while_a_kernel_runs() -> None:
    square, out = numpy.ones((512, 512), numpy.float32), numpy.empty((512, 512), numpy.float32)
    kiln.matmul(square, square, out=out)
    may_start, has_run = threading.Lock(), []
    may_start.acquire()
    other = threading.Thread(target=lambda: has_run.append(may_start.acquire()))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # The other thread now runs only if this one lets go.
    try:
        other.start()
        may_start.release()
        for _ in range(1000):
            if not has_run:
                kiln.matmul(square, square, out=out)
        assert has_run
    finally:
        sys.setswitchinterval(interval)
        other.join()


def test_threads_compile_run_and_clear_the_cache_at_once() -> None:
    def work(which: int) -> None:
        src, weights = normal(3 + which % 3, 32, seed=which), normal(32, 48, seed=which)
        for turn in range(50):
            assert_close(kiln.matmul(src, weights, post_ops=[post.relu()]), (src @ weights).relu())
            if turn == 7 * which:
                kiln.clear_cache()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
