"""Times PyTorch as kiln-bench times Kiln.

On a GPU that is by events, in batches, over copies of the tensors that do not fit in L2. On the CPU the caches are
warm.
"""

import math
import statistics
import time
from collections.abc import Callable

import torch

from kiln_bench import Operand
from torch_cases import TYPES, Computation, Operands, Tensors

# These three are kiln-bench's.
UNCACHED_BYTES = 256 << 20
MOST_COPIES = 1024
LEAST_BATCH_MS = 1.0
# The gap between two graphs is longer than that between two kernels.
LEAST_CALLS_PER_GRAPH = 8
LEAST_SAMPLES = 3
# Under load a GPU soon reaches its power limit and slows by a seventh. Each of Kiln's turns starts after a rest, while
# kiln-bench makes its tensors, so each of PyTorch's does too.
# On the CPU, the rest lets the other side's threads stop spinning.
REST_SECONDS = 0.3
# The largest magnitudes that kiln-bench gives these operands. It is 1 for others.
AMPLITUDES = {"query": 2.5, "key": 2.5, "value": 4.0}


def random_tensor(operand: Operand, device: str, amplitude: float = 1) -> torch.Tensor:
    """Values like kiln-bench's: a GPU's power, and so its speed, depends on them."""
    if operand.strides is None:
        raise NotImplementedError("a blocked layout")
    tensor = torch.empty_strided(operand.dims, operand.strides, dtype=TYPES[operand.type], device=device)
    if operand.type.startswith("f8"):
        return tensor.copy_(torch.empty_like(tensor, dtype=torch.float32).uniform_(-1, 1))
    if tensor.is_floating_point():
        return tensor.uniform_(-amplitude, amplitude)
    if tensor.dtype == torch.bool:
        return tensor.bernoulli_(0.875)
    return tensor.random_(-127 if tensor.is_signed() else 1, 128)


def random_sets(operands: Operands, set_bytes: float, device: str) -> list[Tensors]:
    copies = 1 if device == "cpu" else min(UNCACHED_BYTES // (int(set_bytes) + 1) + 1, MOST_COPIES)
    return [
        {name: random_tensor(operand, device, AMPLITUDES.get(name, 1)) for name, operand in operands.items()}
        for _ in range(copies)
    ]


def batch_ms(call: Callable[[], object], count: int, device: str) -> float:
    if device == "cpu":
        began = time.perf_counter()
        for _ in range(count):
            call()
        return (time.perf_counter() - began) * 1e3
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    start.record()
    for _ in range(count):
        call()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end))


def median_ms(call: Callable[[], object], budget_ms: float, device: str) -> float:
    call()
    count = math.ceil(LEAST_BATCH_MS / max(batch_ms(call, 1, device), 1e-3))
    samples: list[float] = []
    deadline = time.perf_counter() + budget_ms / 1e3
    while len(samples) < LEAST_SAMPLES or time.perf_counter() < deadline:
        samples.append(batch_ms(call, count, device) / count)
    return statistics.median(samples)


class Loop:
    """Calls on the CPU. Python's time counts, so a call should take 100 microseconds or more."""

    def __init__(self, compute: Computation, sets: list[Tensors]) -> None:
        self._call: Callable[[], object] = lambda: compute(sets[0])
        self._call()

    def time(self, budget_ms: float) -> float:
        time.sleep(REST_SECONDS)
        milliseconds = median_ms(self._call, budget_ms, "cpu")
        time.sleep(REST_SECONDS)
        return milliseconds


class Replay:
    """Calls that go round `sets`, captured in a CUDA graph so that Python's time does not count."""

    def __init__(self, compute: Computation, sets: list[Tensors]) -> None:
        self._sets = sets
        self._calls = math.ceil(LEAST_CALLS_PER_GRAPH / len(sets)) * len(sets)
        # Compiling, tuning and making cuBLAS's workspace cannot be captured, so they are done first.
        torch.cuda.synchronize()
        stream = torch.cuda.Stream()
        with torch.cuda.stream(stream):
            for call in range(3):
                compute(sets[call % len(sets)])
        torch.cuda.synchronize()

        # A result that was freed at once would lend its memory, still in L2, to the next.
        self._results: dict[int, torch.Tensor] = {}
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph, stream=stream):
            for call in range(self._calls):
                self._results[call % len(sets)] = compute(sets[call % len(sets)])

    def time(self, budget_ms: float) -> float:
        time.sleep(REST_SECONDS)
        return median_ms(self._graph.replay, budget_ms, "cuda") / self._calls


def copy_bytes_per_ms(budget_ms: float, device: str) -> float:
    """Counts the bytes read and those written."""
    source = random_tensor(Operand("f32", [UNCACHED_BYTES // (4 if device == "cpu" else 1)], [1]), device)
    target = torch.empty_like(source)
    return 2 * float(source.nbytes) / median_ms(lambda: target.copy_(source), budget_ms, device)
