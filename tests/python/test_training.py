"""torch.compile's back end on training graphs, against eager PyTorch."""

import copy
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn import functional as F  # noqa: N812
from torch.utils.checkpoint import checkpoint

from arrays import DEVICES
from kiln import torch_backend


@pytest.fixture(autouse=True, params=DEVICES)
def device(request):
    torch.manual_seed(0)
    torch._dynamo.reset()
    torch.backends.cudnn.conv.fp32_precision = "ieee"
    with torch.device(request.param):
        yield request.param


def compiled(function, **options):
    return torch.compile(function, backend=torch_backend.backend, fullgraph=True, **options)


def in_kiln(report):
    return {part for name in report.kiln for part in name.split("+")}


def check(function, *inputs, own=None, tolerance=1e-4):
    """Compares a list of results, and the gradients at the inputs. Returns what ran where."""
    leaves = [each.requires_grad_() for each in inputs]
    outcomes = []
    with torch_backend.profile() as report:
        for each in (own or compiled(function), function):
            torch.manual_seed(1)
            results = each(*leaves)
            given = [torch.randn(result.shape, dtype=result.dtype) for result in results]
            outcomes.append((results, torch.autograd.grad(results, leaves, given)))
    torch.testing.assert_close(*outcomes, rtol=tolerance, atol=tolerance)
    return report


def test_a_sums_gradient_is_one_number_repeated():
    def layers(x, w):
        image = torch.conv2d(x, w, padding=1)
        return [image.sum(), torch.max_pool2d(image, 2).sum(), torch.log_softmax(x, 3).sum(), torch.tanh(x).sum()]

    check(layers, torch.randn(2, 3, 6, 6), torch.randn(4, 3, 3, 3), tolerance=1e-3)


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, 1, 1, bias=False), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2))
        self.branch = nn.Sequential(nn.Conv2d(8, 8, 3, 1, 1, bias=False), nn.BatchNorm2d(8))
        self.last, self.head = nn.Conv2d(8, 12, 3, 2), nn.Linear(12, 5)

    def forward(self, x):
        x = self.stem(x)
        x = self.last(torch.relu(x + self.branch(x)))
        return self.head(x.mean((2, 3)))


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.first, self.second = nn.Embedding(11, 32), nn.LayerNorm(32), nn.LayerNorm(32)
        self.heads, self.up, self.down, self.head = (nn.Linear(*n) for n in ((32, 96), (32, 48), (48, 32), (32, 11)))

    def forward(self, ids):
        x = self.tokens(ids)
        heads = self.heads(self.first(x)).view(*ids.shape, 3, 4, 8).permute(2, 0, 3, 1, 4)
        x = x + F.scaled_dot_product_attention(*heads, is_causal=True).transpose(1, 2).flatten(2)
        x = x + self.down(F.gelu(self.up(self.second(x))))
        return self.head(x).log_softmax(-1).flatten(0, 1)


def follow(model, inputs, labels):
    """Trains the model with and without Kiln, for 50 steps. Returns what ran where."""
    models, curves = [copy.deepcopy(model), model], []
    with torch_backend.profile() as report:
        for each in (compiled(models[0]), model):
            optimizer = torch.optim.SGD(each.parameters(), 0.05, momentum=0.5)
            curves.append([])
            for _ in range(50):
                optimizer.zero_grad()
                loss = F.cross_entropy(each(inputs), labels)
                loss.backward()
                optimizer.step()
                curves[-1].append(loss.item())
    assert curves[1][-1] < 0.7 * curves[1][0]
    torch.testing.assert_close(*curves, rtol=5e-3, atol=0)
    torch.testing.assert_close(*(each.state_dict() for each in models), rtol=1e-2, atol=1e-2)
    return report


def test_a_cnn_follows_the_eager_loss_curve_and_stays_channels_last():
    report = follow(Network(), torch.randn(6, 3, 12, 12), torch.randint(5, (6,)))
    counts = {name: entry.count // 50 for name, entry in report.kiln.items()}
    assert counts["convolution_backward_weights"] == 3
    for name in ("batch_norm+add+relu", "convolution_backward_src+threshold_backward", "max_pool_backward"):
        assert counts[name] == 1
    assert counts["batch_norm_backward"] == counts["threshold_backward+batch_norm_backward"] == 1
    assert "reorder" not in counts
    assert set(report.pytorch) == {"add"}  # It counts the batches.


def test_a_transformer_follows_the_eager_loss_curve(device):
    ids = torch.randint(11, (3, 9))
    report = follow(Transformer(), ids, ids.roll(1, 1).flatten())
    assert {"layer_norm_backward", "softmax_backward", "gelu_backward", "matmul"} <= in_kiln(report)
    assert ("attention_backward" in report.kiln) == (device == "cpu")
    assert not {"mm", "addmm", "native_layer_norm"} & set(report.pytorch)


def test_convolutions_of_every_kind():
    def convolutions(x, w, b):
        return [
            F.conv2d(x, w[:, :2], b, (3, 2), (1, 0), (1, 2), groups=2),
            F.conv_transpose2d(x, w[:, :2], b, 2, 1, 1, groups=2),
            F.conv2d(x, w[:, :1], groups=4),
            F.conv1d(x[0].transpose(0, 1), w[..., 0].detach(), b),
        ]

    assert "convolution_backward" not in check(convolutions, *map(torch.randn, [(2, 4, 9, 8), (4, 4, 3, 3), 4])).pytorch


def test_norms_and_pools():
    def layers(x, w, b):
        return [
            F.group_norm(x, 2, w, b).relu(),
            F.batch_norm(x, w.detach(), b.detach().abs() + 1, w, b),
            F.batch_norm(x, None, None, training=True),
            F.rms_norm(x, (4,), w, 1e-3),
            F.avg_pool2d(x, 3, 2, 1, ceil_mode=True, count_include_pad=False),
            F.max_pool3d(x.relu()[None], 2, 1),
            x.softmax(1),
        ]

    report = check(layers, torch.randn(3, 4, 6, 4), torch.randn(4), torch.randn(4))
    assert {"group_norm_backward", "batch_norm_backward", "average_pool_backward"} <= in_kiln(report)
    assert not [name for name in report.pytorch if "norm" in name or name.endswith(("backward", "backward_data"))]


def test_every_activation():
    def activations(x):
        functions = [F.relu, F.relu6, F.leaky_relu, F.hardsigmoid, F.hardswish, F.elu, F.selu, F.gelu, F.silu, F.mish]
        functions += [torch.sigmoid, torch.tanh, lambda v: F.gelu(v, approximate="tanh"), lambda v: F.elu_(v * 2, 0.5)]
        return [function(x) for function in functions]

    x = torch.cat([torch.tensor([0.0, 6, -30, 30]), 3 * torch.randn(60)])
    assert not [name for name in check(activations, x, tolerance=2e-5).pytorch if "backward" in name]


def test_what_kiln_lacks_stays_right_beside_what_it_takes():
    def mixed(x, w):
        y = F.conv2d(x, w)
        pooled, indices = F.max_pool2d(y, 2, return_indices=True)
        normed, mean, _ = torch.native_layer_norm(y, (4,), None, None, 1e-5)
        return [y, y.view(2, -1).sort().values, F.softplus(y), pooled * indices, normed + mean.detach()]

    report = check(mixed, torch.randn(2, 3, 6, 6), torch.randn(5, 3, 3, 3))
    assert {"softplus_backward", "max_pool2d_with_indices", "native_layer_norm_backward"} <= set(report.pytorch)
    assert {"convolution_backward_weights", "max_pool_backward"} <= set(report.kiln)


def test_checkpoints_and_sizes_that_change():
    def block(x, w):
        return F.batch_norm(F.conv2d(x, w, stride=2), None, None, training=True).relu()

    def both(x, w):
        return [checkpoint(block, x, w, use_reentrant=False)]

    own, w = compiled(both, dynamic=True), torch.randn(4, 5, 3, 3)
    check(both, torch.randn(2, 5, 9, 12), w, own=own)
    with torch.compiler.set_stance("fail_on_recompile"):
        report = check(both, torch.randn(6, 5, 14, 11), w, own=own)
    assert report.kiln["convolution"].count == 2 and "batch_norm_backward" in in_kiln(report)


def test_running_statistics_are_updated_in_order_and_without_gradients_too():
    def twice(norm, x):
        return [(norm(x) + norm.running_mean + norm(2 * x)).relu(), norm.running_var.clone()]

    norms, x = [nn.BatchNorm1d(3, momentum=0.3) for _ in range(2)], torch.randn(4, 3)
    for records in (True, False):
        with torch.set_grad_enabled(records), torch_backend.profile() as report:
            torch.testing.assert_close(compiled(twice)(norms[0], x), twice(norms[1], x))
        torch.testing.assert_close(*(each.state_dict() for each in norms))
        assert "batch_norm" in in_kiln(report) and set(report.pytorch) <= {"add", "clone"}


def test_autocast(device):
    def layers(x, w, gain):
        with torch.autocast(device, torch.bfloat16):
            return [F.batch_norm(F.conv2d(x, w), None, None, gain, gain, training=True).tanh()]

    report = check(layers, torch.randn(2, 4, 5, 5), torch.randn(4, 4, 3, 3), torch.randn(4), tolerance=0.1)
    assert {"batch_norm_backward", "convolution_backward_weights"} <= in_kiln(report)


def test_two_ranks_give_the_gradients_of_one_process(tmp_path, device):
    if device != "cpu":
        pytest.skip("the ranks are on the CPU")
    import ranks

    command = [sys.executable, Path(ranks.__file__), tmp_path]
    processes = [subprocess.Popen([*command, str(rank)]) for rank in range(2)]
    try:
        assert [process.wait(300) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    model, images, labels = ranks.problem()
    F.cross_entropy(model(images), labels).backward()
    for rank in range(2):
        gradients, names = torch.load(tmp_path / f"{rank}.pt")
        torch.testing.assert_close(gradients, [each.grad for each in model.parameters()], rtol=1e-4, atol=1e-5)
        assert {"convolution_backward_weights", "group_norm_backward"} <= set(names)
