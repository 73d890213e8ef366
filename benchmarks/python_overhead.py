"""Times calls of the Python package on arrays so small that the kernel takes almost none of it.

    python benchmarks/python_overhead.py

Each figure is the fastest of many short runs, in microseconds a call. It includes the kernel, and making the post-ops.
"""

import timeit
from collections.abc import Callable
from typing import Any

import numpy
import torch

import kiln
from kiln import post

CALLS_IN_A_RUN = 200
RUNS = 200


def calls(x: Any, weights: Any, bias: Any, out: Any) -> dict[str, Callable[[], object]]:
    square = kiln.Tensor("f32", (4, 4))
    plan = kiln.make_plan(kiln.Matmul(src=square, weights=square, dst=square))
    return {
        "unary": lambda: kiln.unary(x, "relu"),
        "unary, out=": lambda: kiln.unary(x, "relu", out=out),
        "layer_norm": lambda: kiln.layer_norm(x, bias, bias),
        "matmul": lambda: kiln.matmul(x, weights),
        "matmul, bias, relu": lambda: kiln.matmul(x, weights, bias, post_ops=[post.relu()]),
        "matmul, bias, add, relu": lambda: kiln.matmul(x, weights, bias, post_ops=[post.add(x), post.relu()]),
        "Plan.run": lambda: plan.run(src=x, weights=weights, dst=out),
    }


def microseconds(call: Callable[[], object]) -> float:
    call()
    return min(timeit.repeat(call, number=CALLS_IN_A_RUN, repeat=RUNS)) / CALLS_IN_A_RUN * 1e6


def main() -> None:
    arrays = [numpy.ones(shape, numpy.float32) for shape in ((4, 4), (4, 4), (4,), (4, 4))]
    on_numpy, on_torch = calls(*arrays), calls(*map(torch.from_numpy, arrays))
    print(f"{kiln.Device.cpu().name}\n\n| Call | NumPy | PyTorch |\n|---|---|---|")
    for name in on_numpy:
        print(f"| {name} | {microseconds(on_numpy[name]):.2f} | {microseconds(on_torch[name]):.2f} |")


if __name__ == "__main__":
    main()
