"""Misuse of the tile language is an error that names the user's line, and harms no later kernel."""

import contextlib

import numpy
import pytest

from kiln import Tensor, tile


def nothing(*_):
    pass


@pytest.mark.parametrize(
    ("misuse", "error", "message"),
    [
        (lambda x, i, view: x + tile.full((3, 8), 0), ValueError, "add cannot broadcast 2x8 against 3x8"),
        (lambda x, i, view: tile.exp(tile.to_int(x)), ValueError, "exp does not take s32"),
        (lambda x, i, view: tile.to_int(x) / 2, TypeError, "/ does not take s32"),
        (lambda x, i, view: x // 2, ValueError, "does not take f32"),
        (lambda x, i, view: tile.truncated_div(x, 2), TypeError, "does not take f32"),
        (lambda x, i, view: x**x, TypeError, "an exponent must be a Python number"),
        (lambda x, i, view: (-2) ** x, ValueError, "it must be positive"),
        (lambda x, i, view: x + i, TypeError, "not Index; to_tile converts it"),
        (lambda x, i, view: numpy.ones(8) + x, TypeError, "not ndarray"),
        (lambda x, i, view: tile.cast(x, "s64") + (2**53 + 1), ValueError, "more than 53 significant bits"),
        (lambda x, i, view: max(x, x), TypeError, "Python cannot test it"),
        (lambda x, i, view: 0 < i < 4, TypeError, "Python cannot test it"),
        (lambda x, i, view: range(i), TypeError, "for range, use loop"),
        (lambda x, i, view: i * 0.5, TypeError, "not float"),
        (lambda x, i, view: i + 2**63, ValueError, "does not fit"),
        (lambda x, i, view: i // 0, ValueError, "the divisor must be positive"),
        (lambda x, i, view: x[:, ::2], ValueError, "a step of 2"),
        (lambda x, i, view: x[0, 0, 0], ValueError, "3 positions"),
        (lambda x, i, view: x.sum(2), ValueError, "the axis is 2"),
        (lambda x, i, view: tile.full(8, 0), TypeError, r"must be \(rows, columns\)"),
        (lambda x, i, view: tile.constant([1, 2]), TypeError, "rows of numbers"),
        (lambda x, i, view: tile.Var(x) == 0, TypeError, "use its value"),
        (lambda x, i, view: x + tile.Var(x), TypeError, "use its value"),
        (lambda x, i, view: tile.if_(x > 0, nothing), ValueError, "a condition needs a 1x1 tile"),
        (lambda x, i, view: tile.if_(i, nothing), TypeError, "a Condition or a bool is needed"),
        (lambda x, i, view: tile.else_(nothing), ValueError, "there is no if_"),
        (lambda x, i, view: tile.while_(i < 3), TypeError, "the test of while_.* must be a function"),
        (lambda x, i, view: tile.while_(nothing), TypeError, "while_ has no body"),
        (lambda x, i, view: list(tile.loop(i)), TypeError, r"write @tile.loop\(...\) above a def"),
        (lambda x, i, view: tile.loop(i, lambda _: tile.index_argument("n")), ValueError, "inside a loop"),
        (lambda x, i, view: view.store(0, x[0]), ValueError, "x is an input"),
        (lambda x, i, view: view.with_border("wrap"), ValueError, "one of fill, clamp, trusted"),
        (lambda x, i, view: tile.input("x", Tensor("f32")), ValueError, "already has an argument named x"),
        (lambda x, i, view: tile.input("y", numpy.ones(1)), TypeError, "must be described by a kiln.Tensor"),
        (lambda x, i, view: tile.input("y", Tensor("f32", (1,), "a"), [1]), ValueError, "both a layout and strides"),
    ],
)
def test_an_error_names_the_users_line(misuse, error, message):
    def body():
        misuse(tile.full((2, 8), 1), tile.group_id(), tile.input("x", Tensor("f32", (8,))))

    with pytest.raises(error, match=rf"^[^:]*test_tile_misuse.py:{misuse.__code__.co_firstlineno}: .*{message}"):
        tile.kernel(body).compile()


def test_a_value_cannot_leave_its_body_or_its_kernel():
    kept = []

    def leak():
        tile.loop(tile.group_id(), lambda at: kept.append(tile.Var(tile.to_tile(at))))
        kept[0].value += 1

    with pytest.raises(ValueError, match="made inside a loop or branch that has ended"):
        tile.kernel(leak).compile()
    with pytest.raises(ValueError, match="belongs to another kernel"):
        tile.kernel(lambda: kept[0].value).compile()
    with pytest.raises(ValueError, match="only inside the body of a kernel"):
        kept[0].value = 1


def test_an_exception_in_a_body_leaves_no_trace_open():
    def fail():
        tile.loop(tile.group_id(), lambda at: tile.if_(at > 1, lambda: {}["missing"]))

    def go_on():
        with contextlib.suppress(KeyError):
            fail()

    def declare_around_a_failure():
        first = tile.index_argument("first")
        with pytest.raises(KeyError, match="missing"):
            tile.kernel(fail).compile()
        tile.output("y", Tensor("s32", (1,))).store(0, tile.to_tile(first))

    with pytest.raises(ValueError, match="let it end the kernel"):
        tile.kernel(go_on).compile()
    with pytest.raises(ValueError, match="only inside the body of a kernel"):
        tile.index_argument("n")
    y = numpy.zeros(1, numpy.int32)
    tile.kernel(declare_around_a_failure).launch(1, 5, y)
    assert y[0] == 5


def test_a_variable_may_be_collected_in_the_middle_of_a_branch():
    @tile.kernel
    def body():
        y = tile.output("y", Tensor("s32", (2,)))
        dropped, kept = [tile.IndexVar(1), tile.IndexVar(2)], tile.IndexVar(3)

        @tile.if_(tile.group_id() == 0)
        def _():
            for each in [*dropped, kept]:
                each.value += 1
            del dropped[0]

        dropped.clear()

        @tile.else_
        def _():
            kept.value = 9

        y.store(tile.group_id(), tile.to_tile(kept.value))

    y = numpy.zeros(2, numpy.int32)
    body.launch(2, y)
    assert y.tolist() == [4, 9]


def test_a_kernel_returns_nothing():
    with pytest.raises(TypeError, match="gives its results by storing"):
        tile.kernel(lambda: tile.full((1, 1), 0)).compile()
