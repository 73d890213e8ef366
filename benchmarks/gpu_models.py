#!/usr/bin/env python3
"""Checks and times BERT and ResNet-50 in bf16 on CUDA, with random weights, under eager PyTorch and Kiln.

It needs `pip install transformers pillow`. Each error is the largest difference from the f32 model's logits, over their
largest magnitude. Kiln's may not be more than twice eager's.
"""

import argparse
import copy
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers

from kiln import torch_backend

sys.path.append(str(Path(__file__).parents[1] / "examples"))
from run_model import BERT_TOKENS, median_seconds


def bert(batch: int) -> tuple[Any, torch.Tensor]:
    config = transformers.BertConfig()
    return transformers.BertForMaskedLM(config), torch.randint(config.vocab_size, (batch, BERT_TOKENS))


def resnet(batch: int) -> tuple[Any, torch.Tensor]:
    """It is channels-last, which is faster for eager PyTorch too."""
    model = transformers.ResNetForImageClassification(transformers.ResNetConfig(num_labels=1000))
    images = torch.randn(batch, 3, 224, 224)
    return model.to(memory_format=torch.channels_last), images.to(memory_format=torch.channels_last)


def captured(run: Callable[[], object]) -> Callable[[], object]:
    """The same kernels with no Python between them."""
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        run()
    with torch.cuda.graph(graph, stream=stream):
        run()
    replay: Callable[[], object] = graph.replay
    return replay


def measure(make: Callable[[int], tuple[Any, torch.Tensor]], batch: int, shows_profile: bool) -> None:
    with torch.device("cuda"):
        model, given = make(batch)
    wanted = model.eval()(given).logits
    model.bfloat16()
    given = given.bfloat16() if given.is_floating_point() else given
    compiled = copy.copy(model)
    compiled.forward = torch.compile(compiled.forward, backend=torch_backend.backend, dynamic=False)
    runs: dict[str, Callable[[], Any]] = {"eager": partial(model, given), "kiln": partial(compiled, given)}
    errors = {name: float((run().logits - wanted).abs().max() / wanted.abs().max()) for name, run in runs.items()}
    runs |= {f"{name} graph": captured(run) for name, run in runs.items()}
    times = (f"{name} {1e3 * seconds:.2f} ms" for name, seconds in median_seconds(runs, 51).items())
    print(f"{make.__name__}, batch {batch}:", *times, *(f"{n} error {e:.1e}" for n, e in errors.items()), sep="  ")
    if shows_profile:
        with torch_backend.profile() as profile:
            runs["kiln"]()
        print(profile)
    if not errors["kiln"] <= 2 * errors["eager"]:
        sys.exit("Kiln's logits are wrong")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 64])
    parser.add_argument("--profile", action="store_true", help="also print where Kiln's time goes")
    arguments = parser.parse_args()
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    for make in (bert, resnet):
        for batch in arguments.batches:
            measure(make, batch, arguments.profile)


if __name__ == "__main__":
    main()
