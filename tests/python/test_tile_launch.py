"""What a launch accepts and refuses, and when it compiles."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest

import kiln
from kiln import Tensor, tile

X = numpy.arange(32, dtype=numpy.float32).reshape(4, 8)
READ_ONLY = numpy.broadcast_to(X, X.shape)


@tile.kernel
def scale(layout=None, strides=None, type="f32"):
    x = tile.input("x", Tensor(type, (None, 8), layout), strides)
    factor = tile.to_float(tile.scalar_argument("factor", "s32"))
    y = tile.output("y", Tensor("f32", (None, 8)))
    y.store((tile.group_id(), 0), tile.to_float(x.load((tile.group_id(), 0), (1, 8))) * factor)


class Exported:
    """An array that has only DLPack's methods."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


@pytest.mark.parametrize(
    ("x", "constants"),
    [
        (READ_ONLY, {}),
        (X[::4], {}),
        (X[:0], {}),
        (X.T.copy().T, {"layout": "ba"}),
        (X.T.copy().T, {"strides": (None, None)}),
        (X[::2], {"strides": (None, 1)}),
        (X[::-4], {"strides": (None, 1)}),
        (numpy.broadcast_to(X[1], (4, 8)), {"strides": (0, 1)}),
    ],
)
def test_an_array_that_lies_as_declared_is_used_in_place(x, constants):
    y = numpy.zeros(x.shape, numpy.float32)
    scale.launch(len(x), x, numpy.int8(3), y, **constants)
    numpy.testing.assert_array_equal(y, 3 * x)


def test_dlpack_and_kilns_own_arrays():
    y = numpy.zeros_like(X)
    scale.launch(4, Exported(X), 2, Exported(y))
    numpy.testing.assert_array_equal(y, 2 * X)
    nibbles = kiln.Array.view(Tensor("u4", (1, 8)), numpy.uint8([0x21, 0x43, 0x65, 0x87]))
    scale.launch(1, nibbles, 1, y, type="u4")
    assert y[0].tolist() == [1, 2, 3, 4, 5, 6, 7, 8]
    blocked = kiln.Array.view(Tensor("f32", (4, 8), "Ab4a"), X.T.copy())
    scale.launch(4, blocked, 3, y, layout="Ab4a")
    numpy.testing.assert_array_equal(y, 3 * X)
    for constants in ({}, {"strides": (None, None)}):
        with pytest.raises(ValueError, match="the layout of x is Ab4a"):
            scale.launch(4, blocked, 3, y, **constants)


@pytest.mark.parametrize(
    ("x", "factor", "constants", "error", "message"),
    [
        (X.astype(float), 1, {}, TypeError, "scale: x holds f64, but is declared with f32"),
        (X.tolist(), 1, {}, TypeError, "x is a list"),
        (None, 1, {}, TypeError, "x is a NoneType"),
        (X[:, :4].copy(), 1, {}, ValueError, r"x has the shape \[4x4\], but is declared with \[\?x8\]"),
        (X[0], 1, {}, ValueError, r"x has the shape \[8\]"),
        (X[::2], 1, {}, ValueError, "the layout of x is strides 16x1"),
        (X[::-1], 1, {"strides": (None, 1)}, ValueError, "negative stride"),
        (X, 1, {"strides": (16, 1)}, ValueError, "declared with the strides"),
        (X, 1, {"layout": "ba"}, ValueError, "the layout of x"),
        (X, 1, {"layout": "Ab4a"}, ValueError, "the layout of x"),
        (numpy.zeros(33, numpy.uint8)[1:].view(numpy.float32)[None], 1, {}, ValueError, "aligned to 4 bytes"),
        (X, 1.5, {}, TypeError, "factor is a float; it must be an int"),
        (X, 2**31, {}, ValueError, "32-bit integer"),
        (X, 2**64, {}, ValueError, "which s32 cannot hold"),
        (X, 1, {"strides": [8, 1]}, TypeError, "the constant strides is a list"),
    ],
)
def test_a_wrong_argument_is_refused_before_anything_runs(x, factor, constants, error, message):
    y = numpy.full_like(X, -1)
    with pytest.raises(error, match=message):
        scale.launch(4, x, factor, y, **constants)
    assert (y == -1).all()


def test_wrong_outputs_counts_and_grids():
    for y in (READ_ONLY, Exported(READ_ONLY)):
        with pytest.raises(ValueError, match="y is an output, but its array is read-only"):
            scale.launch(4, X, 1, y)
    with pytest.raises(TypeError, match="gives 2 arguments, but the kernel declares 3: x, factor, y"):
        scale.launch(4, X, 1)
    for grid in (-1, (), (1, 1, 1, 1), 2**63):
        with pytest.raises(ValueError, match="the grid is"):
            scale.launch(grid, X, 1, X.copy())


def test_arrays_must_be_on_the_kernels_device():
    gpus = [device for device in kiln.Device.all() if device.kind != "cpu"]
    if not gpus:
        pytest.skip("there is only the CPU")
    there = kiln.to_device(X, gpus[0])
    for x, y in ((X, there), (there, X.copy())):
        with pytest.raises(ValueError, match=r"y is on .* but the kernel is for"):
            scale.launch(4, x, 1, y)


def test_the_body_runs_once_for_each_choice_of_constants():
    seen = []
    kernel = tile.kernel(lambda value: seen.append(value))
    for value in 2 * [1, 1.0, True, 0.0, -0.0, (1,), (1.0,)]:
        kernel.launch(1, value=value)
    assert repr(seen) == "[1, 1.0, True, 0.0, -0.0, (1,), (1.0,)]"


def test_threads_trace_at_once():
    both_are_tracing = threading.Barrier(2, timeout=30)

    def fill(size):
        def body():
            y = tile.output("y", Tensor("s32", (size,)))
            tile.loop(size, lambda at: (both_are_tracing.wait(), y.store(at, tile.to_tile(at))))

        y = numpy.zeros(size, numpy.int32)
        tile.kernel(body).launch(1, y)
        return y.tolist()

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(fill, [2, 3])) == [[0, 1], [0, 1, 2]]


def test_python_runs_during_a_launch():
    @tile.kernel
    def wait_for_an_answer():
        flags = tile.output("flags", Tensor("s32", (3,)))
        zero, turns = tile.full((1, 1), 0, "s32"), tile.IndexVar(0)
        flags.atomic_add(0, zero + 1)

        @tile.while_(lambda: tile.to_condition(flags.atomic_add(1, zero) == 0) & (turns.value < 10**9))
        def _():
            turns.value += 1

        flags.store(2, flags.atomic_add(1, zero))

    flags = numpy.zeros(3, numpy.int32)
    with ThreadPoolExecutor(1) as pool:
        launch = pool.submit(wait_for_an_answer.launch, 1, flags)
        while flags[0] == 0 and not launch.done():
            pass
        flags[1] = 7
        launch.result()
    assert flags[2] == 7


def test_arrays_with_no_dimensions():
    @tile.kernel
    def increment():
        x, y = tile.input("x", Tensor("f32")), tile.output("y", Tensor("f32"))
        y.store((), x.load(()) + 1)

    y = numpy.zeros((), numpy.float32)
    increment.launch(1, numpy.array(2, numpy.float32), y)
    assert y == 3
