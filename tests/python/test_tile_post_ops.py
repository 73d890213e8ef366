"""Custom post-ops, written in Python."""

import inspect

import numpy
import pytest

import kiln
from kiln import tile

A, B, RESIDUAL = numpy.random.default_rng(0).standard_normal((3, 20, 20), dtype=numpy.float32)


def test_a_post_op_reads_its_inputs():
    gate = kiln.post.custom(lambda v, r: tile.select(v > 0, tile.tanh(v) * r, 1 - abs(r) ** 2), RESIDUAL)
    expected = numpy.where(A @ B > 0, numpy.tanh(A @ B) * RESIDUAL, 1 - RESIDUAL**2)
    numpy.testing.assert_allclose(kiln.matmul(A, B, post_ops=[gate]), expected, atol=1e-5)


def test_an_error_names_the_line_in_the_post_op():
    line = inspect.currentframe().f_lineno + 1
    mixed = kiln.post.custom(lambda v: v + tile.to_int(v))
    with pytest.raises(ValueError, match=rf"test_tile_post_ops.py:{line}: add mixes f32 with s32"):
        kiln.matmul(A, B, post_ops=[mixed])


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda v: 1.0, TypeError, "returned a float"),
        (lambda v: v if v > 0 else -v, TypeError, "Python cannot test it"),
        (lambda v: v + 1 / 0, ZeroDivisionError, "division"),
    ],
)
def test_what_a_post_op_raises_reaches_the_caller(function, error, message):
    with pytest.raises(error, match=message):
        kiln.matmul(A, B, post_ops=[kiln.post.custom(function)])
