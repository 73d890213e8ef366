"""The dropout post-op, against Philox in NumPy."""

import math

import numpy
import pytest
import torch

import kiln
from arrays import KINDS, as_torch, assert_close, normal
from kiln import post


def philox(counter, key):
    """Philox-4x32-10. Each word is kept in a uint64, which holds a product."""
    (a, b, c, d), low = numpy.broadcast_arrays(*map(numpy.uint64, counter)), 2**32 - 1
    for turn in range(10):
        first, second = a * 0xD2511F53, c * 0xCD9E8D57
        keys = (key[0] + turn * 0x9E3779B9) & low, (key[1] + turn * 0xBB67AE85) & low
        a, b, c, d = (second >> 32) ^ b ^ keys[0], second & low, (first >> 32) ^ d ^ keys[1], first & low
    return numpy.stack([a, b, c, d], -1)


def kept(shape, probability, seed, offset):
    count = math.prod(shape)
    words = philox((numpy.arange(count // 4 + 1), 0, offset % 2**32, offset >> 32), (seed % 2**32, seed >> 32))
    return torch.as_tensor(words.ravel()[:count].reshape(shape) >= probability * 2**32)


@pytest.mark.parametrize("kind", KINDS)
def test_the_seed_and_the_offset_decide_what_is_dropped(kind):
    convert, _ = KINDS[kind]
    src, seed, offset = normal(3, 5, 37), 0x123456789ABCDEF, 2**40 + 7
    key = torch.tensor([seed, offset])
    dropout = post.Dropout(0.25, key if kind == "strided" else convert(key))
    got = kiln.unary(convert(src), "abs", post_ops=[dropout])
    assert_close(got, src.abs() * kept(src.shape, 0.25, seed, offset) / 0.75)


def test_a_product_writes_its_mask():
    src, weights, mask = normal(9, 16), normal(16, 21), torch.empty(9, 21, dtype=torch.uint8)
    got = kiln.matmul(src, weights, post_ops=[post.Dropout(0.5, torch.tensor([1, 2]), mask), post.add(src[:, :1])])
    assert as_torch(mask).bool().equal(kept((9, 21), 0.5, 1, 2))
    assert_close(got, src @ weights * mask * 2 + src[:, :1])


def test_a_mask_must_be_writable_and_apart_from_the_inputs():
    src, key, mask = numpy.ones(8, numpy.float32), numpy.array([1, 2]), numpy.zeros(8, numpy.uint8)
    mask.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        kiln.unary(src, "abs", post_ops=[post.Dropout(0.5, key, mask)])
    with pytest.raises(ValueError, match=r"post_op_inputs\[1\] overlaps src"):
        kiln.unary(src, "abs", post_ops=[post.Dropout(0.5, key, src)])
    with pytest.raises(ValueError, match="must be two s64 or u64"):
        kiln.unary(src, "abs", post_ops=[post.Dropout(0.5, key[:1])])
