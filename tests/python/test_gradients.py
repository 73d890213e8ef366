"""The gradient functions and backward plans, against PyTorch's autograd."""

import pytest
import torch
from torch.nn import functional as F  # noqa: N812

import kiln
from arrays import DEVICES, KINDS, assert_close, autograd, normal
from kiln import Tensor, backward, post

IMAGE = normal(2, 6, 7, 9)
CHANNELS = {"weights": normal(6, seed=1), "bias": normal(6, seed=2)}
ROWS = {"weights": normal(9, seed=1), "bias": normal(9, seed=2)}
HEADS = {"query": normal(2, 4, 5, 8), "key": normal(2, 2, 7, 8, seed=1), "value": normal(2, 2, 7, 8, seed=2)}
MASK = normal(5, 7)


def norm_gradients(kind, **options):
    def gradients(given, dst, src, **parameters):
        _, mean, variance = kiln.normalize(src, kind, **parameters, **options)
        return backward.normalize(given, src, kind, **parameters, mean=mean, variance=variance, **options)

    return gradients


def fused_norm_gradients(given, _, src, addend):
    dst, mean, variance = kiln.normalize(src, "batch", post_ops=[post.add(addend), post.relu()])
    return backward.normalize(
        given, src, "batch", mean=mean, variance=variance, relu_result=dst, wanted=["addend", "src"]
    )


def frozen_norm_gradients(given, _, src, weights, bias):
    ones = torch.ones_like(bias)
    return backward.normalize(
        given, src, "batch", weights, bias, mean=ones, variance=2 * ones, statistics_are_given=True
    )


# PyTorch's function; Kiln's gradients from that of the result, the result, and the inputs; and the inputs.
CASES = {
    "convolution": (
        lambda src, weights, bias: F.conv2d(src, weights, bias, (2, 1), 1, (1, 2), groups=2),
        lambda given, _, **x: backward.convolution(given, **x, stride=(2, 1), padding=1, dilation=(1, 2), groups=2),
        {"src": IMAGE, "weights": normal(4, 3, 3, 2), "bias": normal(4)},
    ),
    "deconvolution": (
        lambda src, weights: F.conv_transpose2d(src, weights.transpose(0, 1), None, 2, 1, 1),
        lambda given, _, **x: backward.convolution(given, **x, stride=2, padding=1, padding_after=0, transposed=True),
        {"src": IMAGE, "weights": normal(5, 6, 3, 3)},
    ),
    "inner product": (
        lambda src, weights, bias: F.linear(src.flatten(1), weights.flatten(1), bias),
        lambda given, _, **x: backward.inner_product(given, **x),
        {"src": IMAGE, "weights": normal(5, 6, 7, 9), "bias": normal(5)},
    ),
    "prelu": (
        lambda src, weights: F.prelu(src, weights.flatten()),
        lambda given, _, **x: backward.prelu(given, **x),
        {"src": IMAGE, "weights": normal(6, 1, 1)},
    ),
    "layer norm": (
        lambda src, weights, bias: F.layer_norm(src, (9,), weights, bias),
        norm_gradients("layer"),
        {"src": IMAGE, **ROWS},
    ),
    "rms norm": (
        lambda src, weights: F.rms_norm(src, (9,), weights, 0.1),
        norm_gradients("rms", epsilon=0.1),
        {"src": IMAGE, "weights": ROWS["weights"]},
    ),
    "group norm": (
        lambda src, weights, bias: F.group_norm(src, 3, weights, bias),
        norm_gradients("group", groups=3),
        {"src": IMAGE, **CHANNELS},
    ),
    "batch norm": (
        lambda src, weights, bias: F.batch_norm(src, None, None, weights, bias, training=True),
        norm_gradients("batch"),
        {"src": IMAGE, **CHANNELS},
    ),
    "batch norm, addition and relu": (
        lambda src, addend: F.relu(F.batch_norm(src, None, None, training=True) + addend),
        fused_norm_gradients,
        {"src": IMAGE, "addend": normal(2, 6, 7, 9, seed=3)},
    ),
    "frozen batch norm": (
        lambda src, weights, bias: F.batch_norm(src, src.new_ones(6), 2 * src.new_ones(6), weights, bias),
        frozen_norm_gradients,
        {"src": IMAGE, **CHANNELS},
    ),
    "masked attention": (
        lambda **x: F.scaled_dot_product_attention(**x, attn_mask=MASK.double(), enable_gqa=True),
        lambda given, _, **x: backward.attention(given, **x, mask=MASK.to(given.device)),
        HEADS,
    ),
    "causal attention": (
        lambda **x: F.scaled_dot_product_attention(**x, is_causal=True, scale=0.2, enable_gqa=True),
        lambda given, _, **x: backward.attention(given, **x, causal="top_left", scale=0.2),
        HEADS,
    ),
}
# The same for functions of `IMAGE` alone.
OF_ONE_INPUT = {
    "gelu": (F.gelu, lambda given, dst, src: backward.unary(given, src, "gelu_erf")),
    "elu from its result": (F.elu, lambda given, dst, src: backward.unary(given, dst, "elu", 1, from_dst=True)),
    "softmax": (lambda x: x.softmax(1), lambda given, dst, src: backward.softmax(given, dst, 1)),
    "log softmax": (
        lambda x: x.log_softmax(-1),
        lambda given, dst, src: backward.softmax(given, dst, -1, "log_softmax"),
    ),
    "max pool": (
        lambda x: F.max_pool2d(x, 3, 2, 1),
        lambda given, dst, src: backward.pool(given, src, 3, stride=2, padding=1),
    ),
    "average pool": (
        lambda x: F.avg_pool2d(x, 2, ceil_mode=True),
        lambda given, dst, src: backward.pool(given, src, 2, "average", ceil_mode=True),
    ),
    "resample": (
        lambda x: F.interpolate(x, (10, 4), mode="bilinear"),
        lambda given, dst, src: backward.resample(given, (7, 9), "linear"),
    ),
    "local response norm": (
        lambda x: F.local_response_norm(x, 3, 0.5),
        lambda given, dst, src: backward.local_response_norm(given, src, 3, alpha=0.5),
    ),
    "shuffle": (lambda x: F.channel_shuffle(x, 2), lambda given, dst, src: backward.shuffle(given, 3)),
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", CASES)
def test_gradients_of_several_inputs(name, device):
    function, gradients, inputs = CASES[name]
    dst, given, wanted = autograd(function, **inputs)
    got = gradients(given.to(device), dst.to(device), **{name: each.to(device) for name, each in inputs.items()})
    assert got.keys() == wanted.keys()
    for each in wanted:
        assert_close(got[each], wanted[each], 1e-4)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", OF_ONE_INPUT)
def test_gradients_of_one_input(name, device):
    function, gradient = OF_ONE_INPUT[name]
    dst, given, wanted = autograd(lambda src: function(src), src=IMAGE)
    assert_close(gradient(given.to(device), dst.to(device), IMAGE.to(device)), wanted["src"])


@pytest.mark.parametrize("kind", KINDS)
def test_every_result_is_of_the_first_arrays_kind(kind):
    convert, result_type = KINDS[kind]
    inputs = {"src": normal(3, 8), "weights": normal(5, 8), "bias": normal(5)}
    _, given, wanted = autograd(lambda src, weights, bias: F.linear(src, weights, bias), **inputs)
    got = backward.inner_product(convert(given), *map(convert, inputs.values()))
    for name in inputs:
        assert isinstance(got[name], result_type)
        assert_close(got[name], wanted[name])


def test_only_what_is_wanted_is_made():
    given, src, weights = normal(3, 5), normal(3, 8), normal(5, 8)
    got = backward.inner_product(given, src, weights, wanted=["bias"])
    assert list(got) == ["bias"]
    assert_close(got["bias"], given.sum(0))
    for wanted in ([], ["src", "src"], ["query"]):
        with pytest.raises(ValueError, match="must name one or more of these, once each: src, weights"):
            backward.inner_product(given, src, weights, wanted=wanted)
    with pytest.raises(ValueError, match="dst_gradient is 3x8, but dst is 3x5"):
        backward.inner_product(src, src, weights)


def test_a_gradient_may_replace_the_one_it_comes_from_but_no_other_input():
    given, src = normal(4, 9), normal(4, 9, seed=1)
    wanted = given * (src > 0)
    assert_close(backward.unary(given, src, "relu", out=given), wanted)
    with pytest.raises(ValueError, match="src_gradient overlaps src"):
        backward.unary(given, src, "relu", out=src)


def test_a_plan_accumulates_and_chooses_layouts():
    forward = kiln.InnerProduct(src=Tensor("f32", (3, 8)), weights=Tensor("f32", (5, 8)), dst=Tensor("f32", (3, 5)))
    gradients = kiln.Gradients(dst=forward.dst, weights=Tensor("f32", (5, 8), "any"))
    plan = kiln.make_plan(kiln.Backward(forward=forward, gradients=gradients, accumulates=True))
    given, src = normal(3, 5), normal(3, 8)
    total = torch.empty_strided((5, 8), plan.description.gradients.weights.strides).fill_(1)
    plan.run(dst_gradient=given, src=src, weights_gradient=total)
    assert_close(total, 1 + given.T @ src)
    with pytest.raises(TypeError, match="the plan takes src, dst_gradient, weights_gradient"):
        plan.run(dst_gradient=given, weights_gradient=total)


def test_what_has_no_backward_pass_is_named():
    square = Tensor("f32", (2, 2))
    product = kiln.Matmul(src=square, weights=square, dst=square)
    with pytest.raises(NotImplementedError, match="a Matmul has no backward pass"):
        kiln.make_plan(kiln.Backward(forward=product, gradients=kiln.Gradients(dst=square, src=square)))


def pooling_plans(size):
    src, dst = Tensor("f32", (2, 3, size)), Tensor("f32", (2, 3, size // 2))
    forward = kiln.Pooling(src=src, dst=dst, kernel=(2,), strides=(2,), keeps_workspace=True)
    gradients = kiln.Gradients(dst=dst, src=src)
    return kiln.make_plan(forward), kiln.make_plan(kiln.Backward(forward=forward, gradients=gradients))


def test_a_workspace_carries_the_maxima_and_grows():
    workspace = kiln.Workspace()
    for size in (8, 600):
        forward, gradient = pooling_plans(size)
        src = normal(2, 3, size)
        dst, given, wanted = autograd(lambda src: F.max_pool1d(src, 2), src=src)
        forward.run(src=src, dst=torch.empty_like(dst), workspace=workspace)
        got = torch.empty_like(src)
        gradient.run(dst_gradient=given, src_gradient=got, workspace=workspace)
        assert_close(got, wanted["src"])
        assert workspace.bytes >= dst.numel()


def test_a_missing_or_mismatched_workspace_is_an_error():
    forward, gradient = pooling_plans(8)
    arrays = {"dst_gradient": normal(2, 3, 4), "src_gradient": torch.empty(2, 3, 8)}
    with pytest.raises(ValueError, match=r"keeps a workspace, but was given none; pass a kiln\.Workspace"):
        forward.run(src=normal(2, 3, 8), dst=torch.empty(2, 3, 4))
    with pytest.raises(ValueError, match="the workspace is null; give the one that the forward call filled"):
        gradient.run(**arrays)
    with pytest.raises(TypeError, match=r"it must be a kiln\.Workspace"):
        gradient.run(**arrays, workspace=torch.empty(100))
    workspace = kiln.Workspace()
    with pytest.raises(ValueError, match="no forward call has filled the workspace"):
        gradient.run(**arrays, workspace=workspace)
    pooling_plans(16)[0].run(src=normal(2, 3, 16), dst=torch.empty(2, 3, 8), workspace=workspace)
    with pytest.raises(ValueError, match="filled for another problem"):
        gradient.run(**arrays, workspace=workspace)
