"""Each function and operator of kiln.tile gives what NumPy does."""

import math
import operator

import ml_dtypes
import numpy
import pytest

import kiln
from kiln import Tensor, tile

RANDOM = numpy.random.default_rng(1)
X, Y = RANDOM.uniform(-3, 3, (2, 4, 8)).astype(numpy.float32)
M, N = RANDOM.integers(1, 20, (2, 4, 8), numpy.int32) * RANDOM.choice(numpy.int32([-1, 1]), (2, 4, 8))
erf = numpy.vectorize(math.erf)


def assert_gives(function, expected, *inputs):
    expected = numpy.atleast_2d(expected)
    result = numpy.full(expected.shape, 12345.0)

    @tile.kernel
    def apply():
        views = [tile.input(f"x{which}", Tensor(x.dtype, x.shape)) for which, x in enumerate(inputs)]
        value = function(*[view.load((0, 0), x.shape) for view, x in zip(views, inputs, strict=True)])
        assert value.shape == expected.shape
        tile.output("y", Tensor("f64", expected.shape)).store((0, 0), tile.cast(value, "f64"))

    apply.launch(1, *inputs, result)
    numpy.testing.assert_allclose(result, expected.astype(float), rtol=2e-6 * (expected.dtype.kind == "f"), atol=2e-6)


@pytest.mark.parametrize(
    ("name", "a", "b", "number"),
    [(name, X, Y, 1.5) for name in ("add", "sub", "mul", "truediv")]
    + [(name, M, N, -7) for name in ("floordiv", "mod", "and_", "or_", "xor")]
    + [(name, M % 3, N % 3, 1) for name in ("eq", "ne", "lt", "le", "gt", "ge")]
    + [(name, abs(M), abs(N), 3) for name in ("lshift", "rshift")],
)
def test_an_operator_takes_a_tile_or_a_number_on_either_side(name, a, b, number):
    apply = getattr(operator, name)
    assert_gives(apply, apply(a, b), a, b)
    assert_gives(lambda x: apply(x, number), apply(a, number), a)
    assert_gives(lambda x: apply(number, x), apply(number, b), b)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, m: -x + abs(+x),
        lambda x, m: ~m,
        lambda x, m: (x > 0) & ~(m > 0) | (x < -2),
        lambda x, m: x**3 + 2**x + 1.5**x,
        lambda x, m: numpy.float32(2) - x * numpy.int64(3),
        lambda x, m: x[1:3, -5:],
        lambda x, m: m[-1],
        lambda x, m: m[2, 5],
        lambda x, m: m.T @ m,
    ],
)
def test_the_same_text_serves_tiles_and_arrays(function):
    assert_gives(function, function(X, M), X, M)


@pytest.mark.parametrize(
    ("name", "oracle"),
    [(name, getattr(numpy, name)) for name in ("abs", "round", "floor", "ceil", "trunc", "exp", "exp2")]
    + [(name, getattr(numpy, name)) for name in ("sqrt", "log", "log2", "sin", "cos", "tanh")]
    + [
        ("rsqrt", lambda x: x**-0.5),
        ("erf", erf),
        ("logistic", lambda x: 1 / (1 + numpy.exp(-x))),
        ("gelu_erf", lambda x: x / 2 * (1 + erf(x / 2**0.5))),
        ("gelu_tanh", lambda x: x / 2 * (1 + numpy.tanh((2 / math.pi) ** 0.5 * (x + 0.044715 * x**3)))),
        ("mish", lambda x: x * numpy.tanh(numpy.log1p(numpy.exp(x)))),
        ("to_int", numpy.rint),
        ("bitcast", lambda x: x.view(numpy.int32)),
    ],
)
def test_a_function_of_one_tile(name, oracle):
    with numpy.errstate(invalid="ignore"):
        assert_gives(getattr(tile, name), oracle(X), X)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x, y, m, n: tile.pow(x, 4), X**4),
        (lambda x, y, m, n: tile.elu(x, 2), numpy.where(X > 0, X, 2 * numpy.expm1(X))),
        (lambda x, y, m, n: tile.swish(x, 2), X / (1 + numpy.exp(-2 * X))),
        (lambda x, y, m, n: tile.soft_relu(x, 2), numpy.log1p(numpy.exp(2 * X)) / 2),
        (lambda x, y, m, n: tile.is_nan(tile.sqrt(x)), X < 0),
        (lambda x, y, m, n: tile.fma(x, 2, y), 2 * X + Y),
        (lambda x, y, m, n: tile.clamp(x, -1, 2), X.clip(-1, 2)),
        (lambda x, y, m, n: tile.minimum(x, y), numpy.minimum(X, Y)),
        (lambda x, y, m, n: tile.maximum(0, m), numpy.maximum(0, M)),
        (lambda x, y, m, n: tile.select(x > y, m, 5), numpy.where(X > Y, M, 5)),
        (lambda x, y, m, n: tile.shift_right_unsigned(m, 4), M.view(numpy.uint32) >> 4),
        (lambda x, y, m, n: tile.truncated_div(m, n), numpy.trunc(M / N)),
        (lambda x, y, m, n: tile.truncated_rem(m, n), numpy.fmod(M, N)),
        (lambda x, y, m, n: m // (n - n), 0 * M),
        (lambda x, y, m, n: tile.to_float(m) / 8, M / 8),
        (lambda x, y, m, n: tile.cast(x, ml_dtypes.bfloat16), X.astype(ml_dtypes.bfloat16)),
        (lambda x, y, m, n: tile.cast(m, "u8"), M.astype(numpy.uint8)),
        (lambda x, y, m, n: tile.saturating_cast(m, numpy.uint8), M.clip(0)),
        (lambda x, y, m, n: m.sum(0), M.sum(0)),
        (lambda x, y, m, n: m.product(0), M.prod(0)),
        (lambda x, y, m, n: x.max(1), X.max(1, keepdims=True)),
        (lambda x, y, m, n: x.min(-1), X.min(1, keepdims=True)),
        (lambda x, y, m, n: tile.to_tile((x > 0).any() & ~(x > 0).all()), True),
        (lambda x, y, m, n: x.with_part(2, 0, y[:2]), numpy.vstack([X[:2], Y[:2]])),
        (lambda x, y, m, n: tile.concat([x, y], 1), numpy.hstack([X, Y])),
        (lambda x, y, m, n: tile.broadcast(x[1], (3, 8)), X[[1, 1, 1]]),
        (lambda x, y, m, n: tile.dot(m, n, 7, transpose_a=True), M.T @ N + 7),
        (lambda x, y, m, n: tile.dot(m, n, transpose_b=True), M @ N.T),
        (lambda x, y, m, n: tile.iota(2, 0) * 3 + tile.iota(3, 1), numpy.arange(6).reshape(2, 3)),
        (lambda x, y, m, n: tile.constant(M, numpy.int32) + n, M + N),
        (lambda x, y, m, n: tile.full((2, 3), True, "mask"), numpy.ones((2, 3))),
        (lambda x, y, m, n: tile.to_tile(tile.to_condition(m[0, 0] == int(M[0, 0]))), True),
    ],
)
def test_the_other_functions(function, expected):
    assert_gives(function, expected, X, Y, M, N)


@pytest.mark.parametrize("type", ["f32", "f64", "s32", "s64", "u64", "mask"])
def test_a_tile_tells_its_type(type):
    seen = []
    tile.kernel(lambda: seen.append(tile.full((1, 1), 1, type).type)).compile()
    assert seen == [type]


def on_indices(a, b):
    comparisons = [a < b, a <= b, a > b, a >= b, a == b, a != b, (a < 0) & (b > 4), True | (a < 0), (a < 0) ^ (b > 0)]
    return [a + b, a - b, 3 - a, -a, a * b, a // b, a % b, 40 // b, 43 % b, *comparisons, (a < 0) == (b < 0)]


@pytest.mark.parametrize(("a", "b"), [(-7, 3), (5, 5), (9, 2)])
def test_indices_and_conditions_are_as_pythons_ints_and_bools(a, b):
    def function(both):
        i, j = tile.to_index(both[0, 0]), tile.to_index(both[0, 1])
        assert (i.known, (i - i + 4).known) == (None, 4)
        others = [tile.ceil_div(i, j), tile.minimum(i, j), tile.maximum(0, i), tile.select(i < j, 1, j)]
        return tile.concat([tile.cast(tile.to_tile(each), "s32") for each in on_indices(i, j) + others], 1)

    expected = [*on_indices(a, b), -(-a // b), min(a, b), max(0, a), 1 if a < b else b]
    assert_gives(function, expected, numpy.int32([[a, b]]))


def test_every_public_name_has_a_docstring():
    assert [name for name in kiln.tile.__all__ if not getattr(tile, name).__doc__] == []
