"""Runs kiln-bench's cases one at a time, so that another library can be timed between them.

One process serves all the cases, since starting a GPU's driver takes longer than timing a case.
"""

import contextlib
import json
import subprocess
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path


class BenchError(Exception):
    """kiln-bench could not list the cases."""


@dataclass(frozen=True)
class Case:
    driver: str
    words: tuple[str, ...]  # The options that are not at their defaults, then the problem.

    def option(self, name: str, default: str = "") -> str:
        prefix = f"--{name}="
        return next((word.removeprefix(prefix) for word in self.words if word.startswith(prefix)), default)

    def label(self) -> str:
        """The problem, then the options' values."""
        return " ".join([self.words[-1], *(word.partition("=")[2] for word in self.words[:-1])])


@dataclass(frozen=True)
class Operand:
    type: str
    dims: list[int]
    strides: list[int] | None  # None if the layout is blocked.


@dataclass(frozen=True)
class Result:
    milliseconds: float | None = None  # None if the case was not timed, and then `reason` says why.
    fastest_milliseconds: float | None = None
    reason: str = ""
    implementation: str = ""
    operations: float = 0
    bytes: float = 0
    cache_lines: float = 0
    operands: dict[str, Operand] = field(default_factory=dict)


def list_cases(program: Path, driver: str, batch: Path) -> list[Case]:
    command = [str(program), "--mode=L", "--jsonl=-", f"--{driver}", f"--batch={batch}"]
    try:
        listing = subprocess.run(command, capture_output=True, text=True, check=False)
    except OSError as error:
        raise BenchError(f"cannot run {program}: {error.strerror}") from error
    if listing.returncode != 0:
        raise BenchError(listing.stderr.strip())
    commands = [json.loads(line)["repro"].split() for line in listing.stdout.splitlines() if line.startswith("{")]
    return [Case(driver, tuple(words[words.index(f"--{driver}") + 1 :])) for words in commands]


def parse_result(line: str) -> Result:
    record = json.loads(line)
    return Result(
        milliseconds=record["ms"],
        fastest_milliseconds=record["fastest_ms"],
        reason="" if record["ms"] is not None else f"{record['status']}: {record['reason']}",
        implementation=record["impl"],
        operations=record["operations"],
        bytes=record["bytes"],
        cache_lines=record["cache_lines"] or 0,
        operands={name: Operand(**operand) for name, operand in record["tensors"].items()},
    )


class Bench:
    """A kiln-bench that waits for cases. It starts afresh after a failure, which may have spoilt the GPU's context."""

    def __init__(self, program: Path, driver: str, options: Sequence[str], timeout_seconds: float) -> None:
        self._command = [str(program), "--mode=P", "--jsonl=-", *options, f"--{driver}", "--batch=-"]
        self._timeout_seconds = timeout_seconds
        self._process: subprocess.Popen[str] | None = None

    def time(self, case: Case) -> Result:
        if self._process is None:
            self._process = subprocess.Popen(
                self._command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                errors="replace",
            )
        watchdog = threading.Timer(self._timeout_seconds, self._process.kill)
        watchdog.start()
        try:
            result = self._exchange(self._process, case)
            if watchdog.finished.is_set():
                result = Result(reason=f"no answer within {self._timeout_seconds:g} s")
        finally:
            watchdog.cancel()
        if result.milliseconds is None:
            self.close()
        return result

    def close(self) -> None:
        if self._process is not None:
            self._process.kill()
            # Closing the pipe flushes it, which fails if the process never read the case.
            with contextlib.suppress(BrokenPipeError), self._process:
                pass
            self._process.wait()
            self._process = None

    @staticmethod
    def _exchange(process: subprocess.Popen[str], case: Case) -> Result:
        assert process.stdin is not None and process.stdout is not None
        # If the process has ended, its output says why.
        with contextlib.suppress(BrokenPipeError):
            print("--reset", *case.words, file=process.stdin, flush=True)
        last_words = ""
        for line in process.stdout:
            if line.startswith('{"repro"'):
                return parse_result(line)
            last_words = line.strip()
        return Result(reason=f"kiln-bench ended with code {process.wait()}: {last_words}")
