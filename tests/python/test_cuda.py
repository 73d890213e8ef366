"""What is particular to CUDA: streams, graphs, other libraries' arrays, and PyTorch's own fused operations."""

import pytest
import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

import kiln
from arrays import assert_close, normal
from kiln import Tensor, tile, torch_backend

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
SRC, WEIGHTS = normal(33, 64), normal(64, 48)


@tile.kernel
def double():
    x, y = tile.input("x", Tensor("f32", (None, 64))), tile.output("y", Tensor("f32", (None, 64)))
    y.store((tile.group_id(), 0), 2 * x.load((tile.group_id(), 0), (1, 64)))


def doubled(x):
    y = torch.empty_like(x)
    double.launch(len(x), x, y)
    return y


@pytest.mark.parametrize("function", [doubled, lambda x: kiln.binary(x, x)])
def test_work_waits_its_turn_on_the_current_stream(function):
    values = SRC.cuda()
    x = torch.zeros_like(values)
    function(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)
        x.copy_(values)
        assert_close(function(x), 2 * SRC)


def test_packing_follows_the_current_stream():
    values = WEIGHTS.cuda()
    weights = torch.zeros_like(values)
    kiln.pack(weights)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)
        weights.copy_(values)
        assert_close(kiln.pack(weights), WEIGHTS, 0)


@torch.no_grad()
def test_a_compiled_model_can_be_captured_in_a_graph():
    model = torch.nn.Sequential(torch.nn.Linear(8192, 64), torch.nn.GELU(), torch.nn.LayerNorm(64)).cuda()
    compiled, x = torch.compile(model, backend=torch_backend.backend), torch.zeros(4, 8192, device="cuda")
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        compiled(x)
    with torch.cuda.graph(graph, stream=stream):
        y = compiled(x)
    x.copy_(normal(4, 8192))
    graph.replay()
    assert_close(y, model(x), 1e-4)


@pytest.mark.parametrize("library", ["cupy", "jax.numpy"])
def test_other_libraries_get_their_own_arrays_back(library, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    module = pytest.importorskip(library)
    src, weights = module.asarray(SRC.numpy()), module.asarray(WEIGHTS.numpy())
    got = kiln.matmul(src * 2, weights)
    assert type(got) is type(src)
    assert_close(torch.from_dlpack(got), 2 * SRC @ WEIGHTS, 1e-4)


def test_arrays_on_two_devices_are_named():
    with pytest.raises(ValueError, match=r"src is on .* but weights is on"):
        kiln.matmul(SRC.cuda(), WEIGHTS)


@pytest.mark.parametrize("name", ["FLASH_ATTENTION", "EFFICIENT_ATTENTION", "CUDNN_ATTENTION"])
@pytest.mark.parametrize("is_causal", [False, True])
@torch.no_grad()
def test_each_of_pytorchs_attentions_is_taken_over(name, is_causal):
    def attend(*heads):
        return functional.scaled_dot_product_attention(*heads, is_causal=is_causal)

    torch._dynamo.reset()
    heads = [normal(2, 70, 4, 64, seed=seed).cuda().bfloat16().transpose(1, 2) for seed in range(3)]
    with sdpa_kernel(getattr(SDPBackend, name)), torch_backend.profile() as report:
        assert_close(torch.compile(attend, backend=torch_backend.backend)(*heads), attend(*heads), 0.02)
    assert set(report.kiln) == {"attention"}
