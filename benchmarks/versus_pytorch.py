#!/usr/bin/env python3
"""Times kiln-bench's cases in Kiln and in PyTorch on CUDA, in turns, and prints the ratios.

    benchmarks/versus_pytorch.py --engine=cuda,opencl matmul matmul.batch reorder reorder.batch

Both sides are timed by events, in batches, over copies of the tensors that do not fit in L2. To add a primitive, write
a function from a case to its computation, and list it in DRIVERS.
"""

import argparse
import math
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch.nn import functional

from kiln_bench import Bench, BenchError, Case, Operand, Result, list_cases

# These three are kiln-bench's.
UNCACHED_BYTES = 256 << 20
MOST_COPIES = 1024
LEAST_BATCH_MS = 1.0
# The gap between two graphs is longer than that between two kernels.
LEAST_CALLS_PER_GRAPH = 8
LEAST_SAMPLES = 3
# Under load a GPU soon reaches its power limit and slows by a seventh. Each of Kiln's turns starts after a rest, while
# kiln-bench makes its tensors, so each of PyTorch's does too.
REST_SECONDS = 0.3

Operands = dict[str, Operand]
Tensors = dict[str, torch.Tensor]
Computation = Callable[[Tensors], torch.Tensor]
Step = Callable[[torch.Tensor, Tensors], torch.Tensor]

TYPES = {
    "f32": torch.float32,
    "bf16": torch.bfloat16,
    "f16": torch.float16,
    "s32": torch.int32,
    "s8": torch.int8,
    "u8": torch.uint8,
    "f8_e4m3": torch.float8_e4m3fn,
    "f8_e5m2": torch.float8_e5m2,
}
WIDE_FLOATS = ("f32", "bf16", "f16")

# Each takes the value, alpha and beta.
ELTWISE: dict[str, Callable[[torch.Tensor, float, float], torch.Tensor]] = {
    "abs": lambda x, _alpha, _beta: torch.abs(x),
    "clip": lambda x, alpha, beta: torch.clamp(x, alpha, beta),
    "elu": lambda x, alpha, _beta: functional.elu(x, alpha),
    "exp": lambda x, _alpha, _beta: torch.exp(x),
    "gelu_erf": lambda x, _alpha, _beta: functional.gelu(x),
    "gelu_tanh": lambda x, _alpha, _beta: functional.gelu(x, approximate="tanh"),
    "linear": lambda x, alpha, beta: alpha * x + beta,
    "log": lambda x, _alpha, _beta: torch.log(x),
    "logistic": lambda x, _alpha, _beta: torch.sigmoid(x),
    "mish": lambda x, _alpha, _beta: functional.mish(x),
    "relu": lambda x, alpha, _beta: functional.leaky_relu(x, alpha) if alpha else torch.relu(x),
    "sqrt": lambda x, _alpha, _beta: torch.sqrt(x),
    "square": lambda x, _alpha, _beta: torch.square(x),
    "swish": lambda x, alpha, _beta: functional.silu(x) if alpha == 1 else x * torch.sigmoid(alpha * x),
    "tanh": lambda x, _alpha, _beta: torch.tanh(x),
}

BINARY = {
    "add": torch.add,
    "sub": torch.sub,
    "mul": torch.mul,
    "div": torch.div,
    "max": torch.maximum,
    "min": torch.minimum,
}


def post_op(text: str, operand: str) -> Step:
    """`operand` names the tensor that a binary post-op reads."""
    name, *fields = text.split(":")
    if name in BINARY:
        return lambda value, tensors: BINARY[name](value, tensors[operand])
    if name in ELTWISE:
        alpha, beta = (float(number) for number in [*fields, "0", "0"][:2])
        return lambda value, _tensors: ELTWISE[name](value, alpha, beta)
    if name == "sum" and len(fields) <= 1:
        scale = float(fields[0]) if fields else 1.0
        return lambda value, tensors: torch.add(value, tensors["dst"], alpha=scale)
    raise NotImplementedError(f"the post-op {text}")


def finished(case: Case, compute: Computation, *, always_copies: bool = False) -> Computation:
    """Adds the case's post-ops to `compute`, and gives the result the destination's type and layout."""
    steps = []
    binaries = 0
    for text in filter(None, case.option("attr-post-ops").split("+")):
        steps.append(post_op(text, f"post_op{binaries}"))
        binaries += text.partition(":")[0] in BINARY

    def whole(tensors: Tensors) -> torch.Tensor:
        value = compute(tensors)
        for step in steps:
            value = step(value, tensors)
        dst = tensors["dst"]
        if always_copies or not dst.is_contiguous():
            return dst.copy_(value)
        return value.to(dst.dtype).contiguous()

    return whole


def with_plain_weights(operands: Operands) -> Operands:
    """PyTorch's side of a product whose weights alone are quantised has them in the source's type, as a Linear does."""
    if "wei" not in operands or operands["wei"].type in WIDE_FLOATS or operands["src"].type not in WIDE_FLOATS:
        return operands
    dims = operands["wei"].dims
    strides = torch.empty(*dims[:-2], dims[-1], dims[-2], device="meta").mT.stride()
    others = {name: operand for name, operand in operands.items() if not name.startswith("wei")}
    return {**others, "wei": Operand(operands["src"].type, dims, list(strides))}


def matmul_of_bytes(case: Case, operands: Operands) -> Computation:
    if "bia" in operands:
        raise NotImplementedError("a bias on a product of bytes")
    if operands["src"].type == "s8":
        return finished(case, lambda tensors: torch._int_mm(tensors["src"], tensors["wei"]))
    one = torch.ones((), device="cuda")
    options = {
        "out_dtype": TYPES[operands["dst"].type],
        "use_fast_accum": case.option("attr-acc-mode", "strict") not in ("strict", "f32"),
    }
    return finished(case, lambda tensors: torch._scaled_mm(tensors["src"], tensors["wei"], one, one, **options))


def reject_coefficients(operands: Operands) -> None:
    if any(name.endswith(("_scales", "_zero_points")) for name in operands):
        raise NotImplementedError("scales and zero points")


def matmul(case: Case, operands: Operands) -> Computation:
    reject_coefficients(operands)
    if operands["src"].type not in WIDE_FLOATS:
        return matmul_of_bytes(case, operands)
    if "bia" not in operands:
        return finished(case, lambda tensors: torch.matmul(tensors["src"], tensors["wei"]))
    # cuBLAS adds a bias of this form within the product's kernel.
    if operands["bia"].dims == [1, operands["dst"].dims[-1]] and operands["bia"].type == operands["src"].type:
        return finished(case, lambda tensors: torch.addmm(tensors["bia"][0], tensors["src"], tensors["wei"]))
    return finished(case, lambda tensors: torch.matmul(tensors["src"], tensors["wei"]) + tensors["bia"])


def reduction(case: Case, operands: Operands) -> Computation:
    algorithm = case.option("alg", "sum").lower()
    src, dst = operands["src"], operands["dst"]
    axes = [axis for axis, size in enumerate(src.dims) if size != dst.dims[axis]]
    if not axes or algorithm not in ("sum", "mean", "max", "min"):
        raise NotImplementedError(f"{algorithm} over the axes {axes}")
    if algorithm in ("max", "min"):
        extreme = torch.amax if algorithm == "max" else torch.amin
        return finished(case, lambda tensors: extreme(tensors["src"], dim=axes, keepdim=True))
    fold = torch.sum if algorithm == "sum" else torch.mean
    # PyTorch widens 16-bit floats within the kernel; any other conversion would be a pass over the source.
    dtype = torch.float32 if dst.type == "f32" else None
    return finished(case, lambda tensors: fold(tensors["src"], dim=axes, keepdim=True, dtype=dtype))


def reorder(case: Case, operands: Operands) -> Computation:
    reject_coefficients(operands)
    return finished(case, lambda tensors: tensors["src"], always_copies=True)


DRIVERS: dict[str, Callable[[Case, Operands], Computation]] = {
    "matmul": matmul,
    "reduction": reduction,
    "reorder": reorder,
}


def random_tensor(operand: Operand) -> torch.Tensor:
    """Values like kiln-bench's: a GPU's power, and so its speed, depends on them."""
    if operand.strides is None:
        raise NotImplementedError("a blocked layout")
    tensor = torch.empty_strided(operand.dims, operand.strides, dtype=TYPES[operand.type], device="cuda")
    if operand.type.startswith("f8"):
        return tensor.copy_(torch.empty_like(tensor, dtype=torch.float32).uniform_(-1, 1))
    if tensor.is_floating_point():
        return tensor.uniform_(-1, 1)
    return tensor.random_(-127 if tensor.is_signed() else 1, 128)


def median_ms(call: Callable[[], object], budget_ms: float) -> float:
    def sample(count: int) -> float:
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        for _ in range(count):
            call()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) / count

    sample(1)
    count = math.ceil(LEAST_BATCH_MS / max(sample(1), 1e-3))
    samples: list[float] = []
    deadline = time.perf_counter() + budget_ms / 1e3
    while len(samples) < LEAST_SAMPLES or time.perf_counter() < deadline:
        samples.append(sample(count))
    return statistics.median(samples)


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
        return median_ms(self._graph.replay, budget_ms) / self._calls


def copy_bytes_per_ms(budget_ms: float) -> float:
    """Counts the bytes read and those written."""
    source = random_tensor(Operand("f32", [UNCACHED_BYTES], [1]))
    target = torch.empty_like(source)
    return 2 * float(source.nbytes) / median_ms(lambda: target.copy_(source), budget_ms)


@dataclass
class Contest:
    """What became of one case. The keys are Kiln's engines, "eager" and "compiled"."""

    case: Case
    times: dict[str, list[float]] = field(default_factory=dict)
    results: dict[str, Result] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)

    def median(self, rival: str) -> float | None:
        return statistics.median(self.times[rival]) if rival in self.times and rival not in self.failures else None

    def fail(self, rival: str, error: Exception) -> None:
        self.failures[rival] = f"{type(error).__name__}: {error}".splitlines()[0]


def make_replays(contest: Contest, eager_only: bool) -> dict[str, Replay]:
    """Takes the tensors' descriptions from Kiln's first results."""
    described = next((result for result in contest.results.values() if result.operands), None)
    replays: dict[str, Replay] = {}
    if described is None:
        return replays
    rival = "eager"
    try:
        operands = with_plain_weights(described.operands)
        compute = DRIVERS[contest.case.driver](contest.case, operands)
        # Kiln's f32 is not TF32, unless the case says so.
        torch.set_float32_matmul_precision("high" if contest.case.option("attr-fpmath") == "tf32" else "highest")
        copies = min(UNCACHED_BYTES // (int(described.bytes) + 1) + 1, MOST_COPIES)
        sets = [{name: random_tensor(operand) for name, operand in operands.items()} for _ in range(copies)]
        replays[rival] = Replay(compute, sets)
        if not eager_only:
            rival = "compiled"
            # All cases share the code of `whole`, and PyTorch stops compiling a function after a few variants.
            torch.compiler.reset()
            replays[rival] = Replay(torch.compile(compute, dynamic=False), sets)
    except Exception as error:
        contest.fail(rival, error)
    return replays


def run_case(case: Case, benches: dict[str, Bench], options: argparse.Namespace) -> Contest:
    contest = Contest(case)
    replays: dict[str, Replay] = {}
    for turn in range(options.rounds):
        for engine, bench in benches.items():
            if engine in contest.failures:
                continue
            result = contest.results[engine] = bench.time(case)
            if result.milliseconds is None:
                contest.failures[engine] = result.reason
            else:
                contest.times.setdefault(engine, []).append(result.milliseconds)
        if turn == 0:
            replays = make_replays(contest, options.eager_only)
        for rival, replay in replays.items():
            try:
                milliseconds = replay.time(options.budget_ms)
                contest.times.setdefault(rival, []).append(milliseconds)
            except Exception as error:
                contest.fail(rival, error)
    return contest


HEADER = f"{'engine':<8}{'kiln us':>9}{'eager':>9}{'compiled':>9}{'ratio':>7}{'TFLOP/s':>8}{'copy %':>7}  case"


def cell(value: float | None, scale: float, width: int, digits: int) -> str:
    return f"{value * scale:{width}.{digits}f}" if value else "-".rjust(width)


def row(contest: Contest, engine: str, copy_rate: float) -> str:
    """The ratio is PyTorch's better time over Kiln's."""
    kiln, eager, compiled = (contest.median(rival) for rival in (engine, "eager", "compiled"))
    best = min(filter(None, (eager, compiled)), default=None)
    result = contest.results[engine]
    speed = 1 / kiln if kiln else 0
    cells = [
        *(cell(milliseconds, 1e3, 9, 1) for milliseconds in (kiln, eager, compiled)),
        cell((best or 0) * speed, 1, 7, 2),
        cell(result.operations * speed, 1e-9, 8, 1),
        cell(result.bytes * speed / copy_rate, 100, 7, 0),
    ]
    return f"{engine:<8}{''.join(cells)}  {contest.case.label()} [{result.implementation}]"


def run_driver(driver: str, cases: list[Case], copy_rate: float, options: argparse.Namespace) -> bool:
    """Prints each row as soon as it is known. Returns whether every rival was timed on every case."""
    budget = f"--max-ms-per-prb={options.budget_ms:g}"
    benches = {
        engine: Bench(options.kiln_bench, driver, [f"--engine={engine}", budget], options.timeout)
        for engine in options.engine.split(",")
    }
    complete = True
    print(f"\n{driver}\n{HEADER}", flush=True)
    try:
        for case in cases:
            contest = run_case(case, benches, options)
            lines = [row(contest, engine, copy_rate) for engine in benches]
            lines += [f"  {rival} failed: {reason[:300]}" for rival, reason in contest.failures.items()]
            print("\n".join(lines), flush=True)
            complete = complete and not contest.failures
    finally:
        for bench in benches.values():
            bench.close()
    return complete


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "work", nargs="+", metavar="DRIVER BATCH", help="a driver and its batch file; there may be more"
    )
    parser.add_argument("--engine", default="cuda", help="kiln-bench's engines, joined by commas (cuda)")
    parser.add_argument("--kiln-bench", type=Path, default=Path(__file__).resolve().parents[1] / "build/kiln-bench")
    parser.add_argument("--eager-only", action="store_true", help="leave out torch.compile, which takes seconds a case")
    parser.add_argument("--rounds", type=int, default=2, help="turns that each rival takes at a case (2)")
    parser.add_argument("--budget-ms", type=float, default=100, help="the length of a turn (100)")
    parser.add_argument("--timeout", type=float, default=60, help="seconds after which a turn of Kiln's is ended (60)")
    options = parser.parse_args()
    options.kiln_bench = options.kiln_bench.resolve()
    if len(options.work) % 2 != 0 or any(driver not in DRIVERS for driver in options.work[::2]):
        parser.error(f"give pairs of a driver and a batch file; the drivers are {', '.join(DRIVERS)}")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    return options


def main() -> int:
    options = parse_options()
    pairs = zip(options.work[::2], options.work[1::2], strict=True)
    try:
        work = [(driver, list_cases(options.kiln_bench, driver, Path(batch))) for driver, batch in pairs]
    except BenchError as error:
        sys.exit(str(error))
    if not torch.cuda.is_available():
        sys.exit("PyTorch finds no CUDA device")

    copy_rate = copy_bytes_per_ms(options.budget_ms)
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}; a copy moves {copy_rate / 1e6:.0f} GB/s")
    complete = [run_driver(driver, cases, copy_rate, options) for driver, cases in work]
    return 0 if all(complete) else 1


if __name__ == "__main__":
    sys.exit(main())
