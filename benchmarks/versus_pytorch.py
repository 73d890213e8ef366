#!/usr/bin/env python3
"""Times kiln-bench's cases in Kiln and in PyTorch, in turns, and prints the ratios.

    benchmarks/versus_pytorch.py --engine=cuda,opencl matmul matmul.batch reorder reorder.batch
    benchmarks/versus_pytorch.py --engine=cpu --threads=4 sdpa sdpa.batch

A ratio is PyTorch's time over Kiln's. On CUDA, attention meets PyTorch's flash kernel and cuDNN's, each by name.
"""

import argparse
import contextlib
import os
import statistics
import sys
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from kiln_bench import Bench, BenchError, Case, Result, list_cases
from torch_cases import DRIVERS, Computation, Tensors, as_pytorch_prefers
from torch_timing import Loop, Replay, copy_bytes_per_ms, random_sets

ATTENTION_KERNELS = {"flash": SDPBackend.FLASH_ATTENTION, "cudnn": SDPBackend.CUDNN_ATTENTION}


def rivals_of(driver: str, options: argparse.Namespace) -> list[str]:
    if driver == "sdpa":
        return ["eager"] if options.device == "cpu" else list(ATTENTION_KERNELS)
    return ["eager"] if options.eager_only else ["eager", "compiled"]


@dataclass
class Contest:
    """What became of one case. The keys are Kiln's engines and PyTorch's rivals."""

    case: Case
    times: dict[str, list[float]] = field(default_factory=dict)
    results: dict[str, Result] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)

    def median(self, rival: str) -> float | None:
        return statistics.median(self.times[rival]) if rival in self.times and rival not in self.failures else None

    def fail(self, rival: str, error: Exception) -> None:
        self.failures[rival] = f"{type(error).__name__}: {error}".splitlines()[0]


def make_timer(rival: str, compute: Computation, sets: list[Tensors], device: str) -> Loop | Replay:
    if rival == "compiled":
        # All cases share the code of `finished`, and PyTorch stops compiling a function after a few variants.
        torch.compiler.reset()
        compute = torch.compile(compute, dynamic=False)
    # A graph keeps the kernel that it was captured with.
    with sdpa_kernel(ATTENTION_KERNELS[rival]) if rival in ATTENTION_KERNELS else contextlib.nullcontext():
        return Loop(compute, sets) if device == "cpu" else Replay(compute, sets)


def make_timers(contest: Contest, options: argparse.Namespace) -> dict[str, Loop | Replay]:
    """Takes the tensors' descriptions from Kiln's first results."""
    case = contest.case
    described = next((result for result in contest.results.values() if result.operands), None)
    timers: dict[str, Loop | Replay] = {}
    if described is None:
        return timers
    # Kiln's f32 is not TF32, unless the case says so.
    torch.set_float32_matmul_precision("high" if case.option("attr-fpmath") == "tf32" else "highest")
    torch.backends.cudnn.allow_tf32 = case.option("attr-fpmath") == "tf32"
    torch.backends.cudnn.benchmark = True  # It times its kernels at the first call, and keeps the best.
    sets: list[Tensors] = []
    for rival in rivals_of(case.driver, options):
        try:
            operands = as_pytorch_prefers(case.driver, described.operands)
            compute = DRIVERS[case.driver](case, operands)
            sets = sets or random_sets(operands, described.bytes, options.device)
            timers[rival] = make_timer(rival, compute, sets, options.device)
        except Exception as error:
            contest.fail(rival, error)
    return timers


def run_case(case: Case, benches: dict[str, Bench], options: argparse.Namespace) -> Contest:
    contest = Contest(case)
    timers: dict[str, Loop | Replay] = {}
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
            timers = make_timers(contest, options)
        for rival, timer in timers.items():
            try:
                milliseconds = timer.time(options.budget_ms)
                contest.times.setdefault(rival, []).append(milliseconds)
            except Exception as error:
                contest.fail(rival, error)
    return contest


def header(rivals: list[str]) -> str:
    columns = "".join(f"{rival:>10}{'ratio':>6}" for rival in rivals)
    return f"{'engine':<8}{'kiln us':>9}{columns}{'TFLOP/s':>8}{'copy %':>7}  case"


def cell(value: float | None, scale: float, width: int, digits: int) -> str:
    return f"{value * scale:{width}.{digits}f}" if value else "-".rjust(width)


def row(contest: Contest, engine: str, rivals: list[str], copy_rate: float) -> str:
    kiln = contest.median(engine)
    result = contest.results[engine]
    speed = 1 / kiln if kiln else 0
    cells = [
        cell(kiln, 1e3, 9, 1),
        *(cell(time, 1e3, 10, 1) + cell((time or 0) * speed, 1, 6, 2) for time in map(contest.median, rivals)),
        cell(result.operations * speed, 1e-9, 8, 3 if engine == "cpu" else 1),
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
    rivals = rivals_of(driver, options)
    print(f"\n{driver}\n{header(rivals)}", flush=True)
    try:
        for case in cases:
            contest = run_case(case, benches, options)
            lines = [row(contest, engine, rivals, copy_rate) for engine in benches]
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
    parser.add_argument("--engine", default="cuda", help="cpu, or kiln-bench's GPU engines joined by commas (cuda)")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads(), help="each side's threads on the CPU")
    parser.add_argument("--kiln-bench", type=Path, default=Path(__file__).resolve().parents[1] / "build/kiln-bench")
    parser.add_argument("--eager-only", action="store_true", help="leave out torch.compile, which takes seconds a case")
    parser.add_argument("--rounds", type=int, default=2, help="turns that each rival takes at a case (2)")
    parser.add_argument("--budget-ms", type=float, default=100, help="the length of a turn (100)")
    parser.add_argument("--timeout", type=float, default=60, help="seconds after which a turn of Kiln's is ended (60)")
    options = parser.parse_args()
    options.kiln_bench = options.kiln_bench.resolve()
    if len(options.work) % 2 != 0 or any(driver not in DRIVERS for driver in options.work[::2]):
        parser.error(f"give pairs of a driver and a batch file; the drivers are {', '.join(DRIVERS)}")
    if options.rounds < 1 or options.threads < 1:
        parser.error("--rounds and --threads must be at least 1")
    options.device = "cpu" if "cpu" in options.engine.split(",") else "cuda"
    if options.device == "cpu" and options.engine != "cpu":
        parser.error("the CPU and a GPU have different rivals, so give --engine=cpu alone")
    return options


def main() -> int:
    options = parse_options()
    pairs = zip(options.work[::2], options.work[1::2], strict=True)
    try:
        work = [(driver, list_cases(options.kiln_bench, driver, Path(batch))) for driver, batch in pairs]
    except BenchError as error:
        sys.exit(str(error))
    if options.device == "cpu":
        torch.set_num_threads(options.threads)
        os.environ["OMP_NUM_THREADS"] = str(options.threads)  # For kiln-bench.
        machine = f"{options.threads} threads of an {torch.backends.cpu.get_cpu_capability()} CPU"
    elif torch.cuda.is_available():
        machine = torch.cuda.get_device_name()
    else:
        sys.exit("PyTorch finds no CUDA device; for the CPU, say --engine=cpu")

    copy_rate = copy_bytes_per_ms(options.budget_ms, options.device)
    print(f"{machine}, PyTorch {torch.__version__}; a copy moves {copy_rate / 1e6:.0f} GB/s")
    complete = [run_driver(driver, cases, copy_rate, options) for driver, cases in work]
    return 0 if all(complete) else 1


if __name__ == "__main__":
    sys.exit(main())
