"""What ran where, and for how long."""

import contextlib
import operator
import time
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx import GraphModule, Interpreter, Node

from .nodes import name_of, value

graphs: "weakref.WeakSet[GraphModule]" = weakref.WeakSet()
profiles: list["Report"] = []


@dataclass
class Entry:
    count: int = 0
    seconds: float = 0


@dataclass
class Report:
    """Operations by name. Kiln's have a + between those that share a kernel; PyTorch's leave out views."""

    kiln: dict[str, Entry] = field(default_factory=dict)
    pytorch: dict[str, Entry] = field(default_factory=dict)

    def add(self, node: Node, seconds: float = 0) -> None:
        is_free = node.target is operator.getitem or getattr(node.target, "is_view", False)
        if node.op != "call_function" or is_free or name_of(node) == "_unsafe_view":
            return
        if not isinstance(value(node), torch.Tensor | tuple | list):
            return
        side = self.kiln if "kiln" in node.meta else self.pytorch
        entry = side.setdefault(node.meta.get("kiln") or name_of(node), Entry())
        entry.count += 1
        entry.seconds += seconds

    def __str__(self) -> str:
        rows = [
            (where, *item) for where, side in (("Kiln", self.kiln), ("PyTorch", self.pytorch)) for item in side.items()
        ]
        total = sum(entry.seconds for _, _, entry in rows)
        lines = []
        for where, name, entry in sorted(rows, key=lambda row: (-row[2].seconds, row[0], -row[2].count)):
            timing = f"{entry.seconds * 1e3:9.2f} ms {entry.seconds / total:4.0%}  " if total else ""
            lines.append(f"{where:8}{entry.count:6}  {timing}{name}")
        return "\n".join(lines)


def report() -> Report:
    """The operations of every graph that has been compiled and is still in use."""
    result = Report()
    for module in graphs:
        for node in module.graph.nodes:
            result.add(node)
    return result


@contextlib.contextmanager
def profile() -> Iterator[Report]:
    """Counts and times each operation of the compiled graphs that run inside it. On a GPU it waits for each."""
    profiles.append(Report())
    try:
        yield profiles[-1]
    finally:
        profiles.pop()


class Timer(Interpreter):  # type: ignore[misc]
    def run_node(self, n: Node) -> Any:
        args, kwargs = self.fetch_args_kwargs_from_env(n)
        start = time.perf_counter()
        result = getattr(self, n.op)(n.target, args, kwargs)
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        profiles[-1].add(n, time.perf_counter() - start)
        return result
