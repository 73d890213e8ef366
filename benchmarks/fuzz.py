#!/usr/bin/env python3
"""Draws random problems, checks each against the oracle, and looks for slow paths.

It prints a command line for each problem that is wrong, gets no generated kernel, or takes over ten times its bound.
"""

import argparse
import collections
import concurrent.futures
import json
import os
import random
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from bounds import Machine
from kiln_bench import Case, Result, parse_result

SLOW = 10
MOST_INTERPRETED_OPERATIONS = 40_000
TIMEOUT_SECONDS = 600


@dataclass(frozen=True)
class Finding:
    case: Case
    verdict: str  # "ok", "wrong", "interpreted" or "slow"
    detail: str = ""
    ratio: float | None = None
    microseconds: float | None = None


class Fuzzer:
    def __init__(self, program: Path, checks: bool, times: bool) -> None:
        self._program = program
        self._checks = checks
        kernels = self._run(Case("reorder", ("1",)), "--mode=I", "--global-impl=all,jit:copy")
        self._levels = [kernel.implementation.rpartition(":")[2] for kernel in kernels]
        self._machine = Machine.measure(lambda case: self._time(case, 200)[0]) if times else None

    def examine(self, case: Case) -> Finding:
        try:
            result = self._run(case, "--mode=I")[0]
            if not result.implementation.startswith("jit:"):
                return Finding(case, "interpreted")
            if self._checks:
                self._check(case, is_small=max(result.operations, result.bytes) <= MOST_INTERPRETED_OPERATIONS)
            return self._timed(case, self._machine) if self._machine else Finding(case, "ok")
        except (RuntimeError, subprocess.TimeoutExpired) as error:
            return Finding(case, "wrong", str(error))

    def _check(self, case: Case, is_small: bool) -> None:
        """Every kernel of one instruction set, which the problem's text draws, and the interpreter if that is quick."""
        level = random.Random(" ".join(case.words)).choice(self._levels)
        results = self._run(case, "--mode=C", f"--target={level}", f"--global-impl=all,:{level}" + ",simple" * is_small)
        for result in results:
            if not result.reason.startswith(("PASSED", "MISTRUSTED")):
                raise RuntimeError(f"on {level} it was {result.reason}")

    def _timed(self, case: Case, machine: Machine) -> Finding:
        """With the default schedule, on one thread. A slow case gets a second, longer chance."""
        plain = Case(case.driver, tuple(word for word in case.words if not word.startswith(("--tuning", "--ctx-exe"))))
        for budget_ms in (10, 60):
            milliseconds, result = self._time(plain, budget_ms)
            ratio = milliseconds / machine.bound(plain, result)
            if ratio <= SLOW:
                break
        return Finding(plain, "slow" if ratio > SLOW else "ok", result.implementation, ratio, 1000 * milliseconds)

    def _time(self, case: Case, budget_ms: int) -> tuple[float, Result]:
        alone = Case(case.driver, ("--tuning=default", "--ctx-exe=1", *case.words))
        result = self._run(alone, "--mode=P", f"--max-ms-per-prb={budget_ms}")[0]
        if result.fastest_milliseconds is None:
            raise RuntimeError(f"it was not timed: {result.reason}")
        return result.fastest_milliseconds, result

    def _run(self, case: Case, *options: str) -> list[Result]:
        command = [str(self._program), "--jsonl=-", *options, f"--{case.driver}", *case.words]
        run = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_SECONDS, check=False)
        lines = run.stdout.splitlines()
        results = [parse_result(line) for line in lines if line.startswith('{"repro"')]
        if run.returncode != 0 or not results:
            raise RuntimeError(" ".join([*(line for line in lines if "__REPRO" in line), run.stderr])[-1000:])
        return results


def draw(program: Path, first: int, count: int, elements: int) -> list[Case]:
    lines = subprocess.check_output([program, str(first), str(count), str(elements)], text=True).splitlines()
    return [Case(words[0].removeprefix("--"), tuple(words[1:])) for words in map(str.split, lines)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"), help="has kiln-bench and kiln-draw")
    parser.add_argument("--seed", type=int, default=0, help="that of the first problem; the others follow it")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--elements", type=int, default=300_000, help="about the most that a tensor has")
    parser.add_argument("--only", choices=["check", "time"])
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--jsonl", type=argparse.FileType("w"), help="gets a line for every problem")
    options = parser.parse_args()

    os.environ["OMP_WAIT_POLICY"] = "passive"  # The jobs share the cores.
    fuzzer = Fuzzer(options.build / "kiln-bench", checks=options.only != "time", times=options.only != "check")
    cases = draw(options.build / "kiln-draw", options.seed, options.count, options.elements)
    verdicts: collections.Counter[str] = collections.Counter()
    with concurrent.futures.ThreadPoolExecutor(options.jobs) as pool:
        for finding in pool.map(fuzzer.examine, cases):
            verdicts[finding.verdict] += 1
            command = " ".join([f"--{finding.case.driver}", *finding.case.words])
            if finding.verdict != "ok":
                ratio = f" {finding.ratio:.0f} times its bound," if finding.ratio else ""
                print(f"{finding.verdict}:{ratio} {finding.detail}\n  kiln-bench {command}", flush=True)
            if options.jsonl:
                print(json.dumps({**vars(finding), "case": command}), file=options.jsonl, flush=True)
    print(", ".join(f"{verdicts[verdict]} {verdict}" for verdict in ("ok", "wrong", "interpreted", "slow")))
    return 0 if verdicts["ok"] == len(cases) else 1


if __name__ == "__main__":
    sys.exit(main())
