"""kiln-bench's f64 oracles of gradients, against PyTorch's autograd.

A case passes if Kiln's result lies within the oracle's bounds. If that result is autograd's too, the two agree.
"""

import subprocess
import sysconfig
from functools import partial
from pathlib import Path

import numpy
import pytest
import torch
from torch.nn import functional as F  # noqa: N812

import kiln
from arrays import assert_close, autograd, normal, results_and_gradients
from torch_layers import inputs_for, run_module

PACKAGE = Path(kiln.__file__).parent
IS_INSTALLED = PACKAGE.is_relative_to(sysconfig.get_path("platlib"))
BENCH = (Path(sysconfig.get_path("scripts")) if IS_INSTALLED else PACKAGE.parents[1]) / "kiln-bench"

pytestmark = pytest.mark.skipif(not BENCH.exists(), reason="this build folder has no kiln-bench")


def bench(folder, case, inputs, wanted):
    """Runs the case on the inputs, and compares the outputs that `wanted` has."""
    for name, tensor in inputs.items():
        numpy.save(folder / f"{name}.npy", tensor.contiguous().numpy())
    *options, problem = case.split()
    files = [f"--{o}={'+'.join(f'{n}:{n}.npy' for n in names)}" for o, names in (("input", inputs), ("output", wanted))]
    run = subprocess.run([BENCH, *options, *files, problem], cwd=folder, capture_output=True, text=True)
    assert run.returncode == 0 and "0:PASSED" in run.stdout, run.stdout + run.stderr
    for name, tensor in wanted.items():
        assert_close(torch.as_tensor(numpy.load(folder / f"{name}.npy")).reshape(tensor.shape), tensor, 1e-4)


IMAGE, EPSILON = normal(2, 6, 7, 7), 1 / 16
CHANNELS = {"src": IMAGE, "wei": normal(6, seed=1), "bia": normal(6, seed=2)}
ROWS = {"src": normal(5, 12), "wei": normal(12, seed=1), "bia": normal(12, seed=2)}
CONVOLUTION = {"src": IMAGE, "wei": normal(2, 2, 3, 3, 3), "bia": normal(4)}
DECONVOLUTION = {"src": IMAGE, "wei": normal(4, 6, 3, 3), "bia": normal(4)}
LAYER = {"src": normal(3, 10), "wei": normal(4, 10), "bia": normal(4)}
HEADS = {"query": normal(2, 4, 5, 8), "key": normal(2, 2, 7, 8, seed=1), "value": normal(2, 2, 7, 8, seed=2)}


def statistics(src, axes):
    return {"mean": src.mean(axes), "variance": src.var(axes, correction=0)}


def products(driver, problem, function, inputs):
    return [
        (f"--{driver} --dir=BWD_D {problem}", function, inputs, "wei", "src"),
        (f"--{driver} --dir=BWD_WB {problem}", function, inputs, "src", "wei bia"),
    ]


def of_image(case, function, reads="src", image=IMAGE):
    driver, rest = case.split(" ", 1)
    return f"{driver} --dir=BWD_D {rest}", lambda src: function(src), {"src": image}, reads, "src"


ACTIVATIONS = {
    "abs": abs,
    "clip --alpha=-1 --beta=0.5": lambda x: x.clamp(-1, 0.5),
    "elu --alpha=0.5": lambda x: F.elu(x, 0.5),
    "exp": torch.exp,
    "gelu_erf": F.gelu,
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
    "hardsigmoid --alpha=0.5 --beta=0.25": lambda x: (x / 2 + 0.25).clamp(0, 1),
    "hardswish --alpha=0.5 --beta=0.25": lambda x: x * (x / 2 + 0.25).clamp(0, 1),
    "linear --alpha=2 --beta=1": lambda x: 2 * x + 1,
    "logistic": torch.sigmoid,
    "mish": F.mish,
    "relu --alpha=0.25": lambda x: F.leaky_relu(x, 0.25),
    "soft_relu --alpha=2": lambda x: F.softplus(x, 2),
    "square": torch.square,
    "swish --alpha=1": F.silu,
    "tanh": torch.tanh,
}
OF_POSITIVES = {"log": torch.log, "pow --alpha=2 --beta=1.5": lambda x: 2 * x**1.5, "sqrt": torch.sqrt}

# The case, PyTorch's function and its inputs, what the backward pass reads, and what it differentiates; then any
# statistics that it reads.
CASES = [
    *products(
        "conv",
        "g2mb2ic6oc4ih7kh3sh2ph1",
        lambda src, wei, bia: F.conv2d(src, wei.flatten(0, 1), bia, 2, 1, groups=2),
        CONVOLUTION,
    ),
    *products(
        "deconv",
        "mb2ic6oc4ih7kh3sh2ph1",
        lambda src, wei, bia: F.conv_transpose2d(src, wei.transpose(0, 1), bia, 2, 1),
        DECONVOLUTION,
    ),
    *products("ip", "mb3ic10oc4", lambda src, wei, bia: F.linear(src, wei, bia), LAYER),
    of_image("--pool --alg=max mb2ic6ih7kh3sh2ph1", lambda x: F.max_pool2d(x, 3, 2, 1)),
    of_image("--pool --alg=avg_p mb2ic6ih7kh3sh2ph1", lambda x: F.avg_pool2d(x, 3, 2, 1), ""),
    of_image("--pool --alg=avg_np mb2ic6ih7kh3sh2ph1", lambda x: F.avg_pool2d(x, 3, 2, 1, count_include_pad=False), ""),
    *(of_image(f"--eltwise --alg={name} 2x6x7x7", function) for name, function in ACTIVATIONS.items()),
    *(
        of_image(f"--eltwise --alg={n} 2x6x7x7", function, image=IMAGE.abs() + 0.1)
        for n, function in OF_POSITIVES.items()
    ),
    of_image("--eltwise --alg=tanh_dst 2x6x7x7", torch.tanh, "dst"),
    of_image("--softmax --alg=softmax 2x6x7x7", lambda x: x.softmax(1), "dst"),
    of_image("--softmax --alg=logsoftmax --axis=3 2x6x7x7", lambda x: x.log_softmax(3), "dst"),
    of_image("--resampling --alg=linear mb2ic6ih7oh10", lambda x: F.interpolate(x, 10, mode="bilinear"), ""),
    of_image("--resampling --alg=nearest mb2ic6ih7oh11", lambda x: F.interpolate(x, 11, mode="nearest-exact"), ""),
    of_image("--lrn mb2ic6ih7ls3alpha0.5", lambda x: F.local_response_norm(x, 3, 0.5)),
    of_image("--shuffle --group=3 2x6x7x7", lambda x: F.channel_shuffle(x, 2), ""),
    (
        "--prelu --dir=BWD_DW 2x6x7x7:1x6x1x1",
        lambda src, wei: F.prelu(src, wei),
        {"src": IMAGE, "wei": normal(6)},
        "src wei",
        "src wei",
    ),
    (
        "--lnorm --dir=BWD_DW --flags=CH 5x12",
        lambda src, wei, bia: F.layer_norm(src, (12,), wei, bia, EPSILON),
        ROWS,
        "src wei",
        "src wei bia",
        statistics(ROWS["src"], 1),
    ),
    (
        "--lnorm --dir=BWD_DW --flags=CHM 5x12",
        lambda src, wei, bia: F.rms_norm(src, (12,), wei, EPSILON) + bia,
        ROWS,
        "src wei",
        "src wei bia",
        {"variance": ROWS["src"].square().mean(1)},
    ),
    (
        "--gnorm --dir=BWD_DW --flags=CH g3mb2ic6ih7",
        lambda src, wei, bia: F.group_norm(src, 3, wei, bia, EPSILON),
        CHANNELS,
        "src wei",
        "src wei bia",
        statistics(IMAGE.view(2, 3, -1), 2),
    ),
    (
        "--bnorm --dir=BWD_DW --flags=CHR mb2ic6ih7",
        lambda src, wei, bia: F.batch_norm(src, None, None, wei, bia, True, eps=EPSILON).relu(),
        CHANNELS,
        "src wei dst",
        "src wei bia",
        statistics(IMAGE, (0, 2, 3)),
    ),
    (
        "--sdpa --dir=BWD_D --mask=causal_top_left 2x4x5x8:2x2x8x7:2x2x7x8",
        lambda **heads: F.scaled_dot_product_attention(**heads, is_causal=True, enable_gqa=True),
        HEADS,
        "query key value",
        "query key value",
    ),
]


@pytest.mark.parametrize("row", CASES, ids=lambda row: row[0])
def test_the_oracles_gradients_are_autograds(row, tmp_path):
    case, function, inputs, reads, differentiated, *more = row
    dst, given, gradients = autograd(function, **inputs)
    read = {name: dst if name == "dst" else inputs[name] for name in reads.split()} | dict(*more)
    bench(tmp_path, case, read | {"diff_dst": given}, {f"diff_{n}": gradients[n] for n in differentiated.split()})


@pytest.mark.parametrize(
    ("case", "cell", "sizes"),
    [
        ("--alg=VANILLA_RNN --activation=TANH --direction=concat l1t4mb3sic7slc5", "plain", (1, 2, 5, 7)),
        ("--alg=VANILLA_LSTM l2t4mb3sic6", "lstm", (2, 1, 6, 6)),
        ("--alg=VANILLA_LSTM --with-projection=true l1t4mb3sic4slc5dhc7dic4", "lstm", (1, 1, 5, 7, 4)),
        ("--alg=LBR_GRU --direction=concat l1t4mb3sic7slc5", "linear_before_reset_gru", (1, 2, 5, 7)),
    ],
)
def test_the_oracles_recurrent_layers_are_pytorchs(case, cell, sizes, tmp_path):
    def named(tensors, prefix=""):
        return {prefix + name.replace("weights", "wei").replace("bias", "bia"): each for name, each in tensors}

    inputs = inputs_for(cell, *sizes)
    results, given, gradients = results_and_gradients(partial(run_module, cell), inputs)
    names = ("dst", "dst_state", "dst_cell")
    bench(tmp_path, f"--rnn {case}", named(inputs.items()), named(zip(names, results, strict=False)))
    read = named(inputs.items()) | named(zip(names, given, strict=False), "diff_")
    bench(tmp_path, f"--rnn --prop=BWD_DW --flags=O {case}", read, named(gradients.items(), "diff_"))
