"""torch.compile's back end, against eager PyTorch."""

import copy
import gc

import pytest
import torch
from torch import nn
from torch.nn import functional as F  # noqa: N812

from kiln import torch_backend
from kiln.torch_backend import packing


@pytest.fixture(autouse=True, params=["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"])
def device(request):
    torch.manual_seed(0)
    torch._dynamo.reset()
    torch.backends.cudnn.conv.fp32_precision = "ieee"
    with torch.no_grad(), torch.device(request.param):
        yield request.param


def compiled(function, **options):
    return torch.compile(function, backend=torch_backend.backend, fullgraph=True, **options)


def check(function, *inputs, tolerance=1e-4, own=None):
    """Returns what ran where."""
    with torch_backend.profile() as report:
        got = (compiled(function) if own is None else own)(*inputs)
    torch.testing.assert_close(
        got, function(*inputs), rtol=tolerance, atol=tolerance, equal_nan=True, check_stride=True
    )
    return report


def with_statistics(module):
    for each in module.modules():
        if isinstance(each, nn.modules.batchnorm._BatchNorm):
            for tensor in (each.running_mean, each.running_var, each.weight, each.bias):
                tensor.uniform_(0.5, 1.5)
    return module.eval()


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.up, self.down = nn.LayerNorm(64), nn.Linear(64, 96), nn.Linear(96, 64)

    def forward(self, x):
        return x + self.down(F.gelu(self.up(self.norm(x))))


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Sequential(nn.Conv2d(3, 24, 3, 2, 1), nn.BatchNorm2d(24), nn.ReLU(), nn.MaxPool2d(3, 2, 1))
        self.second = nn.Sequential(nn.Conv2d(24, 24, 3, padding=1, groups=4, bias=False), nn.BatchNorm2d(24))

    def forward(self, x):
        x = self.first(x)
        x = torch.relu(x + self.second(x))
        return x, x.view(len(x), -1).cumsum(1), x.mean((2, 3))


@pytest.mark.parametrize("freezing", [False, True])
def test_bias_activation_and_residual_are_post_ops(freezing):
    with torch._inductor.config.patch(freezing=freezing):
        report = check(Block(), torch.randn(2, 5, 64))
    assert set(report.kiln) == {"layer_norm", "linear+gelu", "linear+add"}
    assert not report.pytorch


def test_batch_norm_is_folded_and_layouts_are_restored_for_pytorch():
    report = check(with_statistics(Residual()), torch.randn(2, 3, 20, 28))
    assert {"convolution+batch_norm+relu", "convolution+batch_norm+add+relu", "max_pool", "mean"} <= set(report.kiln)
    assert set(report.pytorch) == {"cumsum"}


def attend(x, **options):
    q, k, v = x.view(3, 2, 7, 4, 8).transpose(2, 3)
    return F.scaled_dot_product_attention(q, k, v, **options)


PRIMITIVES = {
    "attention": [
        attend,
        lambda x: attend(x, is_causal=True, scale=0.3),
        lambda x: attend(x, attn_mask=x[0, 0, :7, :7].clone()),
        # On CUDA, this result's strides depend on the kernel that PyTorch picks.
        lambda x: attend(x, attn_mask=(x[0, 0, :7, :1] < 100).expand(7, 7)).contiguous(),
    ],
    "matmul": [lambda x: x @ x.mT, lambda x: torch.baddbmm(x[0, :, :, :1], x[0], x[1].mT)],
    "softmax": [lambda x: x.softmax(1), lambda x: x.log_softmax(-1)],
    "group_norm": [lambda x: F.group_norm(x, 2, x[0, 0, 0, :4], x[1, 0, :4, 0])],
    "batch_norm": [lambda x: F.batch_norm(x, x[0, 0, 0, :4], x[0, 0, 1, :4].abs())],
    "convolution": [
        lambda x: F.conv2d(x, x[:, :, :3, :2], dilation=2, padding=(1, 2)),
        lambda x: F.conv1d(x[0], x[1, :2, :, :3]),
    ],
    "max_pool": [lambda x: F.max_pool2d(x, 3, 2, ceil_mode=True), lambda x: F.max_pool3d(x[None], 2, dilation=2)],
    "average_pool": [
        lambda x: F.avg_pool2d(x, 3, 2, 1, ceil_mode=True),
        lambda x: F.avg_pool2d(x, (2, 3), padding=1, count_include_pad=False),
    ],
    "sum": [lambda x: x.sum(), lambda x: x.sum((0, -1))],
    "max": [lambda x: x.amax(1)],
    "mean": [lambda x: x.mean(-1), lambda x: x.mean()],
}


@pytest.mark.parametrize("name", PRIMITIVES)
def test_primitives_run_in_kiln(name):
    x = torch.randn(3, 4, 14, 8)
    report = check(lambda x: [function(x) for function in PRIMITIVES[name]], x)
    assert sum(entry.count for key, entry in report.kiln.items() if key.split("+")[0] == name) >= len(PRIMITIVES[name])


def test_rms_norm_runs_in_kiln_whole_or_in_parts():
    assert not check(lambda x: F.rms_norm(x, (8,)), torch.randn(3, 8)).pytorch
    tiny = (1e-4 * torch.randn(3, 8)).bfloat16()  # The default epsilon outweighs their squares.
    assert not check(lambda x: F.rms_norm(x, (8,)), tiny, tolerance=0.01).pytorch


def test_deconvolution():
    layer = with_statistics(
        nn.Sequential(nn.ConvTranspose2d(4, 6, 3, 2, 1, output_padding=1, groups=2), nn.BatchNorm2d(6))
    )
    assert "convolution+batch_norm" in check(layer, torch.randn(2, 4, 5, 6)).kiln


def test_every_element_wise_operation_and_its_special_values():
    def all_of_them(x, y):
        unary = [torch.neg, abs, torch.reciprocal, torch.sqrt, torch.rsqrt, torch.exp, torch.log, torch.tanh, torch.erf]
        unary += [torch.sin, torch.cos, torch.sigmoid, F.relu, F.relu6, F.leaky_relu, F.hardsigmoid, F.selu, F.elu]
        finite = [F.gelu, F.silu, F.mish, F.hardswish, lambda v: F.gelu(v, approximate="tanh")]
        results = [function(x) for function in unary] + [function(y) for function in finite]
        results += [x.add(y, alpha=2), x - y, 1 - x, x * y, x / y, x**2, x**3, x**-1.5, x**0.5, x**-0.5, x * -0.0]
        results += [torch.maximum(x, y), torch.minimum(x, y), x.clamp(-1, 1), x.clamp_min(0.5), x.clamp_max(y)]
        return [*results, torch.where(x > y, x, y), x.masked_fill(y <= 0, -torch.inf), (x == 0) * y, (x * y).bfloat16()]

    x = (
        torch.cat([torch.tensor([0, -0.0, torch.inf, -torch.inf, torch.nan]), 3 * torch.randn(40)])
        .expand(2, -1)
        .clone()
    )
    assert not check(all_of_them, x, torch.randn(45), tolerance=1e-5).pytorch


def test_a_chain_with_shared_values_is_one_kernel():
    def gelu(x):
        return 0.5 * x * (1 + torch.tanh(0.8 * (x + 0.04 * x**3)))

    layer = nn.Linear(16, 16)
    assert len(check(lambda x: gelu(layer(x)), torch.randn(3, 16)).kiln) == 1


def test_a_value_that_is_needed_elsewhere_is_not_fused_away():
    layer = nn.Linear(16, 16)

    def both(x):
        y = layer(x)
        return y, y.relu() + y.sum(-1, keepdim=True)

    check(both, torch.randn(3, 16))


def test_what_kiln_lacks_is_left_to_pytorch():
    def mixed(x, ids):
        return (
            (x.double() @ x.double().T).exp(),
            ids + 1,
            2**x,
            x[ids].sort().values * 2,
            F.max_pool2d(x[None, None], 2, return_indices=True),
        )

    report = check(mixed, torch.randn(4, 4) / 4, torch.tensor([2, 0]))
    assert {"mm", "exp", "add", "sort", "max_pool2d_with_indices"} <= set(report.pytorch)
    assert "mul" in str(torch_backend.report())


def test_inputs_that_are_changed_in_place():
    def update(x, y):
        x.mul_(2).add_(y)
        return x.relu()

    x, y = torch.randn(5), torch.randn(5)
    own = x.clone()
    torch.testing.assert_close(compiled(update)(own, y), update(x, y))
    torch.testing.assert_close(own, x)


def test_sizes_change_without_another_graph():
    block, images = Block(), with_statistics(Residual())
    own_block, own_images = compiled(block, dynamic=True), compiled(images, dynamic=True)
    check(block, torch.randn(2, 5, 64), own=own_block)
    check(images, torch.randn(2, 3, 20, 28), own=own_images)
    with torch.compiler.set_stance("fail_on_recompile"):
        for batch, length in ((3, 9), (4, 33)):
            assert not check(block, torch.randn(batch, length, 64), own=own_block).pytorch
            check(images, torch.randn(batch, 3, 4 * length, 40), own=own_images)


def test_weights_are_packed_once_and_again_when_they_change(monkeypatch, device):
    made = []
    make = packing.LinearPacker._make
    monkeypatch.setattr(packing.LinearPacker, "_make", lambda *arguments: made.append(1) or make(*arguments))
    block, x = Block(), torch.randn(2, 64)
    own = compiled(block)
    for _ in range(3):
        check(block, x, own=own)
    assert len(made) == 2

    changes = [
        lambda: block.up.weight[5, 7].add_(3),
        lambda: (block.up.weight.data.mul_(2), device == "cpu" or torch_backend.repack()),
        lambda: block.load_state_dict(Block().state_dict()),
        lambda: setattr(block.down, "weight", nn.Parameter(torch.randn(64, 96))),
        lambda: block.down.bias.data[3].add_(1),
        lambda: (block.up.weight.data[5, 7].add_(3), torch_backend.repack()),
    ]
    for change in changes:
        change()
        check(block, x, own=own)


def test_a_change_to_a_folded_batch_norm_is_noticed():
    model, x = with_statistics(Residual()), torch.randn(1, 3, 16, 16)
    own = compiled(model)
    check(model, x, own=own)
    model.second[1].running_var.mul_(3)
    check(model, x, own=own)


def test_models_that_share_a_graph_keep_their_own_weights_and_free_them():
    first, second, x = Block(), Block(), torch.randn(2, 64)
    for block in (first, second, first):
        check(block, x)
    key = id(second.up.weight)
    assert key in packing._packed
    del second, block
    gc.collect()
    assert key not in packing._packed


@pytest.mark.parametrize(("bits", "least", "most"), [(8, 1e-4, 0.01), (4, 0.01, 0.15)])
def test_quantised_weights(bits, least, most):
    block, x = Block(), torch.randn(3, 64)
    with torch_backend.profile() as report:
        error = (compiled(block, options={"weight_bits": bits})(x) - block(x)).abs().max()
    assert least < error < most
    assert set(report.kiln) == {
        "layer_norm",
        "linear (u4)+gelu" if bits == 4 else "linear (s8)+gelu",
        "linear (s8)+add",
    }


@pytest.mark.parametrize("options", [{"weight_bits": 3}, {"bits": 4}, {"group_size": 32}])
def test_wrong_options_are_named(options):
    with pytest.raises(Exception, match=next(iter(options))):
        compiled(Block(), options=options)(torch.randn(1, 64))


def test_bf16_models_and_autocast(device):
    block, x = Block(), torch.randn(3, 64)
    assert not check(copy.deepcopy(block).bfloat16(), x.bfloat16(), tolerance=0.03).pytorch
    with torch.autocast(device, torch.bfloat16):
        assert "linear+gelu" in check(block, x, tolerance=0.03).kiln


def test_a_modules_changing_state_is_not_packed():
    class Bank(nn.Module):
        def __init__(self):
            super().__init__()
            self.rows = torch.zeros(500, 16)

        def forward(self, x):
            return x @ self.rows.t()

    with torch.inference_mode():
        bank, x = Bank(), torch.randn(2, 16)
        own = compiled(bank)
        for row in (3, 77, 301):
            bank.rows[row, 5] = 1
            check(bank, x, own=own)


def test_weights_that_are_rounded_on_purpose_stay_rounded():
    layer = nn.Linear(64, 8)
    check(lambda x: F.linear(x, layer.weight.bfloat16().float()), 100 * torch.randn(3, 64))


def test_the_precision_may_be_set_for_each_back_end(device):
    before, torch.backends.cuda.matmul.fp32_precision = torch.backends.cuda.matmul.fp32_precision, "tf32"
    try:
        check(Block(), torch.randn(3, 64), tolerance=5e-3 if device == "cuda" else 1e-4)
    finally:
        torch.backends.cuda.matmul.fp32_precision = before


def test_a_deconvolution_whose_padding_depends_on_a_size():
    layer = nn.ConvTranspose2d(4, 4, 3, 2, 1)

    def grow(x, model):
        return layer(x, output_size=model.shape)

    check(grow, torch.randn(2, 4, 5, 7), torch.empty(2, 4, 10, 13), own=compiled(grow, dynamic=True))


def test_an_output_can_be_changed_in_place_under_autograd():
    with torch.enable_grad():
        a = torch.randn(2, 3, 4, 4, requires_grad=True)
        compiled(lambda a: a @ a)(a).add_(1).sum().backward()
        torch.testing.assert_close(a.grad, torch.autograd.grad((a @ a).sum(), a)[0])


def test_inference_mode():
    with torch.inference_mode():
        check(Block(), torch.randn(3, 64))


def test_gradients_are_right():
    block, x = Block(), torch.randn(3, 64)
    with torch.enable_grad():
        gradients = [
            torch.autograd.grad(each(x).square().sum(), list(block.parameters()))
            for each in (block, compiled(block, options={"weight_bits": 4}))
        ]
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-4)


def test_it_follows_pytorchs_thread_count():
    from kiln import _core

    before = torch.get_num_threads()
    try:
        for count in (1, 3):
            torch.set_num_threads(count)
            assert _core.threads() == count
    finally:
        torch.set_num_threads(before)
