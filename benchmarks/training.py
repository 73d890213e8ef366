#!/usr/bin/env python3
"""Times a training step of ResNet-18 under eager PyTorch and under Kiln: the forward pass, the backward pass and SGD.

The two take turns in one process. It needs `pip install transformers`, and downloads nothing.
"""

import argparse
import copy
import statistics
import time
from collections.abc import Callable

import torch
import transformers

from kiln import torch_backend


def resnet_18() -> torch.nn.Module:
    config = transformers.ResNetConfig(
        layer_type="basic", depths=[2, 2, 2, 2], hidden_sizes=[64, 128, 256, 512], num_labels=1000
    )
    return transformers.ResNetForImageClassification(config).train()


def stepper(model: torch.nn.Module, images: torch.Tensor, labels: torch.Tensor) -> Callable[[], float]:
    """Each call takes a step, and gives its loss."""
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)

    def step() -> float:
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(images).logits, labels)
        loss.backward()
        optimizer.step()
        return float(loss.detach())

    return step


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--size", type=int, default=224, help="of an image's side")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--profile", action="store_true", help="also print where one of Kiln's steps goes")
    arguments = parser.parse_args()

    torch.manual_seed(0)
    model = resnet_18().to(arguments.device)
    images = torch.randn(arguments.batch, 3, arguments.size, arguments.size, device=arguments.device)
    labels = torch.randint(1000, (arguments.batch,), device=arguments.device)
    last = torch.channels_last
    steps = {
        "eager": stepper(copy.deepcopy(model), images, labels),
        "eager, channels last": stepper(
            copy.deepcopy(model).to(memory_format=last), images.to(memory_format=last), labels
        ),
        "kiln": stepper(torch.compile(model, backend=torch_backend.backend), images, labels),
    }
    # The second loss depends on every gradient of the first step.
    losses = {name: [step(), step()] for name, step in steps.items()}
    torch.testing.assert_close(losses["kiln"], losses["eager"], rtol=1e-2, atol=0)

    seconds: dict[str, list[float]] = {name: [] for name in steps}
    for _ in range(arguments.rounds):
        for name, step in steps.items():
            began = time.perf_counter()
            step()
            seconds[name].append(time.perf_counter() - began)
    print(f"{torch.get_num_threads()} threads, PyTorch {torch.__version__}; medians of {arguments.rounds} rounds")
    for name, own in seconds.items():
        speed = statistics.median(eager / each for eager, each in zip(seconds["eager"], own, strict=True))
        print(f"{name:22}{statistics.median(own) * 1e3:8.1f} ms  {speed:.2f} times eager's speed")
    if arguments.profile:
        with torch_backend.profile() as report:
            steps["kiln"]()
        print(report)


if __name__ == "__main__":
    main()
